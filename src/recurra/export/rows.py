"""The engine's graph of one row, as ONNX operators on all rows at once."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recurra.engine import Call, CompileError, Step, Timeline, tree
from recurra.engine.call import Tensors
from recurra.engine.graph import Node, Shape, in_order, squeeze
from recurra.engine.tracing.snapshot import Snapshot
from recurra.engine.tracing.trace import Result, Trace, trace_step
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.export.builder import Value, concatenate
from recurra.export.operations import FUNCTIONS, REDUCTIONS, TESTS
from recurra.export.trees import leaves, map_values

_TRACED_ROWS = 2
# Gathering an element takes about as long as this many terms of a dense product.
_GATHER_COST = 32


class Traced(NamedTuple):
    trace: Trace
    shared: dict[int, Tensor]
    """What depends only on parameters, worked out."""
    nodes: list[Node]


def trace_values(
    step: Step,
    module: nn.Module,
    x: Tree,
    state: Tree = (),
    context: Tree = None,
    weights: Tree = None,
) -> Traced:
    """Trace a step for trees of values, or refuse it with the engine's reason."""

    def stand_ins(values: Tree, *leading: int) -> Tree:
        return map_values(lambda v: torch.from_numpy(np.zeros((*leading, *v.row), v.dtype)), values)

    x, (state, context) = stand_ins(x, 1, _TRACED_ROWS), stand_ins((state, context), _TRACED_ROWS)
    call = Call(step, module, x, state, Timeline(1, _TRACED_ROWS), context, weights)
    try:
        parameters = tree.leaves(weights) + Snapshot(module).tensors()
        tensors = Tensors(tree.leaves(x), tree.leaves(state), tree.leaves(context), parameters)
        trace = trace_step(call, tensors, gradients=False)
        nodes = in_order([*trace.graph.outputs, *trace.graph.next_states])
        if any(node.op == "uniform" for node in nodes):
            raise CompileError("it draws random numbers in eval mode")
    except CompileError as error:
        reason = re.sub(rf" at {re.escape(__file__)}:\d+", "", str(error))  # not the user's line
        raise RecurraError(f"Cannot export {module._get_name()}: {reason}.") from error
    return Traced(trace, trace.preparation(range(len(trace.shared)))(parameters), nodes)


def rowwise(function: Callable[[Any], Tree], x: Tree, leading: int = 2) -> Tree:
    """Apply PyTorch code for (rows, ...) tensors to values with that many `leading` axes."""
    is_module = isinstance(function, nn.Module)

    def step(replica: Any, x: Tree, *_: Tree) -> tuple[Tree, Tree]:
        # A copy, for a module that works in place.
        return (replica if is_module else function)(tree.map_tensors(torch.clone, x)), ()

    traced = trace_values(step, function if isinstance(function, nn.Module) else nn.Module(), x)
    rows = Rows(traced, leaves(x)[0].sizes(0, leading), leading)
    rows.bind(traced.nodes, "input", leaves(x))
    return rows.outputs()


