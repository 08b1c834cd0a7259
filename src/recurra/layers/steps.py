"""The steps that layers hand to the engine.

Each option wraps the plain step and brings its own data along in the input or the context, so a
call that does not use an option compiles to a kernel without it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recurra.cells import exposed_values
from recurra.engine import Step, tree
from recurra.engine.tree import Tree
from recurra.layers.arguments import describe


def cell_step(cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree) -> tuple[Tree, Tree]:
    result = cell(x, state) if context is None else cell(x, state, context)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"{type(cell).__name__}.forward must return a pair (output, next state), "
            f"got {describe(result)}"
        )
    output, following = result
    before, after = tree.leaves(state), tree.leaves(following)
    if [tensor.shape[1:] for tensor in before] != [tensor.shape[1:] for tensor in after]:
        raise ValueError(
            f"{type(cell).__name__}.forward must return a state shaped like the one it was given, "
            f"{describe(state)}, got {describe(following)}"
        )
    if type(state) in (tuple, list) and hasattr(following, "_fields"):
        # A caller may give a plain tuple for a NamedTuple; a loop carries a single structure.
        return output, type(state)(following)
    return output, following


@dataclass(frozen=True)
class Resetting:
    """Takes (flags, x) as input and (initial state, context) as context."""

    step: Step

    def __call__(
        self, cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree
    ) -> tuple[Tree, Tree]:
        (flags, x), (initial_state, context) = x, context

        def reset(carried: Tensor, initial: Tensor) -> Tensor:
            return torch.where(flags[(..., *[None] * (carried.ndim - 1))], initial, carried)

        return self.step(cell, x, tree.map_tensors(reset, state, initial_state), context, weights)


@dataclass(frozen=True)
class Recording:
    """Gives (output, exposed values) as output."""

    step: Step

    def __call__(
        self, cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree
    ) -> tuple[Tree, Tree]:
        with exposed_values() as values:
            output, state = self.step(cell, x, state, context, weights)
        batch_size = tree.leaves(x)[0].shape[0]
        for name, value in values.items():
            if not value.ndim or value.shape[0] != batch_size:
                raise ValueError(
                    f"exposed value {name!r} must be batch first, got {describe(value)}"
                )
        return (output, values), state
