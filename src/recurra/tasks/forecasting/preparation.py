"""From a user's files to the series that a forecaster trains on, and the defaults that fit them."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.series.columns import find_columns, named, read_series_table
from recurra.data.series.panel import Panel, before, join, lay_out
from recurra.data.series.rows import ID_JOIN, INDEX, Rows, SeriesFormat, last_steps
from recurra.data.series.scaling import Scaling, learn_scaling
from recurra.data.series.seen import Fingerprints, fingerprint, seen_rows
from recurra.errors import RecurraError
from recurra.tasks.forecasting.scores import find_season
from recurra.tasks.options import forecast as defaults
from recurra.tasks.options.forecast import ForecastOptions

# Ends the key of a validation series that continues no training series.
APART = ID_JOIN * 2


class Training(NamedTuple):
    format: SeriesFormat
    scaling: Scaling
    future: pd.DataFrame | None
    """What the future file adds to the data, which the model keeps."""
    seen: Fingerprints
    options: ForecastOptions
    panel: Panel
    cuts: np.ndarray
    """Each series' first row of validation."""


def read_training(data: Any, valid: Any, options: ForecastOptions) -> Training:
    format, rows, known, future = _read(data, options)

    def panel_of(frame: pd.DataFrame) -> Panel:
        return lay_out(replace(rows, frame=frame), format, options.horizon, fallback=future)

    frame = rows.frame
    panel = panel_of(frame)
    if options.holdout:
        frame = before(rows, panel, panel.last_part(options.holdout))
        panel = panel_of(frame)
    if panel.lengths.max() <= options.horizon:
        raise RecurraError(
            f"To learn --horizon {options.horizon} takes a series of more steps than that, and "
            f"the longest in {rows.name} has {panel.lengths.max()} to train on."
            + " If its rows are steps, give --time none."
            * bool(format.columns.time)
        )
    for name, present in zip(format.columns.targets, ~np.isnan(panel.targets).T, strict=True):
        if not present.any():
            raise RecurraError(f"{rows.name} has no value of {name!r} to train on.")
    for name in known:
        if panel.covariates[name][panel.observed].isna().all():
            raise RecurraError(f"{name!r} is known ahead, but has no past values to learn from.")

    options = _with_defaults(options, format, panel)
    scaling = learn_scaling(panel, known, defaults.MEMORY * options.lags)
    format = _narrowed(format, scaling, int(np.ptp(panel.steps[panel.observed])) + 1)
    if future is not None:
        future = future[[name for name in future if name in format.columns.covariates]]
    if valid is None:
        # Training keeps a whole horizon, however short the series.
        cuts = panel.last_part(defaults.VALIDATION_SHARE, options.horizon + 1)
    else:
        table = read_series_table(valid, options.table_format(), format.columns.targets)
        later = format.read(table, [] if future is None else list(future.columns)).frame
        ends = last_steps(frame, format.columns.targets)
        trained = {key + APART: each for key, each in fingerprint(panel, panel.keys).items()}
        panel = panel_of(join([frame, _continuing(later, ends, format)]))
        # Only a warning: without dates, a series that recurs exactly looks the same.
        if seen_rows(panel, trained, has_calendar=format.has_calendar).sum() > len(later) / 4:
            warnings.warn(
                f"{table.name}, given as --valid, repeats rows of the training data, so the "
                "intervals may be too narrow. Give later rows or other series.",
                stacklevel=2,
            )
        lengths = ends.reindex(panel.keys).to_numpy() + 1 - panel.steps[panel.starts]
        cuts = panel.starts + np.nan_to_num(lengths, nan=1).astype(int)
    seen = fingerprint(panel, [key.removesuffix(APART) for key in panel.keys])
    return Training(format, scaling, future, seen, options, panel, cuts)


def _read(
    data: Any, options: ForecastOptions
) -> tuple[SeriesFormat, Rows, list[str], pd.DataFrame | None]:
    table_format = options.table_format()
    table = read_series_table(data, table_format)
    coming = None if options.future is None else read_series_table(options.future, table_format)
    columns = find_columns(
        table,
        coming,
        target=options.target,
        id=options.id,
        time=options.time,
        ignore=options.ignore,
    )
    known = named(table, options.known, "--known")
    if strays := [name for name in known if name not in columns.covariates]:
        raise RecurraError(f"--known takes covariates of numbers or categories, not {strays[0]!r}.")
    format = SeriesFormat.find(table, columns, options.every, options.repeats)
    if coming is None:
        return format, format.read(table, []), known, None
    listed = [name for name in columns.covariates if coming.first_of(name)]
    rows = format.read(table, listed)
    future = format.read_future(coming, listed, rows)
    if all(name in rows.frame for name in listed):
        future = future[~future.index.isin(rows.frame.dropna(subset=listed).index)]
    return format, rows, list(dict.fromkeys(known + listed)), future


def _with_defaults(options: ForecastOptions, format: SeriesFormat, panel: Panel) -> ForecastOptions:
    lengths = panel.lengths
    longest = slice(panel.starts[lengths.argmax()], panel.ends[lengths.argmax()])
    season = options.season or format.clock.season or find_season(panel.targets[longest, 0])
    # The length of the series that the median row belongs to.
    usual = int(np.median(np.repeat(lengths, lengths)))
    lags = min(max(defaults.LAGS, 2 * options.horizon, 2 * season), defaults.MOST_LAGS)
    room = max(int(usual * defaults.LAG_SHARE), min(season + 1, usual // 2), 1)
    return replace(options, future=None).fill({"season": season, "lags": min(lags, room)})


def _narrowed(format: SeriesFormat, scaling: Scaling, steps: int) -> SeriesFormat:
    """Later files need not have the columns that told the model nothing."""
    used, columns = {each.name for each in scaling.covariates}, format.columns
    numbers, categories = (
        [x for x in names if x in used] for names in (columns.numbers, columns.categories)
    )
    columns = replace(columns, numbers=numbers, categories=categories)
    return replace(format, columns=columns, clock=format.clock.spanning(steps))


def _continuing(later: pd.DataFrame, ends: "pd.Series[int]", format: SeriesFormat) -> pd.DataFrame:
    """Validation rows that follow a training series join it. Other series stand apart."""
    index = later.index.to_frame(index=False)
    after = index["step"] > ends.reindex(index["series"]).to_numpy()
    joins = after.groupby(index["series"]).transform("any") & format.has_calendar
    clashes = ~joins & index["series"].isin(ends.index)
    index.loc[clashes, "series"] += APART
    return later.set_axis(pd.MultiIndex.from_frame(index[INDEX]))[(after | ~joins).to_numpy()]
