"""Finding what each column of a table is for. What is in doubt is asked for by option."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from recurra.data.labelled.dataset import TEXT_KINDS, Layout
from recurra.data.tables import Table, listed
from recurra.errors import RecurraError

LABELS = "label", "target", "class", "y", "labels", "sentiment", "outcome"
VALUES = "target", "y", "label", "score", "rating"
TEXTS = "text", "sentence", "review", "message", "tweet", "comment", "sequence", "seq"
TIMES = "time", "timestamp", "datetime", "step", "t", "timestep", "time step", "ts"

COUNTING_SHARE = 0.6
LEAST_RUNS = 10

_ID = re.compile(r"(.*[ _.-])?(id|uuid)|(?-i:.*[a-z]I[dD])|id[ _].*|index|idx|unnamed: 0", re.I)
_GROUP = re.compile(
    r"session|sequence|seq|series|sample|recording|trial|run|episode|user|subject|patient|customer",
    re.IGNORECASE,
)


def find_columns(table: Table, given: Layout) -> Layout:
    """The layout of a table to train on."""

    def named(name: str | None, flag: str) -> str | None:
        return table.find(name, (), flag)

    ignored = {table.require(name, "--ignore") for name in given.ignored}
    categories = [table.require(name, "--categories") for name in given.categories or ()]
    target, content = named(given.target, "--target"), named(given.content, "--text")
    identifier, time = named(given.id, "--id"), named(given.time, "--time")
    free = [name for name in table.columns if name not in ignored]

    def unused() -> list[str]:
        taken = {target, content, identifier, time, *categories}
        return [name for name in free if name not in taken]

    target = target or _usual(table, _target_names(table, given), unused())
    if given.kind != "series" and not (categories or time):
        content = content or _content(table, given, unused(), labelled=target is not None)
    target = target or _only_target(table, given, unused(), content)
    found = replace(given, target=target, content=content, categories=None)
    if content is not None:
        return replace(found, id=identifier or _row_name(table, unused()))

    dates = [name for name in unused() if table.kind(name) == "time"]
    time = time or _usual(table, TIMES, unused()) or next(iter(dates), None)
    time = time or next((name for name in unused() if _counts_steps(table, name)), None)
    identifier = identifier or _identifier(table, unused(), target, time)
    groups = codes(table.texts(identifier)) if identifier else np.arange(len(table))
    grouped = bool(groups.max() + 1 < len(table))
    if not grouped:
        if given.time is not None:
            raise RecurraError(
                f"--time orders the rows of one example, but each row of {table.name} is read as "
                "an example. Give --id, as the column that they share."
            )
        time = None
    numbers: list[str] = []
    for name in unused():
        if _is_feature(table, name, groups, grouped):
            is_number = _kind(table, name) == "number" and not _ID.fullmatch(name)
            (numbers if is_number else categories).append(name)
    if not (numbers or categories or (grouped and time)):
        raise RecurraError(
            f"{table.name} has no column to learn from besides {target!r}. "
            "Name one with --text or --categories."
        )
    if not grouped and given.id is None:
        _warn_of_steps(table, [name for name in free if name != target], target)
    return replace(
        found,
        id=identifier,
        time=time,
        grouped=grouped,
        numbers=numbers,
        categories=categories,
    )


def match_columns(table: Table, saved: Layout, *, labelled: bool) -> Layout:
    """The layout of a later table. Features must keep their names; the rest may be found anew."""
    usual = _target_names(table, saved)
    if saved.numbers is not None and saved.categories is not None:
        for name in [*saved.numbers, *saved.categories, *[saved.id, saved.time] * saved.grouped]:
            table.find(name, (), "the model was trained on it")
        free = [name for name in table.columns if name not in [*saved.numbers, *saved.categories]]
        return replace(
            saved,
            target=_usual(table, [saved.target, *usual], free),
            id=_usual(table, [saved.id], free),
            time=_usual(table, [saved.time], free),
            numbers=[table.require(name, "an input") for name in saved.numbers],
            categories=[table.require(name, "an input") for name in saved.categories],
        )

    free = list(table.columns)
    target = _usual(table, [saved.target, *usual], free) if len(free) > 1 else None
    others = [name for name in free if name not in (target, saved.content)]
    identifier = (_usual(table, [saved.id], free) or _row_name(table, others)) if free[1:] else None
    free = [name for name in free if name not in (target, identifier)]
    content = _usual(table, [saved.content], free) or _content(table, saved, free, labelled=True)
    if content is None:
        raise RecurraError(
            f"{table.name} has no column of {saved.kind} input"
            + (f" such as {saved.content!r}." if saved.content else ".")
        )
    if labelled and target is None and not table.has_header:
        target = _only_target(table, saved, [name for name in free if name != content], content)
    return replace(saved, target=target, id=identifier, content=content)


def codes(values: Iterable[str]) -> np.ndarray:
    """A number for each distinct value, in the order of first appearance."""
    seen: dict[str, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values])


def _usual(table: Table, names: Iterable[str | None], among: Sequence[str]) -> str | None:
    found = (table.first_of(name) for name in names)
    return next((name for name in found if name in among), None)


def _target_names(table: Table, layout: Layout) -> list[str]:
    """Beside a z, y is an axis."""
    names = VALUES if layout.numeric else LABELS
    return [name for name in names if name != "y" or table.first_of("z") is None]


def _row_name(table: Table, free: list[str]) -> str | None:
    """The column called id, or else one like it that differs in every row."""
    unique = (
        name for name in filter(_ID.fullmatch, free) if len(set(table.texts(name))) == len(table)
    )
    return _usual(table, ["id"], free) or next(unique, None)


def _kind(table: Table, name: str) -> str:
    """A bare year, such as that of a house or a car, is a number like any other."""
    kind = table.kind(name)
    years = kind == "time" and all(len(text) <= 4 and ":" not in text for text in table.texts(name))
    return "number" if years else kind


def _content(table: Table, given: Layout, free: list[str], *, labelled: bool) -> str | None:
    """The column of texts or of paths, if that is what the table is about."""
    free = [name for name in free if not _ID.fullmatch(name)]
    paths = [name for name in free if table.kind(name) == "path"]
    text = _usual(table, TEXTS, free)
    # A column called "sequence" may as well number the sequences of a long table.
    if text and table.kind(text) != "text" and _GROUP.fullmatch(text) and len(free) > 1:
        text = None
    if text and (given.kind in TEXT_KINDS or not paths):
        return text
    if len(paths) > 1:
        raise RecurraError(f"{table.name} has files in {listed(paths)}. Choose one with --text.")
    if paths:
        return paths[0]
    if given.kind in TEXT_KINDS and len(free) == 1:
        return free[0]
    texts = [name for name in free if table.kind(name) == "text"]
    alone = given.kind in TEXT_KINDS or len(free) <= 1 + (not labelled)
    if len(texts) == 1 and alone:
        return texts[0]
    # Among other columns, words that stand alone are names or categories.
    prose = [name for name in texts if alone or " " in "".join(table.texts(name)[:100])]
    if prose and given.id is None:
        raise RecurraError(
            f"{table.name} has text in {listed(prose)}. Choose the one to learn from with "
            "--text, or give --input series to learn from the numbers and categories."
        )
    return None


def _only_target(table: Table, given: Layout, free: list[str], content: str | None) -> str:
    candidates = [name for name in free if not _ID.fullmatch(name)]
    if given.numeric:
        candidates = [name for name in candidates if table.kind(name) == "number"]
    if content is not None and len(candidates) == 1:
        return candidates[0]
    raise RecurraError(
        f"Cannot tell which column of {table.name} to predict. Give --target, as one of "
        f"{listed(table.columns)}."
    )


def _counts_steps(table: Table, name: str) -> bool:
    """Whether a column mostly counts up by one, and starts again."""
    if table.kind(name) != "number" or _ID.fullmatch(name):
        return False
    changes = np.diff(table.numbers(name))
    return bool((changes < 0).any() and (changes == 1).mean() > COUNTING_SHARE)


def _identifier(table: Table, free: list[str], target: str, time: str | None) -> str | None:
    """The column that gathers rows into examples, or else one that names each row."""
    labels = np.array(table.texts(target), object)
    known = labels != ""
    label_codes = codes(labels[known])
    times = None if time is None else codes(table.texts(time))
    named = [name for name in free if _ID.fullmatch(name) or _GROUP.fullmatch(name)]
    single, repeated, fitting = [], [], []
    for name in named:
        groups = codes(table.texts(name))
        if groups.max() + 1 == len(table):
            single.append(name)
        elif times is not None or name.lower() == "id" or 2 * groups.max() < len(table):
            repeated.append(name)
            if 1 < len(set(groups[known])) == _pairs(groups[known], label_codes):
                fitting.append(name)
    if own := _usual(table, ["id"], repeated):
        return own
    if not fitting and times is not None:
        # Rows that a column and the time tell apart are steps, whatever that column is called.
        others = [name for name in free if name not in named and 2 * times.max() < len(table)]
        fitting = [] if single else repeated
        for name in others:
            groups = codes(table.texts(name))
            if 2 * groups.max() < len(table) == _pairs(groups, times):
                fitting.append(name)
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise RecurraError(
            f"Cannot tell what makes one example in {table.name}. Give --id, as one of "
            f"{listed(fitting)}; or if each row is an example, --ignore those columns."
        )
    return _row_name(table, single)


def _warn_of_steps(table: Table, free: list[str], target: str) -> None:
    """Read row by row, a long table would have each example on both sides of any split."""
    targets = codes(table.texts(target))
    for name in free:
        # A hundred rows rule out nearly every column.
        if 2 * len(set(table.take(slice(100)).texts(name))) > min(100, len(table)):
            continue
        groups = codes(table.texts(name))
        runs = np.count_nonzero(np.diff(groups)) + 1
        if LEAST_RUNS <= runs == groups.max() + 1 == _pairs(groups, targets):
            warnings.warn(
                f"Each row of {table.name} is read as an example, but the rows of one {name!r} "
                f"have one {target!r}. If they are the steps of a sequence, give --id {name}.",
                stacklevel=7,
            )
            return


def _pairs(first: np.ndarray, second: np.ndarray) -> int:
    """How many distinct pairs two columns of codes make."""
    return len(np.unique(first * len(second) + second))


def _is_feature(table: Table, name: str, groups: np.ndarray, grouped: bool) -> bool:
    """Ids, dates and row numbers are not: in a sorted file they would give the label away."""
    kind = _kind(table, name)
    if kind in ("time", "path"):
        return False
    is_id = _ID.fullmatch(name)
    if kind == "number" and not is_id:
        return not (np.diff(table.numbers(name)) == 1).all()
    values = codes(table.texts(name))
    if values.max() + 1 == len(table):
        return False
    # An id that changes within an example, such as a page's, is a category.
    return not is_id or (grouped and _pairs(groups, values) > groups.max() + 1)
