"""Nested tuples, lists and dicts of a graph's values, or of tensors."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from torch import Tensor

from recurra.engine.tree import Tree
from recurra.export.builder import Value


def named(values: Tree, name: str = "") -> Iterator[tuple[str, Any]]:
    """The values or tensors of a tree, each with its path, such as `state.0.hidden`."""
    if isinstance(values, Value | Tensor):
        yield name, values
    elif isinstance(values, dict | tuple | list):
        keys = values if isinstance(values, dict) else getattr(values, "_fields", count())
        children = values.values() if isinstance(values, dict) else values
        for key, child in zip(keys, children, strict=False):
            yield from named(child, f"{name}.{key}")


def leaves(values: Tree) -> list[Any]:
    return [value for _, value in named(values)]


def map_values(function: Callable[..., Any], values: Tree, *others: Tree) -> Tree:
    """The engine's `map_tensors`, for trees of values too."""
    columns = zip(leaves(values), *map(leaves, others), strict=True)

    def rebuild(part: Tree) -> Tree:
        if isinstance(part, Value | Tensor):
            return function(*next(columns))
        if isinstance(part, dict):
            return {key: rebuild(child) for key, child in part.items()}
        if isinstance(part, tuple | list):
            return getattr(part, "_make", type(part))(list(map(rebuild, part)))
        return part

    return rebuild(values)


def map_named(function: Callable[[str, Any], Any], values: Tree, name: str) -> Tree:
    """`map_values`, with each one's path first."""
    pairs = named(values, name)
    return map_values(lambda _: function(*next(pairs)), values)
