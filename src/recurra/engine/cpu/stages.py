"""Code for one stage of a plan, over some rows."""

import math
from collections.abc import Iterator, Sequence

from recurra.engine import noise
from recurra.engine.cpu.code import INT32, Pointer, Value, Variable
from recurra.engine.cpu.frame import Rows
from recurra.engine.cpu.functions import FUNCTIONS
from recurra.engine.cpu.host import round_up
from recurra.engine.cpu.layout import lists_of, weight_cost, windows_of
from recurra.engine.cpu.products import OUTER_ROWS, packed_panel_size
from recurra.engine.cpu.sparse import emit_sparse_product
from recurra.engine.cpu.tiles import Matrix, Tile
from recurra.engine.graph import dense_strides
from recurra.engine.planning.plan import Access, Loop, Outer, Product, Stage, Store

_NEUTRAL = {"add": 0.0, "max": -math.inf, "min": math.inf}
_DISTANT = "input", "output", "output_grad", "saved"  # in no cache, or in another core's
_ROWS_AHEAD = 8
_STRIP_VECTORS, _STRIP_SIZE = 8, 160  # the most running results, and instructions, in a strip
_WORTH_SHARING = 1 << 16  # multiply-adds, counting a weight fetched for few rows as several


def emit_stage(rows: Rows, stage: Stage) -> None:
    if isinstance(stage, Product) and stage.weight.entries:
        _emit_sparse(rows, stage)
    elif isinstance(stage, Product):
        _emit_product(rows, stage)
    elif isinstance(stage, Outer):
        _emit_outer(rows, stage)
    else:
        accesses = [i.attribute for i in stage.instructions if i.op == "load"]
        accesses += [store.target for store in stage.stores]
        rows.preload([access.buffer for access in accesses])
        for row in rows.code.loop(0, rows.count):
            _RowLoop(rows, stage, row, accesses).emit()


def _in_team(rows: Rows, size: int) -> Value:
    return (rows.count * size >= _WORTH_SHARING).choose(rows.header.team, 0)


