"""The learning curve of a run, in a bounded number of points."""

from dataclasses import astuple, dataclass
from typing import Any

POINTS = 100


@dataclass
class _Stretch:
    loss: float = 0.0
    items: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    validation: float | None = None


class Curve:
    def __init__(self) -> None:
        self._stretches: dict[int, _Stretch] = {}
        self._last = _Stretch()

    def add(self, progress: float, loss: float, items: int, epochs: float, seconds: float) -> None:
        """Note an update's summed loss, and where the run stands after it."""
        last = self._last = self._stretches.setdefault(int(POINTS * min(progress, 1)), _Stretch())
        last.loss, last.items = last.loss + loss, last.items + items
        last.epochs, last.seconds = epochs, seconds

    def validated(self, loss: float) -> None:
        self._last.validation = loss

    def state(self) -> list[Any]:
        return [[number, *astuple(each)] for number, each in self._stretches.items()]

    def restore(self, state: list[Any]) -> None:
        for number, *values in state:
            self._last = self._stretches[number] = _Stretch(*values)

    def points(self) -> list[list[float | None]]:
        """[epochs, seconds, mean training loss, last validation loss or None] for each stretch."""
        points = [
            (each.epochs, each.seconds, each.loss / each.items, each.validation)
            for each in self._stretches.values()
        ]
        return [[x and float(f"{x:.5g}") for x in point] for point in points]
