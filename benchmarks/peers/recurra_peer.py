"""Recurra, through its public names only."""

import math
import warnings
from functools import partial

import torch
from torch import Tensor, nn

import recurra
from benchmarks import data
from benchmarks.cases import Case
from benchmarks.peers import Variants, reservoirs, torch_work
from benchmarks.peers.torch_cells import CELLS

# A drop-in that fell back to the reference loop must fail, not be reported as slow.
warnings.simplefilter("error", recurra.FallbackWarning)


def build(case: Case) -> nn.Module:
    sizes = case.shape.inputs, case.shape.units
    if case.cell in CELLS:
        return recurra.Recurrent(CELLS[case.cell](*sizes), backend="compiled")
    backend = "compiled" if case.feature == "always fused" else "auto"
    return getattr(recurra.nn, case.cell)(*sizes, backend=backend)


def build_recurrent(case: Case, **options: float) -> nn.Module:
    """The stock cells' equations in a `Recurrent`, for what the drop-ins do not offer."""
    cells = recurra.cells
    kinds = {"RNN": cells.Elman, "GRU": partial(cells.GRU, reset_after=True), "LSTM": cells.LSTM}
    cell = kinds[case.cell](case.shape.inputs, case.shape.units)
    return recurra.Recurrent(cell, backend="compiled", **options)


def train(case: Case) -> Variants:
    return torch_work.train(build(case), case)


def spiking(case: Case) -> Variants:
    cell = recurra.cells.LIF(
        case.shape.inputs,
        case.shape.units,
        tau=-1 / math.log(0.9),
        surrogate="fast-sigmoid",
        detach_reset=True,
    )
    return torch_work.train(recurra.Recurrent(cell, backend="compiled"), case)


def ragged(case: Case) -> Variants:
    return torch_work.ragged(getattr(recurra.nn, case.cell), case)


def infer(case: Case) -> Variants:
    return torch_work.infer(build(case), case)


def stream(case: Case) -> Variants:
    layer = build_recurrent(case).eval()
    x = torch_work.load(layer, case)[0]
    advance, state = layer.stream(), None

    def run() -> Tensor:
        nonlocal state
        output, state = advance(x, state)
        return output

    return {"": run}


def pitfall(case: Case) -> Variants:
    if case.feature == "recurrent dropout":
        return torch_work.train(build_recurrent(case, recurrent_dropout=0.25), case)
    layer = build_recurrent(case)
    if case.feature == "last step":
        x = torch_work.load(layer, case)
        return torch_work.differentiate(layer, lambda: layer(x)[0][-1], len(x[0]), case.shape.units)
    options = {
        None: {},
        "lengths [1000, 999]": {"lengths": torch.tensor([1000, 999])},
        "short rows": {"lengths": torch.from_numpy(data.sentence_lengths(case.shape))},
        "resets": {"resets": torch.from_numpy(data.resets(case.shape))},
    }
    return torch_work.train(layer, case, **options[case.feature])


def _echo_state_network(case: Case) -> "recurra.EchoStateNetwork":
    return recurra.EchoStateNetwork(
        case.shape.units,
        spectral_radius=reservoirs.RADIUS,
        leak_rate=reservoirs.LEAK_RATE,
        density=reservoirs.DENSITY,
        ridge=reservoirs.RIDGE,
    )


def reservoir_run(case: Case) -> Variants:
    x, _ = reservoirs.series(case)
    network = _echo_state_network(case).fit(x)
    cell = network.reservoir_
    weight, cell.input_weight, cell.bias = map(torch.from_numpy, reservoirs.weights(case))
    cell.weight = weight.to_sparse() if cell.weight.is_sparse else weight
    return {"": lambda: network.transform(x)}


def reservoir_fit(case: Case) -> Variants:
    x, y = reservoirs.series(case)
    return {"": lambda: _echo_state_network(case).fit(x, y, reservoirs.WARMUP).coef_}
