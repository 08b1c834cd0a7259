"""Solves, inverses and determinants of each row's own small matrix, as elementwise work.

These replace the torch functions, above autograd, whose derivatives would need an LU factorisation.
A singular matrix gives infinity or NaN, where PyTorch raises an error.
"""

from typing import Any

import torch
from torch import Tensor

_LARGEST_SOLVE = 6  # the code grows with the cube
_LARGEST_DETERMINANT = 3  # and here with the factorial


def solve(A: Tensor, B: Tensor, **options: Any) -> Tensor:
    is_vector = B.ndim == 1 or B.shape == A.shape[:-1]
    columns = B[..., None] if is_vector else B
    fits = _is_small(A, _LARGEST_SOLVE) and columns.shape[-2:-1] == A.shape[-1:]
    if options or not fits or A.dtype != B.dtype:
        return torch.linalg.solve(A, B, **options)
    # One matrix for all rows is inverted outside the time loop.
    result = torch.linalg.inv(A) @ columns if A.ndim == 2 else _eliminate(A, columns)
    return result[..., 0] if is_vector else result


def inverse(A: Tensor, **options: Any) -> Tensor:
    if options or A.ndim < 3 or not _is_small(A, _LARGEST_SOLVE):
        return torch.linalg.inv(A, **options)
    return _eliminate(A, torch.eye(A.shape[-1], dtype=A.dtype, device=A.device))


def determinant(A: Tensor, **options: Any) -> Tensor:
    if options or A.ndim < 3 or not _is_small(A, _LARGEST_DETERMINANT):
        return torch.linalg.det(A, **options)
    return _expand(_entries(A)).clone()


def _is_small(matrix: Tensor, limit: int) -> bool:
    is_square = matrix.ndim >= 2 and matrix.shape[-2] == matrix.shape[-1]
    return is_square and 0 < matrix.shape[-1] <= limit and matrix.is_floating_point()


def _entries(matrix: Tensor) -> list[list[Tensor]]:
    return [list(row.unbind(-1)) for row in matrix.unbind(-2)]


def _expand(rows: list[list[Tensor]]) -> Tensor:
    """Laplace's expansion, which unlike elimination has a gradient at a singular matrix too."""
    first, *rest = rows
    if not rest:
        return first[0]
    terms = [
        (-1) ** column * entry * _expand([row[:column] + row[column + 1 :] for row in rest])
        for column, entry in enumerate(first)
    ]
    return sum(terms[1:], terms[0])


def _eliminate(matrix: Tensor, columns: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting. Rows change places by `where`."""
    size = matrix.shape[-1]
    sides = zip(_entries(matrix[..., None, :, :]), columns.unbind(-2), strict=True)
    rows = [[*entries, side] for entries, side in sides]
    for step in range(size):
        for other in range(step + 1, size):
            swap = rows[other][step].abs() > rows[step][step].abs()
            pairs = list(zip(rows[step][step:], rows[other][step:], strict=True))
            rows[step][step:] = [torch.where(swap, low, high) for high, low in pairs]
            rows[other][step:] = [torch.where(swap, high, low) for high, low in pairs]
        for row in rows[step + 1 :]:
            factor = row[step] / rows[step][step]
            for place in range(step + 1, size + 1):
                row[place] = row[place] - factor * rows[step][place]
    solved: list[Tensor] = []
    for step in reversed(range(size)):
        *entries, side = rows[step]
        for entry, known in zip(entries[step + 1 :], solved, strict=True):
            side = side - entry * known
        solved.insert(0, side / entries[step])
    return torch.stack(solved, -2)
