"""Compares a GPU's kernels with the reference loop before their first use.

Cards, drivers and versions of Triton are too many to test beforehand.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from recurra.engine import tree
from recurra.engine.call import SEQUENCES, Call, Operands, Tensors, Timeline, contiguous
from recurra.engine.errors import CompileError
from recurra.engine.program import Pass, Program
from recurra.engine.reference import run_reference
from recurra.engine.targets import Kernel, Target
from recurra.engine.tracing.probe import ordinary_autograd

_STEPS = 3
_TRIES = 3  # a spike that rounding tips the other way spoils one, and a broken kernel all
_TOLERANCE = 0.02  # of summed absolute errors, with room for TF32
_NARROW_TOLERANCE = 0.2
_MOST_KEPT = 4096
_passed: set[object] = set()


def vet(
    program: Program, call: Call, tensors: Tensors[Tensor], unused: tuple[int, ...] = ()
) -> None:
    """Raise CompileError unless a few steps agree, with gradients, at this batch size.

    The outputs that are `unused` get no gradient, which makes another backward kernel.
    """
    if program.target.emitter == "gpu":
        timeline = call.timeline
        key = program.trace.graph, program.target, timeline.batch_size, timeline.packed, unused
        _require(key, partial(_try, program, call, tensors, unused))


def vet_pass(scan: Pass, timeline: Timeline, operands: Operands, keys: Tensor | None) -> None:
    """An online rule's passes have no loop of their own, so the CPU's kernels stand in for it."""
    if scan.target.emitter == "gpu":
        key = scan.kernel, timeline.batch_size
        _require(key, partial(_try_pass, scan, timeline, operands, keys))


def _require(key: object, trial: Callable[[int], bool]) -> None:
    if key in _passed:
        return
    try:
        agrees = any(map(trial, range(_TRIES)))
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


def _try(
    program: Program, call: Call, tensors: Tensors[Tensor], unused: tuple[int, ...], seed: int
) -> bool:
    trace, target, timeline = program.trace, program.target, call.timeline
    shorter = timeline.batch_size // 2
    lengths = (_STEPS,) * (timeline.batch_size - shorter) + (_STEPS - 1,) * shorter
    brief = timeline._replace(steps=_STEPS, lengths=lengths)
    random = torch.Generator().manual_seed(seed)

    def uniform(shape: Sequence[int], like: Tensor) -> Tensor:
        """Integers are zeros, as for the trace. Few flags are set, since they may be resets."""
        numbers = torch.rand(shape, generator=random, device="cpu")
        return (numbers < 0.2 if like.dtype is torch.bool else numbers).to(like.device, like.dtype)

    with ordinary_autograd(trace.differentiable), torch.autocast(target.device.type, enabled=False):
        given = tensors.map(lambda tensor: tensor.detach().clone())
        shapes = [brief.leading_shape() + x.shape[timeline.leading_axes :] for x in given.inputs]
        given.inputs = list(map(uniform, shapes, given.inputs))
        for copy, tensor in zip(given.all(), tensors.all(), strict=True):
            copy.requires_grad_(tensor.requires_grad and trace.differentiable)
        keys = torch.randint(2**31, (_STEPS, 2), generator=random, dtype=torch.int32, device="cpu")
        results = tree.leaves(run_reference(call._replace(timeline=brief).holding(given), keys))
        seeds = [
            uniform(result.shape, result) if kind.differentiable and n not in unused else None
            for n, (result, kind) in enumerate(zip(results, trace.results, strict=True))
        ]
        expected = [*results, *_gradients(results, seeds, given)]
    # Twice, since a CUDA graph is replayed only from the second run on.
    found = [_run(program, given, brief, keys if trace.noisy else None, seeds) for _ in range(2)]
    tolerance = _TOLERANCE if target.factor_type is target.dtype else _NARROW_TOLERANCE
    return all(_agree(each, expected, tolerance) for each in found)


@torch.no_grad()
def _run(
    program: Program,
    given: Tensors[Tensor],
    timeline: Timeline,
    keys: Tensor | None,
    seeds: Sequence[Tensor | None],
) -> list[Tensor]:
    results, rows, tape = program.forward(given, timeline, keys)
    if not program.trace.differentiable:
        return results
    pairs = zip(given.all(), program.backward(given, timeline, rows, tape, seeds), strict=True)
    return results + [
        torch.zeros_like(source) if gradient is None else gradient
        for source, gradient in pairs
        if source.requires_grad
    ]


def _gradients(
    results: Sequence[Tensor], seeds: Sequence[Tensor | None], given: Tensors[Tensor]
) -> Sequence[Tensor]:
    sources = [tensor for tensor in given.all() if tensor.requires_grad]
    pairs = zip(results, seeds, strict=True)
    terms = [(x * seed).sum() for x, seed in pairs if seed is not None and x.requires_grad]
    if not (terms and sources):
        return [torch.zeros_like(source) for source in sources]
    return torch.autograd.grad(torch.stack(terms).sum(), sources, materialize_grads=True)


def _try_pass(
    scan: Pass, timeline: Timeline, operands: Operands, keys: Tensor | None, attempt: int
) -> bool:
    """On the call's own first steps; later attempts leave out the very first."""
    first = min(attempt, timeline.steps - 1)
    steps = min(_STEPS, timeline.steps - first)
    lengths = timeline.lengths and tuple(min(max(n - first, 0), steps) for n in timeline.lengths)
    brief = timeline._replace(steps=steps, lengths=lengths)
    written = "output", "final", "sum"

    def run(kernel: Kernel, device: torch.device) -> list[Tensor]:
        def moved(space: str, tensor: Tensor) -> Tensor:
            if space in SEQUENCES:
                tensor = tensor[first : first + steps]
            if space in written:
                return tensor.new_empty(tensor.shape, device=device)
            return contiguous(tensor.detach().to(device))

        own = {space: tree.map_tensors(partial(moved, space), x) for space, x in operands.items()}
        kernel(kernel.prepare(brief)[0], own, None, keys)
        return [tensor.cpu() for space in written for tensor in tree.leaves(own.get(space))]

    dtype, cpu = scan.target.dtype, torch.device("cpu")
    expected = run(Target("cpu", cpu, dtype, dtype).compile(scan.plan), cpu)
    return all(_agree(run(scan.kernel, scan.target.device), expected, _TOLERANCE) for _ in range(2))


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
