"""Checks what a layer is given, and says what is wrong in the caller's terms."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recurra.engine import Backend, CompileError, tree
from recurra.engine.tree import Tree


def require_cell(cell: Any) -> None:
    if isinstance(cell, type):
        raise TypeError(f"expected a cell, got the class {cell.__name__}; create one first")
    name = type(cell).__name__
    if not isinstance(cell, nn.Module):
        raise TypeError(f"a cell must be a torch.nn.Module, got {name}")
    if not callable(getattr(cell, "initial_state", None)):
        raise TypeError(f"{name} is not a cell: it has no method initial_state(batch_size)")
    if getattr(cell.forward, "__func__", None) is nn.Module.forward:
        raise TypeError(f"{name} is not a cell: it has no method forward(x, state)")


def require_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        raise ValueError(f"unknown backend {backend!r}; choose from {', '.join(get_args(Backend))}")


def require_probability(name: str, value: float) -> None:
    if isinstance(value, bool) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a probability from 0 to 1, got {value!r}")


def takes_context(cell: Any) -> bool:
    return _takes_three_arguments(type(cell).forward)


@lru_cache(maxsize=256)
def _takes_three_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind("self", "x", "state", "context")
    except TypeError:
        return False
    return True


def sequence_size(x: Tree, batch_first: bool) -> tuple[int, int]:
    """(steps, batch size) of an input."""
    if isinstance(x, Tensor):
        shape = x.shape
        # Without a batch axis, the features would pass for rows and broadcast silently.
        if len(shape) < 3 and (len(shape) < 2 or x.is_floating_point()):
            axes = _axes(batch_first)
            raise ValueError(
                f"x must be ({axes}, features), or ({axes}) integer tokens, "
                f"got {x.dtype} of shape {tuple(shape)}"
            )
    else:
        shapes = [tuple(tensor.shape) for tensor in _input_tensors(x)]
        if any(len(other) < 2 or other[:2] != shapes[0][:2] for other in shapes):
            raise ValueError(
                f"every tensor of x must start with the same ({_axes(batch_first)}), "
                f"got shapes {shapes}"
            )
        shape = torch.Size(shapes[0])
    return (shape[1], shape[0]) if batch_first else (shape[0], shape[1])


def step_size(x: Tree) -> int:
    """The batch size of one step's input."""
    tensors = _input_tensors(x)
    least = 2 if isinstance(x, Tensor) and x.is_floating_point() else 1
    if any(tensor.ndim < least or len(tensor) != len(tensors[0]) for tensor in tensors):
        raise ValueError(
            f"one step's x must be (batch, features), or (batch,) integer tokens, got {describe(x)}"
        )
    return len(tensors[0])


def _input_tensors(x: Tree) -> list[Tensor]:
    if isinstance(x, PackedSequence):
        raise TypeError("pass a padded tensor and lengths=, or use recurra.nn for a PackedSequence")
    tensors = tree.leaves(x)
    if not tensors:
        raise TypeError(f"x must be a tensor or a tuple of tensors, got {type(x).__name__}")
    return tensors


def _axes(batch_first: bool) -> str:
    return "batch, time" if batch_first else "time, batch"


def require_rows(name: str, values: Tree, batch_size: int) -> None:
    tensors = tree.leaves(values)
    if not tensors and not isinstance(values, tuple | list | dict):
        raise TypeError(
            f"{name} must be a tensor or a tuple of tensors, got {type(values).__name__}"
        )
    for tensor in tensors:
        if not tensor.ndim or tensor.shape[0] != batch_size:
            raise ValueError(
                f"{name} must be batch first, with the input's batch size of {batch_size}, "
                f"got {describe(values)}"
            )


def require_context(cell: nn.Module, context: Tree, batch_size: int) -> None:
    if not takes_context(cell):
        raise TypeError(
            f"{type(cell).__name__} takes no context; a cell that does has "
            "initial_state(batch_size, context) and forward(x, state, context)"
        )
    require_rows("context", context, batch_size)


def require_parts(state: Tree, count: int, parts: str) -> Sequence[Tree]:
    """The state of each part of a compound layer."""
    if state is None:
        return (None,) * count
    if not isinstance(state, tuple | list) or len(state) != count:
        raise ValueError(
            f"state must be a tuple of {count}, one for each {parts}, got {describe(state)}"
        )
    return state


def checked_lengths(lengths: Tensor | Sequence[int], steps: int, batch_size: int) -> Tensor:
    """Lengths as the engine takes them: int64, on the CPU."""
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, dtype=None if batch_size else torch.int64, device="cpu")
    if lengths.shape != (batch_size,):
        raise ValueError(
            f"lengths must have one entry for each of the {batch_size} rows, "
            f"got shape {tuple(lengths.shape)}"
        )
    if lengths.dtype is not torch.int64 or not lengths.is_cpu:
        if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype is torch.bool:
            raise TypeError(f"lengths must be integers, got {lengths.dtype}")
        lengths = lengths.to("cpu", torch.int64)
    sizes = lengths.tolist()
    if sizes and (min(sizes) < 0 or max(sizes) > steps):
        raise ValueError(
            f"lengths must be from 0 to the input's {steps} steps, "
            f"got values from {min(sizes)} to {max(sizes)}"
        )
    return lengths


def checked_resets(resets: Any, x: Tree, batch_first: bool) -> Tensor:
    """Flags as booleans on the input's device, with its two leading axes."""
    like = tree.leaves(x)[0]
    flags = resets if isinstance(resets, Tensor) else torch.tensor(resets)
    if flags.shape == (*like.shape[:2], 1):
        flags = flags.squeeze(2)
    if flags.shape != like.shape[:2]:
        raise ValueError(
            f"resets must be ({_axes(batch_first)}) = {tuple(like.shape[:2])}, "
            f"got shape {tuple(flags.shape)}"
        )
    return flags.to(like.device, torch.bool)


def valid_steps(lengths: Tensor, steps: int, batch_first: bool) -> Tensor:
    """Flags, laid out like the input, for the steps that are not padding."""
    valid = torch.arange(steps, device="cpu") < lengths[:, None]
    return valid if batch_first else valid.T


def describe(values: Tree) -> str:
    if isinstance(values, Tensor):
        return f"{str(values.dtype).removeprefix('torch.')}{list(values.shape)}"
    if isinstance(values, tuple | list):
        return f"({', '.join(map(describe, values))})"
    if isinstance(values, dict):
        return describe(list(values.values()))
    return type(values).__name__


def explain_misfit(
    error: Exception, cell: nn.Module, x: Tree, state: Tree, start: Callable[[], Tree]
) -> None:
    """Raise a clearer error if a cell failed on an input or a state that visibly does not suit it.

    Only a failure is diagnosed, because some cells rightly take other shapes.
    """
    if not isinstance(error, CompileError) and (misfit := _find_misfit(cell, x, state, start())):
        raise ValueError(misfit) from error


def _find_misfit(cell: nn.Module, x: Tree, state: Tree, fresh_state: Tree) -> str | None:
    name, features = type(cell).__name__, getattr(cell, "input_size", None)
    if isinstance(x, Tensor) and x.is_floating_point():
        if isinstance(features, int) and x.shape[-1] != features:
            return f"{name} takes {features} input features, got {x.shape[-1]}"
        types = {parameter.dtype for parameter in cell.parameters()}
        if len(types) == 1 and x.dtype not in types:
            return f"x is {x.dtype} and the parameters of {name} are {types.pop()}; convert one"
    if describe(state) != describe(fresh_state):
        return f"state must be like {name}'s own, {describe(fresh_state)}, got {describe(state)}"
    return None
