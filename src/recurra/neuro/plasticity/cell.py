"""A cell whose weights are part of its state."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recurra.cells import expose, exposed_values
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers.arguments import require_cell, takes_context
from recurra.layers.copying import independent_copy
from recurra.neuro.plasticity.projection import Projection
from recurra.neuro.plasticity.sites import Site
from recurra.neuro.plasticity.substitution import is_computed, locate, substituted


class PlasticState(NamedTuple):
    """`(activity, weights, traces)`: the state of a `Plastic` cell."""

    activity: Tree
    """The state of the cell inside."""
    weights: tuple[Tensor, ...]
    """For each site, packed; `Plastic.weights` reads them."""
    traces: tuple[Tree, ...]
    """For each site, what each of its rules keeps."""


class Plastic(nn.Module):
    """Wraps a cell so that local rules change its weights after every step.

    Each row of a batch starts from the cell's weights and learns on its own. The cell itself never
    changes. Inputs, outputs and exposed values are the cell's; the state is a `PlasticState`.

    Args:
        cell: Any cell.
        sites: `Synapses`, `Bias` and `Threshold` objects.
        differentiable: Let gradients flow through the run, to the first weights, the other
            parameters and those of the rules. This keeps every row's weights at every step.

    Attributes:
        learning: Set it to False to run on with the weights and traces that a state has.
    """

    def __init__(self, cell: nn.Module, *sites: Site, differentiable: bool = False) -> None:
        super().__init__()
        require_cell(cell)
        if not sites or not all(isinstance(site, Site) for site in sites):
            raise TypeError(
                "Plastic needs sites after the cell, as in Synapses('input', Oja(0.01))"
            )
        self.cell: Any = cell
        self.projections: Any = nn.ModuleList(Projection(cell, site) for site in sites)
        for labels in zip(*((each.name, each.path) for each in self.projections), strict=True):
            if repeated := [label for label in labels if labels.count(label) > 1]:
                raise ValueError(
                    f"two sites are named {repeated[0]!r}; give one site all of a tensor's rules, "
                    "and name a bias in full, as in 'input.bias'"
                )
        self.differentiable, self.learning = differentiable, True
        self._contexts = int(takes_context(cell))  # a stack offers its context to every wrapper

    def initial_state(self, batch_size: int, *context: Tree) -> PlasticState:
        with self._gradients():
            starts = [each.initial_state(self.cell, batch_size) for each in self.projections]
            activity = self.cell.initial_state(batch_size, *context[: self._contexts])
            return PlasticState(activity, *zip(*starts, strict=True))

    def forward(self, x: Tree, state: PlasticState, *context: Tree) -> tuple[Tree, PlasticState]:
        if not self.differentiable:
            x, state = tree.map_tensors(Tensor.detach, (x, state))
        activity, weights, traces = state
        heard: list[list[Tensor]] = [[] for _ in weights]
        with self._gradients(), exposed_values() as exposed:
            parts = zip(self.projections, weights, heard, strict=True)
            values = {each.path: each.stand_in(self.cell, *rest) for each, *rest in parts}
            cell = substituted(self.cell, values)
            output, activity = cell(x, activity, *context[: self._contexts])
            if self.learning:
                named = {**exposed, "output": output}
                sites = zip(self.projections, weights, traces, heard, strict=True)
                updates = [each.update(self.cell, *rest, named) for each, *rest in sites]
                weights, traces = zip(*updates, strict=True)
        for name, value in exposed.items():
            expose(name, value)
        return output, PlasticState(activity, weights, traces)

    def weights(self, state: PlasticState) -> dict[str, Tensor]:
        """By site, what each row has learned: (batch, post, pre) with signs, or (batch, units)."""
        with self._gradients():
            pairs = zip(self.projections, state.weights, strict=True)
            return {each.name: each.read(self.cell, weight) for each, weight in pairs}

    def _gradients(self) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled())


@torch.no_grad()
def learned_cell(plastic: Plastic, state: PlasticState, row: int = 0) -> nn.Module:
    """A copy of the cell inside `plastic`, with one row's weights as its own and no plasticity."""
    cell = independent_copy(plastic.cell)
    for each, rows in zip(plastic.projections, plastic.weights(state).values(), strict=True):
        owner, name = locate(cell, each.path)
        home, learned = (
            getattr(owner, "weight" if is_computed(owner, name) else name, None),
            rows[row],
        )
        if isinstance(home, Tensor) and home.shape == learned.shape:
            home.copy_(learned)
        found = each.fetch(cell)
        if not found.allclose(learned.to(found), rtol=1e-6, atol=0, equal_nan=True):
            raise ValueError(
                f"{each.path!r} is computed, and setting `weight` does not give it the learned "
                "values; take them from weights(state)"
            )
    return cell
