"""A table's rows as a frame with one row for each series and step that the table has."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from recurra.data.dates import clock_seconds
from recurra.data.series.clock import DAY, Clock, as_microseconds, find_clock
from recurra.data.series.columns import Columns
from recurra.data.tables import Table
from recurra.errors import RecurraError

# Joins the values of several id columns into a series' key.
ID_JOIN = "\x1f"
# The key of rows that hold for every series.
EVERY_SERIES = "\x1e"
INDEX = ["series", "step"]
# Sums of squares must not overflow.
LARGEST = 1e100
YEARS = range(1000, 2200)


@dataclass(frozen=True)
class Rows:
    name: str
    frame: pd.DataFrame
    """Indexed by series and step. Series keep the table's order, and their steps rise."""
    offsets: dict[str, float]
    """How far a series' times all lie from the grid, such as Sundays on a grid of Mondays."""


@dataclass(frozen=True)
class SeriesFormat:
    """How a model reads its tables."""

    columns: Columns
    clock: Clock
    repeats: str | None
    """How rows of one step are combined: "mean", "sum", or None to refuse them."""

    @classmethod
    def find(
        cls, table: Table, columns: Columns, every: str | None, repeats: str | None
    ) -> "SeriesFormat":
        table = _without_notes(table, columns)
        series = pd.factorize(_keys(table, columns.ids))[0]
        dated = columns.time is not None and _holds_dates(table, columns.time)
        times = _times(table, columns.time, dated, series)
        order = np.lexsort((times, series))
        clock = find_clock(times[order], series[order], every)
        if dated and times.min() < DAY:
            first = table.take([int(times.argmin())]).texts(str(columns.time))[0]
            clock = replace(clock, dated=int(times.min()) < 0 or clock_seconds(first) is None)
        return cls(columns, clock, repeats)

    @property
    def has_calendar(self) -> bool:
        """Whether a step means the same time in every file."""
        return self.columns.time is not None and self.clock.dated

    @property
    def has_dates(self) -> bool:
        """Dates or years, as against a counter, which may start anew in each series."""
        is_counter = self.clock.unit == "number" and self.clock.origin not in YEARS
        return self.has_calendar and not is_counter

    def read(self, table: Table, optional: list[str]) -> Rows:
        """The targets and covariates. Only `optional` columns may be absent."""
        columns = self.columns
        table = _without_notes(table, columns)
        wanted = [*columns.targets, *columns.covariates]
        for name in wanted:
            if name not in optional:
                table.require(name, "the model reads it")
        keys = _keys(table, columns.ids)
        time = columns.time and table.require(columns.time, "the model's time")
        steps, offsets = self._steps(table, time, keys)
        if time:
            self._check_spellings(table, keys, steps)
        frame = self._frame(table, wanted, keys, steps)
        gaps = frame.index.to_frame(index=False).groupby("series")["step"].diff().dropna()
        if len(gaps) > 5 and self.clock.nearest and gaps.min() > 1:
            raise RecurraError(
                f"The rows of {table.name} are at least {gaps.min():.0f} of the model's steps "
                "apart. Give data as frequent as it was trained on, or train with --every."
            )
        return Rows(table.name, frame, offsets)

    def read_future(self, table: Table, known: list[str], data: Rows) -> pd.DataFrame:
        """Covariates that are known ahead. Rows with no time follow the end of their series."""
        columns = self.columns
        if not any(table.first_of(name) for name in known):
            raise RecurraError(
                f"{table.name} has no column that is known ahead"
                + (f": the model reads {', '.join(map(repr, known))}." if known else ".")
            )
        shared = not any(table.first_of(name) for name in columns.ids)
        keys = _keys(table, [] if shared else columns.ids)
        time = columns.time and table.first_of(columns.time)
        if columns.time and not time:
            time = next((name for name in table.columns if table.kind(name) == "time"), None)
        if time and self.clock.dated:
            steps, on_grid = self.clock.steps(
                _times(table, time, self.clock.unit != "number", keys)
            )
            table, keys, steps = table.take(on_grid), keys[on_grid], steps[on_grid]
        else:
            ends = last_steps(data.frame, columns.targets)
            if shared and ends.nunique() > 1:
                raise RecurraError(f"{table.name} needs a column of times or of ids.")
            end = ends.max() if shared else ends.reindex(keys, fill_value=0).to_numpy()
            steps = end + 1 + _row_numbers(keys)
        return self._frame(
            table, known, np.full_like(keys, EVERY_SERIES) if shared else keys, steps
        )

    def label(self, key: str) -> dict[str, str]:
        """A series' id, by column."""
        return dict(zip(self.columns.ids, key.split(ID_JOIN), strict=False))

    def mention(self, key: str, step: int | None = None) -> str:
        """A series and one of its steps, for a message."""
        parts = [f"{name} {value!r}" for name, value in self.label(key).items()]
        if step is not None:
            when = self.clock.write(self.clock.times(np.array([step])))[0]
            parts.append(f"{self.columns.time} {when}" if self.columns.time else f"row {step + 1}")
        return ", ".join(parts) or "the series"

    def _check_spellings(self, table: Table, keys: np.ndarray, steps: np.ndarray) -> None:
        """Ids that differ only in form, and whose rows fit together, are likely one series."""
        spellings = defaultdict(list)
        for key, rows in pd.Series(keys).groupby(keys, sort=False).indices.items():
            plain = " ".join(normalize("NFKC", str(key)).casefold().rstrip(".").split())
            spellings[plain].append(rows)
        for alike in spellings.values():
            for one, other in pairwise(alike):
                a, b = steps[one], steps[other]
                if a.min() <= b.max() + 1 and b.min() <= a.max() + 1 and not np.isin(a, b).any():
                    rare, usual = sorted([one, other], key=len)
                    raise RecurraError(
                        f"{table.where(rare[0])}: {self.mention(keys[rare[0]])} looks like "
                        f"{self.mention(keys[usual[0]])}. Spell them alike, or rename one."
                    )

    def _steps(
        self, table: Table, time: str | None, keys: np.ndarray
    ) -> tuple[np.ndarray, dict[str, float]]:
        times = _times(table, time, self.clock.unit != "number", keys)
        steps, on_grid = self.clock.steps(times)
        if not on_grid.all():
            raise RecurraError(
                f"{table.where(int(on_grid.argmin()))}: the training data had no rows on this "
                "weekday or at this time of day. To keep every step, train with --every."
            )
        offsets = pd.Series(times - self.clock.times(steps))
        if not self.clock.nearest or not offsets.any():
            return steps, {}
        limits = offsets.groupby(keys).agg(["min", "max"])
        return steps, {str(key): least for key, least, most in limits.itertuples() if least == most}

    def _frame(
        self, table: Table, wanted: list[str], keys: np.ndarray, steps: np.ndarray
    ) -> pd.DataFrame:
        cells = {}
        for name in wanted:
            if (found := table.first_of(name)) is None:
                continue
            if name in self.columns.categories:
                cells[name] = pd.Series([text or None for text in table.texts(found)], dtype=object)
            else:
                cells[name] = pd.Series(_numbers(table, found))
        series, names = pd.factorize(keys)
        order = np.lexsort((steps, series))
        frame = pd.DataFrame(cells).set_axis(index_of(names, series, steps)).iloc[order]
        again = frame.index.duplicated()
        if not again.any():
            return frame
        if self.repeats is not None:
            return self._combined(frame)
        same = ((frame == frame.shift()) | (frame.isna() & frame.shift().isna())).all(axis=1)
        if (clash := again & ~same.to_numpy()).any():
            at = int(clash.argmax())
            raise RecurraError(
                f"{table.where(order[at])} repeats {self.mention(*frame.index[at])} of "
                f"{table.where(order[at - 1]).rpartition(', ')[2]}, with other values. If the "
                "table holds several series, train with --id COLUMN. Otherwise, train with "
                "--repeats mean or sum, or with --time none to take the rows in order."
            )
        return frame[~again]

    def _combined(self, frame: pd.DataFrame) -> pd.DataFrame:
        groups = frame.groupby(level=INDEX, sort=False)
        combined = groups.last()
        for name in frame.columns.difference(self.columns.categories):
            summed = self.repeats == "sum" and name in self.columns.targets
            combined[name] = groups[name].sum(min_count=1) if summed else groups[name].mean()
        return combined


