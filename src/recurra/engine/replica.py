"""Copies of a module tree that hold other tensors."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

Slot = tuple[dict[str, Any], str]


def tensor_slots(cell: nn.Module) -> list[Slot]:
    """Where the parameters, buffers and tensor attributes of a module tree are kept."""
    return [
        (table, name)
        for module in cell.modules()
        for table in (module._parameters, module._buffers, vars(module))
        for name, value in table.items()
        if isinstance(value, Tensor)
    ]


def replicate(cell: nn.Module, tensors: Iterable[Tensor]) -> nn.Module:
    """A copy of the tree with `tensors` in its slots; all else is shared with the original."""
    modules = list(cell.modules())
    copies: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    for module in modules:
        table = vars(copies[id(module)])
        table.update({name: _redirect(value, copies) for name, value in vars(module).items()})
        table.update(_parameters=dict(module._parameters), _buffers=dict(module._buffers))
        table.update(_modules=dict(table["_modules"]))
    replica: nn.Module = copies[id(cell)]
    for (table, name), tensor in zip(tensor_slots(replica), tensors, strict=True):
        table[name] = tensor
    return replica


def _redirect(value: Any, copies: dict[int, Any], depth: int = 3) -> Any:
    """`value`, or a copy of it if it leads back into the tree, as `lambda x: self.gate(x)` does."""
    if id(value) in copies or not depth:
        return copies.get(id(value), value)
    parts = _parts(value)
    redirected = [_redirect(part, copies, depth - 1) for part in parts]
    return value if all(map(is_, parts, redirected)) else _with_parts(value, redirected)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is MethodType:
        return [value.__self__]
    if kind is partial:
        return [value.func, *value.args]
    if kind is FunctionType:
        return [
            cell.cell_contents if cell != CellType() else None for cell in value.__closure__ or ()
        ]
    if kind in (dict, OrderedDict):
        return list(value.values())
    return list(value) if kind in (list, tuple) else []


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, MethodType):
        return MethodType(value.__func__, *parts)
    if isinstance(value, partial):
        return partial(parts[0], *parts[1:], **value.keywords)
    if isinstance(value, FunctionType):
        triples = zip(value.__closure__ or (), _parts(value), parts, strict=True)
        closure = tuple(cell if new is old else CellType(new) for cell, old, new in triples)
        copy = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, closure)
        copy.__kwdefaults__, copy.__dict__ = value.__kwdefaults__, vars(value)
        return copy
    return type(value)(zip(value, parts, strict=True) if isinstance(value, dict) else parts)
