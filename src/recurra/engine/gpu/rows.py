"""Kernels that hold a whole row in one program, so that any chain of loops is one launch."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod

from recurra.engine.gpu.frame import Frame
from recurra.engine.gpu.functions import FUNCTIONS, REDUCTIONS
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.loops import Elements, Memory, constant, evaluate, stretched
from recurra.engine.gpu.registers import Region, Registers
from recurra.engine.gpu.source import Listing, padded
from recurra.engine.planning.plan import Access, Buffer, Loop, Outer, Product, Stage, Store

LARGEST_ROW = 4096
"""The most elements, with padding, of a loop that one program takes whole."""


def room(loop: Loop) -> int:
    return prod(padded(loop.shape))


def fits_a_program(stage: Stage) -> bool:
    return isinstance(stage, Loop) and room(stage) <= LARGEST_ROW


def emit_rows(layout: Layout, loops: Sequence[Loop]) -> Listing:
    """One program for each row of a step, or of a block."""
    frame = Frame(layout, "tl.program_id(0)")
    place = frame.place(frame.slot, is_fixed=True)
    memory = Memory(frame, place, frame.exists(place))

    def fetch(buffer: Buffer, region: Region) -> str:
        elements = Elements.whole(frame.source, region.shape)
        return frame.source.fixed(memory.load(region.access(buffer), elements))

    row = Row(memory, fetch, read_by_others(layout.plan.stages, loops))
    for loop in loops:
        row.run(loop)
    return frame.listing("rows", min(max(max(map(room, loops)) // 64, 1), 16))


def read_by_others(stages: Sequence[Stage], own: Sequence[Stage]) -> set[Buffer]:
    accesses: list[Access] = []
    for stage in stages:
        if any(stage is each for each in own):
            continue
        if isinstance(stage, Product):
            accesses.append(stage.source)
        else:
            accesses += (stage.left, stage.right) if isinstance(stage, Outer) else stage.loads
    return {access.buffer for access in accesses}


class Row:
    """One step of one row. Scratch and carries reach memory only if they are among `kept`."""

    def __init__(
        self, memory: Memory, fetch: Callable[[Buffer, Region], str], kept: Collection[Buffer]
    ) -> None:
        self.memory, self.source = memory, memory.frame.source
        self.registers = Registers(self.source)
        self._fetch, self._kept = fetch, kept

    def run(self, loop: Loop) -> None:
        """A loop over several gates is taken gate by gate, since that is how they are held."""
        shape = loop.shape
        if len(shape) == 1 and loop.loads:
            shape = (min(self.registers.piece_size(access, *shape) for access in loop.loads),)
        elements = Elements.whole(self.source, shape)
        reduced: dict[Store, str] = {}
        for first in range(0, prod(loop.shape), prod(shape)):
            values = evaluate(
                self.memory,
                loop,
                loop.stores,
                elements._replace(indices=[f"({each} + {first})" for each in elements.indices]),
                partial(self._read_from, first, shape),
            )
            for store in loop.stores:
                value = stretched(self.source, values[store.source], padded(shape))
                if store.combine and 0 in store.target.strides:
                    if store in reduced:
                        value = self.source.let(
                            FUNCTIONS[store.combine].format(reduced[store], value)
                        )
                    reduced[store] = value
                else:
                    self.write(_moved(store.target, first), shape, value)
        for store, value in reduced.items():
            self.write(store.target, shape, self._reduced(store, value, elements))

    def read(self, access: Access, shape: tuple[int, ...]) -> str:
        if not access.pick:
            return self.registers.read(access, shape, self._fetch)
        elements, index = Elements.whole(self.source, shape), self.read(access.pick[0], ())
        return self.source.let(self.memory.load(access, elements, index))

    def _read_from(self, first: int, shape: tuple[int, ...], access: Access) -> str:
        return self.read(_moved(access, first), shape)

    def write(self, access: Access, shape: tuple[int, ...], value: str) -> None:
        buffer, region = access.buffer, Region.of(access, shape)
        self.registers.hold(buffer, region, value)
        is_private = buffer.space == "scratch" or (
            buffer.space == "next" and self.memory.frame.layout.persistent
        )
        if buffer in self._kept or not is_private:
            index = self.read(access.pick[0], ()) if access.pick else None
            elements = Elements.whole(self.source, region.shape)
            self.memory.store(access._replace(strides=region.strides), elements, value, index)

    def _reduced(self, store: Store, value: str, elements: Elements) -> str:
        axes = [axis for axis, stride in enumerate(store.target.strides) if not stride]
        neutral, along = REDUCTIONS[store.combine or "add"]
        if mask := elements.mask():
            blank = constant(self.memory.frame, neutral)
            value = self.source.let(f"tl.where({mask}, {value}, {blank})")
        for axis in reversed(axes):
            value = self.source.let(along.format(value, axis))
        return value


def _moved(access: Access, elements: int) -> Access:
    """Further along its one axis."""
    return access._replace(offset=access.offset + elements * sum(access.strides))
