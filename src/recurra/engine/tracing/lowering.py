"""Turns recorded operations on a batch into the graph of one row.

An operation that touches the batch becomes nodes. One that does not depends only on parameters,
and is kept to be run by PyTorch outside the time loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import torch

from recurra.engine import graph
from recurra.engine.errors import CompileError
from recurra.engine.graph import Node, Shape, Total
from recurra.engine.tracing.operations import (
    COMPARISONS,
    MIXES_ROWS,
    OPERATIONS,
    is_false,
    is_true,
    is_within,
)
from recurra.engine.tracing.recorder import Operation, Value, refusal

_READS_VALUES = "reads values into Python, so the step's course can depend on them"
# A custom backward may do only this to a sum over the batch, because time is summed first.
_LINEAR = frozenset({"clone", "neg", "sum", "t", "mul", "div", "mm", "_to_copy", "masked_fill"})
_ZEROS = "zeros", "new_zeros", "zeros_like"
_SHAPE_ONLY = frozenset({"new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"})


class Lowering:
    def __init__(self, batch_size: int, dtype: torch.dtype, device: torch.device) -> None:
        self.batch_size, self.dtype, self.device = batch_size, dtype, device
        self.shared: dict[Value | str, int] = {}
        """What nodes read that is the same for all rows: tensors, and numbers spelt in hex."""
        self.totals: dict[Value, Total] = {}
        self.faults: dict[Shape, list[Node]] = {}
        self.outside: list[Operation] = []
        self.summed: set[Value] = set()
        """The memory of the totals, and of all that follows from them."""
        self.reads_parameters = False
        """True if parameter values reach Python, where they may steer the step."""
        self.backward = False
        self._contents: dict[Value, Node] = {}
        self._mixed: dict[Value, CompileError] = {}
        """Forward sums over the batch, which are refused only once something comes of them."""

    def declare(self, value: Value, kind: str, index: int) -> Node:
        with _blamed_on(f"the {kind}", ""):
            leaf = graph.node(kind, (), self.row_shape(value), index)
            self._check_type(value, leaf, exact=False)
        self._contents[value] = leaf
        return leaf

    def lower(self, operation: Operation) -> None:
        self.backward = operation.backward
        what = f"{operation.name}{' in the gradient' if operation.backward else ''}"
        results = [result for result in operation.results if result]
        if mixed := [self._mixed[x.root] for x in operation.operands if x.root in self._mixed]:
            if not results or operation.mutates or any(map(self._is_batched, results)):
                raise mixed[0]
            self._mixed.update((result.root, mixed[0]) for result in results)
            return
        with _blamed_on(what, operation.location):
            if operation.name == "uniform" or any(map(self._is_batched, results)):
                self._lower_rows(operation)
            elif operation.name in _SHAPE_ONLY and self._is_batched(operation.operands[0]):
                self._keep_factory(operation)
            elif any(map(self._is_batched, operation.operands)):
                self._lower_rows(operation)
            else:
                self._keep_outside(operation)

    def batch_axis(self, value: Value) -> int | None:
        axes = [i for i, size in enumerate(value.shape) if size and size % self.batch_size == 0]
        if len(axes) > 1 or (axes and value.shape[axes[0]] % self.batch_size**2 == 0):
            raise CompileError(MIXES_ROWS)
        return axes[0] if axes else None

    def row_shape(self, value: Value) -> Shape:
        axis = self.batch_axis(value)
        return tuple(n // self.batch_size if i == axis else n for i, n in enumerate(value.shape))

    def read(self, value: Value) -> Node:
        if not prod(value.shape):
            raise CompileError("has no elements")
        if not self._is_batched(value):
            return self._read_shared(value)
        root = value.root
        if value is root:
            if root not in self._contents:
                raise CompileError("uses a batch of values made outside PyTorch")
            return self._contents[root]
        return graph.view(self._memory(root), *self._locate(value))

    def operand(self, argument: Any, result: Value) -> Node:
        """A tensor or a number, broadcast to the result's shape."""
        shape = self.row_shape(result)
        if isinstance(argument, Value):
            return graph.broadcast(self.read(argument), self.row_shape(argument), shape)
        if argument in (0, 1, -1):
            return graph.constant(argument, shape)
        # Other numbers are read at run time, so annealing one compiles nothing.
        index = self.shared.setdefault(float(argument).hex(), len(self.shared))
        return graph.broadcast(graph.node("shared", (), (), index), (), shape)

    def shared_index(self, value: Value) -> int:
        if self._is_batched(value) or value.root in self.summed:
            raise CompileError(MIXES_ROWS)
        return self.shared.setdefault(value, len(self.shared))

    def untransposed(self, matrix: Value) -> Value | None:
        """The matrix that this one is a transposed view of, which saves making the view."""
        root = matrix.root
        mirrored = root.shape[::-1], root.strides[::-1], root.offset
        return (
            root
            if (matrix.shape, matrix.strides, matrix.offset) == mirrored and matrix is not root
            else None
        )

    def require_range(self, x: Node, low: float, high: float) -> None:
        if not self.backward:
            self.faults.setdefault(x.shape, []).append(is_false(is_within(x, low, high)))

    def _is_batched(self, value: Value) -> bool:
        return value.root in self._contents or self.batch_axis(value) is not None

    def _read_shared(self, value: Value) -> Node:
        leaf = graph.node("shared", (), value.shape, self.shared_index(value))
        if value.dtype.is_complex:
            raise CompileError(f"uses {value.dtype}")
        if not value.dtype.is_floating_point:
            self._check_type(value, leaf, exact=False)
        return leaf

    def _lower_rows(self, operation: Operation) -> None:
        result = operation.results[0]
        if result is None:
            raise CompileError(_READS_VALUES)
        if not operation.mutates and any(result.root is x.root for x in operation.operands):
            for view in filter(None, operation.results):  # a view is resolved when it is read
                if prod(view.shape):
                    self._locate(view)
            return
        if operation.name not in OPERATIONS:
            raise CompileError("is not a supported operation")
        if not prod(result.shape):
            return
        made = OPERATIONS[operation.name](self, result, *operation.named_arguments().values())
        if not isinstance(made, Total):
            self._write(result, self._cast(made, result, operation))
        elif self.backward:
            self.totals[result] = made
            self.summed.add(result.root)
        else:
            self._mixed[result.root] = refusal(operation.name, operation.location, MIXES_ROWS)

    def _cast(self, x: Node, result: Value, operation: Operation) -> Node:
        """Booleans and integers are held as floats; make the node hold what the type would."""
        sources = {operand.dtype for operand in operation.operands}
        converts = operation.name in ("_to_copy", "copy_", "clone")
        if result.dtype == torch.bool:
            return x if sources == {torch.bool} and converts else is_true(x)
        if not result.dtype.is_floating_point and (converts or x.op == "view"):
            x = graph.elementwise("trunc", x)
        # A spike made with .float() inside a float64 cell loses nothing.
        exact = x.op == "constant" or (
            converts and (sources == {torch.bool} or x.op in COMPARISONS)
        )
        self._check_type(result, x, exact)
        return x

    def _check_type(self, value: Value, x: Node, exact: bool) -> None:
        if value.dtype.is_floating_point or value.dtype.is_complex:
            if value.dtype != self.dtype and not exact:
                raise CompileError(f"is {value.dtype}, and the rest of the step is {self.dtype}")
        elif value.dtype != torch.bool and x.op != "constant":
            limits, largest = torch.iinfo(value.dtype), 2 / torch.finfo(self.dtype).eps - 1
            self.require_range(x, max(limits.min, -largest), min(limits.max, largest))

    def _write(self, target: Value, x: Node) -> None:
        root = target.root
        if self.batch_axis(root) is None:
            raise CompileError(MIXES_ROWS)
        if target is root:
            self._contents[root] = x
            return
        memory = self._memory(root)
        offset, shape, strides = self._locate(target)
        strides = tuple(step for size, step in zip(shape, strides, strict=True) if size > 1)
        box = graph.find_box(memory.shape, offset, x.shape, strides)
        if box is None or None in box.axes:
            raise CompileError("writes to a part of a tensor that is not a plain slice")
        x = graph.permute(x, x.shape, sorted(range(len(strides)), key=lambda axis: -strides[axis]))
        order, sizes = _memory_order(root), self.row_shape(root)
        restore = sorted(range(len(order)), key=order.__getitem__)
        written = graph.overwrite(memory, box, x)
        self._contents[root] = graph.permute(written, [sizes[axis] for axis in order], restore)

    def _memory(self, root: Value) -> Node:
        """The root's node with its axes in the order they have in memory."""
        return graph.permute(self.read(root), self.row_shape(root), _memory_order(root))

    def _locate(self, view: Value) -> tuple[int, Shape, Shape]:
        """The offset, shape and strides of a view within one row of its root."""
        root, axis, batch = view.root, self.batch_axis(view), self.batch_size
        if axis is None:
            raise CompileError(MIXES_ROWS)
        if view.dtype != root.dtype:
            raise CompileError("reinterprets a tensor's bits")
        offset, shape, strides = view.offset - root.offset, self.row_shape(view), view.strides
        root_axis = self.batch_axis(root)
        if root_axis is None:  # a shared tensor, expanded over the batch
            if strides[axis]:
                raise CompileError(MIXES_ROWS)
            return offset, shape, strides
        # The root's memory is (outer, batch, inner).
        inner = root.strides[root_axis] * self.row_shape(root)[root_axis]
        outer, within = divmod(offset, inner * batch)
        steps = [(size, step) for size, step in zip(shape, strides, strict=True) if size > 1]
        reach = sum((size - 1) * step for size, step in steps if step % (inner * batch))
        if strides[axis] * shape[axis] != inner or within + reach >= inner:
            raise CompileError(MIXES_ROWS)
        strides = tuple(step if step % (inner * batch) else step // batch for step in strides)
        return outer * inner + within, shape, strides

    def _keep_factory(self, operation: Operation) -> None:
        """`h.new_zeros(units)` takes only its type and device from the batch."""
        like = torch.empty(0, dtype=operation.operands[0].dtype, device=self.device)
        operation.args = like, *operation.args[1:]
        self.outside.append(operation)

    def _keep_outside(self, operation: Operation) -> None:
        operands = operation.operands
        summed = [operand for operand in operands if operand.root in self.summed]
        if operation.name == "_linalg_check_errors" and not operation.backward:
            self.outside.append(operation)  # it can raise, but cannot steer the step
            return
        if not any(operation.results):
            if summed:
                raise CompileError(_READS_VALUES)
            self.reads_parameters |= bool(operands)
            return
        if summed and not self._is_linear(operation, summed):
            raise CompileError("is not linear in a gradient that is summed over time")
        if operation.mutates and any(
            isinstance(value, Value) and value.root is operands[0].root for value in self.shared
        ):
            raise CompileError("overwrites a parameter expression that the step has already used")
        if torch.Tag.dynamic_output_shape in operation.op.tags and operation.name != "index":
            self.reads_parameters = True
        self.reads_parameters |= operation.name == "index" and any(
            x.dtype == torch.bool for x in operands
        )
        if summed:
            self.summed.update(result.root for result in operation.results if result)
        self.outside.append(operation)

    def _is_linear(self, operation: Operation, summed: list[Value]) -> bool:
        operands = operation.operands
        if operation.name in ("add", "sub", "add_"):  # autograd also adds up what others wrote
            zeros = [made.results[0] for made in self.outside if made.name in _ZEROS]
            return sum(x in summed or x in zeros for x in operands) == 2
        if not operation.handwritten:
            return True
        if operation.name == "div" and operands[0] is not summed[0]:
            return False
        if operation.name == "masked_fill" and operation.args[2] != 0:
            return False
        return len(summed) == 1 and (operation.name in _LINEAR or operation.op.is_view)


def _memory_order(root: Value) -> list[int]:
    order = sorted(range(len(root.shape)), key=lambda axis: -root.strides[axis])
    shape = [root.shape[axis] for axis in order]
    expected = zip(order, shape, graph.dense_strides(shape), strict=True)
    if any(size > 1 and root.strides[axis] != stride for axis, size, stride in expected):
        raise CompileError("takes a view of a tensor with gaps in its memory")
    return order


@contextmanager
def _blamed_on(what: str, location: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise refusal(what, location, str(error)) from None
    except RecursionError:
        raise refusal(what, location, "ends too long a chain of operations") from None
