"""Runs one step on stand-in tensors, leaving no mark on the cell or on PyTorch's generator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.call import Call, Tensors
from recurra.engine.errors import CompileError
from recurra.engine.noise import CounterNoise
from recurra.engine.tracing.recorder import Recorder, Value, sparse_stand_in
from recurra.engine.tracing.snapshot import Snapshot
from recurra.engine.tracing.transcript import Transcript


@dataclass
class Recording:
    recorder: Recorder
    transcript: list[Any]
    given: Tensors[Value]
    output_structure: tree.Structure
    results: list[Value]  # the outputs, then the next state
    seeds: list[Value | None]  # each result's incoming gradient, where it has one
    gradients: Tensors[Value | None] | None
    noisy: bool


def record_step(
    call: Call, tensors: Tensors[Tensor], batch_size: int, *, probing: bool, gradients: bool
) -> Recording:
    """Record a step at `batch_size`: the call's own, or when `probing` a prime that marks it."""
    with ordinary_autograd(gradients):
        given = _stand_ins(call, tensors, batch_size, gradients)
        step_call = call.holding(given)
        recorder = Recorder(batch_size if probing else None)
        declared = given.map(recorder.declare)
        transcript, noise = (
            Transcript(recorder, given.parameters),
            CounterNoise(recorder.draw_uniform),
        )
        with _no_side_effects(step_call.cell), recorder, noise, transcript:
            output, state = call.step(
                step_call.cell,
                step_call.inputs,
                step_call.state,
                step_call.context,
                step_call.weights,
            )
            calls = transcript.calls.copy()
            outputs, output_structure = tree.flatten(output)
            results = [*outputs, *_checked_state(state, step_call.state)]
            seeds, found = (
                _differentiate(recorder, results, given) if gradients and probing else ([], None)
            )
        if any(tensor.requires_grad for tensor in recorder.foreign.values()) and gradients:
            raise CompileError(
                "the step uses a tensor that requires a gradient, but is not a parameter, buffer "
                "or attribute of the cell or of a registered submodule"
            )
    if any(result.shape[:1] != (batch_size,) for result in results):
        raise CompileError("the step returns a tensor whose first axis is not the batch")

    def name(tensor: Tensor | None) -> Value | None:
        return None if tensor is None else recorder.value_of(tensor)

    return Recording(
        recorder,
        calls,
        declared,
        output_structure,
        [recorder.value_of(result) for result in results],
        [name(seed) for seed in seeds],
        found.map(name) if found else None,
        noise.draws > 0,
    )


def _stand_ins(
    call: Call, tensors: Tensors[Tensor], batch_size: int, gradients: bool
) -> Tensors[Tensor]:
    def rows(tensor: Tensor, leading: int, tracked: bool) -> Tensor:
        shape = batch_size, *tensor.shape[leading:]
        return torch.zeros(
            shape, dtype=tensor.dtype, device=tensor.device, requires_grad=gradients and tracked
        )

    def copy(tensor: Tensor) -> Tensor:
        if tensor.layout != torch.strided:
            return sparse_stand_in(tensor)
        dense = tensor.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(tensor, nn.Parameter):  # a step may ask
            return nn.Parameter(dense, tensor.requires_grad)
        return dense.requires_grad_(tensor.requires_grad)

    return Tensors(
        [rows(x, call.timeline.leading_axes, x.requires_grad) for x in tensors.inputs],
        [rows(state, 1, state.is_floating_point()) for state in tensors.states],
        [rows(context, 1, context.requires_grad) for context in tensors.contexts],
        [copy(parameter) for parameter in tensors.parameters],
    )


def _checked_state(state: tree.Tree, previous: tree.Tree) -> list[Tensor]:
    (tensors, structure), (earlier, expected) = tree.flatten(state), tree.flatten(previous)
    if structure != expected:
        raise CompileError(
            "the step returns a state that is nested differently from the one it took"
        )
    for new, old in zip(tensors, earlier, strict=True):
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise CompileError(
                f"the step turns a state of {old.dtype} {list(old.shape[1:])} a row "
                f"into one of {new.dtype} {list(new.shape[1:])}"
            )
    return tensors


class _Seed(torch.autograd.Function):
    """A scalar whose gradients are given. Passing them to autograd.grad would import SymPy."""

    @staticmethod
    def forward(ctx: Any, seeds: list[Tensor], *results: Tensor) -> Tensor:
        ctx.seeds = seeds
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.seeds


def _differentiate(
    recorder: Recorder, results: Sequence[Tensor], given: Tensors[Tensor]
) -> tuple[list[Tensor | None], Tensors[Tensor | None]]:
    recorder.paused = True
    seeds = [r.new_zeros(r.shape) if r.requires_grad else None for r in results]
    live = [seed for seed in seeds if seed is not None]
    for seed in live:
        recorder.declare(seed)
    loss = _Seed.apply(live, *(result for result in results if result.requires_grad))
    one = torch.ones_like(loss)
    recorder.paused, recorder.backward = False, True
    sources = tuple(tensor for tensor in given.all() if tensor.requires_grad)
    # Not autograd.grad, which would hide a custom backward from the transcript.
    found = iter(
        torch.autograd.graph._engine_run_backward(
            (loss,), (one,), False, False, sources, allow_unreachable=True, accumulate_grad=False
        )
        if live and sources
        else ()
    )
    return seeds, given.map(lambda tensor: next(found, None) if tensor.requires_grad else None)


@contextmanager
def ordinary_autograd(gradients: bool) -> Iterator[None]:
    """Keep the caller's checkpointing, inference mode and anomaly checks out of the probe."""
    enabled = gradients or torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(enabled),
        torch.autograd.set_detect_anomaly(False),
        torch.autograd.set_multithreading_enabled(False),  # a GPU's backward has its own thread
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor),
    ):
        yield


@contextmanager
def _no_side_effects(cell: nn.Module) -> Iterator[None]:
    before = Snapshot(cell)
    if before.impurity:
        raise CompileError(f"the step uses {before.impurity}, which must run at every step")
    tensors = before.tensors()
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(
            f"the step raised {type(error).__name__} when traced: {error}"
        ) from error
    finally:
        replaced = any(new is not old for new, old in zip(before.tensors(), tensors, strict=True))
        changed = replaced or not before.holds()
        if changed:
            before.restore()
    if changed:
        raise CompileError("the step has a side effect: it sets an attribute, a global or an item")
