"""Orders a scan's work into stages, fusing all of one shape that is ready at one time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from recurra.engine import graph
from recurra.engine.graph import Node, Shape, Total
from recurra.engine.planning import phases
from recurra.engine.planning.phases import AFTER, DURING, STORED
from recurra.engine.planning.plan import (
    Access,
    Buffer,
    Instruction,
    Loop,
    Outer,
    Plan,
    Product,
    Scratch,
    Stage,
    Store,
)
from recurra.engine.planning.scans import Scan

Time = tuple[int, int]
"""A phase, and the number of stages of it that must run first."""


def schedule(scan: Scan) -> Plan:
    return _Scheduler(phases.place_copies(scan)).plan()


@dataclass
class _OpenLoop:
    phase: int
    shape: Shape
    writes: list[tuple[Node, Access, str | None]] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    positions: dict[Node, int] = field(default_factory=dict)


class _Scheduler:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.phase = phases.assign_phases(scan)
        self.ready: dict[Node, Time] = {}  # the earliest stage that can read a node
        self.homes: dict[Node, Access] = {}
        self.computed_in: dict[Node, _OpenLoop] = {}
        self.scratch: list[tuple[int, set[int]]] = []  # a size, and the phases that touch it
        self.loops: dict[tuple[Time, Shape], _OpenLoop] = {}
        self.stages: list[tuple[Time, _OpenLoop | Product | Outer]] = []

    def plan(self) -> Plan:
        scan = self.scan
        for node in self.phase:
            self._place(node)
        self._place_sinks()
        self.stages.sort(key=lambda entry: entry[0])
        for _, stage in self.stages:
            if isinstance(stage, _OpenLoop):
                self._fill(stage)
        before, during, after = (
            tuple(_closed(stage) for (phase, _), stage in self.stages if phase == wanted)
            for wanted in range(3)
        )
        return Plan(
            before,
            during,
            after,
            carries=tuple(leaf.size for leaf, _ in scan.carries),
            outputs=tuple(node.size for node in scan.outputs),
            saved=tuple(node.size for node in scan.tape),
            scratch=tuple(Scratch(size, used != {DURING}) for size, used in self.scratch),
            totals=tuple(total.shape for total in scan.totals),
            widest=scan.widest,
            backward=scan.backward,
        )

    def _place(self, node: Node) -> None:
        time = max([(0, 0), *(self.ready[arg] for arg in node.args)])
        if node.op not in STORED:
            self.ready[node] = time
            return
        time = phase, level = max(time, (self.phase[node], 0))
        self.ready[node] = phase, level + 1
        home = self.homes[node] = self._new_scratch(node, phase)
        source = node.args[0]
        if node.op == "product":
            weight = node.attribute
            vectors, columns = source.size // len(weight.rows), len(weight.columns)
            target = home._replace(strides=(columns, 1))
            matrix = self._matrix(source, vectors, phase)
            self.stages.append(
                (time, Product(matrix, weight._replace(separable=False), target, vectors))
            )
        elif node.op == "reduce":
            combine, axes = node.attribute
            kept = iter(home.strides)
            strides = tuple(0 if axis in axes else next(kept) for axis in range(len(source.shape)))
            self._write(time, source, home._replace(strides=strides), combine)
        else:
            for part, target in _parts(source, home):
                self._write(time, part, target, None)

    def _place_sinks(self) -> None:
        scan = self.scan
        groups = {
            "next": [following for _, following in scan.carries],
            "output": scan.outputs,
            "saved": () if scan.backward else scan.tape,
        }
        sinks: list[tuple[Node, Access, str | None]] = [
            (part, target, None)
            for space, nodes in groups.items()
            for number, node in enumerate(nodes)
            for part, target in _parts(node, _dense(space, number, node.shape))
        ]
        for number, total in enumerate(scan.totals):
            sinks += self._place_total(number, total)
        # Nothing waits for these, so each joins a loop that runs anyway where it can.
        timed = [(max(self.ready[sink[0]], (DURING, 0)), sink) for sink in sinks]
        for time, (node, target, combine) in sorted(
            timed, key=lambda entry: entry[0], reverse=True
        ):
            time = max(time, (AFTER, 0)) if target.pick else time
            later = [
                t
                for t, shape in self.loops
                if shape == node.shape and t[0] == time[0] and t >= time
            ]
            self._write(min(later, default=time), node, target, combine)

    def _place_total(self, number: int, total: Total) -> Iterator[tuple[Node, Access, str]]:
        if total.op == "add":
            whole = total.args[0]
            for part, target in _parts(whole, _dense("total", number, whole.shape)):
                yield part, target, "add"
            return
        phase, level = max((AFTER, 0), *(self.ready[arg] for arg in total.args))
        if total.op == "outer":
            vectors = total.args[0].size // total.shape[0]
            left, right = (self._matrix(arg, vectors, phase) for arg in total.args)
            self.stages.append(((phase, level), Outer(left, right, number, vectors)))
            return
        for index, row in zip(total.args[::2], total.args[1::2], strict=True):
            pick = self._access(index, phase), total.shape[1]
            self._write(
                (phase, level), row, _dense("total", number, row.shape)._replace(pick=pick), "add"
            )

    def _write(self, time: Time, node: Node, target: Access, combine: str | None) -> None:
        if (time, node.shape) not in self.loops:
            self.loops[time, node.shape] = _OpenLoop(time[0], node.shape)
            self.stages.append((time, self.loops[time, node.shape]))
        self.loops[time, node.shape].writes.append((node, target, combine))

    def _fill(self, loop: _OpenLoop) -> None:
        """Turn the loop's writes into instructions, loading what an earlier loop has computed."""

        def is_loaded(node: Node) -> bool:
            return node in self.computed_in or not (node.is_elementwise or node.op in graph.SOURCES)

        for node in graph.in_order((node for node, _, _ in loop.writes), stop=is_loaded):
            loop.positions[node] = len(loop.instructions)
            if is_loaded(node):
                loop.instructions.append(Instruction("load", (), self._access(node, loop.phase)))
                continue
            args = tuple(loop.positions[arg] for arg in node.args)
            loop.instructions.append(Instruction(node.op, args, node.attribute))
            if node.op != "constant":
                self.computed_in[node] = loop
        for node, target, combine in loop.writes:
            loop.stores.append(Store(loop.positions[node], target, combine))
            if node.is_elementwise and not combine and target.buffer.space in ("scratch", "saved"):
                self.homes.setdefault(node, target)

    def _access(self, node: Node, phase: int) -> Access:
        if node.op == "view":
            whole = self._access(node.args[0], phase)
            offset, strides = node.attribute
            return whole._replace(offset=whole.offset + offset, strides=strides)
        if node.op == "lookup":
            pick = self._access(node.args[0], phase), node.size
            return _dense("shared", node.attribute, node.shape)._replace(pick=pick)
        if node.op in graph.LEAVES:
            return _dense(
                "carry" if node.op in graph.CARRIED else node.op, node.attribute, node.shape
            )
        if node not in self.homes:
            origin = self.computed_in[node]
            self.homes[node] = self._new_scratch(node, origin.phase)
            origin.stores.append(Store(origin.positions[node], self.homes[node]))
        home = self.homes[node]
        if home.buffer.space == "scratch":
            self.scratch[home.buffer.number][1].add(phase)
        return home

    def _matrix(self, node: Node, vectors: int, phase: int) -> Access:
        access = self._access(node, phase)
        return access._replace(strides=(access.strides[0] if vectors > 1 else 0, 1))

    def _new_scratch(self, node: Node, phase: int) -> Access:
        self.scratch.append((node.size, {phase}))
        return _dense("scratch", len(self.scratch) - 1, node.shape)


def _dense(space: str, number: int, shape: Shape) -> Access:
    return Access(Buffer(space, number), 0, graph.dense_strides(shape))


def _parts(node: Node, target: Access) -> Iterator[tuple[Node, Access]]:
    """A concatenation is never built: each part is written where it belongs."""
    if node.op != "concat":
        yield node, target
        return
    axis, sizes = node.attribute
    offset, strides = target.offset, target.strides
    for part, size in zip(node.args, sizes, strict=True):
        kept = strides if size > 1 else (*strides[:axis], *strides[axis + 1 :])
        yield from _parts(part, target._replace(offset=offset, strides=kept))
        offset += size * strides[axis]


def _closed(stage: _OpenLoop | Product | Outer) -> Stage:
    if isinstance(stage, _OpenLoop):
        return Loop(stage.shape, tuple(stage.instructions), tuple(stage.stores))
    return stage
