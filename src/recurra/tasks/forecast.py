"""Forecasting: the next steps of one or many series, with intervals."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from recurra.data.series.clock import Clock
from recurra.data.series.columns import Columns, read_series_table
from recurra.data.series.panel import Panel, lay_out
from recurra.data.series.rows import INDEX, Rows, SeriesFormat
from recurra.data.series.scaling import Covariate, Scaling
from recurra.data.series.seen import Fingerprints, seen_rows
from recurra.errors import RecurraError
from recurra.models.forecasting import ForecastNetwork
from recurra.models.stacking import CellFactory
from recurra.tasks.forecasting.objective import ForecastObjective
from recurra.tasks.forecasting.origins import Origins
from recurra.tasks.forecasting.plot import plot_forecasts
from recurra.tasks.forecasting.preparation import read_training
from recurra.tasks.forecasting.scores import score
from recurra.tasks.model import Model
from recurra.tasks.options import SHARE
from recurra.tasks.options import forecast as defaults
from recurra.tasks.options.forecast import ForecastOptions

PlotPath = str | os.PathLike[str] | None


class Forecaster(Model[ForecastOptions]):
    """Forecasts the next steps of one or many series, with intervals."""

    task = "forecast"
    network: ForecastNetwork

    def __init__(
        self,
        format: SeriesFormat,
        scaling: Scaling,
        future: pd.DataFrame | None,
        seen: Fingerprints,
        options: ForecastOptions,
        cell: CellFactory,
    ) -> None:
        self.format, self.scaling, self.options = format, scaling, options
        self.future, self.seen = future, seen
        self.known = [each for each in scaling.covariates if each.role == "known"]
        calendar = sum(format.clock.calendar_groups)
        self.network = ForecastNetwork(
            cell,
            features=scaling.history_width + calendar,
            covariates=sum(each.width for each in self.known) + calendar,
            targets=len(format.columns.targets),
            horizon=options.horizon,
            lags=options.lags,
            units=options.units,
            layers=options.layers,
            dropout=options.dropout,
        )

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: ForecastOptions, cell: CellFactory
    ) -> tuple[Self, ForecastObjective]:
        read = read_training(data, valid, options)
        model = cls(read.format, read.scaling, read.future, read.seen, read.options, cell)
        groups = [sum(each.width for each in model.known), *read.format.clock.calendar_groups]
        objective = ForecastObjective(
            model.network,
            model._origins(read.panel),
            read.cuts,
            read.options,
            [size for size in groups if size],
        )
        epochs = min(defaults.EPOCHS, -(-defaults.UPDATES // objective.updates_per_epoch))
        model.options = model.options.fill({"epochs": epochs})
        return model, objective

    @classmethod
    def restore(cls, description: Any, options: ForecastOptions, cell: CellFactory) -> Self:
        columns, scaling = Columns(**description["columns"]), description["scaling"]
        covariates = [Covariate(**each) for each in scaling["covariates"]]
        future = description["future"]
        if future is not None:
            index = pd.MultiIndex.from_arrays([future[name] for name in INDEX], names=INDEX)
            kinds = {x: object if x in columns.categories else float for x in future["columns"]}
            future = pd.DataFrame(future["columns"], index).astype(kinds)
        return cls(
            SeriesFormat(columns, Clock(**description["clock"]), options.repeats),
            Scaling(**scaling | {"covariates": covariates}),
            future,
            description["seen"],
            options,
            cell,
        )

    def describe(self) -> dict[str, Any]:
        future: dict[str, Any] | None = None
        if self.future is not None:
            cells = self.future.astype(object).where(self.future.notna(), None)
            future = {name: cells.index.get_level_values(name).tolist() for name in INDEX}
            future |= {"columns": cells.to_dict("list")}
        return {
            "columns": asdict(self.format.columns),
            "clock": asdict(self.format.clock),
            "scaling": asdict(self.scaling),
            "future": future,
            "seen": self.seen,
        }

    def columns(self) -> dict[str, Sequence[str | None]]:
        columns = self.format.columns
        roles: dict[str, Sequence[str | None]] = {"Target": columns.targets, "Id": columns.ids}
        return roles | {"Time": [columns.time], "Covariates": columns.covariates}

    def predict(
        self, data: Any, *, future: Any = None, plot: PlotPath = None
    ) -> list[dict[str, Any]]:
        """The steps after each series' last value: its id, the time, and each target's forecast.

        The forecast is a median, with bounds under `NAME_lower` and `NAME_upper`. `future` holds
        the covariates that are known ahead, and `plot` names an image file to draw.
        """
        rows, panel = self._read(data, future)
        origins, last = self._origins(panel), panel.ends - 1
        self._check_predictable(rows, origins, told=future is not None or self.future is not None)
        forecasts = origins.forecast(self.network, last, self.options.context)
        if plot is not None:
            plot_forecasts(plot, self.format, panel, last, forecasts, self.options.coverage)

        clock, columns, horizon = self.format.clock, self.format.columns, self.options.horizon
        offsets = np.repeat([rows.offsets.get(key, 0) for key in panel.keys], horizon)
        times = clock.write(clock.times(panel.steps[origins.ahead(last).ravel()]) + offsets)
        names = columns.answers
        values = forecasts[[1, 0, 2]].transpose(1, 2, 3, 0).reshape(len(times), -1).tolist()
        return [
            self.format.label(panel.keys[at // horizon])
            | ({columns.time: time} if columns.time else {"step": at % horizon + 1})
            | dict(zip(names, values[at], strict=True))
            for at, time in enumerate(times)
        ]

    def evaluate(
        self, data: Any, *, last: float | None = None, future: Any = None, plot: PlotPath = None
    ) -> dict[str, Any]:
        """Score forecasts from every origin in the `last` fraction of the rows.

        Without `last`, a series' first lags (at most half of it) serve only as history.
        """
        rows, panel = self._read(data, future)
        if last is None:
            lead = np.minimum(self.options.lags, (panel.lengths + 1) // 2)
            cuts = panel.starts + lead
        else:
            cuts = np.maximum(panel.last_part(SHARE.convert("last", last)), panel.starts + 1)
        self._check_unseen(rows, panel, cuts)
        # The last origin has a whole horizon before it, unless the first has not.
        final = np.maximum(cuts - 1, panel.ends - 1 - self.options.horizon)[panel.series]
        places = np.arange(len(panel.series))
        chosen = places[(cuts[panel.series] - 1 <= places) & (places <= final)]
        origins = self._origins(panel)
        scorable = ~np.isnan(origins.outcomes(chosen) + origins.scaled.level[chosen, None])
        chosen = chosen[scorable.any((1, 2))]
        if not len(chosen):
            raise RecurraError(f"{rows.name} is too short: that leaves no value to score.")
        forecasts = origins.forecast(self.network, chosen, self.options.context)
        if plot is not None:
            plot_forecasts(plot, self.format, panel, chosen, forecasts, self.options.coverage)
        scores = score(origins, chosen, forecasts, self.format.columns.targets, self.options.season)
        return scores | {"trust": self.network.trust.mean().item()}

    def _read(self, data: Any, future: Any) -> tuple[Rows, Panel]:
        table_format, known = self.options.table_format(), [each.name for each in self.known]
        table = None if future is None else read_series_table(future, table_format)
        elsewhere = [] if self.future is None else list(self.future.columns)
        elsewhere += [name for name in known if table and table.first_of(name)]
        past = read_series_table(data, table_format, self.format.columns.targets)
        rows = self.format.read(past, elsewhere)
        given = None if table is None else self.format.read_future(table, known, rows)
        horizon = self.options.horizon
        return rows, lay_out(rows, self.format, horizon, overrides=given, fallback=self.future)

    def _origins(self, panel: Panel) -> Origins:
        horizon, lags = self.options.horizon, self.options.lags
        return Origins(panel, self.scaling, self.format.clock, horizon, lags)

    def _check_predictable(self, rows: Rows, origins: Origins, *, told: bool) -> None:
        panel, targets = origins.panel, self.format.columns.targets
        counts = rows.frame[targets].groupby(level=0, sort=False).count()
        for series, column in np.argwhere(counts.to_numpy() == 0)[:1]:
            place = self.format.mention(counts.index[series])
            raise RecurraError(f"{rows.name} has no {targets[column]!r} for {place}.")
        ahead = origins.ahead(panel.ends - 1).ravel()
        for covariate in self.known:
            missing = panel.covariates[covariate.name].isna().to_numpy()[ahead]
            # A column with gaps, such as a list of holidays, may have them in the future too.
            if covariate.has_gaps:
                missing = missing & ~(panel.recorded[ahead] | told)
            if missing.any():
                row = ahead[missing.argmax()]
                place = self.format.mention(panel.keys[panel.series[row]], panel.steps[row])
                raise RecurraError(
                    f"The model needs {covariate.name!r} for the {self.options.horizon} steps "
                    f"ahead, and has none for {place}. Give it in a --future file."
                )

    def _check_unseen(self, rows: Rows, panel: Panel, cuts: np.ndarray) -> None:
        seen = np.flatnonzero(seen_rows(panel, self.seen, has_calendar=self.format.has_calendar))
        scored = seen[seen >= cuts[panel.series[seen]]]
        if not len(scored):
            return
        series = panel.series[scored[0]]
        latest = scored[panel.series[scored] == series][-1]
        advice = "Train with --holdout FRACTION and score that --last FRACTION, or give later data."
        for percent in range(99, 0, -1):
            cuts = panel.last_part(percent / 100)
            if (seen < cuts[panel.series[seen]]).all() and (cuts < panel.ends).any():
                advice = f"Score only later rows, with --last {percent / 100} or less."
                break
        raise RecurraError(
            f"The model was trained on rows of {rows.name} that this would score, up to "
            f"{self.format.mention(panel.keys[series], panel.steps[latest])}. {advice}"
        )
