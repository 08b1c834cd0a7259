"""What an estimator is given: one sequence or several, and targets by step or by sequence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.errors import RecurraError
from recurra.models.estimators.checks import require_count


class Sequences(NamedTuple):
    """Checked (time, features) tensors on the CPU, and the form in which they came."""

    items: list[Tensor]
    several: bool = False
    stacked: bool = False
    """They came as one (sequences, time, features) array."""
    from_torch: bool = False
    flat: bool = False
    """They had no axis of features."""
    columns: list[str] | None = None
    """Their names, if they came as DataFrames."""

    @property
    def width(self) -> int:
        return self.items[0].shape[1]

    @property
    def lengths(self) -> list[int]:
        return [len(item) for item in self.items]

    def answer(self, values: Tensor | np.ndarray) -> Any:
        """`values` as the kind of array that the sequences were. Texts stay in NumPy."""
        if isinstance(values, Tensor):
            return values if self.from_torch else values.numpy()
        return torch.from_numpy(values) if self.from_torch and _numeric(values) else values

    def answer_each(self, values: Sequence[Any]) -> Any:
        """One result for each sequence, in the form of the sequences."""
        if self.stacked:
            return self.answer(np.stack(values))
        return list(map(self.answer, values)) if self.several else self.answer(values[0])


class Targets(NamedTuple):
    items: list[Tensor]
    """For each sequence (time, outputs), or (1, outputs) if `pooled`. Classes are one-hot."""
    pooled: bool
    flat: bool
    classes: np.ndarray | None


def read_sequences(data: Any, name: str = "X", dtype: torch.dtype | None = None) -> Sequences:
    """(time,), (time, features), (sequences, time, features), or a list of arrays.

    Without `dtype`, float32 stays and all else becomes float64.
    """
    listed = _is_list_of_arrays(data)
    given = list(data) if listed else [data]
    arrays = [_array(each, name) for each in given]
    from_torch, columns = isinstance(given[0], Tensor), _columns(given[0])
    for index, each in enumerate(given):
        require_columns(f"{name}[{index}]", _columns(each), columns)
    stacked = not listed and arrays[0].ndim == 3 and len(arrays[0]) > 0
    if stacked:
        arrays = list(arrays[0])
    dtype = dtype or (torch.float32 if arrays[0].dtype == np.float32 else torch.float64)
    items: list[Tensor] = []
    for index, array in enumerate(arrays):
        place = f"{name}[{index}]" if listed or stacked else name
        items.append(_sequence(array, place, dtype))
        if items[-1].shape[1] != items[0].shape[1]:
            raise RecurraError(
                f"{place} has {items[-1].shape[1]} features, but {name}[0] has {items[0].shape[1]}."
            )
    return Sequences(items, listed or stacked, stacked, from_torch, arrays[0].ndim == 1, columns)


def require_warmup(warmup: int, inputs: Sequences) -> None:
    require_count("warmup", warmup)
    shortest = int(np.argmin(inputs.lengths))
    if warmup >= len(inputs.items[shortest]):
        place = f"X[{shortest}]" if inputs.several else "X"
        raise RecurraError(
            f"A warmup of {warmup:,} steps leaves nothing of {place}, "
            f"which has {len(inputs.items[shortest]):,}."
        )


def require_columns(name: str, found: list[str] | None, wanted: list[str] | None) -> None:
    if found and wanted and found != wanted:
        raise RecurraError(f"{name} has the columns {found}, and needs {wanted} in that order.")


def _columns(data: Any) -> list[str] | None:
    names = list(getattr(data, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def read_targets(y: Any, inputs: Sequences, classes: np.ndarray | None = None) -> Targets:
    """Texts and booleans are classes, and so are whole numbers that label whole sequences."""
    dtype, count = inputs.items[0].dtype, len(inputs.items)
    if inputs.several and (_is_list_of_arrays(y) or _array(y, "y").ndim == 3):
        read = read_sequences(y, "y", dtype)
        _require_as_many(len(read.items), count, "sequences")
        for index, lengths in enumerate(zip(read.lengths, inputs.lengths, strict=True)):
            _require_as_many(*lengths, f"steps in sequence {index}")
        return Targets(read.items, False, read.flat, None)

    values = _array(y, "y")
    if values.ndim not in (1, 2):
        raise RecurraError(f"y must be (rows,) or (rows, outputs), not of shape {values.shape}.")
    if inputs.several:
        _require_as_many(len(values), count, "sequences")
    else:
        _require_as_many(len(values), inputs.lengths[0], "steps")
    flat = values.ndim == 1
    if flat and (
        classes is not None or values.dtype.kind in ("OUSbiu" if inputs.several else "OUSb")
    ):
        classes = _classes(values) if classes is None else classes
        values = values[:, None] == classes
    rows = _sequence(values, "y", dtype)
    return Targets(list(rows.split(1)) if inputs.several else [rows], inputs.several, flat, classes)


def _classes(labels: np.ndarray) -> np.ndarray:
    try:
        classes = np.array(np.unique(labels).tolist())
    except TypeError as error:
        raise RecurraError(f"y has missing labels, or labels of mixed types: {error}.") from error
    if len(classes) < 2:
        raise RecurraError(f"y has only the class {classes[0].item()!r}, and two are needed.")
    return classes


def _require_as_many(found: int, wanted: int, unit: str) -> None:
    if found != wanted:
        raise RecurraError(f"X has {wanted:,} {unit}, but y has {found:,}.")


def _is_list_of_arrays(data: Any) -> bool:
    """A list of lists of numbers is the rows of one array instead."""
    if not isinstance(data, list | tuple) and getattr(data, "dtype", None) != np.dtype(object):
        return False
    first = next(iter(data), None) if getattr(data, "ndim", 1) == 1 else None
    if isinstance(first, list | tuple):
        return bool(first) and np.ndim(first[0]) > 0
    return getattr(first, "ndim", 0) > 0


def _numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf"


def _array(data: Any, name: str) -> np.ndarray:
    try:
        return data.numpy(force=True) if isinstance(data, Tensor) else np.asarray(data)
    except (TypeError, ValueError) as error:
        raise RecurraError(f"{name} is not an array: {error}") from error


def _sequence(array: np.ndarray, name: str, dtype: torch.dtype) -> Tensor:
    if array.ndim not in (1, 2) or not array.size:
        raise RecurraError(
            f"{name} must be (time, features), with at least one of each, "
            f"not of shape {array.shape}."
        )
    if array.dtype.kind in "cmM":
        raise RecurraError(f"{name} must hold real numbers, not {array.dtype}.")
    try:
        with np.errstate(over="ignore"):  # shows as infinity below
            kind = np.float32 if dtype == torch.float32 else np.float64
            values = np.require(array.reshape(len(array), -1), kind, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise RecurraError(f"{name} must hold numbers: {error}.") from error
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        found = "NaN" if np.isnan(values[row, column]) else "infinity"
        raise RecurraError(f"{name} has {found} at row {row}, column {column}. Fill or drop it.")
    # A reversed array of one row counts as contiguous, but torch refuses its strides.
    return torch.from_numpy(values.copy() if min(values.strides) < 0 else values)
