"""Recordings of an event camera."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from torch import Tensor

from recurra.data.events import bin_events, read_events
from recurra.data.labelled import Dataset
from recurra.errors import RecurraError
from recurra.models.front_ends import FrontEnd, shifted
from recurra.stored import between
from recurra.tasks.inputs.encoder import Encoder, at_least_one_step
from recurra.tasks.options.labels import LabelOptions

LARGEST_GRID, USUAL_STEPS, POLARITIES = 20, 15, 2
SHIFT = 1 / 16
"""The share of its side by which a recording moves in training."""


@dataclass
class Events(Encoder):
    """(time, polarity, size, size) counts, as bytes, in a square grid over the sensor."""

    size: Annotated[int, between(1, LARGEST_GRID)]
    pixels: Annotated[int, between(1, 256)]
    """Along one side of a cell of the grid."""
    dt: float
    """A step, in milliseconds."""

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        sides, durations = [], []
        for events in map(read_events, data.inputs):
            sides.append(1 + int(max(events.x.max(initial=0), events.y.max(initial=0))))
            durations.append(float(np.ptp(events.times)) if len(events.times) else 0.0)
        pixels = math.ceil(max(sides) / LARGEST_GRID)
        dt = 1.001 * float(np.quantile(durations, 0.9)) / USUAL_STEPS or 1.0
        return cls(math.ceil(max(sides) / pixels), pixels, dt)

    def encode(self, data: Dataset) -> list[np.ndarray]:
        return list(map(self._count, data.inputs))

    def front_end(self, options: LabelOptions) -> FrontEnd:
        shift = int(min(0.5, SHIFT * options.augment) * self.size)
        return Counts(POLARITIES * self.size**2, shift)

    def _count(self, path: Any) -> np.ndarray:
        times, polarity, y, x = read_events(path)
        # Training may have seen no event at the very edge of the sensor.
        places = (np.minimum(each // self.pixels, self.size - 1) for each in (y, x))
        shape = POLARITIES, self.size, self.size
        try:
            since = times - times.min(initial=np.inf)
            counts = bin_events(since, polarity, *places, shape=shape, dt=self.dt)
        except RecurraError as error:
            raise RecurraError(f"{path}: {error}") from None
        return at_least_one_step(counts.clamp(max=255).byte().numpy())


class Counts(FrontEnd):
    """log(1 + count) of each cell and polarity. It has no weights: the first layer reads events."""

    def __init__(self, features: int, shift: int) -> None:
        super().__init__()
        self.features, self.shift = features, shift

    def forward(self, counts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return shifted(counts, self.shift * self.training).flatten(2).log1p(), lengths
