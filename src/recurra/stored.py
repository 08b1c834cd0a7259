"""Guards for reading a saved model. Its checksum detects accidents, but anyone can renew it."""

import dataclasses
import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import isfunction
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.errors import RecurraError
from recurra.saving import damaged

# Building a network also makes drafts of its weights, and some small tables that are not saved.
DRAFTS, SPARE_NUMBERS = 8, 2**22
_FACTORIES = torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn


@contextmanager
def as_damage(folder: Path) -> Iterator[None]:
    """For building from what was read: whatever then fails, the content is at fault."""
    try:
        yield
    except RecurraError as error:
        raise RecurraError(f"Cannot use the model in {folder}. {error}") from error
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate" in str(error):
            raise
        raise damaged(folder, f"{type(error).__name__}: {error!s:.300}".rstrip(".")) from error


def between(least: float, most: float) -> Callable[[Any], bool]:
    """A condition for `conform`, as in `Annotated[int, between(1, 64)]`."""
    return lambda value: least <= value <= most


def conform(value: Any, shape: Any, place: str) -> None:
    """Raise ValueError, naming the place within `value`, unless it has that shape.

    A shape is a type hint, a dataclass or NamedTuple that was saved by field, a dict of shapes for
    the keys that are there, a condition, or a tuple of shapes that must all hold.
    """
    origin, parts = get_origin(shape), get_args(shape)
    if origin is Annotated or isinstance(shape, tuple):
        for part in parts or shape:
            conform(value, part, place)
    elif origin in (Union, UnionType):
        if not any(_conforms(value, part) for part in parts):
            raise _misfit(value, place)
    elif dataclasses.is_dataclass(shape) or hasattr(shape, "_fields"):
        conform(value, get_type_hints(shape, include_extras=True), place)
    elif isinstance(shape, dict) or origin is dict:
        conform(value, dict, place)
        for key, each in value.items():
            conform(each, parts[1] if parts else shape.get(key, Any), f"{place}.{key}")
    elif origin in (list, tuple, Sequence):
        conform(value, list, place)
        fixed = origin is tuple and parts[-1] is not ...
        if fixed and len(value) != len(parts):
            raise _misfit(value, place)
        for at, each in enumerate(value):
            if type(each) is not (part := parts[at * fixed]) or part is int:
                conform(each, part, f"{place}[{at}]")
    elif not _is_of_kind(value, shape):
        raise _misfit(value, place)


def _is_of_kind(value: Any, shape: Any) -> bool:
    if get_origin(shape) is Literal:
        return value in get_args(shape)
    if isfunction(shape):
        return bool(shape(value))
    if type(value) is int and shape in (int, float):
        return abs(value) < 2**63
    return shape is Any or type(value) is shape or (shape is list and type(value) is tuple)


def _conforms(value: Any, shape: Any) -> bool:
    try:
        conform(value, shape, "")
    except ValueError:
        return False
    return True


def _misfit(value: Any, place: str) -> ValueError:
    return ValueError(f"{place} cannot be {reprlib.repr(value)}")


class InProportion(TorchFunctionMode):
    """Stops this thread before it builds a network far larger than its saved weights."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.left = SPARE_NUMBERS + DRAFTS * sum(each.numel() for each in weights.values())

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.to_dense:
            self.left -= args[0].numel()
        elif function in _FACTORIES and args:
            self.left -= math.prod(args[0] if isinstance(args[0], Sequence) else args)
        if self.left < 0:
            raise ValueError("the sizes in the manifest are far larger than the weights")
        return function(*args, **kwargs or {})
