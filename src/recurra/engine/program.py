"""A trace with its kernels: turns a call's tensors into operands, forward and backward."""

import functools
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

import torch
from torch import Tensor

from recurra.engine.call import Call, Tensors, Timeline
from recurra.engine.errors import CompileError
from recurra.engine.graph import dense_strides
from recurra.engine.planning.plan import Plan
from recurra.engine.planning.scans import Scan, backward_scan, forward_scan
from recurra.engine.planning.schedule import schedule
from recurra.engine.planning.unused import without_outputs
from recurra.engine.targets import Kernel, Target
from recurra.engine.tracing.trace import Trace


@functools.lru_cache(maxsize=128)
def _compile(scan: Scan, target: Target) -> tuple[Plan, Kernel]:
    plan = schedule(scan)
    return plan, target.compile(plan)


class Pass:
    """One direction's kernel, and the parameter expressions that it reads."""

    def __init__(self, trace: Trace, scan: Scan, target: Target) -> None:
        self.plan, self.kernel = _compile(scan, target)
        read = {buffer.number for buffer in self.plan.buffers("shared")}
        self.prepare = trace.preparation(sorted(read | {w.shared for w in self.plan.weights}))
        self.target = target

    def operands(self, tensors: Tensors[Tensor], timeline: Timeline) -> dict[str, Any]:
        """Those that are made alike in both directions."""
        dtype = self.target.dtype
        return {
            "input": [as_rows(x, timeline.leading_axes, dtype) for x in tensors.inputs],
            "context": [as_rows(context, 1, dtype) for context in tensors.contexts],
            "shared": self.prepare(tensors.parameters),
            "sum": list(map(self.target.empty, self.plan.totals)),
        }


def _backward_pass(trace: Trace, target: Target, unused: tuple[int, ...]) -> Pass:
    return Pass(trace, without_outputs(backward_scan(trace.graph), unused), target)


class Program:
    def __init__(self, trace: Trace, call: Call, tensors: Tensors[Tensor]) -> None:
        self.trace = trace
        self.target = target = Target.of(trace.device, trace.dtype, call.autocast)
        self.backward_pass = functools.cache(functools.partial(_backward_pass, trace, target))
        """For the outputs that get no gradient."""
        self.template = call.holding(tensors.map(lambda _: torch.empty(0)))
        """The call as it was traced, without its tensors: the cell may change afterwards."""
        self.arrangement = tensors.map(lambda _: None)
        converts = any(result.dtype is not trace.dtype for result in trace.results)
        self.needs_checking = converts or bool(trace.graph.faults)

    @functools.cached_property
    def forward_pass(self) -> Pass:
        return Pass(self.trace, forward_scan(self.trace.graph), self.target)

    def forward_operands(
        self, forward: Pass, tensors: Tensors[Tensor], timeline: Timeline
    ) -> dict[str, Any]:
        leading, dtype = timeline.leading_shape(), self.trace.dtype
        operands = forward.operands(tensors, timeline)
        operands["initial"] = [as_rows(state, 1, dtype) for state in tensors.states]
        operands["final"] = list(map(_dense_like, operands["initial"]))
        operands["output"] = [self.target.empty(leading + y.row_shape) for y in self.trace.outputs]
        return operands

    def forward(
        self, tensors: Tensors[Tensor], timeline: Timeline, keys: Tensor | None
    ) -> tuple[list[Tensor], Any, Tensor | None]:
        """The outputs followed by the final states, and what the backward pass needs."""
        operands = self.forward_operands(self.forward_pass, tensors, timeline)
        kernel = self.forward_pass.kernel
        rows, tape = kernel.prepare(timeline)
        kernel(rows, operands, tape, keys)
        results = operands["output"] + operands["final"]
        if self.needs_checking:
            results = self.checked(results, operands["sum"])
        return results, rows, tape

    def checked(self, results: Sequence[Tensor], faults: Sequence[Tensor]) -> list[Tensor]:
        """The results in their own types, if the kernel's floats could hold them."""
        if any(fault.any() for fault in faults):
            raise CompileError("an index is out of range, or an integer is too large to be exact")
        pairs = zip(results, self.trace.results, strict=True)
        return [tensor.to(result.dtype) for tensor, result in pairs]

    def backward(
        self,
        tensors: Tensors[Tensor],
        timeline: Timeline,
        rows: Any,
        tape: Tensor | None,
        seeds: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """The gradient of each tensor, from those of the results."""
        graph, dtype, count = self.trace.graph, self.trace.dtype, len(self.trace.outputs)
        # PyTorch has zeros with no memory behind them.
        seeds = [None if seed is None or not seed.data_ptr() else seed for seed in seeds]
        output_grads = {
            number: as_rows(seed, timeline.leading_axes, dtype)
            for number, seed in enumerate(seeds[:count])
            if seed is not None
        }
        backward = self.backward_pass(tuple([n for n in range(count) if n not in output_grads]))
        operands = backward.operands(tensors, timeline)
        operands["output_grad"] = output_grads
        inputs = zip(tensors.inputs, graph.input_grads, strict=True)
        operands["output"] = [self.target.empty(x.shape) for x, needed in inputs if needed]

        contexts = zip(tensors.contexts, graph.context_grads, strict=True)
        carried = tensors.states + [context for context, needed in contexts if needed]
        operands["initial"] = initial = [
            self.target.zeros(like.shape) if seed is None else as_rows(seed, 1, dtype)
            for like, seed in zip_longest(carried, seeds[count:])
        ]
        operands["final"] = [
            _dense_like(carry) if like.requires_grad else None
            for like, carry in zip(carried, initial, strict=True)
        ]

        backward.kernel(rows, operands, tape)
        sequences, finals = iter(operands["output"]), iter(operands["final"])
        return [
            *[next(sequences) if needed else None for needed in graph.input_grads],
            *islice(finals, len(tensors.states)),
            *[next(finals) if needed else None for needed in graph.context_grads],
            *self.trace.parameter_gradients(tensors.parameters, operands["sum"]),
        ]


def _dense_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def as_rows(tensor: Tensor, leading: int, dtype: torch.dtype) -> Tensor:
    """The tensor in `dtype`, dense after its `leading` axes, copying as little as possible."""
    if tensor.dtype is not dtype or tensor.is_neg():
        tensor = tensor.to(dtype).resolve_neg()
    if tensor.is_contiguous() or tensor.stride()[leading:] == dense_strides(tensor.shape[leading:]):
        return tensor
    repeated = tuple(slice(None if stride else 1) for stride in tensor.stride()[:leading])
    return tensor[repeated].contiguous().expand(tensor.shape)
