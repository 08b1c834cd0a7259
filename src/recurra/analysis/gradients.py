"""How much of a gradient survives the way back through time."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import torch

from recurra.analysis.arguments import CallOptions
from recurra.analysis.drawing import GREY, new_figure, plain, whole_ticks
from recurra.analysis.dynamics import Driven, gradient, random_directions
from recurra.engine.tree import Tree
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A gradient has vanished or exploded when it has changed by this factor.
FACTOR = 100
# The trend of a shorter sequence is carried on to this lag for the verdict.
VERDICT_LAG = 100


@dataclass(frozen=True, eq=False)
class GradientFlow:
    """The size of d state[last] / d state[last - lag], which is 1 at lag 0."""

    by_sequence: np.ndarray
    """(lags, batch); NaN past a sequence's length, and infinite after an overflow."""

    @property
    def norms(self) -> np.ndarray:
        """The median at each lag that at least half of the sequences reach."""
        return np.nanmedian(self._common(), 1)

    @property
    def rate(self) -> float:
        """The factor for each step back, over the later half of the lags that floats can hold."""
        norms = self.norms
        last = np.flatnonzero((norms > 0) & np.isfinite(norms))[-1]
        if not last:
            return float(norms[1])
        return float((norms[last] / norms[last // 2]) ** (1 / (last - last // 2)))

    @property
    def horizon(self) -> int | None:
        """The first lag at which under 1% is left, if there is one."""
        faint = np.flatnonzero(self.norms < 1 / FACTOR)
        return int(faint[0]) if len(faint) else None

    @property
    def verdict(self) -> Literal["vanishing", "steady", "exploding"]:
        """Whether the gradient changes 100-fold over the sequence, or in 100 steps if longer."""
        norms = self.norms
        with np.errstate(over="ignore"):
            end = norms[-1] * np.float64(self.rate) ** max(0, VERDICT_LAG + 1 - len(norms))
        return "vanishing" if end < 1 / FACTOR else "steady" if end <= FACTOR else "exploding"

    @property
    def summary(self) -> str:
        """What was found, in words."""
        norms, verdict = self.norms, self.verdict
        end = f"{norms[-1]:.2g} times its size" if math.isfinite(norms[-1]) else "past any float"
        fact = f"at lag {len(norms) - 1} it is {end}"
        if verdict == "vanishing" and self.horizon is not None:
            fact = f"under 1% of it is left at lag {self.horizon}"
        trend = {"vanishing": "vanishes", "steady": "holds steady", "exploding": "explodes"}
        line = f"The gradient {trend[verdict]}: {fact}"
        line += f", and each further step multiplies it by about {self.rate:.3g}."
        bursts = int((self.by_sequence > FACTOR).any(0).sum())
        if bursts and verdict != "exploding":
            line += f" It grows over {FACTOR}-fold in {bursts} of the sequences, so clip it."
        return line

    def draw(self, axes: "Axes", label: str | None = None) -> None:
        """Add the median and the range of the sequences to a chart, to compare layers."""
        common = self._common()
        common = np.where((common > 0) & np.isfinite(common), common, np.nan)
        lags, norms = np.arange(len(common)), self.norms
        (line,) = axes.plot(lags, np.where(norms > 0, norms, np.nan), label=label and plain(label))
        lowest, highest = np.fmin.reduce(common, 1), np.fmax.reduce(common, 1)
        axes.fill_between(lags, lowest, highest, color=line.get_color(), alpha=0.12, linewidth=0)
        axes.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
        axes.set(yscale="log", xlabel="lag (steps back in time)", ylabel="gradient norm")
        whole_ticks(axes)

    def figure(self) -> "Figure":
        """The gradient's size against the lag."""
        figure, (axes,) = new_figure(7, 3.4)
        self.draw(axes)
        axes.set_title(f"The gradient is {self.verdict}", loc="left")
        return figure

    def _common(self) -> np.ndarray:
        reached = (~np.isnan(self.by_sequence)).sum(1)
        return self.by_sequence[2 * reached >= reached[0]]


def gradient_flow(
    layer: Layer, x: Tree, *, probes: int = 4, seed: int = 0, **call: Unpack[CallOptions]
) -> GradientFlow:
    """Send unit gradients back from each sequence's last state, and measure them at every lag.

    The norm is the root mean square over `probes` orthogonal random directions. It estimates the
    root mean square of the Jacobian's singular values, and equals it with a probe for each number
    in the state. For h = rho Q h with Q orthogonal it is rho ** lag (Pascanu et al., 2013).
    """
    if probes < 1:
        raise ValueError(f"probes must be at least 1, got {probes!r}")
    driven = Driven(layer, x, **call)
    driven.require_finite_inputs()
    nudges = driven.start.new_zeros(driven.steps, *driven.start.shape).requires_grad_()
    with torch.enable_grad():
        _, final = driven.run(nudges)
    directions = random_directions(driven.dynamics, driven.rows, probes, seed).to(final.device)
    norms = [_norm(gradient(final, nudges, each), -1) for each in directions.unbind(1)]
    by_time = _norm(torch.stack(norms), 0) / math.sqrt(len(norms))
    by_time = by_time.nan_to_num(math.inf, math.inf).cpu()

    times = driven.lengths - torch.arange(1, int(driven.lengths.max()) + 1)[:, None]
    by_lag = by_time.gather(0, times.clamp(min=0)).masked_fill(times < 0, math.nan)
    by_lag = torch.cat([torch.ones_like(by_lag[:1]), by_lag])
    return GradientFlow(by_lag[:, driven.lengths > 0].numpy())


def _norm(values: torch.Tensor, axis: int) -> torch.Tensor:
    """Scaled first, because the squares of these numbers leave the range of floats."""
    scale = values.abs().amax(axis, keepdim=True).clamp(min=torch.finfo(values.dtype).tiny)
    return (values / scale).norm(dim=axis).cpu().double() * scale.squeeze(axis).cpu().double()
