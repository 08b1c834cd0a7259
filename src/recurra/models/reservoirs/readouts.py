"""Linear readouts that take their rows in chunks, in memory that does not grow with the rows."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.engine.cpu.batched import multiply
from recurra.engine.cpu.memory import new_tensor
from recurra.errors import RecurraError

# Penalties to choose from, as multiples of a feature's mean sum of squares.
RELATIVE_PENALTIES = torch.logspace(-14, 2, 33, dtype=torch.float64)
# Only the upper triangle of the Gram matrix is computed, in squares of this side.
TILE = 64
EPSILON = torch.finfo(torch.float64).eps


Rows = Iterator[tuple[Tensor, Tensor, Tensor]]
"""Chunks of features, their targets, and flags for the rows that suit validation."""


class Solution(NamedTuple):
    """targets = features @ weight.T + bias, in float64."""

    weight: Tensor
    bias: Tensor


class Ridge:
    """Minimises |features @ weight.T + bias - targets|^2 + penalty |weight|^2 over all rows.

    It keeps the means and the centred sums of products, in float64, merged chunk by chunk as in
    Chan, Golub and LeVeque (1979), so a large mean costs no digits.
    """

    def __init__(self, features: int, targets: int) -> None:
        self.features, self.count = features, 0
        self._mean = torch.zeros(features + targets, dtype=torch.float64)
        size = features + targets
        self._padded = torch.zeros(2 * [size + -size % TILE], dtype=torch.float64)
        self._upper = self._padded[:size, :size]

    def add(self, features: Tensor, targets: Tensor) -> None:
        """Take (rows, features) and (rows, targets)."""
        if not len(features):
            return
        mean = torch.cat([each.mean(0, dtype=torch.float64) for each in (features, targets)])
        # The spare columns keep rows from lying a power of two apart, where they share cache sets.
        rows = new_tensor((len(features), len(self._padded) + 8), torch.float64)
        torch.sub(features, mean[: self.features], out=rows[:, : self.features])
        torch.sub(targets, mean[self.features :], out=rows[:, self.features : len(mean)])
        rows[:, len(mean) :] = 0
        panels = rows.unfold(1, TILE, TILE).transpose(0, 1)[None]
        squares = self._padded.unfold(0, TILE, TILE).unfold(1, TILE, TILE)
        for band in range(len(squares)):
            left, right = torch.broadcast_tensors(panels[:, band], panels[:, band:])
            multiply(squares[None, band, band:], left.mT, right, accumulate=True)
        self._join(len(rows), mean)

    def merge(self, other: "Ridge") -> None:
        """Take all the rows that `other` has taken."""
        if other.count:
            self._upper += other._upper
            self._join(other.count, other._mean)

    def solve(self, penalty: float) -> Solution:
        size = self.features
        gram, cross = self._upper[:size, :size].clone(), self._upper[:size, size:]
        gram.diagonal().add_(penalty)
        # The transpose is in LAPACK's order, and only its lower triangle is read.
        factor, failed = torch.linalg.cholesky_ex(gram.T)
        if failed:  # the penalty is lost in the rounding of the Gram matrix
            weight = self._paths(torch.tensor([penalty], dtype=torch.float64))[0]
        else:
            weight = torch.cholesky_solve(cross, factor)
        return Solution(weight.T, self._mean[size:] - self._mean[:size] @ weight)

    def choose_penalty(self, validation: "Ridge", penalties: Sequence[float] = ()) -> float:
        """The penalty, of those given or of a wide range, with the least error on `validation`."""
        size = self.features
        candidates = torch.tensor(penalties, dtype=torch.float64)
        if not len(candidates):
            candidates = RELATIVE_PENALTIES * (self._upper.diagonal()[:size].mean().item() or 1.0)
        weights = self._paths(candidates)
        # A residual is [features, targets] @ [weight; -I], so its sums follow from the moments.
        minus_identity = -torch.eye(weights.shape[2], dtype=torch.float64)
        maps = torch.cat([weights, minus_identity.expand(len(weights), -1, -1)], 1)
        scatter = validation._upper.triu() + validation._upper.triu(1).T
        offsets = (validation._mean - self._mean) @ maps
        errors = (maps.mT @ scatter * maps.mT).sum((1, 2))
        errors += validation.count * offsets.square().sum(1)
        # Large weights must not win by the rounding of that sum.
        errors += EPSILON * (scatter.diagonal() @ maps.square()).sum(1)
        return candidates[errors.argmin()].item()

    def _paths(self, penalties: Tensor) -> Tensor:
        """(penalties, features, targets), from one eigendecomposition."""
        size = self.features
        values, vectors = torch.linalg.eigh(self._upper[:size, :size], UPLO="U")
        gains = torch.where(values > EPSILON * values[-1], 1 / (values + penalties[:, None]), 0)
        projected = self._upper[:size, size:].T @ vectors
        return (gains[:, None] * projected @ vectors.T).mT

    def _join(self, count: int, mean: Tensor) -> None:
        shift, total = mean - self._mean, self.count + count
        if self.count:
            self._upper.addr_(shift, shift, alpha=self.count * count / total)
        self._mean += shift * (count / total)
        self.count = total


class LeastSquares:
    """Ridge's problem with no penalty, and the smallest weights where several fit alike.

    It keeps the triangle of a QR decomposition, which has twice the digits of a Gram matrix.
    """

    def __init__(self, features: int, targets: int) -> None:
        self.features, self.count = features, 0
        self._triangle = torch.zeros(0, 1 + features + targets, dtype=torch.float64)

    def add(self, features: Tensor, targets: Tensor) -> None:
        ones = self._triangle.new_ones(len(features), 1)
        rows = torch.cat([ones, features.double(), targets.double()], 1)
        self._triangle = torch.linalg.qr(torch.cat([self._triangle, rows]), mode="r").R
        self.count += len(rows)

    def solve(self) -> Solution:
        # With the ones first, the top row holds the means and the others are centred.
        mean, centred = self._triangle[0, 1:] / self._triangle[0, 0], self._triangle[1:, 1:]
        features, targets = centred.tensor_split([self.features], 1)
        weight = torch.linalg.lstsq(features, targets, rcond=EPSILON, driver="gelsd").solution
        return Solution(weight.T, mean[self.features :] - mean[: self.features] @ weight)


def read_penalties(ridge: Any) -> list[float]:
    """Those to choose from; none stands for a wide range."""
    if isinstance(ridge, str) and ridge == "auto":
        return []
    listed = np.ravel(np.array(ridge, dtype=object)).tolist()
    if not listed or not all(
        isinstance(each, Real) and 0 <= float(each) < np.inf for each in listed
    ):
        raise RecurraError(
            f"ridge must be 'auto', a number from 0 up, or a list of them, not {ridge!r}."
        )
    return list(map(float, listed))


def fit_readout(
    sizes: tuple[int, int], penalties: list[float], rows: Rows, valid: Rows | None
) -> tuple[Solution, float]:
    """The readout of these (features, targets) sizes, and the penalty that it has.

    Any choice is made on `valid`, or else on the flagged `rows`, which are then fitted too.
    """
    if len(penalties) == 1:
        (penalty,) = penalties
        sums = Ridge(*sizes) if penalty else LeastSquares(*sizes)
        for features, wanted, _ in rows:
            sums.add(features, wanted)
        return sums.solve(penalty) if isinstance(sums, Ridge) else sums.solve(), penalty

    training, validation = Ridge(*sizes), Ridge(*sizes)
    for features, wanted, _ in valid or ():
        validation.add(features, wanted)
    for features, wanted, aside in rows:
        aside &= valid is None
        training.add(features[~aside], wanted[~aside])
        validation.add(features[aside], wanted[aside])
    if not training.count or not validation.count:
        raise RecurraError("There are too few samples to choose a penalty. Give ridge a number.")
    penalty = training.choose_penalty(validation, penalties)
    if valid is None:
        training.merge(validation)
    return training.solve(penalty), penalty
