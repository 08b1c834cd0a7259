"""Lets a cell name its inner values, so that a caller can record them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_collected: ContextVar[dict[str, Tensor] | None] = ContextVar("exposed_values", default=None)


def expose(name: str, value: Tensor) -> Tensor:
    """Offer `value`, shaped (batch, ...), to `layer.record` under `name`, and return it.

    A name that comes again within one step, as in a cell made of two cells, becomes `name_2`,
    `name_3` and so on. When nothing is recording, this does nothing.
    """
    # torch.compile cannot trace a context variable, and never traces a recording.
    values = None if torch.compiler.is_dynamo_compiling() else _collected.get()
    if values is not None:
        if not isinstance(value, Tensor):
            raise TypeError(f"expose({name!r}, ...) needs a tensor, got {type(value).__name__}")
        key, count = name, 1
        while key in values:
            count += 1
            key = f"{name}_{count}"
        values[key] = value
    return value


@contextmanager
def exposed_values() -> Iterator[dict[str, Tensor]]:
    """Collect what cells expose inside the block, in this thread only."""
    values: dict[str, Tensor] = {}
    token = _collected.set(values)
    try:
        yield values
    finally:
        _collected.reset(token)
