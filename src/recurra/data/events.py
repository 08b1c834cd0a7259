"""Events, such as an event camera's: reading them, and counting them in steps of time."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from recurra.errors import RecurraError, file_errors

SUFFIXES = frozenset({".bin"})

EVENT_BYTES = 5
# A record in this row is no event: it says that the camera's clock has wrapped round.
OVERFLOW_ROW, OVERFLOW_MICROSECONDS = 240, 2**13
MOST_EVENTS = 50_000_000
MOST_COUNTS = 2**28


class Events(NamedTuple):
    """One entry of each for an event."""

    times: NDArray[np.float64]
    """In milliseconds."""
    polarity: NDArray[np.int64]
    """1 where the pixel grew brighter, and 0 where darker."""
    y: NDArray[np.int64]
    x: NDArray[np.int64]


def read_events(path: str | os.PathLike[str]) -> Events:
    """A file in N-MNIST's format: 8 bits of x, 8 of y, 1 of polarity and 23 of microseconds."""
    with file_errors("read", path):
        if os.path.getsize(path) > MOST_EVENTS * EVENT_BYTES:
            raise RecurraError(f"{path} has more than {MOST_EVENTS:,} events. Cut it up.")
        content = np.frombuffer(Path(path).read_bytes(), np.uint8)
    if not len(content):
        raise RecurraError(f"{path} is empty: there are no events in it.")
    if len(content) % EVENT_BYTES:
        raise RecurraError(
            f"{path} is cut short, or not in N-MNIST's format: its {len(content):,} bytes are not "
            f"a whole number of {EVENT_BYTES}-byte events."
        )
    x, y, high, middle, low = content.reshape(-1, EVENT_BYTES).T.astype(np.int64)
    wraps = y == OVERFLOW_ROW
    microseconds = ((high & 127) << 16 | middle << 8 | low) + OVERFLOW_MICROSECONDS * wraps.cumsum()
    events = Events(*(part[~wraps] for part in (microseconds / 1000, high >> 7, y, x)))
    # A camera may swap a few events, but in any other kind of file half of the times go back.
    if 4 * (np.diff(events.times) < 0).sum() > len(events.times):
        raise RecurraError(f"{path} is not in N-MNIST's format: its times are in no order.")
    return events


def bin_events(
    times: ArrayLike,
    *places: ArrayLike,
    shape: int | Sequence[int],
    dt: float = 1.0,
    steps: int | None = None,
) -> Tensor:
    """(steps, *shape): the number of events at each place, in steps of `dt` from time 0.

    `places` has an array of whole numbers for each axis of `shape`. Events after `steps` are left
    out; by default there are just enough steps for all.
    """
    sizes = tuple(np.atleast_1d(shape).tolist())
    moments, axes = np.asarray(times, float), [np.asarray(each) for each in places]
    if moments.ndim != 1 or [each.shape for each in axes] != [moments.shape] * len(sizes):
        raise RecurraError(
            f"The shape {sizes} needs a list of times and {len(sizes)} more, all of one length."
        )
    if not 0 < dt < math.inf or (steps is not None and steps < 0):
        raise RecurraError(f"dt must be above 0 and steps from 0 up, not {dt} and {steps}.")
    if not (np.isfinite(moments) & (moments >= 0)).all():
        raise RecurraError("The times of events must be numbers from 0 up.")
    for axis, (values, size) in enumerate(zip(axes, sizes, strict=True)):
        if len(wrong := values[(values < 0) | (values >= size) | (values != np.floor(values))]):
            raise RecurraError(
                f"An event is at {wrong[0]} on axis {axis} of the shape {sizes}, which has whole "
                f"numbers from 0 to {size - 1}."
            )
    # Rounding first puts the time 0.3 in step 3 of 0.1, though their ratio falls just short.
    bins = np.floor(np.round(moments / dt, 9))
    whole = (int(bins.max(initial=-1)) + 1 if steps is None else steps, *sizes)
    if math.prod(whole) > MOST_COUNTS:
        raise RecurraError(
            f"{whole[0]:,} steps of the shape {sizes} are more than {MOST_COUNTS:,} counts. "
            "Check that the times start near 0, and have the unit of dt."
        )
    kept = bins < whole[0]
    indices = tuple(torch.from_numpy(each[kept].astype(np.int64)) for each in (bins, *axes))
    return torch.zeros(whole).index_put_(indices, torch.ones(()), accumulate=True)
