"""Which columns of a table are the time, the id, the targets and the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.table_format import split_names
from recurra.data.tables import Table, TableFormat, listed, read_table
from recurra.errors import RecurraError

NO_TIME = "none"
TIME_NAMES = ("date", "datetime", "timestamp", "ds", "time", "year", "month", "period")
COUNTER_NAMES = ("t", "step", "time", "timestamp", "time idx", "period", "index")
DATE_PARTS = ("quarter", "month", "week", "day", "hour", "minute")
ID_NAMES = ("unique id", "series", "series id", "item id", "id")
TARGET_NAMES = ("target", "y", "value")


@dataclass(frozen=True)
class Columns:
    targets: list[str]
    ids: list[str]
    time: str | None
    numbers: list[str]
    """The numeric covariates."""
    categories: list[str]

    @property
    def covariates(self) -> list[str]:
        return self.numbers + self.categories

    @property
    def answers(self) -> list[str]:
        """What a forecast's numbers are called: each target, then its bounds."""
        return [name + end for name in self.targets for end in ("", "_lower", "_upper")]


def read_series_table(source: Any, format: TableFormat, expected: Sequence[str] = ()) -> Table:
    """A table, or an array of (time,) or (time, columns).

    An array's columns are the `expected` ones if they are as many, or else "value" or "1" to "n".
    """
    if isinstance(source, pd.Series) and source.name is None:
        source = source.rename("value")
    if hasattr(source, "requires_grad"):
        source = source.detach().cpu().double()
    is_list = isinstance(source, list | tuple) and source and not hasattr(source[0], "keys")
    if not is_list and not (hasattr(source, "shape") and not hasattr(source, "iloc")):
        return read_table(source, format)
    try:
        array = np.asarray(source, np.float64)
    except (TypeError, ValueError) as error:
        raise RecurraError(f"The data is not an array of numbers: {error}") from error
    if array.ndim not in (1, 2):
        raise RecurraError(f"An array must be (time,) or (time, columns), not {array.shape}.")
    columns = np.atleast_2d(array.T)
    names = [str(n + 1) for n in range(len(columns))] if len(columns) != 1 else ["value"]
    if len(expected) == len(names) and set(expected) != set(names):
        names = list(expected)
    table = read_table(dict(zip(names, columns, strict=True)), format)
    table.has_header = False
    return table


def find_columns(
    table: Table,
    future: Table | None,
    *,
    target: str | None,
    id: str | None,
    time: str | None,
    ignore: str | None,
) -> Columns:
    """Every column of numbers or categories that has no other part is a covariate."""
    targets, ids = named(table, target, "--target"), named(table, id, "--id")
    ignored = named(table, ignore, "--ignore")
    free = [name for name in table.columns if name not in targets + ids + ignored]
    if _has_row_numbers(table) and "1" in free:
        free.remove("1")
    time = _find_time(table, time, free)
    if id is None and (usual := table.first_of(*ID_NAMES)) in free:
        ids = [usual] if len(set(table.texts(usual))) <= len(table) / 2 else []
        free.remove(usual)
    if time is not None:
        parts = DATE_PARTS if time.lower() in ("year", "yr") else ()
        free = [name for name in free if name != time and name.lower() not in parts]
    if len({*targets, *ids, time}) < len(targets) + len(ids) + 1:
        raise RecurraError("--target, --id and --time must name different columns.")
    kinds = {name: table.kind(name) for name in free}
    targets = targets or _find_targets(table, [name for name in free if kinds[name] == "number"])
    if future is not None:
        used = {future.first_of(name) for name in [*table.columns, *ids]}
        kinds |= {name: future.kind(name) for name in future.columns if name not in used}
    numbers, categories = (
        [name for name in kinds if kinds[name] == kind and name not in targets]
        for kind in ("number", "category")
    )
    columns = Columns(targets, ids, time, numbers, categories)
    if clashes := [name for name in targets if columns.answers.count(name) > 1]:
        raise RecurraError(f"Rename {clashes[0]!r}: that is the name of another target's bound.")
    return columns


def named(table: Table, names: str | None, flag: str) -> list[str]:
    """The columns of a list with commas. One column's own name may hold commas too."""
    if names and (whole := table.first_of(names)):
        return [whole]
    return list(dict.fromkeys(table.require(name, flag) for name in split_names(names, flag)))


def _find_time(table: Table, given: str | None, free: Sequence[str]) -> str | None:
    if given is not None:
        return None if given == NO_TIME else table.require(given, "--time")
    dates = [name for name in free if table.kind(name) == "time"]
    for usual in TIME_NAMES:
        if (name := table.first_of(usual)) in dates:
            return name
    if dates:
        if not all(np.array_equal(table.times(dates[0]), table.times(x), True) for x in dates):
            raise RecurraError(
                f"{table.name} has several columns of times: {listed(dates)}. Give --time."
            )
        return dates[0]
    for usual in (*COUNTER_NAMES, *TIME_NAMES, *DATE_PARTS):
        if (name := table.first_of(usual)) and name in free and _counts(table, name):
            return name
    return None


def _has_row_numbers(table: Table) -> bool:
    """Whether the first column has no name and counts the rows, as pandas and R save them."""
    unnamed = table.has_header and table.columns[0] == "1" and "2" not in table.columns
    if not unnamed or len(table.columns) == 1 or table.kind("1") != "number":
        return False
    return bool((np.diff(table.numbers("1")) == 1).all())


def _counts(table: Table, name: str) -> bool:
    """Whether a column numbers the rows, and does not go round like the hours of a day."""
    if table.kind(name) != "number":
        return False
    values = table.numbers(name)
    return name.lower() not in DATE_PARTS or len(np.unique(values)) > min(60, len(values) - 1)


def _find_targets(table: Table, numeric: list[str]) -> list[str]:
    if not numeric:
        raise RecurraError(f"{table.name} has no column of numbers to forecast.")
    if len(numeric) == 1 or not table.has_header:
        return numeric
    if (usual := table.first_of(*TARGET_NAMES)) in numeric:
        return [usual]
    raise RecurraError(f"Give --target. {table.name} has numbers in {listed(numeric)}.")
