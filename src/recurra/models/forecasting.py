"""A recurrent network that corrects a linear forecast and puts an interval around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recurra.models.autoregression import Autoregression
from recurra.models.dropout import Dropout
from recurra.models.stacking import CellFactory, stack_cells

# Units of the small network that reads each future step's covariates.
STEP_UNITS = 16
# Inputs are cut off this many of their scales from zero.
INPUT_LIMIT = 8.0
# The 80% bound of normal errors, in mean absolute errors.
PLAIN_BOUND = 1.6


class Windows(NamedTuple):
    """Runs of consecutive steps, and the origins among them from which to forecast."""

    history: Tensor
    """(time, batch, features)"""
    lengths: Tensor
    origins: Tensor
    """(origins,): places in the flattened (time, batch)."""
    known: Tensor
    """(origins, horizon, covariates) of the steps to forecast."""


class Correction(NamedTuple):
    """Each is (origins, horizon, targets), in units of the linear forecast's usual error."""

    shift: Tensor
    below: Tensor
    """From the median down to the interval's bound; positive."""
    above: Tensor

    def bounds(self, shaping: Tensor | float) -> tuple[Tensor, Tensor]:
        """`below` and `above` at a shaping of 1, and constants at 0."""
        below, above = (PLAIN_BOUND * (each / PLAIN_BOUND) ** shaping for each in self[1:])
        return below, above


class ForecastNetwork(nn.Module):
    """All steps of the horizon at once, from any number of origins in one pass.

        median = linear + trust * error * shift
        bounds = median -/+ widening * error * (below, above) ^ shaping

    The recurrent layers read the history, and each origin's output is decoded with the linear
    forecast and the covariates that are known ahead (after Wen et al., 2017, "A Multi-Horizon
    Quantile Recurrent Forecaster"). The shift starts at zero, so training starts from the linear
    forecast. `trust`, `shaping` and `widening` are buffers, to be set on validation data.
    """

    error: Tensor
    """(horizon, targets): the linear forecast's mean absolute error."""
    movement: Tensor
    """(horizon, targets): the mean absolute change."""
    trust: Tensor
    shaping: Tensor
    widening: Tensor

    def __init__(
        self,
        cell: CellFactory,
        *,
        features: int,
        covariates: int,
        targets: int,
        horizon: int,
        lags: int,
        units: int,
        layers: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.linear = Autoregression(targets, horizon, lags, covariates)
        self.encoder, width = stack_cells(cell, features, units, layers, dropout)
        self.dropout = Dropout(dropout)
        self.hidden = nn.Linear(width + horizon * targets, 2 * units)
        self.readout = _silent(nn.Linear(2 * units, horizon * targets * 3))
        self.steps = _StepDecoder(2 * units, covariates, targets) if covariates else None
        self.undo = nn.Parameter(torch.zeros(horizon * targets))
        self.register_buffer("error", torch.ones(horizon, targets))
        self.register_buffer("movement", torch.ones(horizon, targets))
        self.register_buffer("trust", torch.zeros(targets))
        self.register_buffer("shaping", torch.zeros(targets))
        self.register_buffer("widening", torch.ones(targets))

    def forward(self, windows: Windows, linear: Tensor) -> Correction:
        """`linear` is the linear path's forecast, (origins, horizon, targets)."""
        outputs, _ = self.encoder(windows.history, lengths=windows.lengths)
        summary = self.dropout(outputs.flatten(0, 1).index_select(0, windows.origins))
        return self.decode(summary, windows.known, linear)

    def decode(self, summary: Tensor, known: Tensor, linear: Tensor) -> Correction:
        """From the encoder's output at each origin, (origins, features)."""
        draft = (linear / self.movement).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        hidden = self.hidden(torch.cat([summary, draft.flatten(1)], 1)).relu()
        decoded = self.readout(hidden).unflatten(1, (3, *linear.shape[1:]))
        if self.steps is not None:
            decoded = decoded + self.steps(hidden, known, draft)
        shift, below, above = decoded.unbind(1)
        # Where the series is far from linear, it is easiest to take the linear forecast back.
        shift = shift - self.undo.view_as(self.error) * draft
        return Correction(shift, _positive(below), _positive(above))

    def calibrated(self, correction: Correction) -> Correction:
        below, above = correction.bounds(self.shaping)
        return Correction(
            self.trust * correction.shift, self.widening * below, self.widening * above
        )

    def quantiles(self, linear: Tensor, correction: Correction) -> Tensor:
        """The lower bound, median and upper bound: (3, origins, horizon, targets)."""
        shift, below, above = (self.error * each for each in self.calibrated(correction))
        median = linear + shift
        return torch.stack([median - below, median, median + above])


class _StepDecoder(nn.Module):
    """One decoder for every step ahead, so that a covariate's effect is learnt once."""

    def __init__(self, features: int, covariates: int, targets: int) -> None:
        super().__init__()
        self.origin = nn.Linear(features, STEP_UNITS)
        self.step = nn.Linear(covariates + targets, STEP_UNITS, bias=False)
        self.readout = _silent(nn.Linear(STEP_UNITS, 3 * targets, bias=False))

    def forward(self, hidden: Tensor, known: Tensor, draft: Tensor) -> Tensor:
        mixed = self.step(torch.cat([known, draft], -1)).add_(self.origin(hidden)[:, None])
        return self.readout(mixed.relu_()).unflatten(-1, (3, -1)).transpose(1, 2)


def _silent(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _positive(value: Tensor) -> Tensor:
    """Starts near the plain bound."""
    return nn.functional.softplus(value + 1.4) + 1e-3


def quantile_loss(residuals: Tensor, below: Tensor, above: Tensor, coverage: float) -> Tensor:
    """The pinball losses of the median and both bounds, added, for each residual of the median.

    The bounds do not pull on the median.
    """
    tail, fixed = (1 - coverage) / 2, residuals.detach()
    under, over = -fixed - below, fixed - above
    return residuals.abs() / 2 + under.relu() + over.relu() + tail * (below + above)
