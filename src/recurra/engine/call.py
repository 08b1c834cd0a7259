"""What the engine is asked to run."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from recurra.engine.tree import Tree


class Step(Protocol):
    """One step of a cell: returns (output, next state).

    A step is a pure function of its arguments, and hashable: equal steps share a trace. Whatever
    can change between calls belongs in the cell, which the engine watches.
    """

    def __call__(
        self, cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree, /
    ) -> tuple[Tree, Tree]: ...


@dataclass(frozen=True)
class Timeline:
    """Which steps of which rows exist, and their order.

    Sequences are (steps, batch_size, ...) with any strides. When `packed`, they are
    (sum of lengths, ...) as in a PackedSequence, and `lengths` never rises.
    """

    steps: int
    batch_size: int
    lengths: Tensor | None = None  # int64 on the CPU, each from 0 to steps
    reverse: bool = False
    packed: bool = False


class Call(NamedTuple):
    """A step with the trees it runs on."""

    step: Step
    cell: nn.Module
    inputs: Tree  # sequences, laid out as the timeline says
    state: Tree  # (batch, ...)
    timeline: Timeline
    context: Tree = None  # (batch, ...), the same at every step
    weights: Tree = None  # no batch axis; for parameters that the cell does not own