def _emit_product(rows: Rows, stage: Product) -> None:
    code, panel = rows.code, rows.code.target.panel
    depth, columns = len(stage.weight.rows), len(stage.weight.columns)
    (source, source_stride), (target, target_stride) = (
        rows.matrix(stage.source),
        rows.matrix(stage.target),
    )
    weight = code.pointer(rows.header.packed) + rows.layout.packed[stage.weight]
    team = _in_team(rows, depth * columns)
    for vector in code.loop(0, stage.vectors):
        a, c = source + vector * stage.source.strides[0], target + vector * stage.target.strides[0]
        is_lone = rows.count.equals(1) & team.equals(0)
        for lone in code.cases(is_lone, (0, 1)) if stage in rows.layout.plan.during else (0,):
            if lone:
                _emit_one_row(rows, Matrix(c, 0), Matrix(a, 0), weight, depth, columns)
                continue
            code.call(
                "product",
                [
                    *(round_up(columns, panel) // panel, team, c, target_stride, a, source_stride),
                    *(weight, rows.count, depth, columns, rows.parity),
                    int(rows.layout.streams_weights),
                ],
            )


def _emit_sparse(rows: Rows, stage: Product) -> None:
    weight, lists = stage.weight, rows.arrays(lists_of(stage.weight))
    windows = rows.arrays(windows_of(weight)) if weight in rows.layout.windowed else None
    (x, x_stride), (y, y_stride) = rows.matrix(stage.source), rows.matrix(stage.target)
    for vector in rows.code.loop(0, stage.vectors):
        emit_sparse_product(
            rows.code,
            lists,
            windows,
            (x + vector * stage.source.strides[0], x_stride, len(weight.rows)),
            (y + vector * stage.target.strides[0], y_stride, len(weight.columns)),
            rows.count,
            rows.memory + rows.layout.side_by_side.start,
            _in_team(rows, weight_cost(weight)),
        )


def _emit_one_row(
    rows: Rows, c: Matrix, a: Matrix, weight: Pointer, depth: int, columns: int
) -> None:
    """In place and at its exact size: for one row, a call would cost as much as a small product."""
    code, target = rows.code, rows.code.target

    def emit_panel(index: Value | int, vectors: int) -> None:
        b = Matrix(weight + index * packed_panel_size(target, depth), target.panel)
        tile = Tile(code, 1, vectors, Matrix(c.at(0, index * target.panel), 0), a, b)
        tile.multiply(depth)
        tile.store(accumulate=False)

    whole, rest = divmod(round_up(columns, target.lanes), target.panel)
    for turn in code.loop(0, whole) if whole else ():
        emit_panel(rows.parity.equals(0).choose(turn, whole - 1 - turn), target.tile_vectors)
    if rest:
        emit_panel(whole, rest // target.lanes)


def _emit_outer(rows: Rows, stage: Outer) -> None:
    code, total = rows.code, rows.layout.totals[stage.total]
    height, width = rows.layout.plan.totals[stage.total]
    (left, left_stride), (right, right_stride) = rows.matrix(stage.left), rows.matrix(stage.right)
    for vector in code.loop(0, stage.vectors):
        code.call(
            "outer",
            [
                *(round_up(height, OUTER_ROWS) // OUTER_ROWS, _in_team(rows, height * width)),
                *(rows.memory + total.start, total.stride),
                *(left + vector * stage.left.strides[0], left_stride),
                *(right + vector * stage.right.strides[0], right_stride),
                *(rows.count, height, width),
            ],
        )


class _RowLoop:
    """One row of a Loop: plain loops over the leading axes, and vectors along the last."""

    def __init__(self, rows: Rows, loop: Loop, row: Value, accesses: Sequence[Access]) -> None:
        self.rows, self.loop, self.code = rows, loop, rows.code
        self.place = rows.place(row)
        self.starts = {access: rows.address(access, row, self.place) for access in accesses}
        later = rows.place((row + _ROWS_AHEAD).at_most(rows.layout.block_rows - 1 - rows.first))
        self.ahead = {
            access: rows.address(access, row, later)
            for access in accesses
            if access.buffer.space in _DISTANT and _last_stride(access) == 1
        }
        self.size = loop.shape[-1] if loop.shape else 1
        self.lanes = min(self.code.target.lanes, 1 << (self.size - 1).bit_length())

    def emit(self) -> None:
        reductions = [store for store in self.loop.stores if store.combine]
        if reductions and all(map(_reduces_columns, reductions)):
            self._emit_strips(reductions)
        else:
            self._emit_lines([store for store in reductions if _last_stride(store.target) == 0])

    def _emit_strips(self, reductions: Sequence[Store]) -> None:
        """Go down a matrix a few vectors wide, so that the columns' results stay in registers."""
        code, lanes = self.code, self.lanes
        most = min(_STRIP_VECTORS // len(reductions), _STRIP_SIZE // len(self.loop.instructions))
        width = max(most, 1) * lanes

        def emit_strip(first: Value, size: int) -> None:
            vectors = [
                (first + at, code.first_lanes(size - at, lanes) if size - at < lanes else None)
                for at in range(0, size, lanes)
            ]
            running = [self._start(reductions) for _ in vectors]
            for line in code.loop(0, self.loop.shape[0]):
                for (column, mask), partials in zip(vectors, running, strict=True):
                    self._emit_vector([line, column], mask, partials)
            for (column, mask), partials in zip(vectors, running, strict=True):
                for store, partial in partials.items():
                    self._store(store, partial.value, [code.constant(0), column], mask)

        whole = self.size // width * width
        for first in code.loop(0, whole, width) if whole else ():
            emit_strip(first, width)
        if whole < self.size:
            emit_strip(code.constant(whole), self.size - whole)

    def _start(self, reductions: Sequence[Store]) -> dict[Store, Variable]:
        code = self.code
        return {
            store: Variable(
                code, code.constant(_NEUTRAL[store.combine or "add"], code.float, self.lanes)
            )
            for store in reductions
        }

    def _emit_lines(self, reductions: Sequence[Store]) -> None:
        """In the order of memory; `reductions` are those along the last axis."""
        code, lanes = self.code, self.lanes
        whole = self.size // lanes * lanes
        for index in self._leading_indices(self.loop.shape[:-1]):
            running = self._start(reductions)
            for column in code.loop(0, whole, lanes) if whole else ():
                self._emit_vector([*index, column], None, running)
            if whole < self.size:
                mask = code.first_lanes(self.size - whole, lanes)
                self._emit_vector([*index, code.constant(whole)], mask, running)
            for store, partial in running.items():
                value = partial.value.folded(FUNCTIONS[store.combine or "add"])
                self._store(store, value, [*index, code.constant(0)], None)

    def _leading_indices(self, shape: Sequence[int]) -> Iterator[list[Value]]:
        if not shape:
            yield []
            return
        for first in self.code.loop(0, shape[0]):
            for rest in self._leading_indices(shape[1:]):
                yield [first, *rest]

    def _emit_vector(
        self, index: list[Value], mask: Value | None, running: dict[Store, Variable]
    ) -> None:
        values: list[Value] = []
        for access, start in self.ahead.items():
            is_written = any(store.target == access for store in self.loop.stores)
            (start + self._offset(index, access.strides)).prefetch(2, is_written)
        for op, args, attribute in self.loop.instructions:
            if op == "load":
                values.append(
                    self._at(attribute, index).load(self.lanes, mask, _last_stride(attribute))
                )
            elif op == "constant":
                values.append(self.code.constant(attribute, self.code.float, self.lanes))
            elif op == "uniform":
                values.append(self._uniform(index, *attribute))
            else:
                values.append(FUNCTIONS[op](*(values[arg] for arg in args)))
        for store in self.loop.stores:
            if store.combine and store in running:
                before = running[store].value
                combined = FUNCTIONS[store.combine](before, values[store.source])
                running[store].value = mask.choose(combined, before) if mask else combined
            else:
                self._store(store, values[store.source], index, mask)

    def _store(self, store: Store, value: Value, index: list[Value], mask: Value | None) -> None:
        target, stride = self._at(store.target, index), _last_stride(store.target)
        repeats = [i for i, step in zip(index[:-1], store.target.strides, strict=False) if not step]
        is_total = store.target.buffer.space == "total"
        if store.combine and (is_total or repeats):
            combined = FUNCTIONS[store.combine](target.load(value.lanes, mask, stride), value)
            value = (
                combined
                if is_total
                else sum(repeats[1:], repeats[0]).equals(0).choose(value, combined)
            )
        target.store(value, mask, stride)

    def _at(self, access: Access, index: list[Value]) -> Pointer:
        return self.starts[access] + self._offset(index, access.strides)

    def _offset(self, index: list[Value], strides: Sequence[int]) -> Value:
        return sum(
            (i * stride for i, stride in zip(index, strides, strict=False)), self.code.constant(0)
        )

    def _uniform(self, index: list[Value], site: int, which: int) -> Value:
        code, lanes = self.code, self.lanes
        keys = code.pointer(self.rows.header.keys, INT32) + self.place.step * 2
        key = keys[0].splat(lanes), keys[1].splat(lanes)
        first = self._offset(index, dense_strides(self.loop.shape))
        row, element = (x.convert("trunc", INT32).splat(lanes) for x in (self.place.row, first))
        numbers = noise.random_odd_numbers(
            key, site, row, element + code.lane_numbers(lanes, INT32)
        )
        return numbers[which].convert("sitofp", code.float) * 2.0 ** -(noise.FRACTION_BITS + 1)


def _reduces_columns(store: Store) -> bool:
    return store.target.strides == (0, 1)


def _last_stride(access: Access) -> int:
    return access.strides[-1] if access.strides else 1
