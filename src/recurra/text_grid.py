"""Rows of text, set in columns."""

from collections.abc import Callable, Iterator, Sequence


def grid(
    rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.ljust
) -> Iterator[str]:
    """A line for each row. The first column names the rows, and is always set to the left."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(align, cells, widths)]).rstrip()
