"""Steps of numbers and categories: sensors, events, or the single row of a table."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from recurra.data.labelled import Dataset
from recurra.data.labelled.dataset import LARGEST, plain_name
from recurra.errors import RecurraError
from recurra.models.front_ends import Columns, FrontEnd
from recurra.tasks.inputs.encoder import (
    Encoder,
    Stride,
    at_least_one_step,
    common_length,
    stride_for,
)
from recurra.tasks.options.labels import LabelOptions

# Saved models depend on these two.
WIDTH = 5
FARTHEST = 20
"""Scaled numbers are held within this many standard deviations."""

MOST_CATEGORIES = 100_000
# Noise in training, as a share of each column's deviation within and between examples.
JITTER, DRIFT = 0.3, 0.6
# It shrinks with the root of the number of examples beyond this.
FEW_EXAMPLES = 300


@dataclass
class Series(Encoder):
    """Numbers are standardised. A missing one is the mean, with a flag if training had gaps."""

    means: list[float]
    scales: list[float]
    """1 / deviation, or 0 for a column that never changed."""
    flagged: list[int]
    jitter: list[float]
    drift: list[float]
    categories: list[list[str]]
    """Those seen in two examples or more. The rest teach the model what an unknown one means."""
    length: int
    stride: Stride

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        _require_columns(data, *(part.shape[1] for part in data.inputs[0]))
        lengths = [len(steps.numbers) for steps in data.inputs]
        if not sum(part.size for steps in data.inputs for part in steps):
            raise RecurraError(f"{data.name} has no values to learn from.")
        numbers = np.concatenate([steps.numbers for steps in data.inputs])
        examples = np.repeat(np.arange(len(data)), lengths)
        if len(huge := examples[(abs(numbers) > np.float64(LARGEST)).any(1)]):
            raise RecurraError(f"{data.where(huge[0])}: a number is beyond {LARGEST:g}.")
        statistics = [_statistics(values, examples) for values in numbers.T]
        means, scales, within, between = np.reshape(statistics, (-1, 4)).T
        share = min(1, FEW_EXAMPLES / len(data)) ** 0.5
        return cls(
            means.tolist(),
            scales.tolist(),
            np.flatnonzero(np.isnan(numbers).any(0)).tolist(),
            (JITTER * share * within).tolist(),
            (DRIFT * share * between).tolist(),
            [_vocabulary(data, column) for column in range(data.inputs[0].categories.shape[1])],
            common_length(lengths),
            stride_for(lengths),
        )

    def is_consistent(self) -> bool:
        lengths = {len(each) for each in (self.means, self.scales, self.jitter, self.drift)}
        return len(lengths) == 1 and all(0 <= each < len(self.means) for each in self.flagged)

    def encode(self, data: Dataset) -> list[np.ndarray]:
        _require_columns(data, len(self.means), len(self.categories))
        numbers, categories = map(np.concatenate, zip(*data.inputs, strict=True))
        columns = self.scale(numbers)
        for names, values in zip(self.categories, categories.T, strict=True):
            known = {name: code for code, name in enumerate(names, 1)}
            codes = {value: known.get(plain_name(value), 0) for value in set(values)}
            columns.append(np.array([codes[value] for value in values]).reshape(-1, 1))
        ends = np.cumsum([len(steps.numbers) for steps in data.inputs])
        joined = np.concatenate(columns, 1, dtype=np.float32)
        return list(map(at_least_one_step, np.split(joined, ends[:-1])))

    def scale(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The standardised (..., columns) numbers, and the flags of the missing ones."""
        scaled = np.nan_to_num((numbers - self.means) * self.scales).clip(-FARTHEST, FARTHEST)
        return [scaled, np.isnan(numbers[..., self.flagged])]

    def front_end(self, options: LabelOptions) -> FrontEnd:
        jitter, drift = (
            [options.augment * each for each in noise] + [0.0] * len(self.flagged)
            for noise in (self.jitter, self.drift)
        )
        return Columns(
            jitter,
            drift,
            [max(1, len(names)) for names in self.categories],
            options.embedding_size,
            width=WIDTH,
            stride=self.stride,
            length=self.length,
        )


def _statistics(values: np.ndarray, examples: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, 1 / deviation, and the scaled deviations within and between examples."""
    known = ~np.isnan(values)
    values, examples = values[known].astype(float), examples[known]
    if not len(values) or values.min() == values.max():
        return 0, 0, 0, 0
    mean, scale = values.mean(), 1 / values.std()
    sums, counts = np.bincount(examples, (values - mean) * scale), np.bincount(examples)
    between = (sums**2 / np.maximum(counts, 1)).sum() / len(values)
    return mean, scale, max(0, 1 - between) ** 0.5, between**0.5


def _vocabulary(data: Dataset, column: int) -> list[str]:
    plain = cache(plain_name)
    examples = (dict.fromkeys(map(plain, steps.categories[:, column])) for steps in data.inputs)
    counts = Counter(name for names in examples for name in names if name)
    return [name for name, count in counts.most_common(MOST_CATEGORIES) if count > 1]


def _require_columns(data: Dataset, numbers: int, categories: int) -> None:
    for row, steps in enumerate(data.inputs):
        found = steps.numbers.shape[1], steps.categories.shape[1]
        if found != (numbers, categories):
            raise RecurraError(
                f"{data.where(row)}: a step has {found[0]} numbers and {found[1]} categories, "
                f"where {numbers} and {categories} are expected. A series is (time, features)."
            )
