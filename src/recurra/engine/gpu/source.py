"""The text of a Triton kernel, built line by line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from recurra.engine.graph import Shape


class Listing(NamedTuple):
    """A finished kernel."""

    name: str
    parameters: tuple[tuple[str, str], ...]  # each with Triton's name for its type
    body: str
    warps: int


class Source:
    """Values are the names of variables."""

    def __init__(self) -> None:
        self._opening: list[str] = []
        self._sections: list[list[str]] = [self._opening, []]
        self._fixed: dict[str, str] = {}
        self._numbers = count()
        self._indent = ""

    def line(self, text: str, bookmark: int = -1) -> None:
        self._sections[bookmark].append(self._indent + text)

    def let(self, expression: str, bookmark: int = -1) -> str:
        name = f"v{next(self._numbers)}"
        self.line(f"{name} = {expression}", bookmark)
        return name

    def bookmark(self) -> int:
        """A place to which lines can be added later."""
        self._sections.append([])
        return len(self._sections) - 2

    def before_loops(self, expression: str) -> str:
        """A new variable, set at the top of the kernel."""
        name = f"v{next(self._numbers)}"
        self._opening.append(f"{name} = {expression}")
        return name

    def fixed(self, expression: str) -> str:
        """A value that depends only on other fixed ones, worked out once."""
        if expression not in self._fixed:
            self._fixed[expression] = self.before_loops(expression)
        return self._fixed[expression]

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        self._indent += "    "
        self.line("pass")
        yield
        self._indent = self._indent[:-4]

    def text(self) -> str:
        return "".join(f"    {line}\n" for section in self._sections for line in section)


@dataclass(frozen=True)
class Integer:
    """Lets code that was written for Python's operators write Triton's."""

    source: Source
    name: str

    def __str__(self) -> str:
        return self.name

    def _apply(self, operator: str, other: "Integer | int") -> "Integer":
        return Integer(self.source, self.source.let(f"{self} {operator} {other}"))

    def __add__(self, other: "Integer | int") -> "Integer":
        return self._apply("+", other)

    def __xor__(self, other: "Integer | int") -> "Integer":
        return self._apply("^", other)

    def __or__(self, other: "Integer | int") -> "Integer":
        return self._apply("|", other)

    def __and__(self, other: int) -> "Integer":
        return self._apply("&", other)

    def __lshift__(self, other: int) -> "Integer":
        return self._apply("<<", other)

    def __rshift__(self, other: int) -> "Integer":
        return self._apply(">>", other)


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def padded(shape: Sequence[int]) -> Shape:
    """Every axis of a Triton tensor is a power of two."""
    return tuple(map(power_of_two, shape))


def spread(value: str, kept: Sequence[bool]) -> str:
    """`value` with a new axis of size one wherever `kept` is false."""
    if all(kept) or not any(kept):
        return value
    return f"{value}[{', '.join(':' if each else 'None' for each in kept)}]"


def all_of(*conditions: str | None) -> str | None:
    return " & ".join(f"({each})" for each in conditions if each) or None


def load(pointer: str, mask: str | None) -> str:
    return f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
