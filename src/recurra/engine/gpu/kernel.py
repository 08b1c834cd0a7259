"""A plan on a GPU: chooses between the persistent kernel and replayed steps, and calls it."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recurra.engine.call import MOVING, Operands, Timeline
from recurra.engine.errors import CompileError
from recurra.engine.gpu.driver import Driver, Rows, is_capturing
from recurra.engine.gpu.layout import tape_columns
from recurra.engine.gpu.persistent import REGISTER_BYTES, held_weights
from recurra.engine.planning.plan import Plan, Product

ON_CHIP_BYTES = 384 << 10
"""The weights that one multiprocessor's registers and cache can hold."""
_LARGEST_SPARSE_MATRIX = 1 << 28  # it is multiplied as a dense one

# Microseconds, roughly, on an H100.
_LAUNCH = 2.5
_PERSISTENT_STEP = 0.3
_PERSISTENT_BYTE = 1 / (256 << 10)


class Kernel:
    """Safe to call from several threads and streams. Library products narrow to `factor_type`."""

    def __init__(
        self, plan: Plan, dtype: torch.dtype, device: torch.device, factor_type: torch.dtype
    ) -> None:
        for weight in plan.weights:
            if weight.entries and len(weight.rows) * len(weight.columns) > _LARGEST_SPARSE_MATRIX:
                raise CompileError("there are no GPU kernels for a sparse matrix of this size")
        self._dtype, self._device = dtype, device
        self._tape_width = tape_columns(plan).width
        self._most_persistent_rows = _most_persistent_rows(plan, dtype, device)
        self._driver = functools.cache(functools.partial(Driver, plan, dtype, device, factor_type))

    def prepare(self, timeline: Timeline) -> tuple[Rows, Tensor | None]:
        """For a forward pass and its backward pass: the rows, and the tape."""
        steps, batch_size, lengths = timeline[:3]
        lists = None
        if lengths is not None:
            timeline.check_lengths()
            if is_capturing(self._device):
                raise CompileError("its lengths cannot be part of a CUDA graph")
            listed = torch.tensor([*lengths, *timeline.step_starts().tolist()], device="cpu")
            steps, lists = max(lengths), listed.to(self._device, non_blocking=True)
        size = steps * batch_size * self._tape_width
        tape = torch.empty(size, dtype=self._dtype, device=self._device) if size else None
        return Rows(timeline, steps, lists), tape

    def __call__(
        self, rows: Rows, operands: Operands, tape: Tensor | None, keys: Tensor | None = None
    ) -> None:
        """Fill the outputs, finals and sums."""
        device = self._device
        if device.type == "cuda" and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(rows, operands, tape, keys)
        if torch.is_grad_enabled():
            with torch.no_grad():
                return self(rows, operands, tape, keys)
        if keys is not None:
            if is_capturing(device):
                raise CompileError("its noise would be the same at every replay of a CUDA graph")
            keys = keys.to(device, non_blocking=True)
        is_persistent = rows.timeline.batch_size <= self._most_persistent_rows
        return self._driver(is_persistent, rows.timeline.packed).run(rows, operands, tape, keys)

    def freeze(
        self, timeline: Timeline, operands: Operands
    ) -> Callable[[Sequence[Tensor], Tensor | None], None]:
        """Run once, and return a function that runs again.

        It takes new dense tensors for the inputs, initials, outputs, finals and sums, in order.
        """
        rows = self.prepare(timeline)[0]

        def run_frozen(tensors: Sequence[Tensor], keys: Tensor | None) -> None:
            rest = iter(tensors)
            moving = {
                space: [next(rest).view(like.shape) for like in operands[space]] for space in MOVING
            }
            self(rows, {**operands, **moving}, None, keys)

        self(rows, operands, None, torch.zeros(timeline.steps, 2, dtype=torch.int32, device="cpu"))
        return run_frozen


def _most_persistent_rows(plan: Plan, dtype: torch.dtype, device: torch.device) -> int:
    """A multiprocessor holds few rows at a time, so a large batch takes several turns."""
    weights = held_weights(plan)
    if weights is None or (held := weights * dtype.itemsize) > ON_CHIP_BYTES:
        return 0
    at_once = min(max(REGISTER_BYTES // max(held, 1), 1), 8)
    if device.type == "cuda":
        at_once *= torch.cuda.get_device_properties(device).multi_processor_count
    launches = max(1 + 2 * sum(isinstance(stage, Product) for stage in plan.during), 3)
    return at_once * int(launches * _LAUNCH / (_PERSISTENT_STEP + held * _PERSISTENT_BYTE))
