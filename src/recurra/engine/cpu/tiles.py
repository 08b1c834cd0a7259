"""The register tile that does the arithmetic of every matrix product."""

from typing import NamedTuple

from recurra.engine.cpu.code import Code, Pointer, Value, Variable
from recurra.engine.cpu.host import CACHE_LINE

_FMA_CHAINS = 8  # independent sums that keep two pipelined units busy


class Matrix(NamedTuple):
    start: Pointer
    row_stride: Value | int
    column_stride: Value | int = 1

    def at(self, row: Value | int, column: Value | int) -> Pointer:
        return self.start + row * self.row_stride + column * self.column_stride


class Tile:
    """c (+)= a @ b for some rows by some vectors of c, held in registers over the whole depth."""

    def __init__(
        self, code: Code, rows: int, vectors: int, c: Matrix, a: Matrix, b: Matrix
    ) -> None:
        self.code, self.lanes, self.c, self.a, self.b = code, code.target.lanes, c, a, b
        self.rows, self.vectors = range(rows), range(vectors)
        zero = code.constant(0, code.float, self.lanes)
        chains = min(max(_FMA_CHAINS // (rows * vectors), 1), 4)
        self.sums = [
            [[Variable(code, zero) for _ in self.vectors] for _ in self.rows] for _ in range(chains)
        ]

    def prefetch_result(self) -> None:
        for row in self.rows:
            for vector in self.vectors:
                self.c.at(row, vector * self.lanes).prefetch(3)

    def multiply(self, depth: Value | int, ahead: Matrix | None = None) -> None:
        """Fetch two cache lines of each row of `ahead` along the way."""
        code, chains = self.code, len(self.sums)
        whole, line = depth // chains * chains, CACHE_LINE // code.target.float_bytes
        for k in code.loop(0, whole, chains):
            for chain in range(chains):
                self._add_product(chain, k + chain)
            if ahead:
                ahead.at(k, 0).prefetch(2)
                ahead.at(k, line).prefetch(2)
        for k in code.loop(whole, depth) if chains > 1 else ():
            self._add_product(0, k)

    def store(self, accumulate: bool) -> None:
        for row in self.rows:
            for vector in self.vectors:
                place = self.c.at(row, vector * self.lanes)
                first, *others = (sums[row][vector].value for sums in self.sums)
                place.store(sum([*others, place.load(self.lanes)] if accumulate else others, first))

    def _add_product(self, chain: int, k: Value) -> None:
        columns = [self.b.at(k, vector * self.lanes).load(self.lanes) for vector in self.vectors]
        for row, sums in enumerate(self.sums[chain]):
            factor = self.a.at(row, k).load(self.lanes, stride=0)
            for total, column in zip(sums, columns, strict=True):
                total.value = factor.fma(column, total.value)
