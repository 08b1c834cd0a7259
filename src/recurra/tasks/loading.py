"""Loading the saved model of any task."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from recurra.errors import RecurraError
from recurra.models.stacking import BUILT_IN_CELLS, CellFactory, find_cell
from recurra.saving import damaged, read_model
from recurra.stored import InProportion, as_damage, conform
from recurra.tasks.descriptions import check_loaded
from recurra.tasks.registry import find_task
from recurra.training.devices import find_device
from recurra.training.loop import Outcome


def load(
    folder: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    cell: CellFactory | None = None,
    device: str = "cpu",
) -> Any:
    """The model saved in `folder`. One with a user's cell imports it, and needs `trust_code`.

    Given the class as `cell`, nothing is imported, so it may have moved or have no module.
    """
    find_device(device)
    saved, weights = read_model(Path(folder))
    if isinstance(name := saved.get("estimator"), str):
        raise RecurraError(f"{folder} holds a saved {name}. Open it with recurra.{name}.load.")
    with as_damage(Path(folder)):
        entry = find_task(saved["task"])
        options = entry.options.resolve(saved["options"] | {"device": device})
    cell = cell or find_cell(options.cell, trust_code=trust_code)
    # A user's cell is trusted. It may hold more than it saves, and infinite weights.
    built_in = cell in BUILT_IN_CELLS.values()
    kind = entry.model_class(options)
    # The first weights are thrown away, and must not use up the caller's random numbers.
    with as_damage(Path(folder)), torch.random.fork_rng(devices=[]):
        with InProportion(weights) if built_in else nullcontext():
            model = kind.restore(saved["description"], options, cell)
        check_loaded(model, saved["description"])
        conform(saved["outcome"], Outcome, "outcome")
        model.outcome = Outcome(**saved["outcome"])
    try:
        model.network.load_state_dict(weights)
    except RuntimeError as error:
        raise RecurraError(
            f"The weights in {folder} do not fit the cell {options.cell!r} as it is now. "
            + " ".join(str(error).split())
        ) from error
    if built_in and not all(each.isfinite().all() for each in model.network.parameters()):
        raise damaged(Path(folder), "some weights are NaN or infinite")
    model.network.to(device).eval()
    return model
