"""An explanation as plain ASCII, with matrices laid out in rows."""

import textwrap
from collections.abc import Iterable, Sequence

from recurra.explain.document import (
    Drawing,
    Equation,
    Heading,
    Listing,
    Paragraph,
    Part,
    Table,
    cells_of,
    number,
)
from recurra.explain.expressions import Symbol, Tokens
from recurra.text_grid import grid

WIDTH = 100
NOTATION = "@ is the matrix product, * works element by element, and ^T transposes."
Block = list[str]
"""Lines of one width."""


def as_text(parts: Iterable[Part], digits: int) -> str:
    title, *rest = (_part(part, digits) for part in parts)
    return "\n\n".join([title, NOTATION, *rest])


def _part(part: Part, digits: int) -> str:
    match part:
        case Heading(level, text):
            return f"{text}\n{('=' if level < 3 else '-') * len(text)}"
        case Paragraph(text):
            return textwrap.fill(text.replace("`", ""), WIDTH, break_on_hyphens=False)
        case Drawing(text):
            return text
        case Table():
            return "\n".join(grid(cells_of(part, digits), str.rjust))
        case Listing(symbols):
            blocks = [
                _beside([[f"{_names(each.tokens)} = "], _numbers(each.tokens, digits), ["    "]])
                for each in symbols
            ]
            return _fill([blocks], "", "\n\n")
        case Equation(left, _):
            name = _names(left.tokens)
            indent = " " * len(name)
            formula = _fill([[[_names(piece)] for piece in part.formula()]], indent, "\n")
            sides = [[_numbers(piece, digits) for piece in side] for side in part.working()]
            working = _fill(sides, indent, "\n")
            return f"{name}{formula.removeprefix(indent)}\n{working}"


def _names(tokens: Tokens) -> str:
    return "".join(each.name if isinstance(each, Symbol) else _sign(each) for each in tokens)


def _numbers(tokens: Tokens, digits: int) -> Block:
    return _beside(
        [_value(each, digits) if isinstance(each, Symbol) else [_sign(each)] for each in tokens]
    )


def _sign(token: str) -> str:
    return " * " if token == " . " else token


def _value(symbol: Symbol, digits: int) -> Block:
    if not symbol.value.ndim:
        return [number(symbol.value.item(), digits)]
    rows = [[number(entry, digits) for entry in row] for row in symbol.value.tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [f"[{'  '.join(map(str.rjust, row, widths))}]" for row in rows]


def _beside(blocks: Sequence[Block]) -> Block:
    """Side by side, level at the top."""
    return [
        "".join(block[row] if row < len(block) else " " * len(block[0]) for block in blocks)
        for row in range(max(map(len, blocks)))
    ]


def _fill(groups: Iterable[Sequence[Block]], indent: str, gap: str) -> str:
    """As many blocks on each line as fit. A group that will be broken starts a line."""
    lines: list[Block] = []
    for group in groups:
        for index, block in enumerate(group):
            needed = block if index else _beside(group)
            if lines and len(lines[-1][0]) + len(needed[0].rstrip()) <= WIDTH:
                lines[-1] = _beside([lines[-1], block])
            else:
                lines.append([indent + row for row in block])
    return gap.join("\n".join(row.rstrip() for row in line) for line in lines)
