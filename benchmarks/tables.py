"""A table: cases down the side, peers across the top, and the ratios between them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from benchmarks.cases import Case

Quantity = Literal["time", "memory", "first call"]


class Column(NamedTuple):
    title: str
    peer: str  # names a module in `peers`
    changes: tuple[tuple[str, str | None], ...] = ()  # to the fields of each case


class Ratio(NamedTuple):
    """The best of the numerator columns over the denominator, case by case."""

    title: str
    numerators: tuple[Column, ...]
    denominator: Column


@dataclass(frozen=True)
class Table:
    title: str
    cases: list[Case]
    columns: list[Column]
    ratios: list[Ratio]
    quantity: Quantity = "time"
    unit: str = "ms"
    rates: bool = False  # show the first column's GFLOP/s
    means: bool = True
    threads: tuple[int, ...] = (2,)

    def select(self, text: str, peer: str | None) -> Self:
        words = text.lower().split()
        cases = [case for case in self.cases if all(word in case.name.lower() for word in words)]
        columns = [column for column in self.columns if peer in (None, column.peer)]
        ratios = [ratio for ratio in self.ratios if set(ratio.numerators) <= set(columns)]
        return replace(self, cases=cases, columns=columns, ratios=ratios)
