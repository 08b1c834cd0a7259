"""Results as plain text."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recurra.text_grid import grid

_MOST_COLUMNS = 20  # of a confusion table; with more classes, the commonest mistakes are listed


def scores(values: Mapping[str, Any]) -> Iterator[str]:
    """A score a line, with the naive method's beside it, and then the tables."""
    baseline = dict(values.get("baseline", {}))
    plain = {name: x for name, x in values.items() if not isinstance(x, Mapping | list)}
    rows = [
        [name, _number(value), _number(baseline.get(name, ""))] for name, value in plain.items()
    ]
    if baseline:
        rows.insert(0, ["", "model", f"baseline: {baseline['method']}"])
    yield from grid(rows)
    for name, table in values.items():
        if isinstance(table, list):
            yield f"{name}  {_number(table)}"
        elif isinstance(table, Mapping) and table and name != "baseline":
            yield ""
            yield from _confusion(table) if name == "confusion" else _table(name, table)


def answers(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Tab-separated, under a header if there are several columns. Probabilities are left out."""
    names = list({name: 0 for row in rows for name in row if not isinstance(row[name], Mapping)})
    if len(names) > 1:
        yield "\t".join(map(quoted, names))
    for row in rows:
        yield "\t".join(_field(row.get(name, "")) for name in names)


def quoted(value: Any) -> str:
    """In quotes where spaces or line ends would otherwise be lost on the reader."""
    text = str(value)
    plain = text.isprintable() and text == text.strip()
    return text if plain else json.dumps(text, ensure_ascii=False)


def _field(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_field, value))
    if isinstance(value, float):
        return f"{value:.1f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"
    return quoted(value)


def _number(value: Any) -> str:
    if isinstance(value, list):
        shown = value if len(value) <= _MOST_COLUMNS else [*value[:8], "...", *value[-3:]]
        return " ".join(map(_number, shown))
    if isinstance(value, float) and abs(value) < 1e5:
        return f"{value:,.5g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else quoted(value)


def _confusion(counts: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    labels = sorted({*counts, *(guess for row in counts.values() for guess in row)})
    if len(labels) <= _MOST_COLUMNS:
        rows = [
            [quoted(true), *(str(row.get(guess, ".")) for guess in labels)]
            for true, row in counts.items()
        ]
        return grid([["true \\ predicted", *map(quoted, labels)], *rows], str.rjust)
    mistakes = [(n, true, guess) for true, row in counts.items() for guess, n in row.items()]
    mistakes = sorted((each for each in mistakes if each[1] != each[2]), key=lambda each: -each[0])
    rows = [[quoted(true), quoted(guess), str(n)] for n, true, guess in mistakes[:_MOST_COLUMNS]]
    return grid([["true", "predicted", "commonest mistakes"], *rows])


def _table(title: str, table: Mapping[str, Any]) -> Iterator[str]:
    parts = {key: row if isinstance(row, Mapping) else {"": row} for key, row in table.items()}
    names = list({n: 0 for row in parts.values() for n in row if not isinstance(row[n], Mapping)})
    rows = [[quoted(key), *(_number(row.get(n, "")) for n in names)] for key, row in parts.items()]
    return grid([[title, *names], *rows])
