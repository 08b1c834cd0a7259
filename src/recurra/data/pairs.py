"""Sentences and pictures, each with the texts that a model should write for it.

Both come as a `Dataset` whose targets are lists of texts.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from recurra.data import images, tables
from recurra.data.coco import read_coco
from recurra.data.labelled import Dataset, Layout, read_examples
from recurra.data.labelled.arrays import as_list
from recurra.data.tables import Table, TableFormat, is_table, read_table
from recurra.data.text import read_text, standardize
from recurra.errors import RecurraError

# In characters. Attention takes time and memory in proportion to the product of two lengths.
LONGEST_TEXT = 2000

_TEXT, _IMAGE = Layout(numeric=False, kind="text"), Layout(numeric=False, kind="image")


class Columns(NamedTuple):
    """What is known of a table's two columns."""

    format: TableFormat
    given: tuple[str | None, str | None]
    """By the user."""
    trained: Sequence[str] = ()
    """Their names in training. Wherever a later table has these, they come first."""


class _Role(NamedTuple):
    side: int
    content: str
    flag: str
    usual: tuple[str, ...]


_SOURCES = _Role(0, "sources", "--source", ("source", "src", "input"))
_TARGETS = _Role(1, "translations", "--target", ("target", "tgt", "trg", "translation", "output"))
_IMAGES = _Role(0, "images", "--image", ("image", "path", "file", "filename", "file_name"))
_CAPTIONS = _Role(1, "captions", "--text", ("caption", "text", "description", "sentence", "label"))


def read_sentences(source: Any, columns: Columns, *, with_targets: bool) -> Dataset:
    """From a table, a list of pairs or (sources, targets); without targets, also bare sentences."""
    if not with_targets and (lines := _bare_lines(source, columns)):
        return lines
    if not (_is_path(source) or is_table(source, images.SUFFIXES)):
        source = _as_columns(source)
        # These names are ours, whatever the training table meant by them.
        columns = columns._replace(trained=columns.trained and ("source", "target"))
    table = read_table(source, columns.format)
    free = _free_columns(table)
    first = _named(table, columns, _SOURCES)
    second = _named(table, columns, _TARGETS)
    if len(free) > 2:
        free = [name for name in free if table.kind(name) != "number"]
    if first is None:
        others = [name for name in free if name != second]
        in_order = second is None and len(others) == 2
        first = _only(table, columns, _SOURCES, others[:1] if in_order else others)
    layout, targets = replace(_TEXT, content=first), None
    if with_targets:
        others = [name for name in free if name != first]
        second = second or _only(table, columns, _TARGETS, others)
        if second == first:
            raise RecurraError(f"{table.name}: {first!r} cannot be both --source and --target.")
        layout = replace(layout, target=second)
        targets = [[text] for text in _checked(table.texts(second), table.where, "translation")]
    sentences = _checked(table.texts(first), table.where, "source" if with_targets else None)
    return Dataset(table.name, layout, sentences, targets, _ids(table), table.where)


def read_pictures(source: Any, columns: Columns, *, with_targets: bool) -> Dataset:
    """From COCO JSON, a table or (images, captions); without targets, also bare images.

    A picture that is listed several times is one example with several captions. Without targets,
    each row of a table is an example.
    """
    if isinstance(source, tuple) and len(source) == 2 and not _is_path(source[0]):
        data = read_examples(source[0], _IMAGE, columns.format, labelled=False)
        captions = as_list(source[1], "The captions")
        if len(captions) != len(data):
            raise RecurraError(f"There are {len(data):,} images but {len(captions):,} captions.")
        data = replace(
            data, targets=[each if isinstance(each, list | tuple) else [each] for each in captions]
        )
    elif _is_path(source) and (listed := _coco(Path(source))):
        data = listed
    elif is_table(source, images.SUFFIXES):
        data = _listed_pictures(read_table(source, columns.format), columns, with_targets)
    else:
        data = read_examples(source, _IMAGE, columns.format, labelled=False)
    return _by_picture(data) if with_targets else data


def _coco(path: Path) -> Dataset | None:
    listed = read_coco(path) if path.suffix.lower() == ".json" else None
    if listed is None:
        return None
    ids, paths, captions = zip(*listed, strict=True)
    return Dataset(
        str(path), _IMAGE, paths, captions, ids, lambda row: f"{path}, image with id {ids[row]!r}"
    )


