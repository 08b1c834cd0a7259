"""Tables, from files and from memory. Cells stay as spelled until a task asks for their type."""

import mimetypes
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from recurra.data.dates import Times, clock_seconds, is_date
from recurra.data.delimited import read_delimited
from recurra.data.numbers import decimal_mark, is_number, parse_numbers, readings
from recurra.data.records import JSON_SUFFIXES, is_json, read_json, read_objects, read_parquet
from recurra.data.table_format import TableFormat
from recurra.data.text import read_text
from recurra.data.time_columns import is_numbered_time, read_times
from recurra.data.values import (
    BadValueError,
    Column,
    is_missing,
    mostly,
    plain_spaces,
    spelled,
    spread,
)
from recurra.errors import RecurraError

__all__ = ["Kind", "Table", "TableFormat", "is_in_memory", "is_table", "listed", "read_table"]

Kind = Literal["number", "time", "category", "text", "path"]
_DETECT = TableFormat()
_MOST_LISTED = 40


def _refuse_workbook(path: Path) -> NoReturn:
    raise RecurraError(f"{path} is a workbook. Save its sheet as CSV.")


READERS: dict[str, Callable[[Path], dict[str, Column]]] = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _refuse_workbook),
}
"""From a file to its columns, by suffix. Any other file is text: JSON, or CSV and its kin."""
SUFFIXES = frozenset({".csv", ".tsv", *JSON_SUFFIXES, *READERS})


