"""An ONNX graph, written as expressions."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor

from recurra.errors import RecurraError
from recurra.extras import require

OPSET, IR_VERSION = 18, 8
# A protocol buffer holds under 2 GiB.
MOST_BYTES = 2_000_000_000
END = np.iinfo(np.int64).max

Axes = Sequence[int | str]
"""A size for each fixed axis, and a name for each dynamic one."""


def _operator(kind: str, dtype: Any = None, *, swapped: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        pair = [self, self.like(other)]
        return self.graph.add(kind, *pair[:: -1 if swapped else 1], dtype=dtype).shaped(*self.row)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph.

    `row` is its shape after the dynamic axes. A result takes it from its first operand, so an
    operation that changes it is followed by `shaped`, if anything later needs to know.
    """

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]
    row: tuple[int, ...] = ()

    __add__, __sub__, __mul__ = _operator("Add"), _operator("Sub"), _operator("Mul")
    __truediv__, __matmul__ = _operator("Div"), _operator("MatMul")
    __rsub__, __rtruediv__ = _operator("Sub", swapped=True), _operator("Div", swapped=True)
    __lt__, __le__ = _operator("Less", bool), _operator("LessOrEqual", bool)
    __gt__, __ge__ = _operator("Greater", bool), _operator("GreaterOrEqual", bool)
    __and__, __or__, equals = _operator("And"), _operator("Or"), _operator("Equal", bool)
    at_least, at_most = _operator("Max"), _operator("Min")

    def __invert__(self) -> "Value":
        return self.op("Not")

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.add(kind, self, *others, **attributes)

    def like(self, other: Any) -> "Value":
        """`other` as a value. A number or an array gets this one's type."""
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def shaped(self, *row: int) -> "Value":
        return replace(self, row=row)

    def to(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.op("Cast", to=self.graph.type_code(dtype), dtype=dtype)

    def where(self, condition: "Value", other: Any) -> "Value":
        chosen = self.graph.add("Where", condition, self, self.like(other), dtype=self.dtype)
        return chosen.shaped(*self.row)

    def is_nan(self) -> "Value":
        return ~self.equals(self)

    def without_nan(self) -> "Value":
        return self.where(self.equals(self), 0)

    def clip(self, limit: float) -> "Value":
        return self.at_least(-limit).at_most(limit)

    def sizes(self, start: int, stop: int) -> "Value":
        return self.op("Shape", start=start, end=stop, dtype=np.int64).shaped()

    def size(self, axis: int) -> "Value":
        return self.sizes(axis, axis + 1).squeeze(0)

    def arange(self) -> "Value":
        """From 0 up to this number."""
        return self.graph.add("Range", 0, self, 1)

    def slice(self, axis: int, start: Any, stop: Any = END, step: int = 1) -> "Value":
        ends = (x.unsqueeze(0) if isinstance(x, Value) else [x] for x in (start, stop))
        return self.op("Slice", *ends, [axis], [step])

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """A 0 keeps the size of that axis."""
        return self.op("Reshape", list(shape))

    def unflatten(self, leading: "Value") -> "Value":
        """Split the one dynamic axis into several, of these sizes."""
        return self.op("Reshape", concatenate([leading, leading.like(self.row)], 0))

    def expand(self, leading: "Value", *row: int) -> "Value":
        return self.op("Expand", concatenate([leading, leading.like(row)], 0)).shaped(*row)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", list(axes)) if axes else self

    def squeeze(self, *axes: int) -> "Value":
        return self.op("Squeeze", list(axes))

    def permute(self, *order: int) -> "Value":
        return self.op("Transpose", perm=order)

    def swap_leading_axes(self) -> "Value":
        return self.permute(1, 0, *range(2, 2 + len(self.row)))

    def pad(self, axis: int, before: int, after: Any, filling: float = 0) -> "Value":
        pads: Any = [before, after]
        if isinstance(after, Value):
            pads = concatenate([after.like([before]), after.unsqueeze(0)], 0)
        return self.op("Pad", pads, self.like(filling), [axis])

    def reduce(self, kind: str, *axes: int) -> "Value":
        """`kind` is Sum, SumSquare, Mean, Max or Min."""
        return self.op(f"Reduce{kind}", list(axes), keepdims=0)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def join_features(parts: Sequence[Value]) -> Value:
    width = sum(part.row[-1] for part in parts)
    return concatenate(parts, -1).shaped(*parts[0].row[:-1], width)


class Graph:
    def __init__(self) -> None:
        self._onnx = require("onnx", "Exporting")
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: dict[Any, Any] = {}
        self._bytes, self._numbers = 0, count()

    def type_code(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def input(self, name: str, dtype: Any, *axes: int | str) -> Value:
        dynamic = max((at + 1 for at, axis in enumerate(axes) if isinstance(axis, str)), default=0)
        value = Value(self, name, np.dtype(dtype), tuple(map(int, axes[dynamic:])))
        self._inputs.append(self._declare(value, axes))
        return value

    def output(self, name: str, value: Value, *axes: int | str) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self._declare(replace(value, name=name), axes))

    def constant(self, data: Any, dtype: Any = None) -> Value:
        """Equal constants are stored once."""
        if isinstance(data, Tensor):
            self._require_room(data.numel() * data.element_size())
            data = data.detach().to_dense().numpy()
        array = np.asarray(data, dtype, order="C")
        key = array.dtype, array.shape, hashlib.sha256(array.data).digest()
        if key not in self._constants:
            self._require_room(array.nbytes)
            self._bytes += array.nbytes
            self._constants[key] = self._onnx.numpy_helper.from_array(array, self._name("constant"))
        return Value(self, self._constants[key].name, array.dtype, array.shape[1:])

    def add(self, kind: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Value:
        return self.add_several(kind, operands, 1, dtype=dtype, **attributes)[0]

    def add_several(
        self, kind: str, operands: Sequence[Any], results: int, dtype: Any = None, **attributes: Any
    ) -> list[Value]:
        """An operator. None leaves an operand out, and whatever is not a value is a constant."""
        values = [x if isinstance(x, Value | None) else self.constant(x) for x in operands]
        first = next(filter(None, values))
        made = [self._name(kind) for _ in range(results)]
        names = [value.name if value else "" for value in values]
        self._nodes.append(self._onnx.helper.make_node(kind, names, made, **attributes))
        return [Value(self, name, np.dtype(dtype or first.dtype), first.row) for name in made]

    def scan(
        self,
        step: Callable[[list[Value], list[Value]], list[Value]],
        states: Sequence[Value],
        sequences: Sequence[Value],
        *,
        reverse: bool = False,
    ) -> list[Value]:
        """The final states, then the outputs. `step` gives the next states, then its outputs."""
        outer, self._nodes = self._nodes, []
        given = [replace(value, name=self._name("step")) for value in (*states, *sequences)]
        results: list[Value] = []
        for value in step(given[: len(states)], given[len(states) :]):
            # Each result must be made in the body, and have a name of its own.
            free = {node.output[0] for node in self._nodes} - {each.name for each in results}
            results.append(value if value.name in free else value.op("Identity"))
        inputs, outputs = ([self._declare(x, None) for x in part] for part in (given, results))
        body = self._onnx.helper.make_graph(_used(self._nodes, outputs)[0], "step", inputs, outputs)
        self._nodes = outer
        attributes = {"body": body, "num_scan_inputs": len(sequences)}
        if reverse:
            attributes["scan_input_directions"] = [1] * len(sequences)
        if reverse and len(results) > len(states):
            attributes["scan_output_directions"] = [1] * (len(results) - len(states))
        made = self.add_several("Scan", [*states, *sequences], len(results), **attributes)
        return [replace(like, name=each.name) for like, each in zip(results, made, strict=True)]

    def serialize(self, metadata: Mapping[str, Any]) -> bytes:
        """The file's content. Each entry of `metadata` is stored as JSON."""
        helper, (nodes, read) = self._onnx.helper, _used(self._nodes, self._outputs)
        constants = [constant for constant in self._constants.values() if constant.name in read]
        model = helper.make_model(
            helper.make_graph(nodes, "recurra", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="recurra",
        )
        helper.set_model_props(model, {key: json.dumps(each) for key, each in metadata.items()})
        return model.SerializeToString()

    def _name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"

    def _declare(self, value: Value, axes: Axes | None) -> Any:
        code = self.type_code(value.dtype)
        return self._onnx.helper.make_tensor_value_info(value.name, code, axes)

    def _require_room(self, size: int) -> None:
        if self._bytes + size > MOST_BYTES:
            raise RecurraError("Cannot export more than 2 GB of weights, sparse ones written out.")


def _used(nodes: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], set[str]]:
    """The nodes that the outputs depend on, and the names that those read."""
    kept, read = [], {output.name for output in outputs}
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            inner = (each for attribute in node.attribute for each in attribute.g.node)
            read.update(node.input, *(each.input for each in inner))
    return kept[::-1], read
