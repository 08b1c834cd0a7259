"""Choosing by index, written as comparisons with every position, which fuse into one loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
_MOST_COMPARISONS = 4096  # of indices with positions, in one choice along an axis
TAKE_INDICES = frozenset(
    {"embedding", "gather", "index", "index_select", "take"}
    | {
        f"{name}{suffix}"
        for name in ("index_add", "index_fill", "index_put", "scatter", "scatter_add")
        for suffix in ("", "_")
    }
)


def positions_along(x: Tensor, dim: int) -> Tensor:
    """0, 1, 2, ... along `dim`, shaped to broadcast against `x`."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, *reduce: Any) -> Any:
    """One position a row, as in the gradient of `max` or a one-hot choice."""
    others = [*x.shape[: dim % x.ndim], 1, *x.shape[dim % x.ndim + 1 :]]
    if reduce or list(index.shape) != others or list(getattr(source, "shape", others)) != others:
        return NotImplemented
    return torch.where(_checked(index, x.shape[dim]) == positions_along(x, dim), source, x).to(
        x.dtype
    )


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Any:
    if not _is_small_choice(x, dim, index) or _beside(x, dim) != _beside(index, dim):
        return NotImplemented
    return _picked(x, dim, _hits(index.movedim(dim, -1), x.shape[dim]))


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    fits = _is_small_choice(x, dim, index) and _beside(x, dim) == _beside(index, dim)
    if not fits or source.shape != index.shape:
        return NotImplemented
    return x + _picked(source, dim, _hits(index.movedim(dim, -1), x.shape[dim]).mT)


def _index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    if index.ndim != 1 or not 0 < len(index) * x.shape[dim] <= _MOST_COMPARISONS:
        return NotImplemented
    return _picked(x, dim, _hits(index, x.shape[dim]))


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Any:
    if index.ndim != 1 or not 0 < len(index) * x.shape[dim] <= _MOST_COMPARISONS:
        return NotImplemented
    return x + alpha * _picked(source, dim, _hits(index, x.shape[dim]).mT)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    count = x.shape[dim]
    if index.ndim != 1 or not 0 < len(index) * count <= _MOST_COMPARISONS:
        return NotImplemented
    written = _hits(_from_start(index, count), count).any(0)
    return x.masked_fill(written.view_as(positions_along(x, dim)), value)


def _is_small_choice(x: Tensor, dim: int, index: Tensor) -> bool:
    return x.ndim == index.ndim and 0 < x.shape[dim] * index.shape[dim] <= _MOST_COMPARISONS


def _beside(x: Tensor, dim: int) -> list[int]:
    return [size for axis, size in enumerate(x.shape) if axis != dim % x.ndim]


def _hits(index: Tensor, count: int) -> Tensor:
    """(..., indices, count): whether each index names each position."""
    return _checked(index, count)[..., None] == torch.arange(count, device=index.device)


def _picked(x: Tensor, dim: int, hits: Tensor) -> Tensor:
    """For each row of `hits`, the sum of the elements along `dim` that it marks."""
    terms = torch.where(hits, x.movedim(dim, -1)[..., None, :], 0)
    return terms.sum(-1).movedim(-1, dim).to(x.dtype).contiguous()


def _listed_columns(x: Tensor, indices: list[Tensor | None]) -> Tensor | None:
    """The hits of `x[:, [2, 0]]`: one short list of positions, on any axis but the first."""
    *skipped, index = indices
    if not skipped or any(each is not None for each in skipped) or index is None:
        return None
    count = x.shape[len(skipped)]
    is_list = index.ndim == 1 and index.dtype in (torch.int32, torch.int64)
    if not is_list or not 0 < len(index) * count <= _MOST_COMPARISONS:
        return None
    return _hits(_from_start(_on_device(index, x), count), count)


def _index(table: Tensor, indices: list[Tensor | None]) -> Any:
    if (hits := _listed_columns(table, indices)) is not None:
        return _picked(table, len(indices) - 1, hits)
    if table.ndim != 2 or len(indices) != 1 or indices[0] is None or indices[0].dtype == torch.bool:
        return NotImplemented
    return functional.embedding(_from_start(_on_device(indices[0], table), len(table)), table)


def _index_put(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> Any:
    """`x[:, [2, 0]] = values`, `x[mask] = number`, or the gradient of `table[tokens]`."""
    if (hits := _listed_columns(x, indices)) is not None:
        dim = len(indices) - 1
        values = _on_device(values, x).expand(*x.shape[:dim], len(hits), *x.shape[dim + 1 :])
        if accumulate:
            return x + _picked(values, dim, hits.mT)
        last = hits & (hits.cumsum(0) == hits.sum(0))
        written = hits.any(0).view_as(positions_along(x, dim))
        return torch.where(written, _picked(values, dim, last.mT), x)
    index, *others = indices
    if others:
        return NotImplemented
    index = _on_device(index, x)
    if index.dtype == torch.bool:
        if accumulate or values.ndim:
            return NotImplemented
        return x.masked_fill(index[(..., *[None] * (x.ndim - index.ndim))], values)
    if not accumulate or x.ndim != 2 or values.shape != (*index.shape, x.shape[1]):
        return NotImplemented
    return x + aten.embedding_dense_backward(values, _from_start(index, len(x)), len(x), -1, False)


def _on_device(tensor: Tensor, like: Tensor) -> Tensor:
    """A GPU's tensor can be indexed from the CPU, which is also where a number to assign is."""
    return tensor if tensor.device == like.device else tensor.to(like.device)


def _from_start(index: Tensor, count: int) -> Tensor:
    return torch.where(index < 0, index + count, index)


def _checked(index: Tensor, count: int) -> Tensor:
    """The same indices, by way of a lookup that notices any out of range."""
    return functional.embedding(index, torch.arange(count, device=index.device)[:, None])[..., 0]


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        return functional.one_hot(tensor)
    return _hits(tensor, num_classes).long()


COMPOSITES: dict[str, Callable[..., Any]] = {
    "scatter": _scatter,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "index_select": _index_select,
    "index_add": _index_add,
    "index_fill": _index_fill,
    "index": _index,
    "index_put": _index_put,
    "_index_put_impl": lambda *args: _index_put(*args[:4]),
}
