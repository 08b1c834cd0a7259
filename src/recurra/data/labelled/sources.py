"""Reading examples for `classify` and `regress`, from any source."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from recurra.data import fasta, ts
from recurra.data.labelled.arrays import COLOUR_COUNTS, as_list, read_items
from recurra.data.labelled.dataset import TEXT_KINDS, Dataset, Layout, as_targets
from recurra.data.labelled.files import MEDIA, family, load_arrays, read_files, read_folder
from recurra.data.labelled.rows import read_rows
from recurra.data.records import read_objects
from recurra.data.tables import TableFormat, is_in_memory, read_table
from recurra.data.text import lines_of, read_text
from recurra.errors import RecurraError


def read_examples(
    source: Any, layout: Layout, table_format: TableFormat, *, labelled: bool = True
) -> Dataset:
    """The examples in a file, a folder, a table, inputs X or a pair (X, y).

    Unless `labelled`, targets are not needed, and whatever stands in their place is let be.
    """
    name, targets = "The data", None
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | Path):
        source, targets = source
    if isinstance(source, str | os.PathLike):
        data = _read_path(Path(source), layout, table_format, labelled)
    elif is_in_memory(source):
        if targets is not None:
            layout = replace(layout, target=layout.target or "target")
            source = read_objects(source, name) | {layout.target: as_list(targets, "The targets")}
        data = read_rows(read_table(source, table_format), layout, labelled=labelled)
    else:
        data = _read_pair(
            name, _batched(source, layout) if targets is None else source, targets, layout
        )
    if layout.kind not in (None, data.layout.kind):
        raise RecurraError(f"{data.name} holds {data.layout.kind} input, not {layout.kind}.")
    if not labelled or data.targets is None:
        return replace(data, targets=None)
    return replace(data, targets=as_targets(data.targets, layout, data.where))


def _batched(inputs: Any, layout: Layout) -> Any:
    """An array without targets is a single example, if it has the axes of one."""
    if not hasattr(inputs, "ndim") or inputs.dtype == np.dtype(object):
        return inputs
    picture = inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[-1] in COLOUR_COUNTS)
    single = inputs.ndim == layout.axes or (layout.kind == "image" and picture)
    return [inputs] if single else inputs


def _read_path(path: Path, layout: Layout, table_format: TableFormat, labelled: bool) -> Dataset:
    suffix = path.suffix.lower()
    if layout.kind in TEXT_KINDS and not labelled and not os.path.exists(path):
        raise RecurraError(
            f"There is no file {str(path)[:200]!r}. Texts go in a file, or from Python in a list."
        )
    if os.path.isdir(path):
        return read_folder(path, layout)
    if suffix in READERS:
        return READERS[suffix](path, layout)
    if suffix == ".txt" and not labelled and layout.kind in TEXT_KINDS:
        # Bare texts are no table, whatever commas they hold.
        lines = lines_of(read_text(path))
        if "\t" not in lines[0] and layout.content not in re.split("[,;]", lines[0]):
            return _read_pair(str(path), lines, None, layout)
    return read_rows(read_table(path, table_format), layout, labelled=labelled)


def _read_fasta(path: Path, layout: Layout) -> Dataset:
    records = fasta.read_fasta(path)

    def where(row: int) -> str:
        return f"{path}, line {records[row].line}"

    # The label ends the header, as in ">id label", ">id|label" or ">id class=label".
    words = [record.description.replace("|", " ").split()[1:] for record in records]
    labels = [each[-1].rpartition("=")[2] if each else None for each in words]
    return Dataset(
        str(path),
        replace(layout, kind="letters"),
        [record.sequence for record in records],
        labels,
        [record.id for record in records],
        where,
    )


def _read_ts(path: Path, layout: Layout) -> Dataset:
    return _read_pair(str(path), *ts.read_ts(path), layout)


def _read_medium(path: Path, layout: Layout) -> Dataset:
    return _read_pair(str(path), [path], None, layout)


def _read_arrays(path: Path, layout: Layout) -> Dataset:
    loaded = load_arrays(path)
    if isinstance(loaded, np.ndarray):
        return _read_pair(str(path), _batched(loaded, layout), None, layout)
    arrays = {name.lower(): array for name, array in loaded.items()}
    inputs = [arrays[name] for name in ("x", "inputs", "data", "arr_0") if name in arrays]
    names = [str(layout.target).lower()] if layout.target in loaded else ["y", "labels", "arr_1"]
    if not inputs:
        raise RecurraError(f"{path} must hold arrays named X and y, not {', '.join(loaded)}.")
    targets = next((arrays[name] for name in names if name in arrays), None)
    return _read_pair(str(path), inputs[0], targets, layout)


READERS: dict[str, Callable[[Path, Layout], Dataset]] = {
    **dict.fromkeys(chain(*MEDIA.values()), _read_medium),
    **dict.fromkeys(fasta.SUFFIXES, _read_fasta),
    **dict.fromkeys(ts.SUFFIXES, _read_ts),
    **dict.fromkeys([".npy", ".npz"], _read_arrays),
}
"""From a file to its examples, by suffix. Any other file is a table."""


def _read_pair(name: str, x: Any, y: Any, layout: Layout) -> Dataset:
    def where(row: int) -> str:
        return f"{name}, example {row + 1}"

    items, ids = as_list(x, "The inputs"), None
    if not items:
        raise RecurraError(f"{name} holds no examples.")
    if all(_names_file(item, layout) for item in items):
        ids = [os.fspath(item) for item in items]
        layout, inputs = read_files([Path(item) for item in items], layout)
    else:
        layout, inputs = read_items(items, layout, where)
    if y is None:
        return Dataset(name, layout, inputs, None, ids, where)

    values = as_list(y, "The targets")
    if len(values) != len(items):
        raise RecurraError(f"{name} has {len(items):,} inputs but {len(values):,} targets.")
    for row, value in enumerate(values):
        if hasattr(value, "__len__") and not isinstance(value, str | bytes):
            if np.size(np.asarray(value)) != 1:
                raise RecurraError(f"{where(row)}: there must be one target, not {len(value)}.")
            values[row] = np.asarray(value).item()
    return Dataset(name, layout, inputs, values, ids, where)


def _names_file(item: Any, layout: Layout) -> bool:
    if isinstance(item, str):
        return layout.kind not in TEXT_KINDS and family(item) is not None
    return isinstance(item, os.PathLike)
