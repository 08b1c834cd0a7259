"""Silences or pushes chosen units at chosen steps.

Each wraps one cell in another that takes the change as a second input, so the run is compiled like
any other, stays differentiable, and leaves the layer as it was.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Unpack
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from recurra.analysis.arguments import CallOptions, require_layer
from recurra.analysis.runs import named_layers
from recurra.engine import Scanner, tree
from recurra.engine.tree import Tree
from recurra.layers import Recurrent, arguments
from recurra.layers.dropout import MaskAtProducts
from recurra.layers.layer import Layer
from recurra.layers.steps import cell_step

Selection = int | slice | Sequence[int] | np.ndarray | Tensor | None


def lesion(
    layer: Layer,
    x: Tree,
    *,
    units: Selection = None,
    steps: Selection = None,
    part: str | int | None = None,
    variable: str | int = 0,
    **call: Unpack[CallOptions],
) -> tuple[Tree, Tree]:
    """Call the layer with `units` taken out during `steps`, and return (outputs, final state).

    Meanwhile those units output zero, no synapse hears them, and all their variables are held at
    the initial state, from which they go on afterwards.

    Args:
        units: Indices, a slice or (units,) flags; or (batch, units) flags, for a different lesion
            in each row. By default, all.
        steps: Indices, a slice or (time,) flags; or flags laid out like `x`. By default, all.
        part: In a layer of several cells, which one: "1" or "1.backward", as in `layer.record`.
        variable: The name or position of a variable of the state. A unit is one place in it, and
            the same place in each other value of the cell that has its shape.
    """
    return _intervene(layer, x, _Lesioned, _Change(units, steps, variable, 1.0), part, call)


def perturb(
    layer: Layer,
    x: Tree,
    amount: float | Tensor,
    *,
    units: Selection = None,
    steps: Selection = None,
    part: str | int | None = None,
    variable: str | int = 0,
    **call: Unpack[CallOptions],
) -> tuple[Tree, Tree]:
    """Call the layer, adding `amount` to the `variable` of `units` just before each of `steps`.

    `amount` is a number, a direction (units,), one for each row (batch, units), or a sequence laid
    out like `x`, such as noise. The rest is as in `lesion`.
    """
    return _intervene(layer, x, _Perturbed, _Change(units, steps, variable, amount), part, call)


class _Change(NamedTuple):
    units: Selection
    steps: Selection
    variable: str | int
    amount: float | Tensor

    def values(self, like: Tensor, x: Tree, batch_first: bool) -> Tensor:
        """The amount for each step, row and unit of the variable `like`, laid out like `x`."""
        count, rows = arguments.sequence_size(x, batch_first)
        leading, shape = tree.leaves(x)[0].shape[:2], like.shape[1:]
        steps = _flags("steps", self.steps, (count,), leading, like.device)
        steps = steps[:, None] if steps.ndim == 1 else steps.T if batch_first else steps
        units = _flags("units", self.units, shape, like.shape, like.device)
        chosen = steps[(..., *[None] * len(shape))] & units
        amount = torch.as_tensor(self.amount, dtype=like.dtype, device=like.device)
        shapes = [(), tuple(shape), tuple(like.shape), (*leading, *shape)]
        if amount.shape not in shapes:
            raise ValueError(f"amount must have a shape of {shapes}, got {tuple(amount.shape)}")
        if batch_first and amount.ndim > like.ndim:
            amount = amount.transpose(0, 1)
        values = torch.where(chosen, amount, 0).expand(count, rows, *shape)
        return values.transpose(0, 1) if batch_first else values


class _Wrapper(nn.Module):
    """Takes (x, change) as input and (initial state, context) as context."""

    def __init__(self, cell: nn.Module, place: int) -> None:
        super().__init__()
        self.cell, self.place = cell, place

    def initial_state(self, batch_size: int, context: Tree) -> Tree:
        return context[0]


class _Perturbed(_Wrapper):
    def forward(self, x: Tree, state: Tree, context: Tree) -> tuple[Tree, Tree]:
        variables, structure = tree.flatten(state)
        variables[self.place] = variables[self.place] + x[1]
        return cell_step(self.cell, x[0], tree.unflatten(structure, variables), context[1], None)


class _Lesioned(_Wrapper):
    def forward(self, x: Tree, state: Tree, context: Tree) -> tuple[Tree, Tree]:
        (x, change), (rest, context) = x, context
        silent = change != 0

        def hold(value: Tensor, level: Tensor | int = 0) -> Tensor:
            if value.shape != silent.shape:
                return value
            return torch.where(silent, level, value).to(value.dtype)

        state = tree.map_tensors(hold, state, rest)
        # A unit at rest may still have a rate, as a sigmoid's is a half.
        with _Unheard(state, 1 - change):
            output, state = cell_step(self.cell, x, state, context, None)
        return tree.map_tensors(hold, output), tree.map_tensors(hold, state, rest)


class _Unheard(MaskAtProducts):
    """Also masks the units' new values, which a readout or a plant inside the cell would hear."""

    def __init__(self, state: Tree, mask: Tensor) -> None:
        own = [value for value in tree.floats(state) if value.shape == mask.shape]
        super().__init__(own, (mask,) * len(own))
        self.mask = mask

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        for value in tree.floats(result):
            if id(value) in self.results and value.shape == self.mask.shape:
                self._read(value, lambda: self.mask)
        return result


