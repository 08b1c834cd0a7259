"""The kernel that takes a row through a block of steps, with its state and weights on the chip.

Rows never wait for each other. A step is bound by latency, so whatever it reads from memory is
asked for during the step before.
"""

from itertools import groupby

from recurra.engine.gpu.frame import Frame
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.loops import Elements, Memory
from recurra.engine.gpu.registers import Region
from recurra.engine.gpu.rows import LARGEST_ROW, Row, read_by_others, room
from recurra.engine.gpu.source import Listing, power_of_two
from recurra.engine.gpu.tiles import Tile, cut_into_tiles
from recurra.engine.planning.plan import Access, Buffer, Loop, Plan, Product

REGISTER_BYTES = 128 << 10
"""Of weights, in one multiprocessor's registers. The rest are read from its cache at each step."""
WARPS = 0


def held_weights(plan: Plan) -> int | None:
    """How many weights, with padding, a program would read at each step. None if it cannot run."""
    count = 0
    for stage in plan.during:
        if isinstance(stage, Product) and stage.vectors == 1:
            tiles = cut_into_tiles(plan, stage)
            sizes = [max(len(tile.weight.rows), len(tile.weight.columns)) for tile in tiles]
            count += sum(tile.size for tile in tiles)
            if max(sizes) > LARGEST_ROW:
                return None
        elif not isinstance(stage, Loop) or room(stage) > LARGEST_ROW:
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
        self.count = self.source.fixed(f"tl.minimum({left}, {header.count}).to(tl.int32)")
        self.outside = Memory(frame, None, None)
        self.early: dict[tuple[Buffer, Region], tuple[str, str]] = {}
        """For each load, the variables that hold this step's value and the next one's."""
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
                source.line(f"{variable} = {row.registers.held(Buffer('next', number), region)}")
            for variable, following in self.early.values():
                source.line(f"{variable} = {following}")

        for (number, region), variable in carries.items():
            elements = Elements.whole(source, region.shape)
            self.outside.store(region.access(Buffer("final", number)), elements, variable, None)
        return frame.listing("persistent", WARPS or self._warps(loops))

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
        source = self.source
        for first, tiles in groupby(self.layout.tiles[product], lambda tile: tile.first_column):
            terms: dict[int, list[str]] = {}  # by the length of a run
            for tile in tiles:
                weights, factor = self._weights(tile), self._factor(row, product, tile)
                terms.setdefault(tile.shape[2], []).append(
                    source.let(f"tl.sum({weights} * {factor}, 0)")
                )
            value = " + ".join(f"tl.sum({' + '.join(alike)}, 1)" for alike in terms.values())
            target, shape = _span(product.target, first, len(tile.weight.columns))
            row.write(target, shape, source.let(value if shape else f"tl.sum({value}, 0)"))

    def _factor(self, row: Row, product: Product, tile: Tile) -> str:
        access, shape = _span(product.source, tile.first_row, len(tile.weight.rows))
        value = row.read(access, shape)
        if mask := Elements.whole(self.source, shape).mask():
            value = f"tl.where({mask}, {value}, 0)"
        runs, _, run = tile.shape
        return f"tl.reshape({value}, [{runs}, {run}])[:, None, :]" if shape else value

    def _weights(self, tile: Tile) -> str:
        elements = Elements.whole(self.source, tile.shape)
        offsets = elements.offsets(
            self.layout.packed[tile], (tile.size // tile.shape[0], tile.shape[2], 1)
        )
        expression = f"tl.load(memory + {offsets})"
        if tile.size > self.spare_registers:
            return self.source.let(expression)
        self.spare_registers -= tile.size
        return self.source.fixed(expression)

    def _warps(self, loops: list[Loop]) -> int:
        weights = sum(tile.size for tile in self.layout.packed)
        threads = max(weights // 64, *(room(loop) // 2 for loop in loops), 32)
        return min(power_of_two(threads) // 32, 8)


def _span(access: Access, first: int, size: int) -> tuple[Access, tuple[int, ...]]:
    shape = (size,) if size > 1 else ()
    return Access(access.buffer, access.offset + first, (1,) * len(shape)), shape
