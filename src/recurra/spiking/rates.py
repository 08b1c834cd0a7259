"""Firing rates, and the penalty that keeps them near a target."""

import torch
from torch import Tensor

from recurra.cells._checks import require_positive
from recurra.layers.arguments import checked_lengths
from recurra.layers.layer import Lengths

MILLISECONDS_A_SECOND = 1000


def firing_rates(spikes: Tensor, *, dt: float = 1.0, lengths: Lengths = None) -> Tensor:
    """Each unit's mean rate in hertz, from (time, batch, units) spikes and a step in milliseconds.

    With `lengths`, the padding must be zero, as a layer leaves it, and does not count as time.
    """
    spikes = torch.as_tensor(spikes)
    if spikes.dim() < 3:
        raise ValueError(f"spikes must be (time, batch, units), got shape {tuple(spikes.shape)}")
    steps, rows = spikes.shape[:2]
    total = steps * rows if lengths is None else int(checked_lengths(lengths, steps, rows).sum())
    seconds = max(total, 1) * require_positive("dt", dt) / MILLISECONDS_A_SECOND
    return spikes.sum((0, 1)) / seconds


def rate_penalty(
    spikes: Tensor, target: float | Tensor, *, dt: float = 1.0, lengths: Lengths = None
) -> Tensor:
    """The mean over units of (firing rate - target)^2, with both in hertz."""
    return (firing_rates(spikes, dt=dt, lengths=lengths) - target).square().mean()
