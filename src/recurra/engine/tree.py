"""Nested tuples, lists and dicts of tensors, taken apart and put together again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from torch import Tensor

Tree = Any
Structure = Hashable
"""None for a tensor, else (type, keys, children); anything else is kept whole as (None, value)."""


def flatten(tree: Tree) -> tuple[list[Tensor], Structure]:
    tensors: list[Tensor] = []
    return tensors, _collect(tree, tensors)


def _collect(tree: Tree, tensors: list[Tensor]) -> Structure:
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return None
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([_collect(child, tensors) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_collect(child, tensors) for child in tree.values()])
    return None, tree


def unflatten(structure: Structure, tensors: Iterable[Tensor]) -> Tree:
    """Build a tree from the first tensors; an iterator is left at the next unused one."""
    return _build(structure, iter(tensors))


def _build(structure: Any, tensors: Iterator[Tensor]) -> Tree:
    if structure is None:
        return next(tensors)
    if structure[0] is None:
        return structure[1]
    kind, keys, parts = structure
    children = [_build(part, tensors) for part in parts]
    if keys is not None:
        return dict(zip(keys, children, strict=True))
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def leaves(tree: Tree) -> list[Tensor]:
    return flatten(tree)[0]


def map_tensors(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the tensors at each place of trees that hold equally many."""
    tensors, structure = flatten(tree)
    columns = zip(tensors, *map(leaves, others), strict=True)
    return unflatten(structure, [function(*column) for column in columns])
