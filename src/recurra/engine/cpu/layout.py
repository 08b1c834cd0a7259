"""Where a kernel finds its arguments, and how it lays out its memory. Sizes count floats."""

from collections.abc import Sequence
from math import prod
from typing import Generic, NamedTuple, TypeVar

from recurra.engine.cpu.host import CACHE_LINE, LEVEL_2_CACHE, Target, round_up
from recurra.engine.cpu.overwriting import in_place
from recurra.engine.cpu.products import packed_panel_size
from recurra.engine.cpu.windows import suits_windows
from recurra.engine.graph import Weight
from recurra.engine.planning.plan import Buffer, Loop, Outer, Plan, Product, Stage

T = TypeVar("T")
_BLOCK_ROWS = 96  # enough to pay for streaming the weights, few enough to stay in the cache
_LARGEST_BUFFER_BYTES = 8 << 20
_SPARSE_COST = 4


class Header(NamedTuple, Generic[T]):
    """The first words of a kernel's argument. Three words follow for each of Layout.arguments."""

    workspace: T
    packed: T
    tape: T
    keys: T
    packs: T  # 0 when `packed` is up to date
    threads: T  # 1 to share the packing and the final sums among threads
    tasks: T
    team: T  # 1 to share each product among threads, in a single task
    groups: T  # a group is a set of rows that go through time together, longest first
    steps: T
    reverse: T
    group_starts: T
    tape_starts: T
    rows: T
    lengths: T
    time_starts: T  # for packed sequences, the first row of each step; else 0


class RowPlace(NamedTuple, Generic[T]):
    """What a task notes about each row of the current block."""

    time: T
    row: T
    step: T
    tape: T


class Region(NamedTuple):
    start: int
    stride: int  # from one row to the next


class Layout:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self._line = CACHE_LINE // target.float_bytes
        dense = [weight for weight in plan.weights if not weight.entries]
        self.windowed = [weight for weight in plan.weights if suits_windows(weight, target)]
        self.arguments = [
            *plan.buffers("input", "output", "output_grad", "context", "shared"),
            *(Buffer("matrix", number) for number in sorted({w.shared for w in dense})),
            *sorted({lists_of(weight) for weight in plan.weights if weight.entries}),
            *sorted(map(windows_of, self.windowed)),
            *(Buffer(space, n) for space in ("initial", "final") for n in range(len(plan.carries))),
            *(Buffer("sum", number) for number in range(len(plan.totals))),
        ]
        """Each comes as an address and two strides: of time and batch, or of a matrix's axes.

        A sparse matrix comes as the addresses of its three arrays.
        """

        self.packed: dict[Weight, int] = {}
        self.packed_size = 0
        for weight in dense:
            self.packed[weight] = self.packed_size
            panels = round_up(len(weight.columns), target.panel) // target.panel
            self.packed_size += panels * packed_panel_size(target, len(weight.rows))

        self.tape: list[int] = []
        self.tape_stride = 0
        for size in plan.saved:
            self.tape.append(self._aligned(self.tape_stride, size))
            self.tape_stride = self.tape[-1] + size
        self.tape_stride = self._aligned(self.tape_stride, self.tape_stride)

        self.step_weights = _weight_count(plan, plan.during)
        """How many weights every step reads."""
        self.row_work = _weight_count(plan, plan.stages) + sum(
            4 * prod(stage.shape) * len(stage.instructions)
            for stage in plan.stages
            if isinstance(stage, Loop)
        )
        """About how many multiply-adds one step of one row is worth."""
        self.streams_weights = self.packed_size * target.float_bytes > LEVEL_2_CACHE // 2
        fitting = _LARGEST_BUFFER_BYTES // (plan.widest * target.float_bytes)
        self.block_rows = min(max(fitting, 1), _BLOCK_ROWS)
        """The most rows in a block, and so in a group. A backward pass reuses the groups."""
        self._lay_out_task()

    def takes_turns(self, carry: int) -> bool:
        """Whether a carry has two copies, one that a step reads and one that it writes."""
        return Buffer("next", carry) not in self.in_place

    def _lay_out_task(self) -> None:
        plan, self.task_size = self.plan, 0
        outers = {stage.total for stage in plan.stages if isinstance(stage, Outer)}
        loops = [stage for stage in plan.stages if isinstance(stage, Loop)]
        scattered = {s.target.buffer.number for loop in loops for s in loop.stores if s.target.pick}
        self.totals = [
            self._reserve(shape[0], self._padded(shape[1]))
            if number in outers
            else self._reserve(1, prod(shape))
            for number, shape in enumerate(plan.totals)
        ]
        self.total_shapes = [
            shape if number in outers else (1, prod(shape))
            for number, shape in enumerate(plan.totals)
        ]
        self.subtotals = {
            number: self._reserve(1, prod(shape))
            for number, shape in enumerate(plan.totals)
            if number not in outers | scattered
        }
        """Rows add up here for one block, which keeps the rounding error of long sums small."""
        self.cleared_size = self.task_size
        self.in_place = in_place(plan)
        self.carries = [
            self._reserve((1 + self.takes_turns(number)) * self.block_rows, self._padded(size))
            for number, size in enumerate(plan.carries)
        ]
        # A product of several vectors a row may write its last one's padding past the row's size.
        ragged = {
            s.target.buffer.number for s in plan.stages if isinstance(s, Product) and s.vectors > 1
        }
        self.scratch = [
            self.carries[self.in_place[Buffer("scratch", number)]]
            if Buffer("scratch", number) in self.in_place
            else self._reserve(
                self.block_rows, self._padded(scratch.size + self.target.lanes * (number in ragged))
            )
            for number, scratch in enumerate(plan.scratch)
        ]
        depth = max((len(weight.rows) for weight in plan.weights if weight.entries), default=0)
        self.side_by_side = self._reserve(depth, self.target.lanes)
        """Where several rows are transposed for a sparse product."""
        words = 8 // self.target.float_bytes
        self.places = self._reserve(self.block_rows, len(RowPlace._fields) * words)
        self.counts = self._reserve(self.block_rows, words)

    def _reserve(self, rows: int, stride: int) -> Region:
        region = Region(self.task_size, stride)
        self.task_size += round_up(rows * stride, self._line) + self._line
        return region

    def _aligned(self, offset: int, size: int) -> int:
        return round_up(offset, self.target.lanes) if size >= self.target.lanes else offset

    def _padded(self, size: int) -> int:
        """An odd number of cache lines, so that a column does not fall into a few cache sets."""
        lines = round_up(size, self._line) // self._line
        return (lines | 1 if lines > 2 else lines) * self._line


def lists_of(weight: Weight) -> Buffer:
    return Buffer("row lists" if weight.transposed else "column lists", weight.shared)


def windows_of(weight: Weight) -> Buffer:
    return Buffer("row windows" if weight.transposed else "column windows", weight.shared)


def weight_cost(weight: Weight) -> int:
    """In dense weights."""
    return _SPARSE_COST * weight.entries or len(weight.rows) * len(weight.columns)


def _weight_count(plan: Plan, stages: Sequence[Stage]) -> int:
    read = [weight_cost(s.weight) for s in stages if isinstance(s, Product)]
    return sum(read) + sum(prod(plan.totals[s.total]) for s in stages if isinstance(s, Outer))