class Rows:
    """Gives each node a float value with `axes` leading axes, of the `sizes`.

    A value stays small along the axes on which it repeats, until an operator needs it whole.
    """

    def __init__(self, traced: Traced, sizes: Value, axes: int) -> None:
        self.graph, self._sizes, self._axes = sizes.graph, sizes, axes
        self._trace, self._shared = traced.trace, traced.shared
        self._dtype = _numpy_type(traced.trace.dtype)
        self._values: dict[Node, Value] = {}
        self._wholes: dict[Node, Value] = {}
        self._flags: dict[Node, Value] = {}

    def give(self, node: Node, value: Value, *, whole: bool = True) -> None:
        self._values[node] = value = self._reshape(value.to(self._dtype), node.shape)
        if whole:
            self._wholes[node] = value

    def bind(self, nodes: Sequence[Node], kind: str, values: Sequence[Value]) -> None:
        """Give the leaves of one kind their values."""
        for node in nodes:
            if node.op == kind:
                self.give(node, values[node.attribute])

    def value(self, root: Node) -> Value:
        for node in in_order([root], self._values.__contains__):
            if node not in self._values:
                value, is_whole = self._emit(node)
                self.give(node, value.shaped(*node.shape), whole=is_whole)
        return self._values[root]

    def whole(self, node: Node) -> Value:
        value = self.value(node)
        if node not in self._wholes:
            self._wholes[node] = value.expand(self._sizes, *node.shape)
        return self._wholes[node]

    def typed(self, value: Value, result: Result) -> Value:
        """A whole value in the shape and type that the step returned."""
        return self._reshape(value, result.row_shape).to(_numpy_type(result.dtype))

    def outputs(self) -> Tree:
        trace = self._trace
        values: Any = map(self.typed, map(self.whole, trace.graph.outputs), trace.outputs)
        return tree.unflatten(trace.output_structure, values)

    def _emit(self, node: Node) -> tuple[Value, bool]:
        """The node's value, and whether it is whole."""
        if node.is_elementwise:
            return self._elementwise(node), any(
                self._wholes.get(arg) is self._values[arg] for arg in node.args
            )
        match node.op:
            case "constant":
                return self.graph.constant(node.attribute, self._dtype), False
            case "shared":
                return self.graph.constant(self._shared[node.attribute].reshape(node.shape)), False
            case "view":
                return self._view(node)
            case "copy":
                return self.whole(node.args[0]), True
            case "concat":
                return self._concat(node), True
            case "product":
                return self._product(node), True
            case "lookup":
                return self._lookup(node), True
            case "reduce":
                (x,), (op, axes) = node.args, node.attribute
                return self.whole(x).reduce(REDUCTIONS[op], *(self._axes + a for a in axes)), True
        raise RecurraError(f"Cannot export the operation {node.op}.")

    def _elementwise(self, node: Node) -> Value:
        args = [self._values[arg] for arg in node.args]
        if node.op in TESTS:
            self._flags[node] = TESTS[node.op](*args)
            return self._flags[node]
        if node.op == "where":
            return args[1].where(self._flags.get(node.args[0]) or ~args[0].equals(0), args[2])
        if node.op not in FUNCTIONS:
            raise RecurraError(f"Cannot export the operation {node.op}.")
        return FUNCTIONS[node.op](*args)

    def _view(self, node: Node) -> tuple[Value, bool]:
        (source,), (offset, strides) = node.args, node.attribute
        shape = tuple(size if step else 1 for size, step in zip(node.shape, strides, strict=True))
        places = offset + np.tensordot(np.array(strides, int), np.indices(shape), 1).ravel()
        if source.op == "shared":
            elements = self._shared[source.attribute].flatten().numpy()
            return self.graph.constant(elements[places].reshape(shape)), False
        flat = self._reshape(self.whole(source), (source.size,))
        if (np.diff(places) != 1).any():
            flat = flat.take(places, -1)
        elif len(places) < source.size:
            flat = flat.slice(-1, offset, offset + len(places))
        return self._reshape(flat.shaped(len(places)), shape), shape == node.shape

    def _concat(self, node: Node) -> Value:
        axis, sizes = node.attribute
        parts = [
            self._reshape(self.whole(part), (*node.shape[:axis], size, *node.shape[axis + 1 :]))
            for part, size in zip(node.args, sizes, strict=True)
        ]
        return concatenate(parts, self._axes + axis)

    def _product(self, node: Node) -> Value:
        (x,), weight = node.args, node.attribute
        matrix, rows, columns = self._shared[weight.shared], weight.rows, weight.columns
        matrix = matrix.t() if weight.transposed else matrix
        vectors = squeeze([x.size // len(rows)])
        factor = self._reshape(self.whole(x), (*vectors, len(rows)))
        if weight.entries:
            product = _sparse_product(factor, matrix)
        else:
            product = factor @ matrix[rows.start : rows.stop, columns.start : columns.stop]
        return self._reshape(product.shaped(*vectors, len(columns)), node.shape)

    def _lookup(self, node: Node) -> Value:
        (pick,), table = node.args, self._shared[node.attribute]
        # The engine moves a stray index inside the table and reports it. Here it stays outside,
        # so that the runtime does.
        index = self.whole(pick).where(~self.value(pick.args[0]).equals(0), len(table))
        found = self.graph.constant(table).take(index.to(np.int64))
        return self._reshape(found, node.shape)

    def _reshape(self, value: Value, row: Shape) -> Value:
        if value.row == row:
            return value
        return value.reshape(*[0] * self._axes, *row).shaped(*row)


def _sparse_product(x: Value, matrix: Tensor) -> Value:
    """ONNX has no such operator, so each column gathers its sources, padded to equally many."""
    entries = matrix.to_sparse_coo().t().coalesce()
    columns, rows = entries.indices().numpy()
    places = np.arange(len(columns)) - columns.searchsorted(columns)
    shape = matrix.shape[1], places.max(initial=0) + 1
    if _GATHER_COST * shape[1] > matrix.shape[0]:
        return x @ matrix
    sources, weights = np.zeros(shape, np.int32), np.zeros(shape, x.dtype)
    sources[columns, places], weights[columns, places] = rows, entries.values().numpy()
    return (x.take(sources, -1) * weights).reduce("Sum", -1)


def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
