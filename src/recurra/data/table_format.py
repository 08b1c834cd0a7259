"""What the user says about a table. Light enough for the command line's help to import."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass

from recurra.errors import RecurraError

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}
"""Names for the separators that are hard to type."""


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """The fields of `TableOptions`. Whatever is None is found from the table."""

    header: bool | None = None
    separator: str | None = None
    missing: str | None = None
    decimal: str | None = None
    dates: str | None = None


def split_names(names: str | None, flag: str) -> list[str]:
    """Columns' names between commas. One that holds a comma is in quotes."""
    try:
        parts = next(csv.reader([names or ""], skipinitialspace=True))
    except csv.Error:
        raise RecurraError(f"{flag} must be names between commas, not {names!r:.42}.") from None
    return [name for name in map(str.strip, parts) if name]


def join_names(names: Iterable[object]) -> str:
    """What `split_names` reads."""
    return ",".join('"{}"'.format(str(name).replace('"', '""')) for name in names)
