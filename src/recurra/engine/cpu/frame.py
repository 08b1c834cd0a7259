"""Turns a plan's accesses into addresses, inside a generated function."""

from recurra.engine.cpu.code import INT, Code, Pointer, Value
from recurra.engine.cpu.layout import Header, Layout, RowPlace
from recurra.engine.planning.plan import Access, Buffer


class Frame:
    """A kernel's arguments, read once where the frame is made."""

    def __init__(self, code: Code, layout: Layout, arguments: Pointer) -> None:
        self.code, self.layout = code, layout
        words, first = arguments.to(INT), len(Header._fields)
        self.header = Header(*(words[position] for position in range(first)))
        self._words = {buffer: words + (first + 3 * n) for n, buffer in enumerate(layout.arguments)}
        self._read: dict[Buffer, tuple[Pointer, Value, Value]] = {}

    def preload(self, buffers: list[Buffer]) -> None:
        """Read these arguments here, ahead of the loops that use them."""
        self._read.update(
            {buffer: self.argument(buffer) for buffer in buffers if buffer in self._words}
        )

    def argument(self, buffer: Buffer) -> tuple[Pointer, Value, Value]:
        words = self._words[buffer]
        return self._read.get(buffer) or (self.code.pointer(words[0]), words[1], words[2])

    def arrays(self, buffer: Buffer) -> list[Pointer]:
        """For an argument whose three words are all addresses."""
        first, second, third = self.argument(buffer)
        return [first, self.code.pointer(second), self.code.pointer(third)]

    def integers(self, address: Value) -> Pointer:
        return self.code.pointer(address, INT)


class Rows(Frame):
    """A stage's view: `count` rows, from row `first` of a task's block."""

    SIGNATURE = "ppiii"

    def __init__(self, code: Code, layout: Layout) -> None:
        arguments, self.memory, self.first, self.count, self.parity = code.args
        super().__init__(code, layout, arguments)

    def place(self, row: Value) -> RowPlace[Value]:
        fields = len(RowPlace._fields)
        words = (self.memory + self.layout.places.start).to(INT) + (self.first + row) * fields
        return RowPlace(*(words[field] for field in range(fields)))

    def address(self, access: Access, row: Value, place: RowPlace[Value]) -> Pointer:
        """Where the access starts, for one row."""
        layout, (space, number) = self.layout, access.buffer
        if space in ("scratch", "carry", "next"):
            start, stride = self.matrix(access)
            return start + row * stride
        if space == "saved":
            start = self.code.pointer(self.header.tape) + (
                place.tape * layout.tape_stride + layout.tape[number]
            )
        elif space == "total":
            start = self.memory + layout.subtotals.get(number, layout.totals[number]).start
        else:
            start, time_stride, row_stride = self.argument(access.buffer)
            if space != "shared":
                start += place.time * time_stride + place.row * row_stride
        if access.pick:
            index, stride = access.pick
            start += self.address(index, row, place)[0].convert("fptosi", INT) * stride
        return start + access.offset

    def matrix(self, access: Access) -> tuple[Pointer, int]:
        """The first row and the row stride of an access to the task's own memory."""
        layout, (space, number) = self.layout, access.buffer
        if space == "scratch":
            start, stride = layout.scratch[number]
            first = self.first if layout.plan.scratch[number].whole_block else 0
        else:
            start, stride = layout.carries[number]
            turn = self.parity ^ int(space == "next")
            first = turn * layout.block_rows if layout.takes_turns(number) else 0
        return self.memory + (first * stride + start + access.offset), stride
