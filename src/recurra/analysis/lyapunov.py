"""How fast nearby states part or meet, in the long run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from recurra.analysis.arguments import CallOptions
from recurra.analysis.drawing import GREY, new_figure, plain, whole_ticks
from recurra.analysis.dynamics import Driven, random_directions
from recurra.engine.tree import Tree
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WARMUP = 100
# Long sequences are cut into pieces of this many warm-ups, or steps if that is more.
PIECE_WARMUPS, PIECE_STEPS = 5, 500
# The directions that are followed at once hold about this many numbers.
BLOCK = 2**20
# Exponents nearer to zero than this count as zero.
EDGE = 0.005


@dataclass(frozen=True, eq=False)
class LyapunovSpectrum:
    """How fast nearby trajectories part or meet."""

    exponents: np.ndarray
    """The largest ones, falling, in nats a step. Minus infinity where a direction is erased."""
    steps: int
    """How many steps they are the mean of."""

    @property
    def verdict(self) -> Literal["contracting", "marginal", "chaotic"]:
        """By the largest exponent: below zero, about zero, or above it."""
        largest = self.exponents[0]
        return "contracting" if largest < -EDGE else "marginal" if largest <= EDGE else "chaotic"

    @property
    def summary(self) -> str:
        """What was found, in words."""
        largest = self.exponents[0]
        if largest == -np.inf:
            return "The exponents are minus infinity: some step erases any small change of state."
        line = f"The largest exponent is {largest:.3g} a step: "
        if self.verdict == "marginal":
            return line + "a small change of the state neither fades nor grows."
        change = "doubles" if largest > 0 else "halves"
        return (
            line + f"a small change of the state {change} in {np.log(2) / abs(largest):.3g} steps."
        )

    def draw(self, axes: "Axes", label: str | None = None) -> None:
        """Add the spectrum to a chart, to compare layers."""
        ranks = np.arange(1, len(self.exponents) + 1)
        axes.plot(ranks, self.exponents, marker="o", markersize=4, label=label and plain(label))
        axes.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
        axes.set(xlabel="rank", ylabel="exponent (nats a step)")
        whole_ticks(axes)

    def figure(self) -> "Figure":
        """The exponents, largest first."""
        figure, (axes,) = new_figure(7, 3.4)
        self.draw(axes)
        axes.set_title(f"The dynamics are {self.verdict}", loc="left")
        return figure


def lyapunov_exponents(
    layer: Layer,
    x: Tree,
    *,
    count: int = 8,
    warmup: int | None = None,
    seed: int = 0,
    **call: Unpack[CallOptions],
) -> LyapunovSpectrum:
    """The `count` largest exponents along the sequences, by the QR method (Benettin et al., 1980).

    The directions go back through the transposed Jacobians, which have the same exponents and need
    only the cell's backward pass. `warmup` steps at each end of a sequence do not count: the first
    let the state settle, the last the directions. By default it is 100, or a quarter of the median
    length if that is less.
    """
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count!r}")
    driven = Driven(layer, x, **call)
    if warmup is None:
        warmup = min(WARMUP, int(driven.lengths.median()) // 4)
    # Pieces of a sequence are followed side by side, each after a warm-up of its own.
    size = max(PIECE_STEPS, PIECE_WARMUPS * warmup)
    pieces = [
        (row, first, min(first + size, length - warmup))
        for row, length in enumerate(driven.lengths.tolist())
        for first in range(warmup, length - warmup, size)
    ]
    if warmup < 0 or not pieces:
        raise ValueError(f"warmup must be from 0 to under half of a sequence, got {warmup!r}")
    before = driven.states_before()
    if not before.isfinite().all():
        raise ValueError("the state is NaN or infinite at some steps, so it has no exponents")
    blocks = torch.tensor(pieces).split(max(1, BLOCK // (count * driven.dynamics.size)))
    growth = torch.stack([_growth(driven, before, some, count, warmup, seed) for some in blocks])
    steps = sum(end - first for _, first, end in pieces)
    return LyapunovSpectrum((growth.sum(0) / steps).sort(descending=True).values.numpy(), steps)


def _growth(
    driven: Driven, before: Tensor, pieces: Tensor, count: int, warmup: int, seed: int
) -> Tensor:
    """The summed log growth of each direction over some (row, first, end) pieces."""
    rows, firsts, ends = pieces.unbind(1)
    directions = random_directions(driven.dynamics, len(rows), count, seed).to(before.device)
    total = torch.zeros(directions.shape[1], dtype=torch.float64)
    times = ends + warmup - 1
    for taken in range(int((times - firsts).max()) + 1):
        if not (going := times >= firsts).all():
            rows, firsts, times, directions = (x[going] for x in (rows, firsts, times, directions))
        x, context = driven.inputs_at(times, rows)
        moved = driven.dynamics.pull_back(x, before[times, rows], context, directions)
        basis, stretch = torch.linalg.qr(moved.mT)
        directions, times = basis.mT, times - 1
        if taken >= warmup:
            total += stretch.diagonal(dim1=1, dim2=2).cpu().double().abs().log().sum(0)
    return total
