"""Training a forecaster: the linear path in closed form, then the network on what is left."""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.models.autoregression import Autoregression
from recurra.models.forecasting import Correction, ForecastNetwork, Windows, quantile_loss
from recurra.tasks.forecasting.calibration import calibrate
from recurra.tasks.forecasting.origins import Origins
from recurra.tasks.options.forecast import ForecastOptions
from recurra.training.devices import send
from recurra.training.objective import Contents, TaskObjective

# The linear path is fitted, and the network validated, on at most this many origins, and fewer
# where they would hold more than this many values.
MOST_FITTED, MOST_VALIDATED, MOST_VALUES = 30_000, 8_000, 2**24
LEAST_VALIDATED = 200
# An update decodes about this many steps for each step that it reads: neighbouring origins of a
# long horizon have much the same to teach.
DECODED = 8
# A residual counts for no more than this many usual errors.
LARGEST_RESIDUAL = 30.0


class _Batch(NamedTuple):
    windows: Windows
    linear: Tensor
    residuals: Tensor
    """In the linear path's usual errors; NaN where there is nothing to learn."""


class _Draw(NamedTuple):
    """Training origins, and the number of each one's window."""

    rows: np.ndarray
    members: np.ndarray


class ForecastObjective(TaskObjective[_Draw]):
    """Rows from `cuts` on, one for each series, are for validation."""

    unit = "origins"

    def __init__(
        self,
        network: ForecastNetwork,
        origins: Origins,
        cuts: np.ndarray,
        options: ForecastOptions,
        covariate_groups: list[int],
    ) -> None:
        self.network, self.origins, self.options = network, origins, options
        panel = origins.panel
        rows = np.arange(len(panel.series))
        self.cuts = cuts[panel.series]
        counts = np.append(0, panel.observed.cumsum())
        reach = np.minimum(rows + 1 + options.horizon, panel.ends[panel.series])
        useful = counts[reach] > counts[rows + 1]
        self.training = rows[counts[np.minimum(reach, self.cuts)] > counts[rows + 1]]
        later = rows[useful & (rows + 1 >= self.cuts)]
        self.linear = self._fit_linear(rows[useful], covariate_groups)
        self.error = network.error.clone()

        self.span = options.context
        self.stride = min(self.span, -(-options.horizon // DECODED))
        self.items_per_epoch = len(self.training)
        self.updates_per_epoch = -(-len(self.training) // (options.batch_size * self.span))
        validated, members = self._for_validating(later)
        self.order = torch.from_numpy(panel.in_time_order(validated))
        self.validation: _Batch | None = None
        if len(members):
            linear, residuals = self._residuals(validated, training=False)
            if not residuals.isnan().all():
                self.validation = _Batch(self._windows(validated, members), linear, residuals)
        self.validation_items = 0 if self.validation is None else len(self.validation.linear)
        self.independent = min(self.validation_items, len(later) / options.horizon)

    def batches(self, random: np.random.Generator, skip: int) -> Iterator[_Draw]:
        return islice(self._draws(random), skip, None)

    def _draws(self, random: np.random.Generator) -> Iterator[_Draw]:
        series, training = self.origins.panel.series, self.training
        items = self.items_per_epoch // self.updates_per_epoch
        count = min(self.options.batch_size, -(-items // self.span) + 1)
        offsets = np.arange(0, self.span, self.stride)
        for _ in range(self.updates_per_epoch):
            # Each window lies at random around a random origin, and ends where its series does.
            chosen = training[random.integers(len(training), size=(count, 1))]
            rows = chosen + offsets - random.choice(offsets, (count, 1))
            places = training.searchsorted(rows).clip(max=len(training) - 1)
            kept = (training[places] == rows) & (series[training[places]] == series[chosen])
            yield _Draw(rows[kept], kept.nonzero()[0])

    def loss(self, batch: _Draw) -> tuple[Tensor, int]:
        items = self.items_per_epoch // self.updates_per_epoch
        own = np.isin(batch.members, np.unique(batch.members)[self.share])
        if not own.any():
            return torch.zeros(()), items
        linear, residuals = self._residuals(batch.rows, training=True)
        scored = max(1, int((~residuals.isnan()).sum()))
        windows = self._windows(batch.rows[own], batch.members[own])
        kept = torch.from_numpy(own)
        part = self._on_device(_Batch(windows, linear[kept], residuals[kept]))
        correction = self.network(part.windows, part.linear)
        return items * (self._summed_loss(part.residuals, correction) / scored), items

    def contents(self) -> Contents:
        origins = self.origins
        tables = origins.panel.targets, origins.history.numpy(), origins.known
        fitted = np.arange(len(self.cuts)) < self.cuts
        return (each[fitted] for each in tables), (each[~fitted] for each in tables)

    def validation_loss(self) -> float:
        """Also calibrates the network, in buffers that are kept with its weights.

        That needs every origin at once, so the first process does it all.
        """
        assert self.validation is not None
        if self.share.start:
            return 0.0
        network, batch = self.network, self._on_device(self.validation)
        correction = network(batch.windows, batch.linear)
        ordered = Correction(*(each[self.order] for each in correction))
        residuals = batch.residuals[self.order]
        calibrate(network, ordered, residuals, self.options.coverage, self.independent)
        loss = self._summed_loss(batch.residuals, network.calibrated(correction))
        return (loss / (~batch.residuals.isnan()).sum()).item()

    def _summed_loss(self, residuals: Tensor, correction: Correction) -> Tensor:
        present = ~residuals.isnan()
        shift, below, above = correction
        losses = quantile_loss(residuals.nan_to_num() - shift, below, above, self.options.coverage)
        return (losses * present).sum()

    def _fit_linear(self, every: np.ndarray, covariate_groups: list[int]) -> Autoregression:
        """Fit the network's linear path on all rows; return a twin that has not seen validation."""
        origins, linear = self.origins, self.network.linear
        twin = copy.deepcopy(linear)
        rows = self._for_fitting(every)
        rows = rows[origins.panel.in_time_order(rows)]
        given, changes = origins.regressors(rows), origins.changes(rows)
        copies = origins.copies(rows, changes[:, 0].numpy())
        priors = linear.choose_priors(given, changes, self.options.season, covariate_groups, copies)
        linear.fit(given, changes, priors)

        rows = self._for_fitting(self.training)
        given, changes = origins.regressors(rows), self._training_changes(rows)
        twin.fit(given, changes, priors)
        movement = changes.abs().clamp(max=LARGEST_RESIDUAL).nanmean(0).nan_to_num(1.0)
        error = (changes - twin(given)).abs().clamp(max=LARGEST_RESIDUAL).nanmean(0).nan_to_num(1.0)
        self.network.movement.copy_(movement.clamp(min=1e-3))
        self.network.error.copy_(error.clamp(min=1e-4))
        return twin

    def _for_fitting(self, rows: np.ndarray) -> np.ndarray:
        """Those with all their lags, if they are enough; and no more than are needed."""
        origins = self.origins
        full = rows[origins.panel.ages[rows] >= origins.lags - 1]
        rows = full if 3 * len(full) >= len(rows) else rows
        most = min(MOST_FITTED, MOST_VALUES // self._values_per_origin())
        if len(rows) <= most:
            return rows
        return np.sort(np.random.default_rng(self.options.seed).choice(rows, most, replace=False))

    def _values_per_origin(self) -> int:
        origins = self.origins
        targets, known = origins.panel.targets.shape[1], origins.known.shape[1]
        return targets * origins.lags + origins.horizon * (targets + known)

    def _for_validating(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Origins, and the windows that they share with their neighbours, as in training."""
        panel = self.origins.panel
        tiles = (rows + 1 - self.cuts[rows]) // self.span * len(panel.keys) + panel.series[rows]
        members = (np.diff(tiles, prepend=-1) != 0).cumsum()
        most = min(MOST_VALIDATED, MOST_VALUES // 4 // self._values_per_origin())
        # Thin the origins at random, since a fixed stride could fall in step with a season.
        random = np.random.default_rng(self.options.seed)
        kept = random.random(len(rows)) < max(1 / self.stride, LEAST_VALIDATED / max(1, len(rows)))
        kept &= (random.random(len(rows) + 1) < most / max(1, kept.sum()))[members]
        return rows[kept], members[kept]

    def _training_changes(self, rows: np.ndarray) -> Tensor:
        hidden = torch.from_numpy(self.origins.ahead(rows) >= self.cuts[rows, None])
        return self.origins.changes(rows).masked_fill_(hidden[..., None], torch.nan)

    def _residuals(self, rows: np.ndarray, *, training: bool) -> tuple[Tensor, Tensor]:
        """The linear path's forecasts, and what they leave."""
        linear = self.linear(self.origins.regressors(rows))
        changes = self._training_changes(rows) if training else self.origins.changes(rows)
        return linear, ((changes - linear) / self.error).clamp(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)

    def _windows(self, rows: np.ndarray, members: np.ndarray) -> Windows:
        members = np.unique(members, return_inverse=True)[1]
        # The first half of a context warms the state up.
        return self.origins.windows(rows, members, self.span + self.span // 2)

    def _on_device(self, batch: _Batch) -> _Batch:
        device = self.network.error.device
        history, lengths, origins, known = batch.windows
        # Layers read lengths on the CPU.
        windows = Windows(
            send(history, device), lengths, send(origins, device), send(known, device)
        )
        return _Batch(windows, send(batch.linear, device), send(batch.residuals, device))
