"""Nested settings, arrays and tensors, dense or sparse, in the saved-model format."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.errors import RecurraError
from recurra.saving import read_model, write_model
from recurra.stored import SPARE_NUMBERS, as_damage


def write(folder: Path, estimator: str, content: Mapping[str, Any], *, overwrite: bool) -> None:
    tensors: dict[str, Tensor] = {}
    description = {"estimator": estimator, "content": _encode(content, tensors)}
    write_model(folder, description, tensors, overwrite=overwrite)


@contextmanager
def reading(folder: Path, estimator: str) -> Iterator[dict[str, Any]]:
    """What `write` was given. Content that does not fit its use is reported as damage."""
    description, tensors = read_model(folder)
    if description.get("estimator") != estimator:
        found = description.get("estimator") or f"{description.get('task')} model"
        raise RecurraError(f"{folder} holds a saved {found}, which {estimator} cannot load.")
    with as_damage(folder):
        yield _decode(description["content"], tensors)


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """A JSON scalar, or a [kind, content] pair."""
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case Tensor() if value.is_sparse:
            value = value.coalesce()
            return ["sparse", _encode([value.indices(), value.values(), value.shape], tensors)]
        case Tensor():
            tensors[name := str(len(tensors))] = value
            return ["tensor", name]
        case np.ndarray() if value.dtype.kind in "biuf":
            return ["array", _encode(torch.from_numpy(value.copy()), tensors)]
        case np.ndarray():
            return ["array", _encode(value.tolist(), tensors)]
        case Mapping():
            return ["dict", {name: _encode(each, tensors) for name, each in value.items()}]
        case list() | tuple():
            kind = "list" if isinstance(value, list) else "tuple"
            return [kind, [_encode(each, tensors) for each in value]]
    raise RecurraError(f"Cannot save {value!r}: only numbers, texts, lists and arrays are saved.")


def _decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case ["sparse", parts]:
            indices, values, shape = _decode(parts, tensors)
            if max(shape) > max(len(values), SPARE_NUMBERS):
                raise ValueError(f"a sparse matrix of {len(values):,} entries cannot be {shape}")
            return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()
        case ["tensor", name]:
            return tensors[name]
        case ["array", content]:
            return np.asarray(_decode(content, tensors))
        case ["dict", items]:
            return {name: _decode(each, tensors) for name, each in items.items()}
        case ["list" | "tuple" as kind, items]:
            decoded = [_decode(each, tensors) for each in items]
            return decoded if kind == "list" else tuple(decoded)
    return value
