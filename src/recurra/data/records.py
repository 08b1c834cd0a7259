"""Tables whose values come typed: JSON records, Parquet, DataFrames, dicts and lists."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recurra.data.dates import without_zone
from recurra.data.values import Column, spell
from recurra.errors import RecurraError
from recurra.extras import require

JSON_SUFFIXES = ".json", ".jsonl", ".ndjson"


def is_json(text: str, name: str) -> bool:
    named = name.lower().endswith(JSON_SUFFIXES)
    return named or re.match(r'\s*(\[\s*)?\{\s*"', text) is not None


def read_json(text: str, name: str) -> tuple[dict[str, Column], Column | None]:
    """The columns, and each row's line if the file has a record on each."""
    document, lines = parse_records(text, name)
    return _from_document(document, name), lines


def parse_records(text: str, name: str) -> tuple[Any, Column | None]:
    """One JSON document, or else a list of the objects on each line, and those lines."""
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    first = next(iter(lines.values()), "").strip()
    one_document = len(lines) == 1 and name.lower().endswith(".json")
    if one_document or first == "{" or first.startswith("["):
        return _parse(text, name, 1), None
    records = [_parse(line, name, number) for number, line in lines.items()]
    for number, record in zip(lines, records, strict=True):
        if not isinstance(record, dict):
            raise RecurraError(f"{name}, line {number}: a row must be a JSON object.")
    return records, np.array(list(lines))


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RecurraError(
            f"{name}, line {line - 1 + getattr(error, 'lineno', 1)}: not valid JSON "
            f"({getattr(error, 'msg', 'too large')}). "
            "A table is one object a line, or one array of objects."
        ) from None


def _from_document(document: Any, name: str) -> dict[str, Column]:
    """An array of records, perhaps inside an object; an object of columns; or one record."""
    if not isinstance(document, dict):
        return _from_records(document if isinstance(document, list) else [document], name)
    arrays = [value for value in document.values() if isinstance(value, list) and value]
    if len(arrays) == 1 and isinstance(arrays[0][0], dict):
        return _from_records(arrays[0], name)
    return read_objects(document if len(arrays) == len(document) else [document], name)


def read_parquet(path: Path) -> dict[str, Column]:
    arrow = require("pyarrow", "Reading Parquet")
    try:
        frame = require("pyarrow.parquet", "Reading Parquet").read_table(path).to_pandas()
    except FileNotFoundError:
        raise RecurraError(f"Cannot read {path}: No such file or directory.") from None
    except (OSError, arrow.ArrowException) as error:
        raise RecurraError(f"Cannot read {path} as Parquet: {error}") from error
    return _from_frame(frame, str(path))


def read_objects(source: Any, name: str) -> dict[str, Column]:
    """The columns of a DataFrame or Series, a dict of columns, or a list of dicts."""
    if hasattr(source, "iloc"):
        return _from_frame(source.to_frame() if source.ndim == 1 else source, name)
    if isinstance(source, Mapping):
        for key, values in source.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise RecurraError(f"{name}: column {key!r} must be a list of values.")
        columns = {str(key): _column(values) for key, values in source.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{key} has {len(column)}" for key, column in columns.items())
            raise RecurraError(f"{name} has columns of different lengths: {lengths}.")
        return columns
    if isinstance(source, Iterable):
        return _from_records(list(source), name)
    raise RecurraError("A table is a path, a DataFrame, a dict of columns or a list of dicts.")


def _from_records(records: list[Any], name: str) -> dict[str, Column]:
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise RecurraError(f"{name}, row {number}: a row must map column names to values.")
    keys = dict.fromkeys(key for record in records for key in record)
    return {str(key): _column([record.get(key) for record in records]) for key in keys}


def _from_frame(frame: Any, name: str) -> dict[str, Column]:
    import pandas as pd

    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(levels) if levels else frame
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise RecurraError(f"{name} has two columns named {twice!r}.")
    columns = {}
    for key, series in frame.items():
        if isinstance(series.dtype, pd.PeriodDtype):
            columns[str(key)] = without_zone(series.dt.to_timestamp())
        elif pd.api.types.is_datetime64_any_dtype(series):
            columns[str(key)] = without_zone(pd.to_datetime(series))
        elif isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
            columns[str(key)] = series.to_numpy()
        elif series.dtype.kind == "m":
            columns[str(key)] = series.dt.total_seconds().to_numpy()
        else:
            columns[str(key)] = _column(series.astype(object).where(series.notna(), None))
    return columns


def _column(values: Iterable[Any]) -> Column:
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iufM":
        return values
    values = list(values)
    kinds = set(map(type, values)) - {type(None)}
    # Whole numbers stay text, since a long id would lose digits as a float.
    if float in kinds and kinds <= {int, float}:
        return np.array(values, dtype=np.float64)
    return np.array([spell(value) for value in values], dtype=object)
