"""A forecaster's scaling by each series' own past, as in `data.series.scaling`.

Series are (time, batch, columns) in float64. All end at the last step, and NaN marks a gap or the
time before a series began.
"""

from typing import NamedTuple

import numpy as np

from recurra.data.series.clock import HARMONICS, Clock
from recurra.data.series.scaling import LIMIT, Covariate, Scaling
from recurra.export.builder import Value, join_features


class Targets(NamedTuple):
    """As in `Scaled`. All but the history and the levels are (batch, targets), at the last step."""

    history: Value
    levels: Value
    mean: Value
    scale: Value
    moving: Value
    least: Value


def scale_targets(targets: Value, scaling: Scaling, steps: int) -> Targets:
    """With a history of the last `steps`."""
    levels = carried(targets)
    previous = levels.pad(0, 1, 0, np.nan).slice(0, 0, -1)
    level, change = last(levels, steps), last(levels - previous, steps)
    excess, deviation, counts = _moments(targets, level, scaling.memory, steps)
    mean = level - excess
    moves = (targets - previous).op("Abs")
    usual, found = mean_of(_windows(moves, scaling.memory, steps), 1)
    usual = usual.where(found > 0, last(carried(moves), steps)).without_nan()
    step = usual + mean.op("Abs") * scaling.noise / (counts * counts).at_least(1)
    # ONNX Runtime has no inverse hyperbolic sine in float64.
    distance = _ratio(mean, deviation, 1e38).op("Asinh") / 2
    missing = last(targets, steps).is_nan().to(np.float32)
    history = [_ratio(excess, deviation), _ratio(change, step), missing, distance]
    positive = last(levels, scaling.memory).without_nan().reduce("Min", 0) >= 0
    least = level.like(np.where(scaling.floored, 0, -np.inf)).where(positive, -np.inf)
    scale, moving = step.take(-1) * scaling.units, usual.take(-1) > 0
    return Targets(join_features(history), levels, mean.take(-1), scale, moving, least)


def encode_covariate(column: Value, covariate: Covariate, memory: int, steps: int) -> Value:
    """The features of its last `steps`. A category is its place in the covariate's list."""
    if covariate.role == "past" and covariate.categories is None:
        excess, deviation, _ = _moments(column, last(carried(column), steps), memory, steps)
        return _ratio(excess, deviation)
    values = last(carried(column) if covariate.role == "static" else column, steps)
    if covariate.categories is not None:
        return values.equals(np.arange(covariate.width)).to(np.float32).shaped(covariate.width)
    limit = np.inf if covariate.role == "known" else LIMIT
    scaled = _ratio(values - covariate.mean, values.like(covariate.spread), limit)
    return join_features([scaled, values.is_nan().to(np.float32)][: covariate.width])


def calendar(times: Value, clock: Clock) -> Value:
    """`Clock.calendar`, for (time, batch) microseconds."""
    waves = [(cycle, n) for cycle in clock.cycles for n in range(1, HARMONICS[cycle] + 1)]
    cycles, harmonics = np.repeat(waves, 2, 0).T
    turns = (times.unsqueeze(-1).op("Mod", cycles) * harmonics).op("Mod", cycles).to(np.float64)
    angles = turns * (2 * np.pi / cycles) + [0, np.pi / 2] * len(waves)  # a sine, then a cosine
    return (angles.op("Sin") * np.sqrt(2)).to(np.float32).shaped(len(cycles))


def last(values: Value, steps: int, filling: float = np.nan) -> Value:
    """Exactly that many steps, however few there are."""
    return values.slice(0, -steps).pad(0, steps, 0, filling).slice(0, -steps)


def carried(values: Value) -> Value:
    """Each gap filled with the last value before it."""
    present = (~values.is_nan()).to(np.int64)
    counts = present.op("CumSum", 0)
    # Row n of the table is a column's nth value, and its gaps all land in row 0.
    table = values.pad(0, 1, 0, np.nan).op("ScatterElements", counts * present, values)
    return table.op("GatherElements", counts)


def mean_of(values: Value, axis: int) -> tuple[Value, Value]:
    """The mean of those that are not NaN, or 0, and how many they are."""
    counts = (~values.is_nan()).to(values.dtype).reduce("Sum", axis)
    return values.without_nan().reduce("Sum", axis) / counts.at_least(1), counts


def _windows(values: Value, memory: int, steps: int) -> Value:
    """(steps, memory, batch, columns). Running sums would never forget the rounding of a spike."""
    ends, ages = (values.graph.constant(size).arange() for size in (steps, memory))
    return last(values, steps + memory - 1).take(ends.unsqueeze(1) + ages)


def _moments(values: Value, level: Value, memory: int, steps: int) -> tuple[Value, Value, Value]:
    """How far the level lies above the trailing mean, the deviation, and the number of values."""
    below = level.unsqueeze(1) - _windows(values, memory, steps)
    excess, counts = mean_of(below, 1)
    errors = (below - excess.unsqueeze(1)).without_nan()
    return excess, (errors.reduce("SumSquare", 1) / counts.at_least(1)).op("Sqrt"), counts


def _ratio(values: Value, scale: Value, limit: float = LIMIT) -> Value:
    return (values / scale.where(scale > 0, np.inf)).without_nan().clip(limit).to(np.float32)
