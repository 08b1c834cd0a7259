"""Kernels for a loop too large for one program: each takes a patch of one row."""

from collections.abc import Sequence
from math import prod

from recurra.engine.gpu.frame import Frame
from recurra.engine.gpu.functions import FUNCTIONS, REDUCTIONS
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.loops import Elements, Memory, constant, evaluate, stretched
from recurra.engine.gpu.source import Listing, power_of_two
from recurra.engine.graph import Shape, dense_strides
from recurra.engine.planning.plan import Access, Loop, Store

_PATCH = 2048
_SINGLE = Elements((), ())


def emit_patches(layout: Layout, loop: Loop) -> list[tuple[Listing, int]]:
    """A kernel for each set of axes that is reduced, with its number of programs for a row."""
    groups: dict[Shape, list[Store]] = {}
    for store in loop.stores:
        reduced = tuple(axis for axis, stride in enumerate(store.target.strides) if not stride)
        groups.setdefault(reduced, []).append(store)
    return [_emit(layout, loop, reduced, stores) for reduced, stores in groups.items()]


def _emit(
    layout: Layout, loop: Loop, reduced: Shape, stores: Sequence[Store]
) -> tuple[Listing, int]:
    kept = tuple(axis for axis in range(len(loop.shape)) if axis not in reduced)
    width, depth = (prod(loop.shape[axis] for axis in axes) for axes in (kept, reduced))
    # The last axis is the one that lies along memory.
    across = 1 if len(loop.shape) - 1 in reduced else min(power_of_two(width), 64)
    down = min(power_of_two(depth), _PATCH // across)
    across = min(power_of_two(width), _PATCH // down)
    count = -(-width // across)

    frame = Frame(layout, f"tl.program_id(0) // {count}")
    source, place = frame.source, frame.place(frame.slot, is_fixed=True)
    memory = Memory(frame, place, frame.exists(place))
    columns = source.fixed(f"tl.program_id(0) % {count} * {across} + tl.arange(0, {across})")
    neutrals = [REDUCTIONS[store.combine or "add"].neutral for store in stores]
    partials = [source.let(constant(frame, neutral, [across, down])) for neutral in neutrals]

    def index_of(access: Access) -> str | None:
        return source.let(memory.load(access.pick[0], _SINGLE)) if access.pick else None

    def read(access: Access) -> str:
        return source.let(memory.load(access, elements, index_of(access)))

    with source.block(f"for start in range(0, {depth}, {down})"):
        rows = source.let(f"start + tl.arange(0, {down})[None, :]")
        axes = _unravel(f"{columns}[:, None]", kept, loop.shape) | _unravel(
            rows, reduced, loop.shape
        )
        elements = _elements(axes)
        values = evaluate(memory, loop, stores, elements, read)
        for store, partial in zip(stores, partials, strict=True):
            value = stretched(source, values[store.source], [across, down])
            if reduced:
                combined = FUNCTIONS[store.combine or "add"].format(partial, value)
                value = f"tl.where({rows} < {depth}, {combined}, {partial})"
            source.line(f"{partial} = {value}")

    elements = _elements(_unravel(columns, kept, loop.shape))
    for store, partial in zip(stores, partials, strict=True):
        value = f"tl.reshape({partial}, [{across}])"
        if reduced:
            value = REDUCTIONS[store.combine or "add"].along.format(partial, 1)
        target = store.target._replace(strides=tuple(store.target.strides[axis] for axis in kept))
        value = source.let(value if kept else f"tl.sum({value}, 0)")
        memory.store(target, elements, value, index_of(target))
    return frame.listing("patches", 8), count


def _elements(axes: dict[int, tuple[str, str]]) -> Elements:
    return Elements(*([axes[axis][part] for axis in sorted(axes)] for part in (0, 1)))


def _unravel(flat: str, axes: Shape, shape: Shape) -> dict[int, tuple[str, str]]:
    """Each axis's index, and where it is real, from a count over those axes in row order."""
    sizes = [shape[axis] for axis in axes]
    return {
        axis: (f"({flat} // {stride} % {size})", f"{flat} < {prod(sizes)}")
        for axis, size, stride in zip(axes, sizes, dense_strides(sizes), strict=True)
    }