# A sweep over units or times then traces the step once.
_traced: WeakKeyDictionary[nn.Module, dict[Any, tuple[_Wrapper, Scanner]]] = WeakKeyDictionary()


def _intervene(
    layer: Layer,
    x: Tree,
    wrapper: type[_Wrapper],
    change: _Change,
    part: str | int | None,
    call: CallOptions,
) -> tuple[Tree, Tree]:
    require_layer(layer)
    parts = dict(named_layers(layer))
    name = next(iter(parts)) if part is None and len(parts) == 1 else str(part)
    if name not in parts:
        wanted = "left out for a single cell" if "" in parts else f"one of {list(parts)}"
        raise ValueError(f"part must be {wanted}, got {part!r}")
    target = parts[name]
    kept, key = _traced.setdefault(target, {}), (wrapper, change.variable)
    if key not in kept or kept[key][0].cell is not target.cell:
        kept[key] = wrapper(target.cell, 0), Scanner()
    stand_in = Recurrent(
        kept[key][0],
        batch_first=target.batch_first,
        reverse=target.reverse,
        backend=target.backend,
        recurrent_dropout=target.recurrent_dropout,
    )
    stand_in.training, stand_in._scanner = target.training, kept[key][1]

    def supply(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        (x, state), context = given, named.get("context") if target.takes_context else None
        rest = target.start(x, arguments.sequence_size(x, target.batch_first)[1], context)
        stand_in.cell.place = place = _place(rest, change.variable)
        values = change.values(tree.leaves(rest)[place], x, target.batch_first)
        return ((x, values), rest if state is None else state), named | {"context": (rest, context)}

    stand_in.register_forward_pre_hook(supply, with_kwargs=True)
    options: dict[str, Any] = dict(call)
    return _replaced(layer, target, stand_in)(x, options.pop("state", None), **options)


def _replaced(module: nn.Module, old: nn.Module, new: nn.Module) -> nn.Module:
    """A module that shares all of this one's weights, with one part swapped."""
    if module is old:
        return new
    if old not in module.modules():
        return module
    twin = copy.copy(module)
    twin._modules = {
        name: _replaced(x, old, new) for name, x in module._modules.items() if x is not None
    }
    return twin


def _place(state: Tree, variable: str | int) -> int:
    """Where a variable is among the state's tensors."""
    names = list(_names(state))
    floats = [place for place, x in enumerate(tree.leaves(state)) if x.is_floating_point()]
    for place in floats:
        if variable in (place, names[place]):
            return place
    known = [names[place] or place for place in floats]
    raise ValueError(f"variable must be one of the state's {known}, got {variable!r}")


def _names(state: Tree, name: str | None = None) -> Iterator[str | None]:
    if isinstance(state, Tensor):
        yield name
    elif isinstance(state, dict) or hasattr(state, "_fields"):
        for key, value in (state if isinstance(state, dict) else state._asdict()).items():
            yield from _names(value, key)
    elif isinstance(state, tuple | list):
        for value in state:
            yield from _names(value)


def _flags(
    name: str, chosen: Selection, shape: Sequence[int], by_row: Sequence[int], device: torch.device
) -> Tensor:
    """Booleans of `shape`, or of `by_row` if they were given so."""
    flags = torch.zeros(shape, dtype=torch.bool, device=device)
    if chosen is None or isinstance(chosen, slice):
        flags[slice(None) if chosen is None else chosen] = True
        return flags
    given = torch.as_tensor(chosen, device=device)
    if given.dtype is torch.bool and given.shape in (tuple(shape), tuple(by_row)):
        return given
    if not given.numel():
        return flags
    if given.dtype is torch.bool or given.is_floating_point() or given.ndim > 1:
        raise ValueError(
            f"{name} must be indices, a slice, or booleans of shape {tuple(shape)} or "
            f"{tuple(by_row)}, got {arguments.describe(given)}"
        )
    if len(outside := given[(given < -shape[0]) | (given >= shape[0])]):
        raise ValueError(f"there are {shape[0]} {name}, so none has the index {int(outside[0])}")
    flags[given.long()] = True
    return flags
