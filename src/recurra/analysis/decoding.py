"""When a population's activity tells a variable of the trial, and whether its code is stable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recurra.analysis.arguments import Values, as_array, full_lengths
from recurra.analysis.drawing import GREY, new_figure, plain
from recurra.layers.layer import Lengths

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Scoring every step's decoder at every other step takes the square of their number.
MOST_STEPS_ACROSS = 2000
# A unit that varies by no more than this many rounding errors of its mean is constant.
ROUNDING = 10


@dataclass(frozen=True, eq=False)
class Decoding:
    """How well a variable can be read from the activity at each step."""

    times: np.ndarray
    """(time,): in the unit of `dt`, or in steps, from the start or from `align`."""
    scores: np.ndarray
    """(time,): on held-out trials. NaN where too few trials last so long."""
    across: np.ndarray | None
    """(time trained, time tested), if it was asked for. Its diagonal is `scores`."""
    chance: float
    measure: str
    """What the scores are: "balanced accuracy" for classes, or "R²" for values."""
    time_unit: str

    @property
    def summary(self) -> str:
        """What was found, in words."""
        best = np.nanargmax(self.scores)
        return (
            f"The {self.measure} peaks at {self.scores[best]:.2f}, at {self.times[best]:g} "
            f"{self.time_unit}; chance is {self.chance:.2f}."
        )

    def draw(self, axes: "Axes", label: str | None = None) -> None:
        """Add the scores to a chart, to compare variables or networks."""
        axes.plot(self.times, self.scores, label=label and plain(label))
        axes.axhline(self.chance, color=GREY, linewidth=0.8, linestyle=":")
        bottom = 0 if self.chance else -0.2
        axes.set(xlabel=f"time ({self.time_unit})", ylabel=self.measure, ylim=(bottom, 1.03))

    def figure(self) -> "Figure":
        """The scores against time, with chance dotted, and those across time if there are any."""
        figure, (axes, *rest) = new_figure(4, 3.2, 1 if self.across is None else 2)
        self.draw(axes)
        if self.across is not None:
            mesh = rest[0].pcolormesh(
                self.times, self.times, self.across, vmin=self.chance, vmax=1, rasterized=True
            )
            rest[0].set(
                xlabel=f"tested at ({self.time_unit})", ylabel=f"trained at ({self.time_unit})"
            )
            figure.colorbar(mesh, label=self.measure, extend="min", pad=0.02)
        return figure


def decode(
    activity: Values,
    variable: Values,
    *,
    lengths: Lengths = None,
    align: Values | None = None,
    dt: float | None = None,
    across_time: bool = False,
    folds: int = 5,
    groups: Values | None = None,
    penalty: float = 0.1,
    seed: int = 0,
) -> Decoding:
    """Fit a linear decoder at each step, and score it on trials that it has not seen.

    Whole trials are held out, the same ones at every step, and units are standardised on the
    training trials alone. Classes get linear discriminant analysis with equal priors, and values
    get ridge regression. Both add `penalty` to the diagonal of the covariance.

    Args:
        activity: (time, trials, units).
        variable: (trials,) integers, booleans or strings, which are classes; or (trials,) or
            (trials, size) floats, which are values.
        lengths: Each trial's number of steps. Padding is not read.
        align: (trials,): the step of each trial that counts as time zero.
        dt: The length of a step, in milliseconds.
        across_time: Also test each step's decoder at every other (King and Dehaene, 2014).
        groups: (trials,): trials that share a value, such as repeats, are held out together.
    """
    if not penalty > 0:
        raise ValueError(f"penalty must be above 0, got {penalty!r}")
    given = as_array(activity)
    rounding = ROUNDING * float(np.finfo(np.result_type(given.dtype, np.float32)).eps)
    rates, valid, first = _aligned(given, lengths, align)
    steps = len(rates)
    if across_time and steps > MOST_STEPS_ACROSS:
        raise ValueError(
            f"across_time takes up to {MOST_STEPS_ACROSS:,} steps, got {steps:,}; "
            "average the activity in bins"
        )
    targets, classes = _targets(as_array(variable), rates.shape[1], folds)

    # For each decoder, time of testing and class or value: the hits, or the squared errors.
    totals = rates.new_zeros(steps, steps if across_time else 1, targets.shape[1])
    for held_out in _folds(len(targets), classes, groups, folds, seed):
        unseen, wanted, present = rates[:, held_out], targets[held_out], valid[:, held_out, None]
        for step in range(steps):
            seen = valid[step] & ~held_out
            fitted = _fit(rates[step, seen], targets[seen], classes is not None, penalty, rounding)
            if fitted is None:
                totals[step] = torch.nan
                continue
            tested = slice(None) if across_time else slice(step, step + 1)
            guess = unseen[tested] @ fitted[0] + fitted[1]
            if classes is None:
                outcome = (guess - wanted).square()
            else:
                outcome = wanted * (guess.argmax(2) == wanted.argmax(1))[..., None]
            totals[step] += (outcome * present[tested]).sum(1)

    scores = _scores(totals, targets, valid, classes is not None).numpy()
    own = scores.diagonal().copy() if across_time else scores[:, 0]
    if np.isnan(own).all():
        raise ValueError("no step has enough different trials in every fold to fit a decoder")
    if across_time:
        scores[:, np.isnan(own)] = np.nan
    return Decoding(
        times=(np.arange(steps) + first) * (dt or 1),
        scores=own,
        across=scores if across_time else None,
        chance=0.0 if classes is None else 1 / targets.shape[1],
        measure="R²" if classes is None else "balanced accuracy",
        time_unit="ms" if dt else "steps",
    )


def _aligned(
    activity: np.ndarray, lengths: Lengths, align: Values | None
) -> tuple[Tensor, Tensor, int]:
    """The activity with zeros for padding, flags of the rest, and the time of the first step."""
    if activity.ndim != 3:
        raise ValueError(f"activity must be (time, trials, units), got shape {activity.shape}")
    steps, trials, _ = activity.shape
    ends = full_lengths(lengths, steps, trials).numpy()
    zero = np.zeros(trials, int) if align is None else as_array(align)
    if (
        zero.shape != (trials,)
        or zero.dtype.kind != "i"
        or not 0 <= zero.min() <= zero.max() <= steps
    ):
        raise ValueError(f"align must be a step from 0 to {steps} for each of the {trials} trials")
    first = -int(zero.max())
    source = np.arange(first, (ends - zero).max())[:, None] + zero
    valid = (source >= 0) & (source < ends)
    rates = activity[source.clip(0, steps - 1), np.arange(trials)].astype(float, copy=False)
    rates[~valid] = 0
    if not np.isfinite(rates).all():
        raise ValueError("activity holds values that are NaN or infinite")
    return torch.from_numpy(rates), torch.from_numpy(valid), first


def _targets(variable: np.ndarray, trials: int, folds: int) -> tuple[Tensor, np.ndarray | None]:
    """(trials, size) values and None, or one-hot classes and their numbers."""
    continuous = variable.dtype.kind == "f"
    if variable.shape[:1] != (trials,) or variable.ndim > 1 + continuous:
        raise ValueError(
            f"variable must have an entry for each of the {trials} trials, got shape "
            f"{variable.shape}; activity is time first"
        )
    if (variable == variable[0]).all():
        raise ValueError("variable is the same in every trial, so there is nothing to decode")
    if continuous:
        if not np.isfinite(variable).all():
            raise ValueError("variable holds values that are NaN or infinite")
        return torch.from_numpy(variable.astype(float).reshape(trials, -1)), None
    names, classes, counts = np.unique(variable, return_inverse=True, return_counts=True)
    if counts.min() < folds:
        raise ValueError(
            f"class {names[counts.argmin()]} has {counts.min()} trials, fewer than the {folds} "
            "folds; a continuous variable must be given as floats"
        )
    return functional.one_hot(torch.from_numpy(classes)).double(), classes


def _folds(
    trials: int, classes: np.ndarray | None, groups: Values | None, folds: int, seed: int
) -> Iterator[Tensor]:
    """Flags of each fold's held-out trials."""
    from sklearn import model_selection

    kind = "Stratified" * (classes is not None) + "Group" * (groups is not None) + "KFold"
    splitter = getattr(model_selection, kind)(folds, shuffle=True, random_state=seed)
    rows = np.arange(trials)
    for _, held_out in splitter.split(rows, classes, None if groups is None else as_array(groups)):
        yield torch.from_numpy(np.isin(rows, held_out))


