"""Turns measurements into Markdown and JSON."""

from statistics import geometric_mean, median

from benchmarks.cases import Case
from benchmarks.runner import Results
from benchmarks.tables import Table

SCALES = {"s": 1, "ms": 1e3, "µs": 1e6, "MB": 1e-6}


def heading(host: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in host.items()) + "\n"


def figures(table: Table, results: Results, case: Case, peak: float | None) -> dict[str, float]:
    """One row by column title, without whatever depends on a failed measurement."""
    values = {
        column: median(measurement.value for measurement in rounds)
        for column, rounds in results[case].items()
    }
    row = {column.title: value * SCALES[table.unit] for column, value in values.items()}
    for title, numerators, denominator in table.ratios:
        if all(values.get(column) for column in (*numerators, denominator)):
            row[title] = min(values[column] for column in numerators) / values[denominator]
    if peak and table.columns[0] in values:
        rate = case.operations / values[table.columns[0]]
        row |= {"GFLOP/s": rate / 1e9, "of peak": rate / peak}
    if table.quantity == "memory":
        row["outputs alone"] = case.output_megabytes
    return row


def summaries(table: Table, rows: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    """Only of complete columns: leaving a failed case out would flatter the rest."""
    titles = [ratio.title for ratio in table.ratios if all(ratio.title in row for row in rows)]
    if not (table.means and titles):
        return {}
    return {
        name: {title: summarise(row[title] for row in rows) for title in titles}
        for name, summarise in [("geometric mean", geometric_mean), ("lowest", min)]
    }


def markdown(table: Table, results: Results, threads: int, peak: float | None) -> str:
    formats = {column.title: _number for column in table.columns}
    formats |= {ratio.title: "{:.2f}x".format for ratio in table.ratios}
    caption = f"Unit: {table.unit}. Threads: {threads}."
    if peak:
        formats |= {"GFLOP/s": _number, "of peak": "{:.0%}".format}
        caption += f" Peak: {peak / 1e9:.0f} GFLOP/s. Rates are Recurra's."
    if table.quantity == "memory":
        formats["outputs alone"] = _number

    def line(name: str, row: dict[str, float], missing: str) -> list[str]:
        return [name, *(show(row[key]) if key in row else missing for key, show in formats.items())]

    rows = {case.name: figures(table, results, case, peak) for case in table.cases}
    lines = [["case (time, batch, inputs, units)", *formats]]
    lines += [line(name, row, "failed") for name, row in rows.items()]
    lines += [line(name, row, "") for name, row in summaries(table, [*rows.values()]).items()]
    return f"### {table.title}\n\n{caption}\n\n{grid(lines)}\n"


def record(table: Table, results: Results, threads: int, peak: float | None) -> dict:
    rows = {case: figures(table, results, case, peak) for case in table.cases}

    def rounds(case: Case) -> dict[str, list[dict]]:
        return {
            column.title: [measurement._asdict() for measurement in measurements]
            for column, measurements in results[case].items()
        }

    return {
        "title": table.title,
        "unit": table.unit,
        "threads": threads,
        "peak GFLOP/s": peak and peak / 1e9,
        **summaries(table, [*rows.values()]),
        "cases": {case.name: row | {"rounds": rounds(case)} for case, row in rows.items()},
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def grid(lines: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    cells = [[name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in lines]
    cells.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
