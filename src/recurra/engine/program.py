"""A trace with its kernels: runs a call forward and backward, as one node of autograd's graph."""

import functools
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

import torch
from torch import Tensor

from recurra.engine import noise, tree
from recurra.engine.call import PLAIN_TYPES, Call, Tensors, Timeline
from recurra.engine.cpu import Kernel, new_sequence
from recurra.engine.errors import CompileError
from recurra.engine.graph import StepGraph, dense_strides
from recurra.engine.planning.plan import Plan
from recurra.engine.planning.scans import backward_scan, forward_scan
from recurra.engine.planning.schedule import schedule
from recurra.engine.reference import is_transformed, run_reference
from recurra.engine.tracing.trace import Trace

OUT_OF_RANGE = "an index is out of range, or an integer is too large for the kernel to hold exactly"


@functools.lru_cache(maxsize=128)
def _compile(graph: StepGraph, backward: bool, dtype: torch.dtype) -> tuple[Plan, Kernel]:
    plan = schedule(backward_scan(graph) if backward else forward_scan(graph))
    return plan, Kernel(plan, dtype)


class Pass:
    """One direction's kernel, and the parameter expressions that it reads."""

    def __init__(self, trace: Trace, backward: bool) -> None:
        self.plan, self.kernel = _compile(trace.graph, backward, trace.dtype)
        read = {buffer.number for buffer in self.plan.buffers("shared")}
        self._prepare = trace.preparation(sorted(read | {w.shared for w in self.plan.weights}))
        self._dtype = trace.dtype
        # Never written, so they take up no memory; empty_like is the quickest way to allocate.
        self._sums = [
            torch.empty(shape, dtype=trace.dtype, device="cpu") for shape in self.plan.totals
        ]

    def operands(self, tensors: Tensors[Tensor], timeline: Timeline) -> dict[str, Any]:
        """Those that are made alike in both directions."""
        dtype = self._dtype
        return {
            "input": [as_rows(x, timeline.leading_axes, dtype) for x in tensors.inputs],
            "context": [as_rows(context, 1, dtype) for context in tensors.contexts],
            "shared": self._prepare(tensors.parameters),
            "sum": list(map(torch.empty_like, self._sums)),
        }