def _fit(
    rates: Tensor, targets: Tensor, classes: bool, penalty: float, rounding: float
) -> tuple[Tensor, Tensor] | None:
    """A decoder's weights and bias, or None if these trials are too few."""
    if len(rates) < 2 or (classes and not targets.any(0).all()):
        return None
    mean, spread = rates.mean(0), rates.std(0, correction=0)
    spread[spread <= rounding * mean.abs()] = math.inf
    standard = (rates - mean) / spread
    if classes:
        signal = standard.T @ targets / targets.sum(0)
        standard = standard - targets @ signal.T
    else:
        signal = standard.T @ (targets - targets.mean(0)) / len(rates)
    covariance = standard.T @ standard / len(rates)
    covariance.diagonal().add_(penalty)
    weight = torch.linalg.solve(covariance, signal)
    bias = -(weight * signal).sum(0) / 2 if classes else targets.mean(0)
    weight = weight / spread[:, None]
    return weight, bias - mean @ weight


def _scores(totals: Tensor, targets: Tensor, valid: Tensor, classes: bool) -> Tensor:
    """Each total against what the trials that are present at its time of testing allow."""
    present = valid.to(targets)
    if classes:
        most = present @ targets
    else:
        centred = targets - targets.mean(0)
        most = present @ centred**2 - (present @ centred) ** 2 / present.sum(1, keepdim=True)
    most = most if totals.shape[1] > 1 else most[:, None]
    return (totals / most).mean(2) if classes else 1 - totals.sum(2) / most.sum(-1)
