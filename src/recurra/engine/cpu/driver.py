"""The whole of a kernel: pack the weights, take rows through time, add up the totals.

Each task takes groups of rows through the entire sequence, so threads never wait for each other.
A group is sorted by length, which makes the rows that are still running a prefix of it.
"""

from recurra.engine.cpu.code import INT, Code, Module, Pointer, Value, Variable
from recurra.engine.cpu.frame import Frame, Rows
from recurra.engine.cpu.host import round_up
from recurra.engine.cpu.layout import Layout, RowPlace, lists_of, windows_of
from recurra.engine.cpu.stages import emit_stage
from recurra.engine.cpu.threads import flushing_subnormals, shared_loop
from recurra.engine.planning.plan import Buffer

ENTRY = "run"
_WORTH_SHARING = 1 << 14  # floats to pack or to add up


def emit_kernel(layout: Layout) -> Module:
    module, plan = Module(layout.target), layout.plan
    for phase, stages in (("before", plan.before), ("during", plan.during), ("after", plan.after)):
        with module.function(phase, Rows.SIGNATURE) as code:
            code.function.attributes.add("noinline")
            for stage in stages:
                emit_stage(Rows(code, layout), stage)
    with shared_loop(module, "tasks", "p") as code:
        _emit_tasks(code, layout)
    with module.function(ENTRY, "p", exported=True) as code, flushing_subnormals(code):
        frame = Frame(code, layout, code.args[0])
        with code.when(frame.header.packs.differs(0)):
            _emit_packing(frame)
        code.call("tasks", [frame.header.tasks, 1, code.args[0]])
        _emit_sums(frame)
    return module


def _emit_packing(frame: Frame) -> None:
    code, panel = frame.code, frame.layout.target.panel
    for weight in frame.layout.windowed:
        arrays = *frame.arrays(lists_of(weight)), *frame.arrays(windows_of(weight))
        code.call("pack_windows", [*arrays, len(weight.columns)])
    for weight, start in frame.layout.packed.items():
        matrix, *strides = frame.argument(Buffer("matrix", weight.shared))
        row_stride, column_stride = strides[:: -1 if weight.transposed else 1]
        depth, columns = len(weight.rows), len(weight.columns)
        code.call(
            "pack",
            [
                round_up(columns, panel) // panel,
                frame.header.threads * int(depth * columns >= _WORTH_SHARING),
                code.pointer(frame.header.packed) + start,
                matrix + (row_stride * weight.rows.start + column_stride * weight.columns.start),
                *(row_stride, column_stride, depth, columns),
            ],
        )


def _emit_sums(frame: Frame) -> None:
    code, layout, header = frame.code, frame.layout, frame.header
    for number, (region, (rows, columns)) in enumerate(
        zip(layout.totals, layout.total_shapes, strict=True)
    ):
        code.call(
            "add_up",
            [
                *(rows, header.threads * int(rows * columns >= _WORTH_SHARING)),
                *(frame.argument(Buffer("sum", number))[0], columns),
                *(code.pointer(header.workspace) + region.start, region.stride),
                *(header.tasks, layout.task_size),
            ],
        )


def _emit_tasks(code: Code, layout: Layout) -> None:
    begin, end, arguments = code.args
    frame = Frame(code, layout, arguments)
    for task in code.loop(begin, end):
        memory = code.pointer(frame.header.workspace) + task * layout.task_size
        code.clear(memory, layout.cleared_size)
        for group in code.loop(task, frame.header.groups, frame.header.tasks):
            _Group(frame, arguments, memory, group).emit()