def _listed_pictures(table: Table, columns: Columns, with_targets: bool) -> Dataset:
    first = _named(table, columns, _IMAGES) or _only(
        table, columns, _IMAGES, [name for name in table.columns if table.kind(name) == "path"]
    )
    layout, captions = replace(_IMAGE, content=first), None
    if with_targets:
        others = [name for name in _free_columns(table) if name != first]
        second = _named(table, columns, _CAPTIONS)
        layout = replace(layout, target=second or _only(table, columns, _CAPTIONS, others))
        captions = [[text] for text in table.texts(str(layout.target))]
    ids = _ids(table) or table.texts(first)
    return Dataset(table.name, layout, table.paths(first), captions, ids, table.where)


def _by_picture(data: Dataset) -> Dataset:
    """Each picture once, with all its captions. One that has none is left out."""
    if data.targets is None or not any(data.targets):
        raise RecurraError(
            f"{data.name} has no captions. Give COCO JSON, or a table of paths and texts."
        )
    found: dict[Any, tuple[int, list[str]]] = {}
    for row, (picture, texts) in enumerate(zip(data.inputs, data.targets, strict=True)):
        for text in texts:
            _, captions = found.setdefault(picture if _is_path(picture) else row, (row, []))
            captions.append(_check(text, row, data.where, "caption"))
    rows, targets = zip(*found.values(), strict=True)
    return replace(data.take(rows), targets=targets)


def _bare_lines(source: Any, columns: Columns) -> Dataset | None:
    """A plain file with no tabs and no header is a sentence a line, whatever commas it holds."""
    if not _is_path(source) or Path(source).suffix.lower() in tables.SUFFIXES:
        return None
    name, text = os.fspath(source), read_text(source)
    # Blank lines stay, so that each answer stands on its sentence's line.
    lines = text.rstrip().split("\n")
    header = re.split("[,;]", lines[0].strip())
    if "\t" in text or (columns.trained and header == [*columns.trained]):
        return None

    def where(row: int) -> str:
        return f"{name}, line {row + 1}"

    return Dataset(name, _TEXT, _checked(lines, where, None), None, None, where)


def _as_columns(source: Any) -> dict[str, Any]:
    """From sentences, pairs of them, or a pair of lists."""
    items = as_list(source, "The data")
    if all(isinstance(item, str) for item in items):
        return {"source": items}
    if isinstance(source, tuple) and len(source) == 2:
        return {"source": items[0], "target": items[1]}
    for number, item in enumerate(items, 1):
        if isinstance(item, str) or not hasattr(item, "__len__") or len(item) != 2:
            raise RecurraError(f"The data, row {number}: expected a pair (source, translation).")
    return dict(zip(("source", "target"), zip(*items, strict=True), strict=True))


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _free_columns(table: Table) -> list[str]:
    identifier = table.first_of("id")
    return [name for name in table.columns if name != identifier]


def _ids(table: Table) -> list[str] | None:
    column = table.first_of("id")
    return None if column is None else table.texts(column)


def _named(table: Table, columns: Columns, role: _Role) -> str | None:
    """A later table need not have the column that the user named for training."""
    if columns.trained:
        return table.first_of(columns.trained[role.side], *role.usual)
    return table.find(columns.given[role.side], role.usual, role.flag)


def _only(table: Table, columns: Columns, role: _Role, candidates: list[str]) -> str:
    cure = f"Call it {role.usual[0]!r}" if columns.trained else f"Name it with {role.flag}"
    return table.only(candidates, role.content, cure)


def _checked(texts: Sequence[str], where: Callable[[int], str], needed: str | None) -> list[str]:
    return [_check(text, row, where, needed) for row, text in enumerate(texts)]


def _check(text: Any, row: int, where: Callable[[int], str], needed: str | None) -> str:
    """The text in standard form. `needed` names one that must not be empty."""
    if not isinstance(text, str):
        raise RecurraError(f"{where(row)}: expected a text, not a {type(text).__name__}.")
    text = " ".join(standardize(text).split())
    if needed and not text:
        raise RecurraError(f"{where(row)}: the {needed} is empty.")
    try:
        text.encode()
    except UnicodeEncodeError as error:  # JSON can spell half of a surrogate pair
        raise RecurraError(f"{where(row)}: {text[error.start]!r} is half a character.") from None
    if len(text) > LONGEST_TEXT:
        raise RecurraError(
            f"{where(row)}: a text has {len(text):,} characters, and the most is "
            f"{LONGEST_TEXT:,}. Cut it into sentences."
        )
    return text
