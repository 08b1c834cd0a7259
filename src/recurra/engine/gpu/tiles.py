"""Cuts a recurrent product into the tiles that a persistent kernel holds.

A tile's rows are what one store wrote and its columns are what one load reads, such as a gate, so
that values pass between stages in registers.
"""

from collections.abc import Iterable
from itertools import pairwise
from math import prod
from typing import NamedTuple

from recurra.engine.gpu.source import power_of_two
from recurra.engine.graph import Weight
from recurra.engine.planning.plan import Access, Buffer, Loop, Plan, Product

_MOST_PARTS = 8
_LARGEST_TILE = 1 << 14  # so that part of a larger matrix can stay in registers
RUN = 4  # the floats of one vector load


class Tile(NamedTuple):
    """Weights packed as (runs, columns, run), padded with zeros.

    A thread loads a run of one column's rows, and its neighbours the next columns. Each sum then
    ends in the thread that does that column's elementwise work.
    """

    weight: Weight
    first_row: int  # within the product
    first_column: int

    @property
    def shape(self) -> tuple[int, int, int]:
        depth = power_of_two(len(self.weight.rows))
        run = min(depth, RUN)
        return depth // run, power_of_two(len(self.weight.columns)), run

    @property
    def span(self) -> tuple[int, int]:
        """The first of its columns, and their number."""
        return self.first_column, len(self.weight.columns)

    @property
    def size(self) -> int:
        return prod(self.shape)


def cut_into_tiles(plan: Plan, product: Product) -> list[Tile]:
    weight, source, target = product.weight, product.source, product.target
    loops = [stage for stage in plan.during if isinstance(stage, Loop)]
    is_carry = source.buffer.space == "carry"
    written = Buffer("next", source.buffer.number) if is_carry else source.buffer
    stores = [(s.target, x) for x in loops for s in x.stores if s.target.buffer == written]
    loads = [(access, x) for x in loops for access in x.loads if access.buffer == target.buffer]
    tiles = []
    for left, right in _parts(loads, target.offset, len(weight.columns)):
        depth = max(_LARGEST_TILE // power_of_two(right - left), RUN)
        for first, bottom in _parts(stores, source.offset, len(weight.rows)):
            for top in range(first, bottom, depth):
                rows, columns = weight.rows[top:bottom][:depth], weight.columns[left:right]
                tiles.append(Tile(weight._replace(rows=rows, columns=columns), top, left))
    return tiles


def _parts(accesses: Iterable[tuple[Access, Loop]], start: int, size: int) -> list[tuple[int, int]]:
    """A span cut where the accesses end, if they are a few runs. Else the whole."""
    cuts = {0, size}
    for access, loop in accesses:
        if access.strides != (1,):
            return [(0, size)]
        ends = access.offset - start, access.offset - start + loop.shape[0]
        cuts.update(end for end in ends if 0 < end < size)
    return list(pairwise(sorted(cuts))) if len(cuts) <= _MOST_PARTS + 1 else [(0, size)]
