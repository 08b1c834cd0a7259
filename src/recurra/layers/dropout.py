"""Recurrent dropout for any cell (Gal and Ghahramani, 2016).

A sequence keeps one mask, applied where the state enters a matrix product and nowhere else.
Masking the carried state itself would rescale a leak such as (1 - u) * h at every step, and the
state would grow without bound.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from recurra.cells.gru import reset_after_update
from recurra.engine import Step, tree
from recurra.engine.tree import Tree


def _names(*lines: str) -> frozenset[str]:
    """Operations go by name, which covers the function, the method and the operator at once."""
    return frozenset(name for line in lines for name in line.split())


PRODUCTS = _names(
    "linear bilinear matmul rmatmul mm bmm mv einsum tensordot conv1d conv2d conv3d",
    "rnn_tanh_cell rnn_relu_cell",
)
PRODUCTS_WITH_ADDEND = _names("addmm baddbmm addmv")
_REARRANGEMENTS = _names(
    "cat concat concatenate hstack stack chunk split split_with_sizes tensor_split unbind",
    "getitem narrow select index_select view reshape flatten unflatten squeeze unsqueeze",
    "transpose permute movedim t expand repeat flip roll",
    "get",  # properties, such as .T
)
_SUMS = _names("add radd iadd sub rsub isub lerp addcmul where")
_CONVERSIONS = _names("to type_as expand_as view_as reshape_as")


Masks = dict[object, tuple[Tensor, ...]]
_held: ContextVar[Masks | None] = ContextVar("held masks", default=None)


@contextmanager
def holding_masks(masks: Masks) -> Iterator[None]:
    """Make each layer reuse the masks in `masks`, for a sequence that is run in pieces."""
    token = _held.set(masks)
    try:
        yield
    finally:
        _held.reset(token)


def draw_masks(layer: object, state: Tree, probability: float) -> tuple[Tensor, ...]:
    """For each float tensor of the state, zeros and 1 / (1 - probability)."""
    # Drawn even if some are held, so that a piece which is run again repeats its other noise.
    masks = tuple(
        functional.dropout(torch.ones_like(tensor), probability) for tensor in tree.floats(state)
    )
    held = _held.get()
    return masks if held is None else held.setdefault(layer, masks)


@dataclass(frozen=True)
class Dropping:
    """A step that takes (masks, context) as context."""

    step: Step

    def __call__(
        self, cell: Any, x: Tree, state: Tree, context: Tree, weights: Tree
    ) -> tuple[Tree, Tree]:
        masks, context = context
        # Tensors are told apart by identity, and a state may hold one tensor twice.
        state = tree.map_tensors(lambda tensor: tensor.view_as(tensor), state)
        floats = tree.floats(state)
        with MaskAtProducts(floats, masks) as mode:
            result = self.step(cell, x, state, context, weights)
        if not mode.results:
            raise ValueError(
                "recurrent_dropout masks the state where it enters a matrix product, "
                f"and {type(cell).__name__} has no such product"
            )
        return result


class _Reading(NamedTuple):
    """A value computed from the old state with no product. Most never meet one, hence lazy."""

    value: Tensor  # held so that its id stays its own
    mask: Callable[[], Tensor]
    masked: Callable[[], Tensor]


class MaskAtProducts(TorchFunctionMode):
    """Follows the state through a step, and masks what reaches a product."""

    def __init__(self, state: list[Tensor], masks: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.readings: dict[int, _Reading] = {}
        self.results: dict[int, Tensor] = {}  # whatever follows from a masked product
        for tensor, mask in zip(state, masks, strict=True):
            self._read(tensor, _constant(mask))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__name__.strip("_") if hasattr(func, "__name__") else ""
        operands = tree.leaves((args, kwargs))
        readings = [self.readings[id(t)] for t in operands if id(t) in self.readings]
        updates = [tensor for tensor in operands if id(tensor) in self.results]

        product = self._product(name, func, args, kwargs) if readings else None
        result = func(*args, **kwargs) if product is None else product
        if not readings and not updates:
            return result
        outputs = tree.leaves(result)
        if updates or product is not None:
            self.results.update({id(output): output for output in outputs})
        if product is not None or not readings or name.endswith("_like") or name[:4] == "new_":
            return result

        if name in _REARRANGEMENTS:
            for position, output in enumerate(outputs):
                self._rearrange(output, position, func, args, kwargs)
        elif name in _SUMS and any(id(tensor) not in self.readings for tensor in updates):
            # The old state plus an update is the new state, which a readout must see whole.
            self.readings.pop(id(result), None)
        elif isinstance(result, Tensor) and (name not in _CONVERSIONS or readings[0][0] is args[0]):
            for reading in readings:
                if (
                    reading.value.ndim == result.ndim
                    and reading.value.shape[1:] == result.shape[1:]
                ):
                    self._read(result, reading.mask)
                    break
        return result

    def _product(self, name: str, func: Any, args: Any, kwargs: Any) -> Tree:
        """The masked result, or None if this operation multiplies no reading by a matrix."""
        if name in PRODUCTS:
            return func(*self._masked(args), **self._masked(kwargs))
        if name in PRODUCTS_WITH_ADDEND:
            factors = tree.leaves((args[1:], kwargs))
            if any(id(factor) in self.readings for factor in factors):
                return func(*args[:1], *self._masked(args[1:]), **self._masked(kwargs))
        if name == "lstm_cell":
            x, (h, c), *weights = args
            return func(self._masked(x), (self._masked(h), c), *weights, **kwargs)
        if name == "gru_cell":
            return self._gru_cell(*args, **kwargs)
        return None

    def _gru_cell(
        self, x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
    ) -> Tensor:
        """Taken apart, because it uses h both in a product and in its leak."""
        from_input = functional.linear(self._masked(x), w_ih, b_ih)
        return reset_after_update(from_input, functional.linear(self._masked(h), w_hh, b_hh), h)

    def _masked(self, values: Tree) -> Tree:
        return tree.map_tensors(
            lambda t: self.readings[id(t)].masked() if id(t) in self.readings else t, values
        )

    def _read(self, value: Tensor, mask: Callable[[], Tensor]) -> None:
        self.readings[id(value)] = _Reading(value, mask, lambda: value * mask())

    def _rearrange(self, output: Tensor, position: int, func: Any, args: Any, kwargs: Any) -> None:
        """Masks are cut and joined as their values are; the x of cat([x, h]) stays untouched."""
        operands, structure = tree.flatten((args, kwargs))
        sources = [
            (t, self.readings.get(id(t)) if t.is_floating_point() else None) for t in operands
        ]

        def repeat(tensors: list[Tensor]) -> Tensor:
            new_args, new_kwargs = tree.unflatten(structure, tensors)
            return tree.leaves(func(*new_args, **new_kwargs))[position]

        def mask() -> Tensor:
            return repeat([reading.mask() if reading else _neutral(t) for t, reading in sources])

        def masked() -> Tensor:
            return repeat([reading.masked() if reading else t for t, reading in sources])

        self.readings[id(output)] = _Reading(output, mask, masked)


def _constant(mask: Tensor) -> Callable[[], Tensor]:
    return lambda: mask


def _neutral(tensor: Tensor) -> Tensor:
    """The mask of a value that is not from the state. Indices stay as they are."""
    return torch.ones_like(tensor) if tensor.is_floating_point() else tensor
