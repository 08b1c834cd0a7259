"""A panel as a network's inputs. Every step is scaled by its own series' past, and nothing else."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from recurra.data.series.panel import Panel
from recurra.stored import between

# Rarer categories look like one that was never seen.
MOST_CATEGORIES = 32
LIMIT = 8.0
FEATURES_OF_TARGET = 4


@dataclass(frozen=True)
class Covariate:
    name: str
    role: Literal["static", "past", "known"]
    categories: list[str] | None
    mean: float
    spread: float
    has_gaps: bool

    @property
    def width(self) -> int:
        flagged = self.has_gaps and self.role == "known"
        return 1 + flagged if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Scaling:
    """The few constants that come from the training data. They hold for any series."""

    memory: Annotated[int, between(1, 10**6)]
    """The steps over which a series' mean and scale are taken."""
    covariates: list[Covariate]
    units: list[float]
    """For each target, its usual standard deviation over its usual step."""
    noise: list[float]
    """Its usual step over its size, which is all there is to go by at a series' start."""
    floored: list[bool]
    """Whether its least value was zero."""

    @property
    def history_width(self) -> int:
        return FEATURES_OF_TARGET * len(self.units) + sum(x.width for x in self.covariates)


class Scaled(NamedTuple):
    """All are (rows, ...), and all but `known` depend on no later row."""

    level: np.ndarray
    """Each target's last value."""
    mean: np.ndarray
    scale: np.ndarray
    moving: np.ndarray
    """Whether it has changed at all."""
    least: np.ndarray
    """Below this, forecasts are cut off."""
    history: np.ndarray
    known: np.ndarray


def learn_scaling(panel: Panel, known: list[str], memory: int) -> Scaling:
    _, mean, deviation, step = _moments(panel, memory)
    moving = (step > 0) & ~np.isnan(panel.targets)
    units, noise = [], []
    for target, rows in enumerate(moving.T):
        usual = step[rows, target]
        units.append(_median(deviation[rows, target] / usual, 1.0))
        noise.append(_median(usual / np.maximum(abs(mean[rows, target]), usual), 0.0))
    floored = (pd.DataFrame(panel.targets).min() == 0).tolist()
    covariates = [_learn_covariate(panel, name, name in known) for name in panel.covariates.columns]
    return Scaling(memory, [x for x in covariates if x is not None], units, noise, floored)


def scale_panel(panel: Panel, scaling: Scaling) -> Scaled:
    level, mean, deviation, step = _moments(panel, scaling.memory)
    moving, observed = step > 0, ~np.isnan(panel.targets)
    counts = np.maximum(1, _trailing(panel, observed, scaling.memory).sum().to_numpy())
    step = step + np.array(scaling.noise) * abs(mean) / counts**2
    change = np.where(panel.ages[:, None] > 0, level - np.roll(level, 1, 0), 0)
    history = [_ratio(level - mean, deviation), _ratio(change, step), ~observed]
    # How far zero is: counts and other positive series behave differently near it.
    history.append(np.arcsinh(_ratio(mean, deviation, np.inf)) / 2)
    known = [np.zeros((len(level), 0))]
    for covariate in scaling.covariates:
        history.append(_encode(panel, covariate, scaling.memory))
        known += history[-1:] * (covariate.role == "known")
    positive = _trailing(panel, level, scaling.memory).min().to_numpy() >= 0
    least = np.where(positive & scaling.floored, 0, -np.inf)
    features = (np.hstack(parts, dtype=np.float32) for parts in (history, known))
    return Scaled(level, mean, step * scaling.units, moving, least, *features)


def trailing_mean(panel: Panel, values: np.ndarray, steps: int) -> np.ndarray:
    return _trailing(panel, values, steps).mean().to_numpy() if values.size else values


def _moments(panel: Panel, memory: int) -> tuple[np.ndarray, ...]:
    """Each target's last value, and its trailing mean, deviation and mean absolute step."""
    level = _carried(panel, panel.targets)
    steps = abs(panel.targets - np.roll(level, 1, 0))
    steps[panel.starts] = np.nan
    values = _trailing(panel, panel.targets, memory)
    mean = np.where(np.isnan(mean := values.mean().to_numpy()), level, mean)
    # After a gap longer than the memory, the last scale is the best there is.
    spreads = _deviation(values), trailing_mean(panel, steps, memory)
    return level, mean, *(np.nan_to_num(_carried(panel, each)) for each in spreads)


def _learn_covariate(panel: Panel, name: str, known: bool) -> Covariate | None:
    """None for a column that never varies."""
    column = panel.covariates[name][panel.observed]
    has_gaps = bool(column.isna().any())
    if column.nunique() + (known and has_gaps) < 2:
        return None
    static = column.groupby(panel.series[panel.observed]).nunique().max() == 1
    role: Any = "known" if known else "static" if static else "past"
    if column.dtype == object:
        categories = column.value_counts().index[:MOST_CATEGORIES].tolist()
        return Covariate(name, role, categories, 0.0, 1.0, has_gaps)
    return Covariate(name, role, None, column.mean(), column.std(ddof=0) or 1.0, has_gaps)


def _encode(panel: Panel, covariate: Covariate, memory: int) -> np.ndarray:
    column = panel.covariates[covariate.name]
    if covariate.role == "static":
        column = column.groupby(panel.series).ffill()
    if covariate.categories is not None:
        codes = pd.Index(covariate.categories, dtype=object).get_indexer(pd.Index(column))
        return codes[:, None] == np.arange(covariate.width)
    values = column.to_numpy()[:, None]
    if covariate.role == "past":
        past = _trailing(panel, values, memory)
        change = _carried(panel, values) - past.mean().to_numpy()
        return _ratio(change, _deviation(past))
    # No limit on a known covariate: its linear effect holds beyond the training range.
    limit = np.inf if covariate.role == "known" else LIMIT
    scaled = _ratio(values - covariate.mean, np.array(covariate.spread), limit)
    return np.hstack([scaled, np.isnan(values)])[:, : covariate.width]


class _WithinSeries(BaseIndexer):
    """Windows that end at each row, and never reach into the series before."""

    window_size: int
    index_array: np.ndarray

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: Any = None,
        center: Any = None,
        closed: Any = None,
        step: Any = None,
    ) -> Any:
        after = np.arange(1, num_values + 1)
        return np.maximum(after - self.window_size, self.index_array), after


def _trailing(panel: Panel, values: np.ndarray, steps: int) -> Any:
    window = _WithinSeries(panel.starts[panel.series], steps)
    return pd.DataFrame(values, dtype=np.float64).rolling(window, min_periods=1)


def _deviation(windows: Any) -> np.ndarray:
    """Exactly 0 where nothing varies. A ratio would magnify the rounding of a running sum."""
    return windows.std(ddof=0).mask(windows.min() == windows.max(), 0).to_numpy()


def _carried(panel: Panel, values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(panel.series).ffill().to_numpy()


def _ratio(values: np.ndarray, scale: np.ndarray, limit: float = LIMIT) -> np.ndarray:
    return np.nan_to_num(values / np.where(scale > 0, scale, np.inf)).clip(-limit, limit)


def _median(values: np.ndarray, default: float) -> float:
    return float(np.median(values)) if len(values) else default