class Program:
    def __init__(self, trace: Trace, call: Call, tensors: Tensors[Tensor]) -> None:
        self.trace = trace
        self.forward_pass = Pass(trace, backward=False)
        # The cell as it was traced, without its tensors: it may change before the backward pass.
        self._template = call.holding(tensors.map(lambda _: torch.empty(0)))
        self.is_plain = not trace.graph.faults and all(
            r.dtype is trace.dtype for r in trace.results
        )
        self.arrangement = tensors.map(lambda _: None)

    @functools.cached_property
    def backward_pass(self) -> Pass:
        return Pass(self.trace, backward=True)

    def __call__(self, tensors: Tensors[Tensor], timeline: Timeline) -> Sequence[Tensor]:
        """The outputs, then the final states."""
        keys = noise.draw_keys(timeline.steps) if self.trace.noisy else None
        if self.trace.differentiable:
            return _Differentiable.apply(self, timeline, keys, *tensors.all())
        return self.forward(tensors, timeline, keys)[0]

    def forward_operands(self, tensors: Tensors[Tensor], timeline: Timeline) -> dict[str, Any]:
        operands = self.forward_pass.operands(tensors, timeline)
        operands["initial"] = [as_rows(state, 1, self.trace.dtype) for state in tensors.states]
        operands["final"] = list(map(_dense_like, operands["initial"]))
        leading, dtype = timeline.leading_shape(), self.trace.dtype
        operands["output"] = [
            new_sequence(leading + y.row_shape, dtype) for y in self.trace.outputs
        ]
        return operands

    def forward(
        self, tensors: Tensors[Tensor], timeline: Timeline, keys: Tensor | None
    ) -> tuple[list[Tensor], Tensor | None]:
        operands = self.forward_operands(tensors, timeline)
        tape = self.forward_pass.kernel(timeline, operands, keys)
        results = operands["output"] + operands["final"]
        return results if self.is_plain else self.checked_results(results, operands["sum"]), tape

    def checked_results(self, results: Sequence[Tensor], faults: Sequence[Tensor]) -> list[Tensor]:
        if any(fault.any() for fault in faults):
            raise CompileError(OUT_OF_RANGE)
        return [
            tensor if tensor.dtype is result.dtype else tensor.to(result.dtype)
            for tensor, result in zip(results, self.trace.results, strict=True)
        ]

    def backward(
        self,
        tensors: Tensors[Tensor],
        timeline: Timeline,
        tape: Tensor | None,
        seeds: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        trace, graph = self.trace, self.trace.graph
        dtype, count = trace.dtype, len(trace.outputs)
        leading = timeline.leading_shape()

        def seed_or_zeros(seed: Tensor | None, shape: tuple[int, ...], axes: int) -> Tensor:
            if seed is None or not seed.data_ptr():  # PyTorch has zeros with no memory behind them
                return _zeros(shape, axes, dtype)
            return as_rows(seed, axes, dtype)

        carries = [
            seed_or_zeros(s, state.shape, 1)
            for s, state in zip(seeds[count:], tensors.states, strict=True)
        ]
        carries += [
            seed_or_zeros(None, c.shape, 1)
            for c, g in zip(tensors.contexts, graph.context_grads, strict=True)
            if g
        ]
        operands = self.backward_pass.operands(tensors, timeline)
        wanted = [state.requires_grad for state in tensors.states]
        operands["initial"] = carries
        operands["final"] = [
            _dense_like(carry) if is_wanted else None
            for carry, is_wanted in zip_longest(carries, wanted, fillvalue=True)
        ]
        operands["output_grad"] = [
            seed_or_zeros(seed, (*leading, *output.row_shape), len(leading))
            for seed, output in zip(seeds, trace.outputs, strict=False)
        ]
        operands["output"] = [
            new_sequence(x.shape, dtype)
            for x, g in zip(tensors.inputs, graph.input_grads, strict=True)
            if g
        ]
        self.backward_pass.kernel(timeline, operands, None, tape)
        sequences, finals = iter(operands["output"]), iter(operands["final"])
        return [
            *(next(sequences) if gradient else None for gradient in graph.input_grads),
            *islice(finals, len(wanted)),
            *(next(finals) if gradient else None for gradient in graph.context_grads),
            *trace.parameter_gradients(tensors.parameters, operands["sum"]),
        ]

    def reference_backward(
        self,
        tensors: Tensors[Tensor],
        timeline: Timeline,
        keys: Tensor | None,
        seeds: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """A gradient that can itself be differentiated or vmapped, by running the loop again."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # New nodes, so that the gradient stops at them even if one feeds another.
            aliases = tensors.map(lambda tensor: tensor.view_as(tensor))
            results = tree.leaves(
                run_reference(self._template._replace(timeline=timeline).holding(aliases), keys)
            )
        pairs = [
            (r, seed)
            for r, seed in zip(results, seeds, strict=True)
            if seed is not None and r.requires_grad
        ]
        sources = [alias for alias in aliases.all() if alias.requires_grad]
        found = iter(
            torch.autograd.grad(
                [r for r, _ in pairs],
                sources,
                [s for _, s in pairs],
                create_graph=create_graph,
                allow_unused=True,
            )
            if pairs
            else ()
        )
        return [next(found, None) if alias.requires_grad else None for alias in aliases.all()]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, timeline: Timeline, keys: Tensor | None, *flat: Tensor
    ) -> tuple[Tensor, ...]:
        results, tape = program.forward(program.arrangement.refill(flat), timeline, keys)
        ctx.program, ctx.timeline = program, timeline
        ctx.save_for_backward(keys, tape, *flat)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(
                tensor
                for tensor, result in zip(results, program.trace.results, strict=True)
                if not result.differentiable
            )
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        program, (keys, tape, *flat) = ctx.program, ctx.saved_tensors
        tensors = program.arrangement.refill(flat)
        if torch.is_grad_enabled() or is_transformed() or any(map(_is_exotic, seeds)):
            return None, None, None, *program.reference_backward(tensors, ctx.timeline, keys, seeds)
        return None, None, None, *program.backward(tensors, ctx.timeline, tape, seeds)


def _is_exotic(seed: Tensor | None) -> bool:
    return seed is not None and (
        type(seed) not in PLAIN_TYPES or torch._C._functorch.is_legacy_batchedtensor(seed)
    )


@functools.lru_cache(maxsize=64)
def _zeros(shape: tuple[int, ...], leading: int, dtype: torch.dtype) -> Tensor:
    """One row of zeros, repeated. Kernels only read it."""
    return torch.zeros(shape[leading:], dtype=dtype, device="cpu").expand(shape)


def _dense_like(tensor: Any) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def as_rows(tensor: Tensor, leading: int, dtype: torch.dtype) -> Tensor:
    """The tensor in `dtype`, dense after its `leading` axes, copying as little as possible."""
    if tensor.dtype is not dtype or tensor.is_neg():
        tensor = tensor.to(dtype).resolve_neg()
    if tensor.is_contiguous() or tensor.stride()[leading:] == dense_strides(tensor.shape[leading:]):
        return tensor
    repeated = tuple(slice(None if stride else 1) for stride in tensor.stride()[:leading])
    return tensor[repeated].contiguous().expand(tensor.shape)
