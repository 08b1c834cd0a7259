"""One row times a sparse matrix, a vector of results at a time, where there is AVX-512.

Each lane follows one column's list. An entry names a window of two vectors of the row, and one
instruction picks each lane's source from it, where separate loads would take one each.
"""

from typing import NamedTuple

import torch
from llvmlite import ir
from torch import Tensor

from recurra.engine.cpu.code import INT, INT32, Code, Module, Pointer, Value, Variable
from recurra.engine.cpu.host import Target
from recurra.engine.cpu.threads import shared_loop
from recurra.engine.graph import Weight

EXPORTS = "pack_windows", "windowed_row"
_BYTE = ir.IntType(8)
_NOWHERE = 1 << 40
_LEAST_DENSITY = 1 / 40  # below it, most lanes find nothing in a window
_SHORT_LIST = 1  # weights a column, up to which even a window for each costs less than the lists
_MOST_ENTRIES = 1 << 24  # room is reserved for a vector each, though little of it is touched


class Windows(NamedTuple):
    starts: Tensor
    """The first entry of each vector of results."""
    entries: Tensor
    """Where the window starts, as an int32, then a byte for each lane: its pick, or -1."""
    weights: Tensor
    """A vector for each entry."""


def has_windows(target: Target) -> bool:
    return target.host.vector_bytes == 64


def suits_windows(weight: Weight, target: Target) -> bool:
    columns = len(weight.columns)
    is_dense = weight.entries >= _LEAST_DENSITY * len(weight.rows) * columns
    pays = is_dense or weight.entries <= _SHORT_LIST * columns
    return has_windows(target) and pays and 0 < weight.entries < _MOST_ENTRIES


def room_for_windows(matrix: Tensor, target: Target) -> Windows:
    count = matrix._nnz()
    return Windows(
        torch.empty(max(matrix.shape) + 1, dtype=torch.int64, device="cpu"),
        torch.empty(count * (4 + target.lanes), dtype=torch.uint8, device="cpu"),
        torch.empty(count * target.lanes, dtype=matrix.dtype, device="cpu"),
    )


def emit_windows(module: Module) -> None:
    with module.function("pack_windows", "ppppppi", exported=True) as code:
        _emit_packing(code)
    with shared_loop(module, "windowed_row", "ppppp", exported=True) as code:
        _emit_row(code)


def _fields(entries: Pointer, number: Value) -> tuple[Pointer, Pointer]:
    entry = entries.to(_BYTE) + number * (4 + number.code.target.lanes)
    return entry.to(INT32), entry + 4


def _emit_packing(code: Code) -> None:
    """Each entry takes the next weight of every list that has one in the earliest window."""
    starts, sources, weights, first_entries, entries, packed, columns = code.args
    starts, sources, lanes = starts.to(INT), sources.to(INT32), code.target.lanes
    cursors, stops, upcoming = (code.stack(INT, lanes) for _ in range(3))
    count, earliest = Variable(code, 0), Variable(code, 0)

    def look_ahead() -> None:
        earliest.value = code.constant(_NOWHERE)
        for lane in range(lanes):
            source = sources[cursors[lane]].convert("zext", INT)
            upcoming[lane] = (cursors[lane] < stops[lane]).choose(source, _NOWHERE)
            earliest.value = earliest.value.at_most(upcoming[lane])

    first_entries.to(INT)[0] = 0
    for first in code.loop(0, columns, lanes):
        for lane in range(lanes):
            cursors[lane] = starts[(first + lane).at_most(columns)]
            stops[lane] = starts[(first + lane + 1).at_most(columns)]
        look_ahead()
        for _ in code.repeat(lambda: earliest.value < _NOWHERE):
            window = earliest.value // lanes * lanes
            place, picks = _fields(entries, count.value)
            place[0] = window.convert("trunc", INT32)
            for lane in range(lanes):
                pick = upcoming[lane] - window
                picks[lane] = (pick < 2 * lanes).choose(pick, -1).convert("trunc", _BYTE)
                with code.when(pick < 2 * lanes):
                    packed[count.value * lanes + lane] = weights[cursors[lane]]
                    cursors[lane] += 1
            count.value += 1
            look_ahead()
        first_entries.to(INT)[first // lanes + 1] = count.value


def _emit_row(code: Code) -> None:
    """Over a range of the result's vectors. A window may reach past the row, into its padding."""
    begin, end, starts, entries, weights, x, result = code.args
    starts, lanes = starts.to(INT), code.target.lanes
    zero = code.constant(0, code.float, lanes)
    permute = f"llvm.x86.avx512.vpermi2var.{'ps' if lanes == 16 else 'pd'}.512"
    for vector in code.loop(begin, end):
        # Two sums take turns, so that one need not wait for the other.
        this, other = Variable(code, zero), Variable(code, zero)
        for entry in code.loop(starts[vector], starts[vector + 1]):
            place, picks = _fields(entries, entry)
            window = place[0].convert("zext", INT)
            chosen = picks.load(lanes).convert("sext", ir.IntType(8 * code.target.float_bytes))
            low, high = ((x + (window + start)).load(lanes) for start in (0, lanes))
            values = code.call(permute, [low, chosen, high], zero.ir.type)
            factors = (weights + entry * lanes).load(lanes)
            added = (chosen >= 0).choose(values.fma(factors, this.value), this.value)
            this.value, other.value = other.value, added
        (result + vector * lanes).store(this.value + other.value)
