"""What every learning rule offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.layers import Layer, Recurrent, arguments
from recurra.layers.layer import Lengths
from recurra.learning.piece import Piece

Loss = Callable[[Tree, Tree], Tensor]


@dataclass(frozen=True, eq=False)
class Carry:
    """Where a stream stands. Using one does not change it."""

    rule: str
    batch_size: int
    state: Tree = field(repr=False)
    """The layer's state."""
    memory: Any = field(default=None, repr=False)
    """What the rule keeps of the past."""


class Rule(ABC):
    """Turns a layer, a loss and some steps into gradients."""

    def backward(
        self,
        layer: Layer,
        inputs: Tree,
        targets: Tree,
        loss: Loss,
        carry: Carry | None = None,
        *,
        lengths: Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Carry]:
        """Add the gradient of the loss to each parameter's `.grad`; return (total loss, carry).

        Args:
            layer: A `Recurrent` or a `Stack`. Plain BPTT also takes a `Bidirectional`.
            inputs: As the layer takes them, and likewise `lengths` and `resets`.
            targets: A tensor laid out like the inputs, or a tuple of them, as to carry a mask.
            loss: From the (outputs, targets) of some steps, time first, to their summed loss. It
                may hold a readout with parameters, and must add up over any split of time.
            carry: That of the previous call, to continue its stream.
        """
        if not isinstance(layer, Layer):
            raise TypeError(
                f"{self.name} takes a Recurrent or a Stack, not a {type(layer).__name__}; "
                "a cell goes in as Recurrent(cell)"
            )
        piece = Piece.of(layer, inputs, targets, lengths, resets)
        self._check(piece, carry)
        if not (piece.steps and piece.batch_size):
            return torch.zeros(()), carry or Carry(self.name, piece.batch_size, None)
        with torch.enable_grad():
            return self._backward(layer, piece, _checked(loss), carry)

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def _backward(
        self, layer: Layer, piece: Piece, loss: Loss, carry: Carry | None
    ) -> tuple[Tensor, Carry]: ...

    def _check(self, piece: Piece, carry: Carry | None) -> None:
        if carry is None:
            return
        if not isinstance(carry, Carry) or carry.rule != self.name:
            raise RecurraError(f"carry must be what an earlier call of {self.name} returned")
        if carry.batch_size != piece.batch_size:
            raise RecurraError(
                f"this carry continues {carry.batch_size} rows, and the inputs have "
                f"{piece.batch_size}. Start a new stream with carry=None."
            )


def require_one_way(layer: Layer, what: str) -> None:
    if any(isinstance(part, Recurrent) and part.reverse for part in layer.modules()):
        raise backward_in_time(what)


def backward_in_time(what: str) -> RecurraError:
    return RecurraError(
        f"{what} goes forward in time, and a bidirectional or reverse layer needs the end of the "
        "sequence first. Use one-way layers, or plain BPTT on whole sequences."
    )


def descend(value: Tensor) -> Tensor:
    """Add the gradient of one piece's loss, and return that loss."""
    if value.requires_grad:
        # The loss may hold a value that was computed outside it, which later pieces need too.
        value.backward(retain_graph=True)
    return value.detach()


def _checked(loss: Loss) -> Loss:
    def checked(outputs: Tree, targets: Tree) -> Tensor:
        value = loss(outputs, targets)
        if not isinstance(value, Tensor) or value.ndim:
            raise RecurraError(
                f"loss must return one summed number as a tensor, got {arguments.describe(value)}"
            )
        return value

    return checked
