"""The memory of one pass, and running a block of steps in it."""

from collections.abc import Mapping, Sequence
from math import prod

import torch
from torch import Tensor

from recurra.engine.gpu.jit import Launcher
from recurra.engine.gpu.launches import Generated, Launch, Launches
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.source import Listing
from recurra.engine.graph import Weight
from recurra.engine.planning.plan import Access, Outer


def multiply(result: Tensor, left: Tensor, right: Tensor, accumulate: bool) -> None:
    """result (+)= left @ right. Narrow factors are summed in the result's type."""
    wider = () if left.dtype is result.dtype else (result.dtype,)
    if accumulate:
        torch.addmm(result, left, right, *wider, out=result)
    else:
        torch.mm(left, right, *wider, out=result)


class Workspace:
    def __init__(
        self,
        layout: Layout,
        launches: Launches,
        launchers: Mapping[Listing, Launcher],
        batch_size: int,
        memory: Tensor,
        factors: Tensor,
    ) -> None:
        self.layout, self.launches, self.launchers = layout, launches, launchers
        self.batch_size, self.memory, self.factors = batch_size, memory, factors

    def open_block(self, words: Sequence[int]) -> None:
        """Fill in the table."""
        listing, programs = self.launches.opening
        unused = [0] * (len(listing.parameters) - 1 - len(words))
        self.launchers[listing](programs, self.memory, *words, *unused)

    def run(
        self, steps: int, weights: Mapping[Weight, Tensor], sums: Sequence[Tensor], adds: bool
    ) -> None:
        """Take a block of steps. With `adds`, the sums already hold those of earlier blocks."""
        layout, launches, rows = self.layout, self.launches, steps * self.batch_size
        work = [(launch, rows, 0, 0) for launch in launches.before]
        slots = range(1 if layout.persistent else steps)[:: -1 if layout.plan.backward else 1]
        for turn, slot in enumerate(slots):
            work += [(launch, self.batch_size, slot, turn & 1) for launch in launches.during]
        work += [(launch, rows, 0, 0) for launch in launches.after]
        for each in work:
            self._launch(*each, weights, sums, adds)
        for total in layout.added:
            size, target = prod(layout.plan.totals[total.number]), sums[total.number].view(-1)
            terms = self.view(Access(total, 0, (0, 1)), rows, size)
            if adds:
                target += terms.sum(0)
            else:
                torch.sum(terms, 0, out=target)

    def view(
        self,
        access: Access,
        rows: int,
        size: int,
        slot: int = 0,
        parity: int = 0,
        vectors: int = 1,
        narrow: bool = False,
    ) -> Tensor:
        """(rows, size), or (rows, vectors, size) if there are several."""
        layout, buffer = self.layout, access.buffer
        if buffer in layout.block.starts:
            columns, first = layout.block, layout.block_start(self.batch_size)
        else:
            columns, first, slot = layout.step, layout.head, parity * (buffer.space == "carry")
        first += slot * self.batch_size * columns.width + columns.starts[buffer] + access.offset
        memory = self.factors if narrow else self.memory
        if vectors == 1:
            return memory.as_strided((rows, size), (columns.width, 1), first)
        return memory.as_strided((rows, vectors, size), (columns.width, *access.strides), first)

    def _launch(
        self,
        launch: Launch,
        rows: int,
        slot: int,
        parity: int,
        weights: Mapping[Weight, Tensor],
        sums: Sequence[Tensor],
        adds: bool,
    ) -> None:
        if isinstance(launch, Generated):
            arguments = self.memory, self.factors, self.batch_size, slot, parity
            self.launchers[launch.listing](rows * launch.programs, *arguments)
        elif isinstance(launch, Outer):
            height, width = self.layout.plan.totals[launch.total]
            left = self._factor(launch.vectors, launch.left, rows, height)
            right = self._factor(launch.vectors, launch.right, rows, width)
            multiply(sums[launch.total], left.t(), right, adds)
        else:
            weight = weights[launch.weight]
            depth, width = weight.shape
            source = self._factor(launch.vectors, launch.source, rows, depth, slot, parity)
            target = self.view(launch.target, rows, width, slot, parity, launch.vectors)
            result = target if launch.vectors == 1 else target.new_empty(len(source), width)
            multiply(result, source, weight, False)
            if result is not target:
                target.copy_(result.view(target.shape))

    def _factor(
        self, vectors: int, access: Access, rows: int, size: int, slot: int = 0, parity: int = 0
    ) -> Tensor:
        narrow = access.buffer in self.layout.narrowed
        factor = self.view(access, rows, size, slot, parity, vectors, narrow)
        if factor.dtype is not self.layout.factor_type:
            factor = factor.to(self.layout.factor_type)
        return factor if vectors == 1 else factor.flatten(0, 1)
