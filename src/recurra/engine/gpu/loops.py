"""What every kind of kernel does alike with a Loop: its instructions, loads and stores."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from recurra.engine import noise
from recurra.engine.gpu.frame import Frame, Place, as_carry
from recurra.engine.gpu.functions import FUNCTIONS
from recurra.engine.gpu.source import Integer, Source, all_of, load, padded, spread
from recurra.engine.graph import Shape, dense_strides
from recurra.engine.planning.plan import Access, Loop, Store


class Elements(NamedTuple):
    """Some elements of a loop's shape: an index along each axis, and where that index is real."""

    indices: Sequence[str]
    masks: Sequence[str | None]

    @classmethod
    def whole(cls, source: Source, shape: Shape) -> "Elements":
        axes = range(len(shape))
        indices = [
            source.fixed(spread(f"tl.arange(0, {size})", [other == axis for other in axes]))
            for axis, size in enumerate(padded(shape))
        ]
        triples = zip(indices, shape, padded(shape), strict=True)
        return cls(indices, [f"{i} < {size}" if size < room else None for i, size, room in triples])

    def offsets(self, offset: int, strides: Shape) -> str:
        """Of size one along the axes that have no stride."""
        terms = [f"{i} * {step}" for i, step in zip(self.indices, strides, strict=True) if step]
        return f"({' + '.join([*terms, str(offset)])})"

    def mask(self, strides: Shape | None = None) -> str | None:
        steps = strides or [1] * len(self.masks)
        return all_of(*(mask for mask, step in zip(self.masks, steps, strict=True) if step))


class Memory(NamedTuple):
    """Loads and stores at one step. Where `valid` is false, the row has no such step."""

    frame: Frame
    place: Place | None
    valid: str | None

    def load(self, access: Access, elements: Elements, index: str | None = None) -> str:
        guard = None if self.frame.is_in_workspace(access.buffer) else self.valid
        if access.buffer.space in ("shared", "context") and not access.pick:
            guard = None
        return load(self._at(access, elements, index), all_of(elements.mask(access.strides), guard))

    def store(self, access: Access, elements: Elements, value: str, index: str | None) -> None:
        frame, mask = self.frame, elements.mask(access.strides)
        source, at = frame.source, self._at(access, elements, index)
        if access.pick:
            source.line(f"tl.atomic_add({at}, {value}, {all_of(mask, self.valid)}, 'relaxed')")
            return
        if not frame.is_in_workspace(access.buffer):
            mask = all_of(mask, self.valid)
        elif self.valid and access.buffer.space == "next":
            held = self._at(access._replace(buffer=as_carry(access.buffer)), elements, None)
            value = f"tl.where({self.valid}, {value}, {load(held, all_of(mask, f'~{self.valid}'))})"
        elif self.valid:  # library products read every row
            value = f"tl.where({self.valid}, {value}, 0)"
        value = source.let(value)
        source.line(f"tl.store({at}, {value}, {mask})")
        if as_carry(access.buffer) in frame.layout.narrowed:
            source.line(f"tl.store({self._at(access, elements, None, 'factors')}, {value}, {mask})")

    def _at(
        self, access: Access, elements: Elements, index: str | None, workspace: str = "memory"
    ) -> str:
        start = self.frame.start(access.buffer, self.place, workspace)
        if access.pick:
            start += f" + {index}.to(tl.int64) * {access.pick[1]}"
        return f"{start} + {elements.offsets(access.offset, access.strides)}"


def evaluate(
    memory: Memory,
    loop: Loop,
    stores: Iterable[Store],
    elements: Elements,
    read: Callable[[Access], str],
) -> dict[int, str]:
    """The instructions that these stores need. A value has size one where it does not vary."""
    source, needed = memory.frame.source, {store.source for store in stores}
    for position in reversed(range(len(loop.instructions))):
        if position in needed:
            needed.update(loop.instructions[position].args)
    values: dict[int, str] = {}
    for position in sorted(needed):
        op, args, attribute = loop.instructions[position]
        if op == "load":
            values[position] = read(attribute)
        elif op == "constant":
            values[position] = constant(memory.frame, attribute)
        elif op == "uniform":
            element = elements.offsets(0, dense_strides(loop.shape))
            values[position] = _uniform(memory, element, *attribute)
        else:
            values[position] = source.let(FUNCTIONS[op].format(*map(values.__getitem__, args)))
    return values


def constant(frame: Frame, number: float, shape: Sequence[int] = ()) -> str:
    return frame.source.fixed(f"tl.full({list(shape)}, float('{number!r}'), {frame.layout.float})")


def stretched(source: Source, value: str, shape: Sequence[int]) -> str:
    return source.let(f"tl.broadcast_to({value}, {list(shape)})") if shape else value


def _uniform(memory: Memory, element: str, site: int, which: int) -> str:
    frame, place = memory.frame, memory.place
    assert place is not None
    keys = f"{frame.header.keys}.to(tl.pointer_type(tl.int32)) + {place.step} * 2"
    first, second, row, counter = (
        Integer(frame.source, frame.source.let(expression))
        for expression in (
            f"tl.load({keys})",
            f"tl.load({keys} + 1)",
            f"{frame.row}.to(tl.int32)",
            element,
        )
    )
    number = noise.random_odd_numbers((first, second), site, row, counter)[which]
    scale = 2.0 ** -(noise.FRACTION_BITS + 1)
    return frame.source.let(f"{number}.to({frame.layout.float}) * {scale!r}")
