"""Takes a pass through time in blocks, with the kernels of one layout."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.engine.call import SEQUENCES, Operands, Timeline, address_of
from recurra.engine.gpu import jit
from recurra.engine.gpu.launches import emit
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.replay import Replayer
from recurra.engine.gpu.workspace import Workspace
from recurra.engine.graph import Weight
from recurra.engine.planning.plan import Plan, Product

BLOCK_BYTES = 256 << 20
_MOST_REPLAYED_STEPS = 64


class Rows(NamedTuple):
    """A timeline, with its lists on the device."""

    timeline: Timeline
    longest: int
    lists: Tensor | None  # the lengths, then where each step of a packed sequence starts


class Driver:
    def __init__(
        self,
        plan: Plan,
        dtype: torch.dtype,
        device: torch.device,
        factor_type: torch.dtype,
        persistent: bool,
        packed: bool,
    ) -> None:
        self.device = device
        self.layout = Layout(
            plan, dtype, factor_type, persistent=persistent, packed_sequences=packed
        )
        self.launches = launches = emit(self.layout)
        self.launchers = {listing: jit.load(listing, device) for listing in launches.listings}
        every = *launches.before, *launches.during, *launches.after
        self.weights = {launch.weight for launch in every if isinstance(launch, Product)}
        self.sparse = {weight.shared for weight in plan.weights if weight.entries}

    def run(self, rows: Rows, operands: Operands, tape: Tensor | None, keys: Tensor | None) -> None:
        layout, timeline = self.layout, rows.timeline
        shared = operands["shared"] | {n: operands["shared"][n].to_dense() for n in self.sparse}
        weights = {weight: _block_of(shared[weight.shared], weight) for weight in self.weights}
        operands = {**operands, "shared": shared, "matrix": shared, "total": operands["sum"]}
        is_ragged = rows.lists is not None
        blank = [operands["sum"][total.number] for total in layout.scattered]
        if not rows.longest:
            blank = operands["sum"]
        if is_ragged and not timeline.packed:
            blank = [*blank, *operands["output"]]
        for tensor in blank:
            tensor.zero_()

        lists = address_of(rows.lists)
        starts = lists + 8 * timeline.batch_size if timeline.packed else 0
        header = (
            timeline.steps,
            int(timeline.reverse),
            lists,
            starts,
            address_of(tape),
            address_of(keys),
        )
        if not rows.longest:
            for initial, final in zip(operands["initial"], operands["final"], strict=True):
                if final is not None:
                    final.copy_(initial)
        elif layout.persistent:
            self._run_persistent(rows, header, operands, weights)
        else:
            words, _alive = self._describe(operands, timeline.packed)
            replayer = self._replayer(timeline.batch_size)
            replayer.run(rows.longest, lambda *block: (*block, *header, *words), weights, operands)

    def _run_persistent(
        self,
        rows: Rows,
        header: tuple[int, ...],
        operands: dict[str, Any],
        weights: dict[Weight, Tensor],
    ) -> None:
        layout, batch_size = self.layout, rows.timeline.batch_size
        most = min(self._fitting_steps(batch_size), rows.longest)
        # No program writes a row past its length, and library products read every row.
        workspace = self._workspace(batch_size, most, cleared=rows.lists is not None)
        if layout.factor_type is not layout.dtype:
            weights = {weight: matrix.to(layout.factor_type) for weight, matrix in weights.items()}
        if layout.plan.carries:
            operands["final"] = [
                initial.new_empty(initial.shape) if final is None else final
                for initial, final in zip(operands["initial"], operands["final"], strict=True)
            ]
        firsts = range(0, rows.longest, most)[:: -1 if layout.plan.backward else 1]
        for number, first in enumerate(firsts):
            if number:
                operands["initial"] = [final.clone() for final in operands.get("final", ())]
                if rows.lists is not None:
                    workspace = self._workspace(batch_size, most, cleared=True)
            count = min(most, rows.longest - first)
            words, _alive = self._describe(operands, rows.timeline.packed)
            workspace.open_block((first, count, *header, *words))
            workspace.run(count, weights, operands["sum"], adds=number > 0)

    def _replayer(self, batch_size: int) -> Replayer:
        if is_capturing(self.device):  # the caller's graph then owns the memory and the launches
            return self.new_replayer(batch_size, captures=False)
        stream = torch.cuda.current_stream().cuda_stream if self.device.type == "cuda" else 0
        return _kept_replayer(self, batch_size, stream)

    def new_replayer(self, batch_size: int, captures: bool) -> Replayer:
        fitting = min(max(self._fitting_steps(batch_size) // 4, 2), _MOST_REPLAYED_STEPS)
        most = 1 << (fitting.bit_length() - 1)
        with torch.inference_mode(False):
            return Replayer(self._workspace(batch_size, most, cleared=False), most, captures)

    def _fitting_steps(self, batch_size: int) -> int:
        step_bytes = batch_size * self.layout.block.width * self.layout.dtype.itemsize
        return max(BLOCK_BYTES // max(step_bytes, 1), 1)

    def _workspace(self, batch_size: int, steps: int, cleared: bool) -> Workspace:
        layout, make = self.layout, torch.zeros if cleared else torch.empty
        size = layout.size(batch_size, steps)
        memory = factors = make(size, dtype=layout.dtype, device=self.device)
        if layout.factor_type is not layout.dtype:
            factors = make(size, dtype=layout.factor_type, device=self.device)
        return Workspace(layout, self.launches, self.launchers, batch_size, memory, factors)

    def _describe(self, operands: Operands, packed: bool) -> tuple[list[int], list[Tensor]]:
        """Each argument's three words, and the copies that must live while they are in use."""
        words: list[int] = []
        alive: list[Tensor] = []
        for space, number in self.layout.arguments:
            tensor = operands[space][number]
            if space in SEQUENCES:
                strides = tensor.stride()
                words += tensor.data_ptr(), strides[0], strides[0 if packed else 1]
            elif space == "matrix":
                words += tensor.data_ptr(), *tensor.stride()
            elif space in ("shared", "total"):
                alive.append(tensor := tensor.contiguous())
                words += tensor.data_ptr(), 0, 0
            else:
                words += tensor.data_ptr(), 0, tensor.stride(0)
        return words, alive


@functools.lru_cache(maxsize=32)
def _kept_replayer(driver: Driver, batch_size: int, stream: int) -> Replayer:
    return driver.new_replayer(batch_size, captures=driver.device.type == "cuda")


def _block_of(matrix: Tensor, weight: Weight) -> Tensor:
    down, across = matrix.stride()[:: -1 if weight.transposed else 1]
    first = matrix.storage_offset() + weight.rows.start * down + weight.columns.start * across
    return matrix.as_strided((len(weight.rows), len(weight.columns)), (down, across), first)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
