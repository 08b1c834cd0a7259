"""SpecAugment (Park et al., 2019): hiding random runs of time and of frequency in training."""

import torch
from torch import Tensor, nn

STRETCH = 100


class SpecAugment(nn.Module):
    """Zeroes parts of standardised (time, batch, bands) frames, anew for each row.

    A row loses two runs of up to `band_share` of its bands, and one run of up to `time_share` of
    each stretch of at most STRETCH frames. In eval mode nothing changes.
    """

    def __init__(self, band_share: float = 0.15, time_share: float = 0.15) -> None:
        super().__init__()
        self.band_share, self.time_share = band_share, time_share

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        if not self.training:
            return frames
        steps, rows, bands = frames.shape
        lengths = lengths.to(frames.device)
        place = torch.arange(bands, device=frames.device) / bands
        hidden_bands = _within(place, torch.rand(2, 2, rows, 1).to(place), self.band_share).any(0)

        stretches = (lengths + STRETCH - 1) // STRETCH
        place = (
            torch.arange(steps, device=frames.device)[:, None] * stretches / lengths.clamp(min=1)
        )
        count = -(-steps // STRETCH)
        stretch = place.long().clamp(max=count - 1).expand(2, -1, -1)
        draws = torch.rand(2, count, rows).to(place).gather(1, stretch)
        hidden_steps = _within(place.frac(), draws, self.time_share)
        return frames.masked_fill(hidden_steps[..., None] | hidden_bands, 0)


def _within(place: Tensor, draws: Tensor, widest: float) -> Tensor:
    """Which places, from 0 to 1, lie in the run that two uniform draws choose."""
    width = draws[0] * widest
    start = draws[1] * (1 - width)
    return (start < place) & (place < start + width)
