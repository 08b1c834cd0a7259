"""A program's run as one node of autograd's graph."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.engine import tree
from recurra.engine.call import PLAIN_TYPES, Tensors, Timeline
from recurra.engine.errors import CompileError, FallbackWarning
from recurra.engine.interception import outside_compiler
from recurra.engine.program import Program
from recurra.engine.reference import is_transformed, run_reference
from recurra.engine.vetting import vet


def run_program(
    program: Program, tensors: Tensors[Tensor], timeline: Timeline, keys: Tensor | None
) -> Sequence[Tensor]:
    """The outputs, then the final states."""
    if program.trace.differentiable:
        return _Scan.apply(program, timeline, keys, *tensors.all())
    return program.forward(tensors, timeline, keys)[0]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, timeline: Timeline, keys: Tensor | None, *flat: Tensor
    ) -> tuple[Tensor, ...]:
        results, rows, tape = program.forward(program.arrangement.refill(flat), timeline, keys)
        ctx.run = program, timeline, rows, [tensor.shape for tensor in flat]
        ctx.save_for_backward(keys, tape, *flat)
        ctx.set_materialize_grads(False)
        pairs = zip(results, program.trace.results, strict=True)
        ctx.mark_non_differentiable(*[x for x, result in pairs if not result.differentiable])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, *outside_compiler(_differentiate)(ctx, seeds)


def _differentiate(ctx: Any, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
    (program, timeline, rows, shapes), (keys, tape, *flat) = ctx.run, ctx.saved_tensors
    if [tensor.shape for tensor in flat] != shapes:  # assigning to .data escapes autograd's check
        raise RuntimeError("a tensor changed its shape between the forward and the backward pass")
    tensors = program.arrangement.refill(flat)
    if torch.is_grad_enabled() or is_transformed() or any(map(_is_wrapped, seeds)):
        return _differentiate_loop(program, tensors, timeline, keys, seeds)
    try:
        if program.target.emitter == "gpu":
            call = program.template._replace(timeline=timeline)
            vet(program, call, tensors, _unused_outputs(program, seeds))
        return program.backward(tensors, timeline, rows, tape, seeds)
    except CompileError as error:
        name = program.template.cell._get_name()
        message = f"the gradient of {name} runs on the slow reference loop: {error}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
        return _differentiate_loop(program, tensors, timeline, keys, seeds)


def _unused_outputs(program: Program, seeds: Sequence[Tensor | None]) -> tuple[int, ...]:
    pairs = enumerate(zip(program.trace.outputs, seeds, strict=False))
    return tuple(n for n, (output, seed) in pairs if output.differentiable and seed is None)


def _is_wrapped(seed: Tensor | None) -> bool:
    return seed is not None and (
        type(seed) not in PLAIN_TYPES or torch._C._functorch.is_legacy_batchedtensor(seed)
    )


def _differentiate_loop(
    program: Program,
    tensors: Tensors[Tensor],
    timeline: Timeline,
    keys: Tensor | None,
    seeds: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """A gradient that can itself be differentiated or vmapped, from the reference loop."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(program.trace.device.type, enabled=False):
        # New nodes, so that the gradient stops at them even if one feeds another.
        aliases = tensors.map(lambda tensor: tensor.view_as(tensor))
        call = program.template._replace(timeline=timeline).holding(aliases)
        results = tree.leaves(run_reference(call, keys))
    pairs = zip(results, seeds, strict=True)
    used = [(result, seed) for result, seed in pairs if seed is not None and result.requires_grad]
    if not used:
        return [None] * len(aliases.all())
    outputs, gradients = zip(*used, strict=True)
    sources = [alias for alias in aliases.all() if alias.requires_grad]
    found = iter(
        torch.autograd.grad(
            outputs, sources, gradients, create_graph=create_graph, allow_unused=True
        )
    )
    return [next(found) if alias.requires_grad else None for alias in aliases.all()]
