"""The kernel that takes a row through a block of steps, with its state and weights on the chip.

Rows never wait for each other. A step is bound by latency, so whatever it reads from memory is
asked for during the step before.
"""

from itertools import groupby, zip_longest
from operator import attrgetter

from recurra.engine.gpu.frame import Frame
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.loops import Elements, Memory
from recurra.engine.gpu.registers import Region
from recurra.engine.gpu.rows import LARGEST_ROW, Row, fits_a_program, read_by_others, room
from recurra.engine.gpu.source import Listing, Source, power_of_two
from recurra.engine.gpu.tiles import Tile, cut_into_tiles
from recurra.engine.graph import Shape
from recurra.engine.planning.plan import Access, Buffer, Loop, Plan, Product

REGISTER_BYTES = 128 << 10
"""Of weights, in one multiprocessor's registers. The rest are read from its cache at each step."""


def held_weights(plan: Plan) -> int | None:
    """How many weights, with padding, a program would read at each step. None if it cannot run."""
    count = 0
    for stage in plan.during:
        if isinstance(stage, Product) and stage.vectors == 1:
            tiles = cut_into_tiles(plan, stage)
            count += sum(tile.size for tile in tiles)
            if max(len(stage.weight.rows), len(stage.weight.columns)) > LARGEST_ROW:
                return None
        elif not fits_a_program(stage):
            return None
    return count


def emit_persistent(layout: Layout) -> Listing:
    return _Persistent(layout).emit()


