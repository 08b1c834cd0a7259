"""Products with a sparse matrix, kept as a list of weights for each column of the result."""

from typing import NamedTuple

import torch
from torch import Tensor

from recurra.engine.cpu.code import INT, INT32, Code, Module, Pointer, Value, Variable
from recurra.engine.cpu.threads import shared_loop

EXPORTS = "sparse_row", "sparse_rows"
_WIDTH = 8  # weights at a time for one row; lists are often short


class Lists(NamedTuple):
    starts: Tensor
    sources: Tensor
    """Followed by spare zeros, so that the last vector of a list may be read whole."""
    weights: Tensor


def as_lists(matrix: Tensor, transposed: bool) -> Lists:
    """For x @ matrix, or x @ matrix.T if `transposed`."""
    matrix = matrix.detach()
    if transposed and matrix.layout == torch.sparse_csr:
        starts, sources, weights = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        is_sound = starts[0] == 0 and starts[-1] == len(sources) and (starts.diff() >= 0).all()
    else:
        matrix = matrix.to_sparse_coo()
        matrix = (matrix if transposed else matrix.t()).coalesce()
        (targets, sources), weights = matrix.indices(), matrix.values()
        starts = torch.searchsorted(targets.contiguous(), torch.arange(len(matrix) + 1))
        is_sound = starts[0] == 0 and starts[-1] == len(sources)
    padded = torch.zeros(len(sources) + _WIDTH, dtype=torch.int32)
    padded[: len(sources)] = sources
    lowest, highest = padded.aminmax()
    if not (is_sound and lowest >= 0 and highest < matrix.shape[1]):
        raise IndexError(f"a sparse matrix of shape {tuple(matrix.shape)} has an index outside it")
    return Lists(starts.long().contiguous(), padded, weights.contiguous())


def emit_sparse(module: Module) -> None:
    with shared_loop(module, "sparse_row", "ppppp", exported=True) as code:
        _emit_row(code)
    with shared_loop(module, "sparse_rows", "pppppii", exported=True) as code:
        _emit_rows(code)


def _emit_row(code: Code) -> None:
    """One row, over a range of the result's columns."""
    begin, end, starts, sources, weights, x, result = code.args
    starts, sources = starts.to(INT), sources.to(INT32)
    zero = code.constant(0, code.float, _WIDTH)

    def add_up(start: Value, stop: Value) -> Value:
        total = Variable(code, zero)
        for at in code.loop(start, stop, _WIDTH):
            picked = zero
            for lane in range(_WIDTH):  # a gather instruction is slower than this
                value = x[sources[at + lane].convert("zext", INT)]
                picked = zero.wrap(code.builder.insert_element(picked.ir, value.ir, INT32(lane)))
            mask = code.first_lanes(stop - at, _WIDTH)
            added = picked.fma((weights + at).load(_WIDTH, mask), total.value)
            total.value = mask.choose(added, total.value)
        return total.value.folded(lambda a, b: a + b)

    def pick(start: Value, stop: Value) -> Value:
        """At most one weight, as in a matrix that only selects. With none, x is safe to read."""
        weight = (start < stop).choose((weights + start).as_integer(), x.as_integer())
        value = x[sources[start].convert("zext", INT)] * code.pointer(weight)[0]
        return (start < stop).choose(value, 0).splat(1)

    for column in code.loop(begin, end):
        start, stop = starts[column], starts[column + 1]
        for is_long in code.cases(stop - start > 1, (0, 1)):
            (result + column).store((add_up if is_long else pick)(start, stop))


def _emit_rows(code: Code) -> None:
    """Up to a vector's worth of rows, given side by side for each of the source's columns."""
    begin, end, starts, sources, weights, x, result, result_stride, rows = code.args
    starts, sources, lanes = starts.to(INT), sources.to(INT32), code.target.lanes
    parts = code.stack(code.float, lanes)
    for column in code.loop(begin, end):
        total = Variable(code, code.constant(0, code.float, lanes))
        for at in code.loop(starts[column], starts[column + 1]):
            values = (x + sources[at].convert("zext", INT) * lanes).load(lanes)
            total.value = values.fma(weights[at].splat(lanes), total.value)
        parts.store(total.value)
        for row in code.loop(0, rows):
            result[row * result_stride + column] = parts[row]


def emit_sparse_product(
    code: Code,
    lists: list[Pointer],
    windows: list[Pointer] | None,
    source: tuple[Pointer, int, int],
    result: tuple[Pointer, int, int],
    rows: Value,
    spare: Pointer,
    in_team: Value,
) -> None:
    """`source` and `result` are (start, row stride, columns). `spare` has a vector a source."""
    (x, x_stride, depth), (y, y_stride, columns), lanes = source, result, code.target.lanes
    shared = [columns, in_team, *lists]
    name, alone = "sparse_row", shared
    if windows:
        name, alone = "windowed_row", [-(-columns // lanes), in_team, *windows]
    for first in code.loop(0, rows, lanes):
        count = (rows - first).at_most(lanes)
        for together in code.cases(count > 2, (0, 1)):
            if not together:
                for row in code.loop(first, first + count):
                    code.call(name, [*alone, x + row * x_stride, y + row * y_stride])
                continue
            for column in code.loop(0, depth):
                for row in code.loop(0, count):
                    spare[column * lanes + row] = x[(first + row) * x_stride + column]
            code.call("sparse_rows", [*shared, spare, y + first * y_stride, y_stride, count])
