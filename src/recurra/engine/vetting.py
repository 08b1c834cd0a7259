"""Compares a GPU's kernels with the reference loop before their first use.

Cards, drivers and versions of Triton are too many to test beforehand.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.engine import tree
from recurra.engine.autograd import run_program
from recurra.engine.call import Call, Tensors
from recurra.engine.errors import CompileError
from recurra.engine.program import Program
from recurra.engine.reference import run_reference
from recurra.engine.tracing.probe import ordinary_autograd

_STEPS = 3
_TRIES = 3  # a spike that rounding tips the other way spoils one, and a broken kernel all
_TOLERANCE = 0.02  # of summed absolute errors, with room for TF32
_NARROW_TOLERANCE = 0.2
_MOST_KEPT = 4096
_passed: set[Any] = set()


def vet(program: Program, call: Call, tensors: Tensors[Tensor]) -> None:
    """Raise CompileError unless a few steps agree, with gradients, at this batch size."""
    key = program.trace.graph, program.target, call.timeline.batch_size, call.timeline.packed
    if key in _passed:
        return
    try:
        agrees = any(_try(program, call, tensors, seed) for seed in range(_TRIES))
    except (CompileError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # of Triton, a library or a capture
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise CompileError(f"a trial of its GPU kernels raised {reason}") from None
    if not agrees:
        raise CompileError("its GPU kernels do not give the reference loop's results on this card")
    if len(_passed) >= _MOST_KEPT:
        _passed.clear()
    _passed.add(key)


def _try(program: Program, call: Call, tensors: Tensors[Tensor], seed: int) -> bool:
    trace, target, timeline = program.trace, program.target, call.timeline
    shorter = timeline.batch_size // 2
    lengths = (_STEPS,) * (timeline.batch_size - shorter) + (_STEPS - 1,) * shorter
    brief = timeline._replace(steps=_STEPS, lengths=lengths)
    random = torch.Generator().manual_seed(seed)

    def uniform(shape: Sequence[int], like: Tensor) -> Tensor:
        """Integers are zeros, as for the trace. Few flags are set, since they may be resets."""
        numbers = torch.rand(shape, generator=random, device="cpu")
        return (numbers < 0.2 if like.dtype is torch.bool else numbers).to(like.device, like.dtype)

    with ordinary_autograd(trace.differentiable):
        given = tensors.map(lambda tensor: tensor.detach().clone())
        shapes = [brief.leading_shape() + x.shape[timeline.leading_axes :] for x in given.inputs]
        given.inputs = list(map(uniform, shapes, given.inputs))
        for copy, tensor in zip(given.all(), tensors.all(), strict=True):
            copy.requires_grad_(tensor.requires_grad and trace.differentiable)
        keys = torch.randint(2**31, (_STEPS, 2), generator=random, dtype=torch.int32, device="cpu")
        keys_if_noisy = keys if trace.noisy else None

        # Twice, since a CUDA graph is replayed only from the second run on.
        runs = [run_program(program, given, brief, keys_if_noisy) for _ in range(2)]
        runs.append(tree.leaves(run_reference(call._replace(timeline=brief).holding(given), keys)))
        seeds = [uniform(result.shape, result) for result in runs[0]]
        *found, expected = ([*run, *_gradients(run, seeds, given)] for run in runs)
    tolerance = _TOLERANCE if target.factor_type is target.dtype else _NARROW_TOLERANCE
    return all(_agree(each, expected, tolerance) for each in found)


def _gradients(
    results: Sequence[Tensor], seeds: Sequence[Tensor], given: Tensors[Tensor]
) -> Sequence[Tensor]:
    sources = [tensor for tensor in given.all() if tensor.requires_grad]
    pairs = zip(results, seeds, strict=True)
    terms = [(result * seed).sum() for result, seed in pairs if result.requires_grad]
    if not (terms and sources):
        return [torch.zeros_like(source) for source in sources]
    return torch.autograd.grad(torch.stack(terms).sum(), sources, materialize_grads=True)


def _agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """Where the loop itself gives no number, nothing is compared."""
    errors, sizes = [], []
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.detach().double(), theirs.detach().double()
        is_number = theirs.isfinite()
        errors.append(float((ours - theirs).where(is_number, 0).abs().sum()))
        sizes.append(float(theirs.where(is_number, 0).abs().sum()))
    floor = 1e-3 * max(sizes, default=0)  # a gradient that cancels has no relative error
    return all(e <= tolerance * max(size, floor) for e, size in zip(errors, sizes, strict=True))
