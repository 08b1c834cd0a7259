"""From numbers to spikes, time first."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recurra.cells._checks import require_positive, require_sizes
from recurra.spiking.rates import MILLISECONDS_A_SECOND


def rate_encode(
    values: Tensor | ArrayLike,
    steps: int | None = None,
    *,
    max_rate: float | None = None,
    dt: float = 1.0,
) -> Tensor:
    """Independent random spikes, (steps, *values.shape), at `values` times `max_rate` hertz.

    Values lie from 0 to 1. By default 1 spikes at every step, which is `dt` milliseconds long.
    Without `steps`, the values' first axis is time already.
    """
    chances = _intensities(values)
    if max_rate is not None:
        fastest = MILLISECONDS_A_SECOND / require_positive("dt", dt)
        if require_positive("max_rate", max_rate) > fastest:
            raise ValueError(f"max_rate is at most {fastest:g} Hz at dt={dt}, got {max_rate}")
        chances = chances * (max_rate / fastest)
    if steps is not None:
        require_sizes(steps=steps)
        chances = chances.expand(steps, *chances.shape)
    return torch.rand_like(chances).lt_(chances)


def latency_encode(values: Tensor | ArrayLike, steps: int, *, threshold: float = 0.0) -> Tensor:
    """One spike for each value, (steps, *values.shape), at step (1 - value) (steps - 1), rounded.

    Values lie from 0 to 1, and those not above `threshold` give no spike.
    """
    require_sizes(steps=steps)
    intensities = _intensities(values)[None]
    moments = ((1 - intensities) * (steps - 1)).round().long()
    spikes = intensities.new_zeros(steps, *intensities.shape[1:])
    return spikes.scatter_(0, moments, (intensities > threshold).to(spikes))


def delta_encode(signal: Tensor | ArrayLike, threshold: float) -> Tensor:
    """From (time, ..., features) to (time, ..., 2 features): the rises, then the falls.

    A level starts at the first value. Whenever the signal is `threshold` or more away, the level
    moves that far towards it with a spike, so a slow drift is not lost, as in an event camera.
    """
    require_positive("threshold", threshold)
    values = _floats(signal, torch.float64)  # a large offset must not round small moves away
    if values.dim() < 2:
        raise ValueError(f"signal must be (time, ..., features), got shape {tuple(values.shape)}")
    # The level is a whole number of thresholds, which rounding cannot make drift.
    heights = ((values - values[:1]) / threshold).round(decimals=6)
    level, moves = values.new_zeros(values.shape[1:]), torch.empty_like(values)
    for step, height in enumerate(heights):
        moves[step] = (height - level).clamp(-1, 1).trunc()
        level += moves[step]
    return torch.cat([moves > 0, moves < 0], -1).to(_float_type(signal))


def _float_type(given: Tensor | ArrayLike) -> torch.dtype:
    """A tensor keeps its float type, and anything else takes the one that new cells have."""
    if isinstance(given, Tensor) and given.is_floating_point():
        return given.dtype
    return torch.get_default_dtype()


def _floats(given: Tensor | ArrayLike, dtype: torch.dtype) -> Tensor:
    numbers = given.detach() if isinstance(given, Tensor) else np.array(given, float)
    values = torch.as_tensor(numbers, dtype=dtype)
    if not values.isfinite().all():
        raise ValueError("cannot encode NaN or infinity as spikes")
    return values


def _intensities(given: Tensor | ArrayLike) -> Tensor:
    values = _floats(given, _float_type(given))
    if values.numel() and (values.min() < 0 or values.max() > 1):
        raise ValueError(
            f"values must lie from 0 to 1, got {values.min():g} to {values.max():g}; scale them"
        )
    return values
