"""What the engine is asked to run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, dtype, float32, float64, nn, strided

from recurra.engine import tree
from recurra.engine.replica import replicate
from recurra.engine.tree import Tree

T = TypeVar("T")
U = TypeVar("U")
PLAIN_TYPES = Tensor, nn.Parameter
FLOAT_TYPES = float32, float64
"""Those that there are kernels for."""

Operands = Mapping[str, Any]
"""Tensors by space and number. A row's own axes must be dense, but for a shared tensor's."""

SEQUENCES = frozenset({"input", "output", "output_grad"})
"""The spaces of the operands that have a time axis."""

MOVING = "input", "initial", "output", "final", "sum"
"""The spaces of the operands that a frozen kernel takes anew at each run, in order."""


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def contiguous(tensor: Tensor) -> Tensor:
    """A sparse tensor stays as it is."""
    return tensor.contiguous() if tensor.layout is strided else tensor


class Step(Protocol):
    """One step of a cell: returns (output, next state).

    A step is a pure function of its arguments, and hashable: equal steps share a trace. Whatever
    can change between calls belongs in the cell, which the engine watches.
    """

    def __call__(
        self, cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree, /
    ) -> tuple[Tree, Tree]: ...


class Timeline(NamedTuple):
    """Which steps of which rows exist, and their order.

    Sequences are (steps, batch_size, ...) with any strides. When `packed`, they are
    (sum of lengths, ...) as in a PackedSequence, and `lengths` never rises.
    """

    steps: int
    batch_size: int
    lengths: tuple[int, ...] | None = None  # each from 0 to steps
    reverse: bool = False
    packed: bool = False

    @property
    def leading_axes(self) -> int:
        """How many axes of a sequence come before a row's own."""
        return 1 if self.packed else 2

    def check_lengths(self) -> None:
        """Kernels trust them, so they are checked whatever the layer has checked."""
        lengths = self.lengths
        if lengths is not None and (
            len(lengths) != self.batch_size or not 0 <= min(lengths) <= max(lengths) <= self.steps
        ):
            raise ValueError(
                f"there must be {self.batch_size} lengths, each from 0 to {self.steps}"
            )

    def step_starts(self) -> NDArray[np.int64]:
        """The row at which each step of a packed sequence starts. Empty for any other."""
        if not (self.packed and self.lengths):
            return np.zeros(0, np.int64)
        running = self.batch_size - np.bincount(self.lengths).cumsum()
        return running.cumsum() - running

    def leading_shape(self) -> tuple[int, ...]:
        if self.packed and self.lengths is not None:
            return (sum(self.lengths),)
        return self.steps, self.batch_size


@dataclass(slots=True)
class Tensors(Generic[T]):
    """Something for each tensor of a call, in order."""

    inputs: list[T]
    states: list[T]
    contexts: list[T]
    parameters: list[T]  # the call's weights, then what the cell's modules hold

    def all(self) -> list[T]:
        return [*self.inputs, *self.states, *self.contexts, *self.parameters]

    def map(self, function: Callable[[T], U]) -> "Tensors[U]":
        return self.refill(map(function, self.all()))

    def refill(self, items: Iterable[U]) -> "Tensors[U]":
        rest = iter(items)
        return Tensors(
            list(islice(rest, len(self.inputs))),
            list(islice(rest, len(self.states))),
            list(islice(rest, len(self.contexts))),
            list(rest),
        )


class Call(NamedTuple):
    """A step with the trees it runs on."""

    step: Step
    cell: nn.Module
    inputs: Tree  # sequences, laid out as the timeline says
    state: Tree  # (batch, ...)
    timeline: Timeline
    context: Tree = None  # (batch, ...), the same at every step
    weights: Tree = None  # no batch axis; for parameters that the cell does not own
    autocast: dtype | None = None  # the type that the caller's autocast would give products

    def holding(self, tensors: Tensors[Tensor]) -> "Call":
        """The same call on other tensors, with a replica of the cell."""
        rest = iter(tensors.all())
        trees = self.inputs, self.state, self.context, self.weights
        inputs, state, context, weights = tree.unflatten(tree.flatten(trees)[1], rest)
        cell = replicate(self.cell, rest)
        return self._replace(
            cell=cell, inputs=inputs, state=state, context=context, weights=weights
        )
