"""Addresses, as one program of a kernel sees them."""

from typing import NamedTuple

from recurra.engine.call import SEQUENCES
from recurra.engine.gpu.layout import Header, Layout
from recurra.engine.gpu.source import Listing, Source
from recurra.engine.planning.plan import Buffer


class Place(NamedTuple):
    """One step of the program's row."""

    slot: str  # within the block
    step: str  # within the sequence
    time: str  # along the caller's time axis


class Frame:
    """A kernel whose every program works on one batch row. `position` counts rows of the block."""

    def __init__(self, layout: Layout, position: str) -> None:
        self.layout, self.source = layout, Source()
        fixed = self.source.fixed
        self._table = fixed("memory.to(tl.pointer_type(tl.int64))")
        self.header = header = Header(*map(self._word, range(len(Header._fields))))
        self.row = fixed(f"({position} % batch).to(tl.int64)")
        self.slot = fixed(f"({position} // batch + slot).to(tl.int64)")
        self.length = fixed(self._listed(header.lengths, self.row, header.steps))

    def listing(self, name: str, warps: int) -> Listing:
        return Listing(name, self.layout.parameters, self.source.text(), warps)

    def place(self, slot: str, is_fixed: bool) -> Place:
        header, let = self.header, self.source.fixed if is_fixed else self.source.let
        step = let(f"{header.first} + {slot}")
        time = let(f"tl.where({header.reverse} != 0, {self.length} - 1 - {step}, {step})")
        if self.layout.packed_sequences:
            starts = f"{header.time_starts}.to(tl.pointer_type(tl.int64))"
            time = let(f"tl.load({starts} + {time}, ({step} >= 0) & ({step} < {self.length}), 0)")
        return Place(slot, step, time)

    def exists(self, place: Place) -> str:
        """Whether the row has this fixed step. Triton's interpreter mistypes a bare comparison."""
        return self.source.fixed(f"tl.where({place.step} < {self.length}, True, False)")

    def is_in_workspace(self, buffer: Buffer) -> bool:
        layout = self.layout
        return (
            buffer.space == "next" or buffer in layout.block.starts or buffer in layout.step.starts
        )

    def start(self, buffer: Buffer, place: Place | None, workspace: str = "memory") -> str:
        """An expression for the address of a buffer's row."""
        layout, fixed, row = self.layout, self.source.fixed, self.row
        if buffer in layout.block.starts:
            steps = f"batch.to(tl.int64) * {2 * layout.step.width}"
            first = fixed(f"{workspace} + {layout.head} + {steps} + {row} * {layout.block.width}")
            return self._along(
                first, place, "slot", layout.block.width, layout.block.starts[buffer]
            )
        if buffer.space == "saved":
            first = fixed(f"{self._floats(self.header.tape)} + {row} * {layout.tape.width}")
            return self._along(first, place, "step", layout.tape.width, layout.tape.starts[buffer])
        if self.is_in_workspace(buffer):
            half = {"carry": "parity", "next": "(1 - parity)"}.get(buffer.space, "0")
            column = layout.step.starts[as_carry(buffer)]
            index = f"({half} * batch + {row})"
            return fixed(f"{workspace} + {layout.head + column} + {index} * {layout.step.width}")
        word = layout.word_of(buffer)
        first = fixed(self._floats(self._word(word)))
        if buffer.space in ("shared", "total"):
            return first
        first = fixed(f"{first} + {row} * {self._word(word + 2)}")
        if buffer.space not in SEQUENCES:
            return first
        assert place is not None
        return f"{first} + {place.time} * {self._word(word + 1)}"

    def _along(self, first: str, place: Place | None, field: str, width: int, column: int) -> str:
        stride = self.source.fixed(f"batch.to(tl.int64) * {width}")
        return f"{first} + {getattr(place, field)} * {stride} + {column}"

    def _word(self, number: int) -> str:
        return self.source.fixed(f"tl.load({self._table} + {number})")

    def _floats(self, address: str) -> str:
        return f"{address}.to(tl.pointer_type({self.layout.float}))"

    def _listed(self, address: str, index: str, otherwise: str) -> str:
        pointer = f"{address}.to(tl.pointer_type(tl.int64)) + {index}"
        return f"tl.load({pointer}, {address} != 0, {otherwise})"


def as_carry(buffer: Buffer) -> Buffer:
    """A carry and its next value share their columns."""
    return Buffer("carry", buffer.number) if buffer.space == "next" else buffer
