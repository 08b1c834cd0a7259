"""Writes down the ATen operations that a step and its gradient run."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from recurra.engine.errors import CompileError
from recurra.engine.graph import Shape
from recurra.engine.interception import DispatchMode, bind_arguments
from recurra.engine.tracing import composites, indexing
from recurra.engine.tracing.operations import OPERATIONS

_LIBRARY_FOLDERS = tuple(
    f"{folder}{Path('/')}"
    for folder in (
        Path(torch.__file__).parent,
        Path(__file__).parents[1],
        Path(__file__).parents[2] / "layers",
    )
)
_PRODUCTS = "mm", "addmm"
_ON_SPARSE = *_PRODUCTS, "t", "transpose", "permute", "detach"
_ENTRIES = "_recurra_entries"


@dataclass(eq=False)
class Value:
    """A tensor that was seen: where its elements lie in the memory that `root` owns."""

    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype
    root: "Value" = field(init=False)
    entries: int = 0
    """Not 0 if it stands in for a sparse matrix, of about so many entries."""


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


def _as_view(op: Any) -> Any:
    """The form of an operation such as `squeeze_` that leaves its argument as it was."""
    name = op.overloadpacket.__name__
    view = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
    if view is None or not view.is_view:
        raise refusal(name, user_location(), "is not a supported operation")
    return view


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
        self.has_sparse = False
        self._values: dict[Any, Value] = {}
        self._roots: dict[int, Value] = {}
        self._outside: set[Value] = set()
        self._alive: list[Tensor] = []  # so that no memory is reused while it names a value

    def declare(self, tensor: Tensor) -> Value:
        """Name a tensor that the step is given."""
        value = self._register(tensor)
        self._outside.add(value.root)
        value.entries = getattr(tensor, _ENTRIES, 0)
        self.has_sparse |= bool(value.entries)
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
        noted = Operation(
            op, tuple(values), named, made, self.backward, handwritten, user_location()
        )
        if self.has_sparse and any(operand.root.entries for operand in noted.operands):
            self._check_sparse(noted)
        self.operations.append(noted)

    def _check_sparse(self, operation: Operation) -> None:
        shapes = [operand.shape for operand in operation.operands]
        is_by_rows = self.batch_size is None or any(map(self._has_batch, shapes))
        if operation.name not in _ON_SPARSE or (operation.name in _PRODUCTS and not is_by_rows):
            raise refusal(operation.name, operation.location, "works on a sparse tensor")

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
        if self._needs_decomposing(name, tensors, args):
            with self, torch._C.DisableTorchFunction():  # the transcript is of the step's own calls
                result = composites.decompose(op, args, kwargs)
            if result is not NotImplemented:
                return result
        if name in _PRODUCTS and any(value.root.entries for value in values):
            result = _zero_product(op, *args[-2:])
        else:
            if name in indexing.TAKE_INDICES and not tensors[0].is_cpu:
                _rehearse(op, args, kwargs)
            result = op(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags:  # the tensor now names a view of what it was
            op, args = _as_view(op), (values[0], *args[1:])
        self.note(op, args, kwargs, result)
        return result

    def _needs_decomposing(self, name: str, tensors: list[Tensor], args: Any) -> bool:
        if name == "repeat" and self._has_batch(args[1]):  # a parameter, once for each row
            return True
        if not any(self._has_batch(tensor.shape) for tensor in tensors):
            return False
        if name == "bmm":
            return not self._has_batch(tensors[0].shape[:1])
        return name not in OPERATIONS

    def _has_batch(self, shape: Shape) -> bool:
        prime = self.batch_size
        return prime is not None and any(size and size % prime == 0 for size in shape)

    def _register(self, tensor: Tensor) -> Value:
        if tensor.layout != torch.strided:
            raise refusal("the step", user_location(), "makes a sparse tensor")
        place = _place(tensor)
        if place not in self._values:
            value = self._values[place] = Value(*place[1:])
            value.root = self._roots.setdefault(place[0], value)
            self._alive.append(tensor)
        return self._values[place]


def sparse_stand_in(matrix: Tensor) -> Tensor:
    """A dense matrix with next to no memory. PyTorch then makes every product of it an `mm`."""
    is_plain = matrix.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    if not is_plain or matrix.ndim != 2 or matrix.dense_dim() or matrix.requires_grad:
        raise CompileError("a sparse tensor is supported only as a matrix that is not trained")
    rows, columns = matrix.shape
    memory = torch.zeros(2 * rows + columns, dtype=matrix.dtype, device=matrix.device)
    stand_in = memory.as_strided(matrix.shape, (2, 1))
    # Rounded, so that another draw of a random matrix compiles nothing.
    setattr(stand_in, _ENTRIES, 1 << max(matrix._nnz().bit_length() - 1, 0))
    return stand_in


def _rehearse(op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise on the CPU for an index out of range, which would leave a GPU unusable."""

    def stand_in(x: Tensor) -> Tensor:
        return torch.empty_like(x, device="cpu") if x.is_floating_point() else x.cpu()

    op(*map_arguments(args, Tensor, stand_in), **kwargs)


def _zero_product(op: Any, left: Tensor, right: Tensor) -> Tensor:
    if left.ndim != 2 or left.shape[1:] != right.shape[:1] or left.dtype != right.dtype:
        raise RuntimeError(f"the factors of {op} do not fit each other")
    return torch.zeros(len(left), right.shape[1], dtype=left.dtype, device=left.device)


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _place(tensor: Tensor) -> tuple[int, Shape, Shape, int, torch.dtype]:
    offset = int(tensor.storage_offset())
    return _memory(tensor), tuple(tensor.shape), tensor.stride(), offset, tensor.dtype