def index_of(keys: Any, series: np.ndarray, steps: np.ndarray) -> pd.MultiIndex:
    """The index of rows whose `series` are places in `keys`."""
    places, values = pd.factorize(steps, sort=True)
    levels: list[Any] = [keys, values]
    codes: list[Any] = [series, places]
    return pd.MultiIndex(levels, codes, names=INDEX)


def last_steps(frame: pd.DataFrame, targets: list[str]) -> "pd.Series[int]":
    """Each series' last step with a target. Later rows are its future."""
    observed = frame.index[frame[targets].notna().any(axis=1)].to_frame(index=False)
    return observed.groupby("series", sort=False)["step"].max()


def _without_notes(table: Table, columns: Columns) -> Table:
    """A row with neither a time nor a target is a blank or a note."""
    found = [table.first_of(name) for name in (columns.time or "", *columns.targets)]
    if columns.time is None or None in found:
        return table
    kept = np.array([bool(text) for text in table.texts(str(found[0]))])
    if kept.all():
        return table
    for name in found[1:]:
        kept |= ~np.isnan(table.numbers(str(name)))
    if not kept.any():
        raise RecurraError(f"{table.name} has no rows with a time.")
    return table.take(kept)


def _numbers(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    if (beyond := abs(values) > LARGEST).any():
        row = int(beyond.argmax())
        raise RecurraError(
            f"{table.where(row)}, column {name!r}: {values[row]:g} is past the limit of "
            f"{LARGEST:g}. Correct it, or name it with --missing if it stands for a gap."
        )
    return values


def _keys(table: Table, ids: list[str]) -> np.ndarray:
    parts = [table.texts(table.require(name, "--id")) for name in ids]
    for name, texts in zip(ids, parts, strict=True):
        if "" in texts:
            raise RecurraError(f"{table.where(texts.index(''))}: the id {name!r} is empty.")
    keys = [ID_JOIN.join(each) for each in zip(*parts, strict=True)] or [""] * len(table)
    return np.array(keys, dtype=object)


def _holds_dates(table: Table, time: str) -> bool:
    """Years alone are numbers, and are written as such."""
    if table.kind(time) != "time":
        return table.kind(time) != "number"
    times = table.times(time)
    if (times != times.astype("datetime64[Y]")).any():
        return True
    return not all(len(text) == 4 for text in table.texts(time))


def _times(table: Table, time: str | None, dated: bool, series: np.ndarray) -> np.ndarray:
    if time is None:
        return _row_numbers(series).astype(np.float64)
    times = table.times(time) if dated else table.numbers(time)
    if (missing := np.isnan(times)).any():
        raise RecurraError(f"{table.where(int(missing.argmax()))}: {time!r} is empty.")
    return as_microseconds(times) if dated else times


def _row_numbers(series: np.ndarray) -> np.ndarray:
    return pd.Series(series).groupby(series).cumcount().to_numpy()
