"""Values that a kernel has stored, kept at hand for its later loads."""

from collections import defaultdict
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.engine.gpu.loops import Elements
from recurra.engine.gpu.source import Source, all_of, padded, spread
from recurra.engine.graph import Shape, dense_strides
from recurra.engine.planning.plan import Access, Buffer


class Region(NamedTuple):
    """The elements of a row that an access touches, each once."""

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, access: Access, shape: Shape) -> "Region":
        axes = [axis for axis, stride in enumerate(access.strides) if stride]
        sizes, strides = (tuple(each[axis] for axis in axes) for each in (shape, access.strides))
        return cls(access.offset, sizes, strides)

    def access(self, buffer: Buffer) -> Access:
        return Access(buffer, self.offset, self.strides)

    def offsets(self) -> NDArray[np.int64]:
        indices = np.indices(self.shape).reshape(len(self.shape), prod(self.shape))
        return self.offset + np.array(self.strides, np.int64) @ indices


class Registers:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._held: defaultdict[Buffer, dict[Region, str]] = defaultdict(dict)

    def hold(self, buffer: Buffer, region: Region, value: str) -> None:
        """`value` has the region's shape, padded."""
        self._held[buffer][region] = value

    def piece_size(self, access: Access, size: int) -> int:
        """If a run of elements is held in pieces of one size, that size; else the whole's."""
        for region in self._held[access.buffer]:
            if region.offset == access.offset and region.strides == access.strides == (1,):
                (piece,) = region.shape
                pieces = (
                    region._replace(offset=region.offset + at) for at in range(0, size, piece)
                )
                if not size % piece and all(each in self._held[access.buffer] for each in pieces):
                    return piece
        return size

    def read(self, access: Access, shape: Shape, fetch: Callable[[Buffer, Region], str]) -> str:
        """Whatever is not held is fetched from memory."""
        wanted, held = Region.of(access, shape), self._held[access.buffer]
        if wanted in held:
            value = held[wanted]
        else:
            offsets = wanted.offsets()
            found = {region: np.isin(offsets, region.offsets()) for region in held}
            is_covered = bool(held) and np.logical_or.reduce([*found.values()]).all()
            value = "0" if is_covered else fetch(access.buffer, wanted)
            for region in (region for region in held if found[region].any()):
                value = self._gather(wanted, region, held[region], value)
        return spread(value, [stride != 0 for stride in access.strides])

    def _gather(self, wanted: Region, region: Region, value: str, otherwise: str) -> str:
        """The wanted elements that lie in the region, which is a box of a dense row."""
        source, size = self._source, prod(padded(region.shape))
        offsets = Elements.whole(source, wanted.shape).offsets(wanted.offset, wanted.strides)
        rest = source.fixed(f"tl.zeros({list(padded(wanted.shape))}, tl.int32) + {offsets}")
        rest = source.fixed(f"{rest} - {region.offset}")
        inside, place = [f"{rest} >= 0"], "0"
        steps = dense_strides(padded(region.shape))
        for length, stride, step in zip(region.shape, region.strides, steps, strict=True):
            inside.append(f"{rest} // {stride} < {length}")
            place += f" + {rest} // {stride} * {step}"
            rest = source.fixed(f"{rest} % {stride}")
        is_inside = source.fixed(f"{all_of(*inside, f'{rest} == 0')}")
        if region.shape:
            place = source.fixed(f"tl.where({is_inside}, {place}, 0)")
            flat = f"tl.reshape({value}, [{size}])"
            if wanted.shape:
                places = source.fixed(f"tl.reshape({place}, [{prod(padded(wanted.shape))}])")
                value = f"tl.reshape(tl.gather({flat}, {places}, 0), {list(padded(wanted.shape))})"
            else:
                value = f"tl.sum(tl.where(tl.arange(0, {size}) == {place}, {flat}, 0), 0)"
        return source.let(f"tl.where({is_inside}, {value}, {otherwise})")