def is_in_memory(source: Any) -> bool:
    """Whether this is a DataFrame, a dict of columns or a list of dicts."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    return isinstance(first, Mapping) or hasattr(source, "columns")


def is_table(source: Any, other_suffixes: Container[str]) -> bool:
    """Whether this is a table, where a folder or a file of those other kinds may also come."""
    if isinstance(source, str | os.PathLike):
        return not os.path.isdir(source) and Path(source).suffix.lower() not in other_suffixes
    return is_in_memory(source)


def read_table(source: Any, format: TableFormat = _DETECT) -> "Table":
    """Read CSV, TSV, JSON records or Parquet, a DataFrame, a dict of columns or a list of dicts."""
    if not isinstance(source, str | os.PathLike):
        return Table("The data", read_objects(source, "The data"), format)
    name, path = os.fspath(source), Path(source)
    if read := READERS.get(path.suffix.lower()):
        return Table(name, read(path), format, folder=path.parent)
    text = _unfenced(plain_spaces(read_text(source)))
    if is_json(text, name):
        named, lines = read_json(text, name)
        return Table(name, named, format, folder=path.parent, lines=lines)
    header, columns, lines, separator = read_delimited(text, name, format)
    named = {}
    for number, column in enumerate(columns, 1):
        title = " ".join(header[number - 1].split()) if header else ""
        if title or column.any():
            title = title or str(number)
            named[f"{title} ({number})" if title in named else title] = column
    table = Table(name, named, format, folder=path.parent, lines=lines, separator=separator)
    table.has_header = header is not None
    return table


class Table:
    """Named columns of equal length, and at least one row. Rows count from 0.

    `name` is the file, for messages. Without a header, the columns are named "1", "2", ...
    """

    def __init__(
        self,
        name: str,
        cells: dict[str, Column],
        format: TableFormat,
        *,
        folder: Path = Path(),
        lines: Column | None = None,
        separator: str = "",
    ) -> None:
        self.name, self.columns, self.has_header = name, list(cells), True
        self._cells = {key: _blanked(column, format.missing) for key, column in cells.items()}
        self._format, self._folder, self._lines, self._separator = format, folder, lines, separator
        # `take` narrows only this, so that a part is read as the whole table is.
        self._rows = np.arange(len(next(iter(cells.values()), ())))
        self._parsed: dict[tuple[str, str], Any] = {}
        if not len(self):
            raise RecurraError(f"{name} has no rows of data.")

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Sequence[int] | NDArray[Any] | slice) -> Self:
        """The table of these rows (indices, a mask or a slice), which keep their line numbers."""
        part = copy(self)
        part._rows = self._rows[rows if isinstance(rows, slice | np.ndarray) else list(rows)]
        return part

    def where(self, row: int) -> str:
        """The place of a row, for messages: "file, line N"."""
        return self._place(self._rows[row])

    def first_of(self, *names: str | None) -> str | None:
        """The column of the first of these names that is here, in any case or spacing."""
        for wanted in names:
            if wanted in self.columns:
                return wanted
            if wanted is not None:
                for name in self.columns:
                    if _plain(name) == _plain(wanted):
                        return name
        return None

    def require(self, name: str, why: str) -> str:
        """The column of that name. `why` is the flag that gave it, or another reason."""
        if (found := self.first_of(name)) is not None:
            return found
        hint = "" if self.has_header else " If its first row names them, give --header."
        raise RecurraError(
            f"{self.name} has no column {name!r} ({why}). "
            f"Its columns are {listed(self.columns)}.{hint}"
        )

    def find(self, given: str | None, usual_names: Iterable[str], flag: str) -> str | None:
        """The column that the user named with `flag`, or else the first usual name that is here."""
        return self.first_of(*usual_names) if given is None else self.require(given, flag)

    def only(self, candidates: Sequence[str], content: str, cure: str) -> str:
        """The one column that could hold `content`."""
        if len(candidates) != 1:
            raise RecurraError(
                f"{self.name}: cannot tell which column holds the {content}. {cure}. "
                f"The columns are {listed(self.columns)}."
            )
        return candidates[0]

    def kind(self, column: str) -> Kind:
        """What a column holds. A few bad values do not change it: reading them is an error."""
        return self._once("kind", column, lambda: self._kind(column))

    def texts(self, column: str) -> list[str]:
        """The cells as spelled, less padding. A gap, or a --missing value, is ""."""
        return spelled(self._cells[column][self._rows])

    def numbers(self, column: str) -> NDArray[np.float64]:
        """The values, with NaN where one is missing."""
        return self._once("numbers", column, lambda: self._numbers(column))[self._rows]

    def times(self, column: str) -> Times:
        """The times as datetime64[us], with NaT where one is missing; zoned ones in UTC.

        A date takes in a separate column of times of day, and a year one of months.
        """
        read = partial(read_times, column, self._cells, self._format.dates)
        return self._once("times", column, read)[self._rows]

    def paths(self, column: str) -> list[Path]:
        """The files that a column names, relative to the table's folder. Each must exist."""
        paths = [self._path(text) for text in self.texts(column)]
        for row, path in enumerate(paths):
            if not os.path.isfile(path):
                raise RecurraError(f"{self.where(row)}, column {column!r}: {path} is not a file.")
        return paths

    def _path(self, text: str) -> Path:
        return self._folder / text.replace("\\", "/")

    def _place(self, row: int) -> str:
        if self._lines is None:
            return f"{self.name}, row {row + 1}"
        return f"{self.name}, line {self._lines[row]}"

    def _once(self, what: str, column: str, compute: Callable[[], Any]) -> Any:
        if (what, column) not in self._parsed:
            try:
                self._parsed[what, column] = compute()
            except BadValueError as error:
                for name in [column, *self.columns]:
                    if error.value in (texts := spelled(self._cells[name][error.first_row :])):
                        place = self._place(error.first_row + texts.index(error.value))
                        raise RecurraError(f"{place}, column {name!r}: {error}") from None
                raise RecurraError(f"{self.name}, column {column!r}: {error}") from None
        return self._parsed[what, column]

    def _kind(self, column: str) -> Kind:
        cells = self._cells[column]
        if cells.dtype.kind == "M" or is_numbered_time(column, cells):
            return "time"
        if cells.dtype != object:
            return "number"
        filled = cells[cells.astype(bool)]
        sample = [text for text in spread(filled) if not is_missing(text)]
        if not sample:
            return "number" if any(map(is_number, filled)) else "category"
        if mostly([is_date(text) or clock_seconds(text) is not None for text in sample]):
            return "time"
        if mostly([is_number(text) for text in sample]):
            return "category" if any(re.fullmatch(r"0\d\d+", text) for text in sample) else "number"
        if mostly([self._is_file_name(text) for text in sample[:20]]):
            return "path"
        words = np.mean([len(text.split()) for text in sample])
        distinct = len(set(filled))
        varied = distinct > max(len(filled) / 2, 0 if words >= 2 else 20)
        return "text" if varied or words > (2.5 if distinct > 20 else 4) else "category"

    def _is_file_name(self, text: str) -> bool:
        if not re.search(r"\.[A-Za-z]\w{1,4}$", text):
            return False
        media = (mimetypes.guess_type(text)[0] or "").startswith(("audio", "image", "video"))
        return media or os.path.isfile(self._path(text))

    def _numbers(self, column: str) -> NDArray[np.float64]:
        cells = self._cells[column]
        if cells.dtype.kind in "iuf" and not np.isinf(cells).any():
            return cells.astype(np.float64)
        return parse_numbers(spelled(cells), self._settle_decimal)

    def _settle_decimal(self, value: str, column: list[str]) -> str:
        if self._format.decimal:
            return self._format.decimal
        if len(marks := self._once("decimal marks", "", self._decimal_marks)) == 1:
            return next(iter(marks))
        # Three decimals in every row are common; 987 beside 1.234 suggests thousands.
        fixed = "." in value and self._separator != ";" and not any(map(str.isdigit, column))
        if fixed or self._separator == ",":
            return "point"
        small, large = sorted(readings(value), key=abs)
        raise BadValueError(
            value, f"can be {small:g} or {large:g}. Give --decimal point or --decimal comma."
        )

    def _decimal_marks(self) -> set[str]:
        tops = [cells[:1000] for cells in self._cells.values() if cells.dtype == object]
        return {mark for cells in tops if (mark := decimal_mark(cells))}


def listed(names: Sequence[str]) -> str:
    """Columns, for a message."""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + ", ..." * (len(names) > _MOST_LISTED)


def _unfenced(text: str) -> str:
    """Without the code fence of a table copied from Markdown. Lines keep their numbers."""
    fenced = re.match(r"\s*```\w*(?=\n)", text)
    return text.replace(fenced[0].strip(), "", 1).rstrip().removesuffix("```") if fenced else text


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _blanked(cells: Column, missing: str | None) -> Column:
    """The column with gaps for the user's marks, however they are spelled: -200 is also -200,0."""
    if not missing or cells.dtype.kind == "M":
        return cells
    marks = {missing.strip(), *missing.split()}
    values = {value for mark in marks for value in readings(mark)}
    if cells.dtype != object:
        gaps = np.isin(cells, np.array([*values], cells.dtype if cells.dtype.kind == "f" else None))
        return np.where(gaps, np.nan, cells) if gaps.any() else cells
    starts = tuple(re.split("[.,]", mark)[0] for mark in marks)
    marks |= {text for text in set(cells) if text.startswith(starts) and readings(text) & values}
    return np.where([text in marks for text in cells], "", cells)
