"""Copies of a module tree that hold other tensors."""

from collections.abc import Iterable, Iterator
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
    replica = _copy_tree(cell, {})
    for (table, name), tensor in zip(tensor_slots(replica), tensors, strict=True):
        table[name] = tensor
    return replica


def _copy_tree(module: nn.Module, copies: dict[int, nn.Module]) -> nn.Module:
    if id(module) not in copies:
        copy = copies[id(module)] = object.__new__(type(module))
        vars(copy).update(vars(module))
        vars(copy).update(
            _parameters=dict(module._parameters),
            _buffers=dict(module._buffers),
            _modules=dict(_copy_children(module, copies)),
        )
        for name, value in vars(module).items():
            if getattr(value, "__self__", None) is module:  # a method chosen in __init__
                vars(copy)[name] = value.__func__.__get__(copy)
    return copies[id(module)]


def _copy_children(module: nn.Module, copies: dict[int, nn.Module]) -> Iterator[tuple[str, Any]]:
    for name, child in module._modules.items():
        yield name, None if child is None else _copy_tree(child, copies)