class _Group:
    """Going backward, a row joins at its last step; going forward, it leaves there."""

    def __init__(self, frame: Frame, arguments: Pointer, memory: Pointer, group: Value) -> None:
        self.frame, self.arguments, self.memory = frame, arguments, memory
        self.code, self.layout, header = frame.code, frame.layout, frame.header
        self.backward = self.layout.plan.backward
        starts = frame.integers(header.group_starts)
        self.size = starts[group + 1] - starts[group]
        self.rows = frame.integers(header.rows) + starts[group]
        self.lengths = frame.integers(header.lengths) + starts[group]
        self.longest = self.lengths[0]
        self.running = Variable(self.code, 0 if self.backward else self.size)
        # Each group has a run of the tape to itself: threads that share a stretch fight over it.
        self.tape_row = Variable(
            self.code, frame.integers(header.tape_starts)[group + int(self.backward)]
        )
        self.counts = (memory + self.layout.counts.start).to(INT)

    def emit(self) -> None:
        code = self.code
        self._move_carries("initial")
        done = Variable(code, 0)
        for _ in code.repeat(lambda: done.value < self.longest):
            steps, filled = self._note_block(done.value)
            self._run("before", 0, filled, 0)
            first = Variable(code, 0)
            for step in code.loop(0, steps):
                count = self.counts[step]
                self._run(
                    "during",
                    first.value,
                    count,
                    (self._step(done.value + step) + int(self.backward)) & 1,
                )
                first.value += count
            self._run("after", 0, filled, 0)
            self._add_subtotals()
            done.value += steps
        self._move_carries("final")
        with code.when(self.frame.header.time_starts.equals(0)):
            self._clear_padding()

    def _clear_padding(self) -> None:
        code = self.code
        for member in code.loop(0, self.size):
            for time in code.loop(self.lengths[member], self.frame.header.steps):
                for number, size in enumerate(self.layout.plan.outputs):
                    start, time_stride, row_stride = self.frame.argument(Buffer("output", number))
                    code.clear(start + (time * time_stride + self.rows[member] * row_stride), size)

    def _run(self, phase: str, first: Value | int, count: Value, parity: Value | int) -> None:
        self.code.call(phase, [self.arguments, self.memory, first, count, parity])

    def _step(self, turn: Value) -> Value:
        return self.longest - 1 - turn if self.backward else turn

    def _note_block(self, done: Value) -> tuple[Value, Value]:
        """Note the rows of as many steps as fit in a block; return those two numbers."""
        code, steps, filled = self.code, Variable(self.code, 0), Variable(self.code, 0)

        def has_room() -> Value:
            return (done + steps.value < self.longest) & (
                filled.value + self.size <= self.layout.block_rows
            )

        for _ in code.repeat(has_room):
            step = self._step(done + steps.value)
            count = self.counts[steps.value] = self._count_running(step)
            earlier = self.tape_row.value
            self.tape_row.value += -count if self.backward else count
            first = self.tape_row.value if self.backward else earlier
            for member in code.loop(0, count):
                self._note_row(filled.value + member, member, step, first + member)
            steps.value += 1
            filled.value += count
        return steps.value, filled.value

    def _count_running(self, step: Value) -> Value:
        running = self.running

        def must_change() -> Value:
            if self.backward:
                return (running.value < self.size) & (
                    self.lengths[running.value.at_most(self.size - 1)] > step
                )
            return self.lengths[running.value - 1] <= step

        for _ in self.code.repeat(must_change):
            running.value += 1 if self.backward else -1
        return running.value

    def _note_row(self, position: Value, member: Value, step: Value, tape_row: Value) -> None:
        code, header = self.code, self.frame.header
        from_end = self.lengths[member] - 1 - step
        time = Variable(code, header.reverse.equals(0).choose(step, from_end))
        with code.when(header.time_starts.differs(0)):
            time.value = self.frame.integers(header.time_starts)[time.value]
        place = RowPlace(time.value, self.rows[member], step, tape_row)
        words = (self.memory + self.layout.places.start).to(INT) + position * len(place)
        for field, value in enumerate(place):
            words[field] = value

    def _move_carries(self, end: str) -> None:
        """Where two copies of a carry take turns, a row's last step decides which it ends in."""
        code, layout = self.code, self.layout
        for member in code.loop(0, self.size):
            at_last_step = (end == "final") != self.backward
            turn = (self.lengths[member] & int(at_last_step)) * layout.block_rows
            for number, (start, stride) in enumerate(layout.carries):
                slot = member + turn if layout.takes_turns(number) else member
                outside, _, row_stride = self.frame.argument(Buffer(end, number))
                places = (
                    self.memory + (slot * stride + start),
                    outside + self.rows[member] * row_stride,
                )
                target, source = places if end == "initial" else places[::-1]
                with code.when(outside.as_integer().differs(0)):  # a final may be unwanted
                    code.copy(target, source, layout.plan.carries[number])

    def _add_subtotals(self) -> None:
        lanes = self.layout.target.lanes
        for number, (start, size) in self.layout.subtotals.items():
            for column in self.code.loop(0, size, lanes):
                part = self.memory + (column + start)
                total = self.memory + (column + self.layout.totals[number].start)
                total.store(total.load(lanes) + part.load(lanes))
                part.store(self.code.constant(0, self.code.float, lanes))
