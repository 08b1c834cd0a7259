"""From spectrogram frames to characters, by connectionist temporal classification (CTC)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.layers.arguments import valid_steps
from recurra.models.dropout import Dropout
from recurra.models.masking import SpecAugment
from recurra.models.stacking import CellFactory, stack_cells

BLANK = 0
# In training, all of a recording's standardised values shift by up to this, as with its loudness.
LEVEL_SHIFT = 0.4


class TranscriptionNetwork(nn.Module):
    """Gives each step log-probabilities of the blank, 0, and the symbols 1 to `symbols`.

    A step is taken every `stride` frames and sees `stride` more on each side. A text is what is
    left of a path through the steps when repeats are merged and blanks dropped (Graves et al.,
    2006). The buffers `mean` and `scale` standardise each band.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        cell: CellFactory,
        bands: int,
        symbols: int,
        *,
        units: int,
        layers: int,
        stride: int,
        dropout: float = 0.0,
        bidirectional: bool = True,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("mean", torch.zeros(bands))
        self.register_buffer("scale", torch.ones(bands))
        self.masking = SpecAugment()
        self.projection = nn.Sequential(
            nn.Linear((2 * stride + 1) * bands, units), nn.LayerNorm(units), nn.ReLU()
        )
        self.stack, features = stack_cells(
            cell, units, units, layers, dropout, bidirectional=bidirectional
        )
        self.readout = nn.Sequential(Dropout(dropout), nn.Linear(features, symbols + 1))

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(time, batch, bands) to (steps, batch, symbols + 1), and each row's number of steps."""
        x = (frames - self.mean) / self.scale
        if self.training:
            x = x + torch.empty_like(x[0, :, :1]).uniform_(-LEVEL_SHIFT, LEVEL_SHIFT)
        # A row's last window reaches into its padding, which must look the same in any batch.
        padding = ~valid_steps(lengths.cpu(), len(x), batch_first=False)
        x = self.masking(x, lengths).masked_fill(padding[..., None].to(x.device), 0)
        x = functional.pad(x.transpose(0, 1), (0, 0, self.stride, self.stride))
        windows = x.unfold(1, 2 * self.stride + 1, self.stride).permute(1, 0, 3, 2).flatten(2)
        steps = (lengths + self.stride - 1) // self.stride
        features, _ = self.stack(self.projection(windows), lengths=steps)
        return self.readout(features).log_softmax(-1), steps

    def loss(self, frames: Tensor, lengths: Tensor, targets: Tensor, sizes: Tensor) -> Tensor:
        """The summed -log probability, over all paths, of (symbols, batch) padded `targets`."""
        scores, steps = self(frames, lengths)
        return functional.ctc_loss(scores, targets.T, steps, sizes, BLANK, reduction="sum")

    def decode(self, frames: Tensor, lengths: Tensor) -> list[list[int]]:
        """The symbols along each row's likeliest path."""
        scores, steps = self(frames, lengths)
        paths = zip(scores.argmax(-1).T.cpu(), steps.tolist(), strict=True)
        merged = [path[:count].unique_consecutive() for path, count in paths]
        return [path[path != BLANK].tolist() for path in merged]


def least_frames(symbols: np.ndarray, stride: int) -> int:
    """The shortest input with a path for `symbols`: a step each, and a blank between equal ones."""
    steps = len(symbols) + int((symbols[1:] == symbols[:-1]).sum())
    return max(steps - 1, 0) * stride + 1
