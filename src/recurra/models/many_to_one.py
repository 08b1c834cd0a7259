"""The many-to-one network: a front end, recurrent layers, pooling and a linear readout."""

import torch
from torch import Tensor, nn

from recurra.cells.lif import Spiking
from recurra.models.dropout import Dropout
from recurra.models.front_ends import FrontEnd, real_steps
from recurra.models.stacking import CellFactory, stack_cells


class ManyToOne(nn.Module):
    """Maps a padded (time, batch, ...) input to (batch, outputs), for any cell.

    With a single step it is one-to-one. The pooling sees the front end's features beside the top
    layer's, so what needs no memory is learnt in the first few updates. A spiking network gets no
    such shortcut: it answers from its spikes alone.
    """

    def __init__(
        self,
        cell: CellFactory,
        front_end: FrontEnd,
        outputs: int,
        *,
        units: int,
        layers: int,
        bidirectional: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.front_end = front_end
        self.stack, features = stack_cells(
            cell, front_end.features, units, layers, dropout, bidirectional=bidirectional
        )
        self.shortcut = not any(isinstance(part, Spiking) for part in self.stack.modules())
        self.pooling = Pooling(front_end.features * self.shortcut + features, front_end.places)
        self.dropout = Dropout(dropout)
        self.readout = nn.Linear(self.pooling.features, outputs)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` are at least 1, and the padding is zero."""
        features, lengths = self.front_end(inputs, lengths)
        outputs, _ = self.stack(features, lengths=lengths)
        if self.shortcut:
            outputs = torch.cat([features, outputs], -1)
        return self.readout(self.dropout(self.pooling(outputs, lengths)))


class Pooling(nn.Module):
    """Each feature's maximum and mean over time: (time, batch, features) to (batch, self.features).

    Where sequences have a fixed number of `places`, it adds a sum with a learned weight for each
    place and feature. Padding must be zero.
    """

    def __init__(self, features: int, places: int = 0) -> None:
        super().__init__()
        self.features = features * (3 if places else 2)
        self.weights = nn.Parameter(0.1 * torch.randn(places, 1, features)) if places else None

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        real = real_steps(x, lengths)
        parts = [(x + real.log()).amax(0), x.sum(0) / real.sum(0)]
        if self.weights is not None:
            parts.append((x[: len(self.weights)] * self.weights[: len(x)]).sum(0))
        return torch.cat(parts, -1)
