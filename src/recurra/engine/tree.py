"""Nested tuples, lists and dicts of tensors, taken apart and put together again."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from torch import Tensor

Tree = Any
Structure = Hashable
"""None for a tensor, else (type, keys, children); anything else is kept whole as (None, value)."""


def flatten(tree: Tree) -> tuple[list[Tensor], Structure]:
    if isinstance(tree, Tensor):
        return [tree], None
    tensors: list[Tensor] = []
    return tensors, _collect(tree, tensors)


def _collect(tree: Tree, tensors: list[Tensor]) -> Structure:
    """Every call of a layer comes through here, so a tensor costs no call of its own."""
    if isinstance(tree, (tuple, list)):
        kind, keys, children = type(tree), None, tree
    elif isinstance(tree, dict):
        kind, keys, children = dict, tuple(tree), list(tree.values())  # type: ignore[assignment]
    else:
        return None, tree
    parts: list[Structure] = []
    for child in children:
        if isinstance(child, Tensor):
            tensors.append(child)
            parts.append(None)
        else:
            parts.append(_collect(child, tensors))
    return kind, keys, tuple(parts)


def unflatten(structure: Any, tensors: Iterable[Tensor]) -> Tree:
    """Build a tree from the first tensors; an iterator is left at the next unused one."""
    rest = iter(tensors)
    if structure is None:
        return next(rest)
    if structure[0] is None:
        return structure[1]
    kind, keys, parts = structure
    children = []
    for part in parts:
        children.append(next(rest) if part is None else unflatten(part, rest))
    if kind is dict:
        return dict(zip(keys, children, strict=True))
    return kind(children) if kind is tuple or not hasattr(kind, "_fields") else kind._make(children)


def leaves(tree: Tree) -> list[Tensor]:
    return flatten(tree)[0]


def floats(tree: Tree) -> list[Tensor]:
    return [tensor for tensor in leaves(tree) if tensor.is_floating_point()]


def outline(tree: Tree) -> Hashable:
    """The nesting, and each tensor's shape, type and device."""
    tensors, structure = flatten(tree)
    return structure, *((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors)


def take_rows(tree: Tree, rows: Tensor | slice) -> Tree:
    """Those rows of every tensor, each of which is batch first."""
    return map_tensors(lambda tensor: tensor[rows], tree)


def others(structure: Any) -> list[Any]:
    """The values in a structure that are neither tensors nor containers."""
    if structure is None:
        return []
    if structure[0] is None:
        return [structure[1]]
    return [value for part in structure[2] for value in others(part)]


def map_tensors(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the tensors at each place of trees that hold equally many."""
    tensors, structure = flatten(tree)
    columns = zip(tensors, *map(leaves, others), strict=True)
    return unflatten(structure, [function(*column) for column in columns])