class _Persistent:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.plan = layout, layout.plan
        self.frame = frame = Frame(layout, "tl.program_id(0)")
        self.source, header = frame.source, frame.header
        left = f"tl.maximum({frame.length} - {header.first}, 0)"
        self.count = self.source.fixed(f"tl.minimum({left}, {header.taken}).to(tl.int32)")
        self.outside = Memory(frame, None, None)
        self.early: dict[tuple[Buffer, Region], tuple[str, str]] = {}
        """For each load, the variables that hold this step's value and the next one's."""
        self.warps = _warps(layout)
        self.spare_registers = REGISTER_BYTES // layout.dtype.itemsize

    def emit(self) -> Listing:
        frame, source = self.frame, self.source
        loops = [stage for stage in self.plan.during if isinstance(stage, Loop)]
        carries = {
            (store.target.buffer.number, Region.of(store.target, loop.shape)): ""
            for loop in loops
            for store in loop.stores
            if store.target.buffer.space == "next"
        }
        for number, region in carries:
            initial = self._load(self.outside, Buffer("initial", number), region)
            carries[number, region] = source.before_loops(initial)

        first = frame.place(source.fixed(self._slot("0")), is_fixed=True)
        self.first = Memory(frame, first, frame.exists(first))
        with source.block(f"for turn in range({self.count})"):
            later = source.let(self._slot(f"tl.minimum(turn + 1, {self.count} - 1)"))
            self.later = Memory(frame, frame.place(later, is_fixed=False), None)
            self.requests = source.bookmark()
            now = Memory(frame, frame.place(source.let(self._slot("turn")), is_fixed=False), None)
            row = Row(now, self._fetch, read_by_others(self.plan.stages, self.plan.during))
            for (number, region), variable in carries.items():
                row.registers.hold(Buffer("carry", number), region, source.let(variable))
            for stage in self.plan.during:
                if isinstance(stage, Loop):
                    row.run(stage)
                elif isinstance(stage, Product):
                    self._multiply(row, stage)
            for (number, region), variable in carries.items():
                value = row.read(region.access(Buffer("next", number)), region.shape)
                source.line(f"{variable} = {value}")
            for variable, following in self.early.values():
                source.line(f"{variable} = {following}")

        for (number, region), variable in carries.items():
            elements = Elements.whole(source, region.shape)
            self.outside.store(region.access(Buffer("final", number)), elements, variable, None)
        return frame.listing("persistent", self.warps)

    def _slot(self, turn: str) -> str:
        return f"tl.maximum({self.count} - 1 - {turn}, 0)" if self.plan.backward else turn

    def _load(self, memory: Memory, buffer: Buffer, region: Region) -> str:
        return memory.load(region.access(buffer), Elements.whole(self.source, region.shape))

    def _fetch(self, buffer: Buffer, region: Region) -> str:
        source = self.source
        if buffer.space in ("shared", "context"):
            return source.fixed(self._load(self.outside, buffer, region))
        if (buffer, region) not in self.early:
            variable = source.before_loops(self._load(self.first, buffer, region))
            following = source.let(self._load(self.later, buffer, region), self.requests)
            self.early[buffer, region] = variable, following
        return source.let(self.early[buffer, region][0])

    def _multiply(self, row: Row, product: Product) -> None:
        """Threads beyond the number of columns form further groups, which share out the rows."""
        source = self.source
        partials: dict[Shape, dict[tuple[int, int], list[str]]] = {}  # by (groups, columns)
        for span, tiles in groupby(self.layout.tiles[product], attrgetter("span")):
            terms: dict[Shape, list[str]] = {}
            for tile in tiles:
                runs, columns, run = tile.shape
                groups = min(max(32 * self.warps // columns, 1), runs)
                shape = runs // groups, groups, columns, run
                weights, factor = (
                    self._weights(tile, shape),
                    self._factor(row, product, tile, shape),
                )
                term = source.let(f"tl.sum({weights} * {factor}, 0)")
                terms.setdefault(shape[1:], []).append(term)
            for size, alike in terms.items():
                partial = f"tl.sum({' + '.join(alike)}, 2)"
                partials.setdefault(size[:2], {}).setdefault(span, []).append(partial)

        sums: dict[tuple[int, int], list[str]] = {}
        for by_span in partials.values():
            values = [source.let(" + ".join(parts)) for parts in by_span.values()]
            for span, value in zip(by_span, _sum_together(source, values), strict=True):
                sums.setdefault(span, []).append(value)
        for span, parts in sums.items():
            (target, size), value = _span(product.target, *span), " + ".join(parts)
            row.write(target, size, source.let(value if size else f"tl.sum({value}, 0)"))

    def _factor(self, row: Row, product: Product, tile: Tile, shape: Shape) -> str:
        access, span = _span(product.source, tile.first_row, len(tile.weight.rows))
        value = row.read(access, span)
        if mask := Elements.whole(self.source, span).mask():
            value = f"tl.where({mask}, {value}, 0)"
        turns, groups, _, run = shape
        return f"tl.reshape({value}, [{turns}, {groups}, {run}])[:, :, None, :]" if span else value

    def _weights(self, tile: Tile, shape: Shape) -> str:
        # Two axes leave Triton no choice in how to deal the elements out to threads.
        run = shape[-1]
        elements = Elements.whole(self.source, (tile.size // run, run))
        offsets = elements.offsets(self.layout.packed[tile], (run, 1))
        expression = f"tl.reshape(tl.load(memory + {offsets}), {list(shape)})"
        if tile.size > self.spare_registers:
            return self.source.let(expression)
        self.spare_registers -= tile.size
        return self.source.fixed(expression)


def _warps(layout: Layout) -> int:
    weights = sum(tile.size for tile in layout.packed)
    loops = [stage for stage in layout.plan.during if isinstance(stage, Loop)]
    threads = max(weights // 64, *(room(loop) // 2 for loop in loops), 32)
    return min(power_of_two(threads) // 32, 8)


def _sum_together(source: Source, values: list[str]) -> list[str]:
    """Each one's sum along its first axis, for the barriers that one would cost."""
    if len(values) == 1:
        return [source.let(f"tl.sum({value}, 0)") for value in values]
    pairs = zip_longest(values[::2], values[1::2], fillvalue=values[-1])
    joined = _sum_together(source, [source.let(f"tl.join({a}, {b})") for a, b in pairs])
    halves = [source.let(f"tl.split({pair})[{half}]") for pair in joined for half in (0, 1)]
    return halves[: len(values)]


def _span(access: Access, first: int, size: int) -> tuple[Access, tuple[int, ...]]:
    shape = (size,) if size > 1 else ()
    return Access(access.buffer, access.offset + first, (1,) * len(shape)), shape
