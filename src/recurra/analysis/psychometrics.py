"""How the share of one choice rises with the strength of a stimulus."""

from dataclasses import dataclass
from itertools import product
from math import inf, nan
from typing import TYPE_CHECKING

import numpy as np

from recurra.analysis.arguments import Values, as_array
from recurra.analysis.drawing import new_figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More stimulus levels than this are shown in bins. The fit always takes each trial's own.
MOST_LEVELS, BINS = 25, 12
# Without a bound on lapses, a flat curve could be put down to them.
MOST_LAPSES = 0.25
# In standard deviations of the stimuli. A perfect observer's likelihood has no finite peak.
LEAST_WIDTH = 1e-3


@dataclass(frozen=True, eq=False)
class PsychometricCurve:
    """P(choice) = guess + (1 - guess - lapse) Phi((stimulus - midpoint) / width)."""

    levels: np.ndarray
    """The stimuli that were shown, rising, or the means of bins of them."""
    shares: np.ndarray
    counts: np.ndarray
    """The number of trials at each level."""
    midpoint: float
    """The point of subjective equality, or the threshold. NaN if the choice never varied."""
    width: float
    """In the stimulus's unit. It is negative for a falling curve, and infinite for a flat one."""
    guess: float
    lapse: float

    def __call__(self, stimulus: Values | float) -> np.ndarray:
        """The fitted probability."""
        from scipy.special import ndtr

        rise = ndtr(np.nan_to_num((as_array(stimulus) - self.midpoint) / self.width))
        return self.guess + (1 - self.guess - self.lapse) * rise

    @property
    def intervals(self) -> np.ndarray:
        """(2, levels): the ends of each share's 95% interval (Wilson, 1927)."""
        weight = 1.96**2 / self.counts
        half = np.sqrt(weight * self.shares * (1 - self.shares) + weight**2 / 4)
        return (self.shares + weight / 2 + np.array([-half, half])) / (1 + weight)

    @property
    def summary(self) -> str:
        """What was found, in words."""
        if np.isnan(self.midpoint):
            return "The choice is the same in every trial."
        return (
            f"The curve runs from {self.guess:.2f} to {1 - self.lapse:.2f}, with its midpoint at "
            f"{self.midpoint:.3g} and a width of {self.width:.3g}."
        )

    def draw(self, axes: "Axes", label: str | None = None) -> None:
        """Add the shares, their intervals and the fit to a chart, to compare conditions."""
        stimuli = np.linspace(self.levels[0], self.levels[-1], 200)
        (line,) = axes.plot(stimuli, self(stimuli), label=label and plain(label))
        errors = np.abs(self.intervals - self.shares)
        axes.errorbar(
            self.levels, self.shares, errors, fmt="o", color=line.get_color(), ms=4, linewidth=1
        )
        axes.set(xlabel="stimulus", ylabel="share of trials with the choice", ylim=(-0.03, 1.03))

    def figure(self) -> "Figure":
        """The data and the fitted curve."""
        figure, (axes,) = new_figure(4, 3.2)
        self.draw(axes)
        return figure


def psychometric_curve(
    stimulus: Values, chosen: Values, *, guess: float | None = None, lapse: float | None = None
) -> PsychometricCurve:
    """Fit a cumulative Gaussian by maximum likelihood (Wichmann and Hill, 2001).

    Args:
        stimulus: (trials,) strengths, such as signed coherences.
        chosen: (trials,) booleans: whether each trial got one given choice, or the correct one.
        guess: The curve's floor, such as 0.5 for correct choices among two.
        lapse: How far its ceiling lies below 1. Each is fitted, up to 0.25, unless it is given.
    """
    strengths, choices = as_array(stimulus).astype(float), as_array(chosen)
    if strengths.ndim != 1 or strengths.shape != choices.shape:
        raise ValueError(
            f"stimulus and chosen must both be (trials,), got {strengths.shape} and {choices.shape}"
        )
    if not np.isin(choices, [0, 1]).all():
        raise ValueError("chosen must be booleans, such as choices == 1")
    levels, places, counts = np.unique(strengths, return_inverse=True, return_counts=True)
    if len(levels) < 2 or not np.isfinite(levels).all():
        raise ValueError("stimulus must be finite, and take at least two values")
    bounds = [(0.0, MOST_LAPSES) if x is None else (x, x) for x in (guess, lapse)]
    if not (bounds[0][0] >= 0 and bounds[1][0] >= 0 and bounds[0][1] + bounds[1][1] < 1):
        raise ValueError(
            f"guess and lapse must be shares that sum to under 1, got {guess}, {lapse}"
        )

    hits = np.bincount(places, choices)
    if choices.all() or not choices.any():
        fit = nan, inf, float(choices[0]), 1 - float(choices[0])
    else:
        fit = _fit(levels, hits, counts, bounds)
    if len(levels) > MOST_LEVELS:
        _, bins = np.unique((counts.cumsum() - counts) * BINS // len(choices), return_inverse=True)
        sums, hits, counts = (np.bincount(bins, x) for x in (levels * counts, hits, counts))
        levels = sums / counts
    return PsychometricCurve(levels, hits / counts, counts.astype(int), *fit)


def _fit(
    levels: np.ndarray, hits: np.ndarray, counts: np.ndarray, bounds: list[tuple[float, float]]
) -> tuple[float, float, float, float]:
    from scipy.optimize import minimize
    from scipy.special import ndtr

    centre, scale = levels.mean(), levels.std()
    x = (levels - centre) / scale

    def surprise(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        offset, slope, guess, lapse = parameters
        z, height = offset + slope * x, 1 - guess - lapse
        p = np.clip(guess + height * (rise := ndtr(z)), 1e-12, 1 - 1e-12)
        density = height * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        slopes = np.array([density, density * x, 1 - rise, -rise])
        # Not `@`: on long vectors NumPy's BLAS starts threads, which fight with SciPy's.
        loss = -(hits * np.log(p) + (counts - hits) * np.log1p(-p)).sum()
        return loss, (slopes * ((counts * p - hits) / (p * (1 - p)))).sum(1)

    # Lapses give the likelihood several peaks.
    floors = [np.clip(0.02, *each) for each in bounds]
    starts = [[-at * slope, slope, *floors] for at, slope in product((-1, 0, 1), (-2, 1, 5))]
    limits = [(-inf, inf), (-1 / LEAST_WIDTH, 1 / LEAST_WIDTH), *bounds]
    fits = (minimize(surprise, start, jac=True, bounds=limits, tol=1e-12) for start in starts)
    offset, slope, guess, lapse = min(fits, key=lambda fit: fit.fun).x
    slope = slope or np.finfo(float).eps
    return float(centre - scale * offset / slope), float(scale / slope), float(guess), float(lapse)
