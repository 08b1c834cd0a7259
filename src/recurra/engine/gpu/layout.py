"""Where a pass keeps its values. Sizes count floats.

A workspace holds, in order: a table of the call's addresses and sizes, packed weights, two rows
of the step matrix for each sequence, and a row of the block matrix for each step of each sequence.
Kernels find the caller's tensors through the table, so that a captured graph serves any call.
"""

from itertools import accumulate
from math import prod
from typing import Generic, NamedTuple, TypeVar

import torch

from recurra.engine.gpu.tiles import Tile, cut_into_tiles
from recurra.engine.planning.plan import Buffer, Loop, Outer, Plan, Product

T = TypeVar("T")
_ALIGNMENT = 32
_TRITON_TYPES = {torch.float32: "fp32", torch.float64: "fp64", torch.bfloat16: "bf16"}


class Header(NamedTuple, Generic[T]):
    """The table's first words. Three follow for each of Layout.arguments."""

    first: T  # the block's earliest step
    taken: T  # how many steps it has
    steps: T
    reverse: T
    lengths: T  # 0 when every row has all the steps
    time_starts: T  # for packed sequences, the first row of each step; else 0
    tape: T
    keys: T


class Columns(NamedTuple):
    """A matrix whose every row holds some buffers side by side."""

    starts: dict[Buffer, int]
    width: int

    @classmethod
    def of(cls, sizes: dict[Buffer, int]) -> "Columns":
        starts, width = {}, 0
        for buffer, size in sizes.items():
            starts[buffer] = _aligned(width) if size >= 8 else width
            width = starts[buffer] + size
        return cls(starts, _aligned(width))


def tape_columns(plan: Plan) -> Columns:
    return Columns.of({Buffer("saved", n): size for n, size in enumerate(plan.saved)})


class Layout:
    def __init__(
        self,
        plan: Plan,
        dtype: torch.dtype,
        factor_type: torch.dtype,
        *,
        persistent: bool,
        packed_sequences: bool,
    ) -> None:
        self.plan, self.persistent, self.packed_sequences = plan, persistent, packed_sequences
        self.dtype, self.factor_type = dtype, factor_type
        self.float = f"tl.{str(dtype).removeprefix('torch.')}"
        self.parameters = (
            ("memory", f"*{_TRITON_TYPES[dtype]}"),
            ("factors", f"*{_TRITON_TYPES[factor_type]}"),
            *((name, "i32") for name in ("batch", "slot", "parity")),
        )
        """Of every kernel that runs stages. `factors` is laid out like `memory`."""

        loops = [stage for stage in plan.stages if isinstance(stage, Loop)]
        self.scattered = sorted({s.target.buffer for x in loops for s in x.stores if s.target.pick})
        self.added = [total for total in plan.buffers("total") if total not in self.scattered]
        """Each step writes its term of these to the block matrix, where they are summed."""
        self.tiles: dict[Product, list[Tile]] = {
            stage: cut_into_tiles(plan, stage)
            for stage in plan.during
            if persistent and isinstance(stage, Product)
        }
        tiles = list(dict.fromkeys(tile for tiles in self.tiles.values() for tile in tiles))
        carries = range(len(plan.carries) * persistent)
        self.arguments = [
            *plan.buffers("input", "output", "output_grad", "context", "shared"),
            *self.scattered,
            *(Buffer("matrix", n) for n in sorted({tile.weight.shared for tile in tiles})),
            *(Buffer(end, number) for end in ("initial", "final") for number in carries),
        ]
        """Each comes as an address and two strides: of time and batch, or of a matrix's axes."""
        self.words = len(Header._fields) + 3 * len(self.arguments)

        table = _aligned(self.words * 8 // dtype.itemsize)
        *starts, self.head = accumulate((_aligned(tile.size) for tile in tiles), initial=table)
        self.packed = dict(zip(tiles, starts, strict=True))
        self.tape = tape_columns(plan)
        scratch = {Buffer("scratch", n): each for n, each in enumerate(plan.scratch)}
        self.block = Columns.of(
            {total: prod(plan.totals[total.number]) for total in self.added}
            | {buffer: each.size for buffer, each in scratch.items() if each.whole_block}
        )
        stepwise = {Buffer("carry", n): size for n, size in enumerate(plan.carries)}
        stepwise |= {buffer: each.size for buffer, each in scratch.items() if not each.whole_block}
        self.step = Columns.of({} if persistent else stepwise)
        self.narrowed = _factors(plan, persistent) if factor_type is not dtype else set()
        """Loops write these to `factors` too."""

    def word_of(self, argument: Buffer) -> int:
        """The first of its three in the table."""
        return len(Header._fields) + 3 * self.arguments.index(argument)

    def block_start(self, batch_size: int) -> int:
        return self.head + 2 * batch_size * self.step.width

    def size(self, batch_size: int, steps: int) -> int:
        return self.block_start(batch_size) + steps * batch_size * self.block.width


def _factors(plan: Plan, persistent: bool) -> set[Buffer]:
    """The buffers that loops write and library products read."""
    stages = (*plan.before, *plan.after) if persistent else plan.stages
    read = {stage.source.buffer for stage in stages if isinstance(stage, Product)}
    read |= {x.buffer for s in stages if isinstance(s, Outer) for x in (s.left, s.right)}
    return read - {stage.target.buffer for stage in stages if isinstance(stage, Product)}


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
