"""Results as CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recurra.errors import RecurraError, file_errors
from recurra.saving import write_atomically

_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


def write_csv(rows: Sequence[Mapping[str, Any]], path: str | os.PathLike[str]) -> None:
    """Write a row for each dict. The file appears whole or not at all.

    A nested dict becomes columns such as "probabilities.spam", and a list is joined by spaces.
    """
    flat = [dict(_flatten(row, "")) for row in rows]
    names = list(dict.fromkeys(name for row in flat for name in row))
    text = io.StringIO(newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in flat)

    target = Path(os.path.realpath(path))
    with file_errors("write", path):
        if target.exists() and not target.is_file():
            raise RecurraError(f"Cannot write {path}: it is not a plain file.")
        # Without a byte-order mark, Excel takes the file for the system's old code page.
        write_atomically(target, text.getvalue().encode("utf-8-sig", "replace"), overwrite=True)


def _flatten(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _cell(value: Any) -> str | float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, int | float):
        return value
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    # Some spreadsheets also run a formula that starts with a full-width sign.
    runs = _FORMULA.match(unicodedata.normalize("NFKC", text)) and not _NUMBER.fullmatch(text)
    return f"'{text}" if runs else text
