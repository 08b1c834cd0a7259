"""The derivatives of a stream's state by the parameters: RTRL's matrix, or eligibility traces."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.engine.cpu import multiply, spaced_tensor
from recurra.engine.online import Layout, Run
from recurra.errors import RecurraError

_SURELY_FITS = 1 << 28  # bytes


class Influence(NamedTuple):
    layout: Layout
    terms: Sequence[Tensor]
    """(batch, directions, rows, columns) each."""

    def gradients(self, by_state: Tensor) -> list[Tensor]:
        """What a gradient of the state means for each term, summed over the batch."""
        gradients = [term.new_empty(term.shape[2:]) for term in self.terms]
        for number, (gradient, term) in enumerate(zip(gradients, self.terms, strict=True)):
            rows = term.flatten(0, 1)
            if self.layout.members is None:
                weights = by_state.view(1, 1, 1, -1)
                multiply(gradient.view(1, 1, 1, -1), weights, rows.flatten(1)[None, None])
            else:
                weights = by_state[:, self.layout.members[number]].flatten(0, 1).T[None, :, None]
                multiply(gradient[None, :, None], weights, rows.transpose(0, 1)[None])
        return gradients


def influence_after(run: Run, before: Influence | None, batch_size: int, like: Tensor) -> Influence:
    """M' = J M + the run's own part, where J spans all its steps.

    That is one product with M for the whole run, not one a step (Schmidhuber, 1992).
    """
    layout = run.layout
    terms = [
        spaced_tensor((batch_size, layout.directions, *each), 2, like) for each in layout.terms
    ]
    if not terms:
        return Influence(layout, terms)
    by_state = run.jacobians(terms)
    for number, old in enumerate(before.terms if before else ()):
        new = terms[number]
        if layout.members is None:
            factors = new.flatten(2)[None], by_state[None], old.flatten(2)[None]
        else:
            within_units = by_state[:, :, layout.members[number]].permute(0, 3, 1, 2)
            factors = new.transpose(1, 2), within_units, old.transpose(1, 2)
        multiply(*factors, accumulate=True)
    return Influence(layout, terms)


def require_room(rule: str, layout: Layout, steps: int, batch_size: int, like: Tensor) -> None:
    parameters = sum(rows * columns for rows, columns in layout.terms)
    # The old derivatives are needed until the new ones are whole.
    kept = 2 * batch_size * parameters
    # The Jacobians, their seeds and one row's gradients: the most, if few weights are trained.
    working = (batch_size + 1) * layout.state_size + steps * sum(rows for rows, _ in layout.terms)
    needed = layout.directions * (kept + working) * like.element_size() if parameters else 0
    if needed > _SURELY_FITS and needed > (free := _free_bytes(like.device)):
        raise RecurraError(
            f"{rule} would need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free: it keeps two copies of {layout.directions:,} x {parameters:,} derivatives for "
            f"each of {batch_size:,} rows, and room to update them. Use fewer units or a smaller "
            "batch, or a rule that keeps less: truncated BPTT, EProp or UORO."
        )


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    import psutil

    return psutil.virtual_memory().available
