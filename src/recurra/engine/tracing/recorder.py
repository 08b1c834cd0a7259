"""Writes down the ATen operations that a step and its gradient run."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from recurra.engine.errors import CompileError
from recurra.engine.graph import Shape
from recurra.engine.interception import DispatchMode, bind_arguments
from recurra.engine.tracing import composites
from recurra.engine.tracing.operations import OPERATIONS

_LIBRARY_FOLDERS = tuple(
    f"{folder}{Path('/')}"
    for folder in (
        Path(torch.__file__).parent,
        Path(__file__).parents[1],
        Path(__file__).parents[2] / "layers",
    )
)


@dataclass(eq=False)
class Value:
    """A tensor that was seen: where its elements lie in the memory that `root` owns."""

    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype
    root: "Value" = field(init=False)


@dataclass
class Operation:
    op: Any  # an ATen overload, or the name of something that PyTorch does not dispatch
    args: tuple[Any, ...]  # with Values in place of tensors
    kwargs: dict[str, Any]
    results: list[Value | None]
    backward: bool
    handwritten: bool  # part of a custom autograd.Function's backward
    location: str

    @property
    def name(self) -> str:
        return self.op if isinstance(self.op, str) else self.op.overloadpacket.__name__

    @property
    def operands(self) -> list[Value]:
        found: list[Value] = []
        map_arguments((*self.args, *self.kwargs.values()), Value, found.append)
        return found

    @property
    def mutates(self) -> bool:
        return not isinstance(self.op, str) and _mutates(self.op)

    def named_arguments(self) -> dict[str, Any]:
        return (
            self.kwargs
            if isinstance(self.op, str)
            else bind_arguments(self.op, self.args, self.kwargs)
        )


def map_arguments(argument: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(argument, kind):
        return function(argument)
    if isinstance(argument, tuple | list):
        return [map_arguments(item, kind, function) for item in argument]
    return argument


def _mutates(op: Any) -> bool:
    return op._schema.is_mutable and torch.Tag.inplace_view not in op.tags


def user_location() -> str:
    """The innermost line of the user's code that is running, below the tracer."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "record_step":
        if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def refusal(what: str, location: str, why: str) -> CompileError:
    return CompileError(f"{what}{f' at {location}' if location else ''} {why}")


class Recorder(DispatchMode):
    """Records operations. Those on batched tensors are first broken into ones the engine knows.

    `batch_size` is a prime that divides no other size, which is how the batch axis is found.
    With None nothing counts as batched.
    """

    def __init__(self, batch_size: int | None) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.operations: list[Operation] = []
        self.foreign: dict[Value, Tensor] = {}
        """Tensors that came from outside the step and its modules' slots."""
        self.backward = False
        self.paused = False
        self._values: dict[Any, Value] = {}
        self._roots: dict[int, Value] = {}
        self._outside: set[Value] = set()
        self._alive: list[Tensor] = []  # so that no memory is reused while it names a value

    def declare(self, tensor: Tensor) -> Value:
        """Name a tensor that the step is given."""
        value = self._register(tensor)
        self._outside.add(value.root)
        return value

    def value_of(self, tensor: Tensor) -> Value:
        if _place(tensor) in self._values:
            return self._values[_place(tensor)]
        root = self._roots.get(_memory(tensor))
        if root is not None and root not in self.foreign:
            return self._register(tensor)
        self._roots.pop(_memory(tensor), None)  # two outside views of one memory are two leaves
        value = self.declare(tensor)
        self.foreign[value] = tensor
        return value

    def note(self, op: Any, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        values = map_arguments(args, Tensor, self.value_of)
        named = {key: map_arguments(item, Tensor, self.value_of) for key, item in kwargs.items()}
        results = results if isinstance(results, tuple | list) else [results]
        made = [self._register(item) if isinstance(item, Tensor) else None for item in results]
        handwritten = isinstance(torch._C._current_autograd_node(), BackwardCFunction)
        self.operations.append(
            Operation(op, tuple(values), named, made, self.backward, handwritten, user_location())
        )

    def draw_uniform(self, site: int, like: Tensor) -> list[Tensor]:
        """Stand in for counter-based noise."""
        self.paused = True
        pair = [torch.full_like(like, 0.5), torch.full_like(like, 0.5)]
        self.paused = False
        for which, tensor in enumerate(pair):
            self.note("uniform", (), {"site": site, "which": which}, tensor)
        return pair

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return op(*args, **kwargs)
        name = op.overloadpacket.__name__
        tensors: list[Tensor] = []
        map_arguments((*args, *kwargs.values()), Tensor, tensors.append)
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise refusal(name, user_location(), "is a kind of noise that is not supported")
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise refusal(name, user_location(), "works on a sparse tensor")
        if name == "lift_fresh":
            return op(*args)
        values = [self.value_of(tensor) for tensor in tensors]
        if _mutates(op) and (not name.endswith("_") or values[0].root in self._outside):
            raise refusal(name, user_location(), "writes to a tensor that outlives the step")
        if name not in OPERATIONS and any(map(self._is_batched, tensors)):
            with self:
                result = composites.decompose(op, args, kwargs)
            if result is not NotImplemented:
                return result
        result = op(*args, **kwargs)
        self.note(op, args, kwargs, result)
        return result

    def _is_batched(self, tensor: Tensor) -> bool:
        return (
            any(size and size % self.batch_size == 0 for size in tensor.shape)
            if self.batch_size
            else False
        )

    def _register(self, tensor: Tensor) -> Value:
        if tensor.layout != torch.strided:
            raise refusal("the step", user_location(), "makes a sparse tensor")
        place = _place(tensor)
        if place not in self._values:
            value = self._values[place] = Value(*place[1:])
            value.root = self._roots.setdefault(place[0], value)
            self._alive.append(tensor)
        return self._values[place]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _place(tensor: Tensor) -> tuple[int, Shape, Shape, int, torch.dtype]:
    offset = int(tensor.storage_offset())
    return _memory(tensor), tuple(tensor.shape), tensor.stride(), offset, tensor.dtype


class Transcript(TorchFunctionMode):
    """Lists the torch functions that a step calls, and catches what never reaches ATen."""

    _READS = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "data_ptr"})
    _EFFECTS = frozenset({"register_hook", "retain_grad", "backward", "grad", "__set__"})

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.calls: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in self._EFFECTS:
            raise refusal(name, user_location(), "is a side effect")
        if name in self._READS:
            self.recorder.note(name, args[:1], {}, None)
        result = composites.FUNCTIONS.get(name, func)(*args, **kwargs)
        if name not in ("__get__", "size", "dim", "__len__", "numel"):
            call = name, args, list(kwargs.items()), result
            self.calls.append(map_arguments(call, Tensor, lambda tensor: list(tensor.shape)))
        return result
