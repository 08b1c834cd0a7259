"""The options of every task that reads tables.

They have no defaults: a model keeps its options, and a later file may be saved in another way.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from recurra.data.table_format import SEPARATORS, TableFormat, join_names
from recurra.tasks.options import SWITCH, TEXT, Options, Values, one_of, option

COLUMNS = Values(str, "COLUMN[,...]", "a column's name, or several")
_SEPARATOR = Values(
    str,
    "CHARACTER",
    f"one character, or one of {', '.join(SEPARATORS)}",
    lambda value: value in SEPARATORS or (len(value) == 1 and value not in '"\r\n'),
)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """What a table cannot always say about itself."""

    header: bool | None = option(SWITCH, "whether a table's first row names its columns")
    separator: str | None = option(_SEPARATOR, "what parts the columns; none for one column")
    missing: str | None = option(TEXT, "what stands for a missing value, such as -200 or '-9 -99'")
    decimal: str | None = option(one_of("point", "comma"), "the decimal mark, where it is in doubt")
    dates: str | None = option(
        one_of("day-first", "month-first", "year-first"), "how to read 01/02/03, where in doubt"
    )

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        """In Python, columns may also come as lists or numbers."""
        spelt = dict(given)
        for name in (each.name for each in fields(cls) if each.metadata["values"] is COLUMNS):
            if isinstance(given.get(name), list | tuple):
                spelt[name] = join_names(given[name])
            elif type(given.get(name)) is int:
                spelt[name] = str(given[name])
        return super().resolve(spelt)

    def table_format(self) -> TableFormat:
        return TableFormat(
            header=self.header,
            separator=self.separator,
            missing=self.missing,
            decimal=self.decimal,
            dates=self.dates,
        )
