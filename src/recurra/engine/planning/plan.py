"""What a target is told to run: plain data, with no trace of a cell or of a machine.

Time is cut into blocks. For each block, `before` runs on all its rows at once, `during` runs step
by step, and `after` runs on all its rows again. Only `during` is on the recurrent path.
"""

from typing import Any, NamedTuple

from recurra.engine.graph import Shape, Weight


class Buffer(NamedTuple):
    """Somewhere that values are kept.

    | space                       | holds a row for                                     |
    |-----------------------------|-----------------------------------------------------|
    | input, output, output_grad  | every step of every sequence, in the caller's memory |
    | saved                       | every step of every sequence, on the tape           |
    | context                     | every sequence                                      |
    | carry, next                 | every sequence, before and after this step          |
    | scratch                     | every row of the step or block, as Scratch says     |
    | shared, total               | all rows at once                                    |
    """

    space: str
    number: int


class Access(NamedTuple):
    """Element i, j, ... of a row lies at offset + i strides[0] + j strides[1] + ..."""

    buffer: Buffer
    offset: int
    strides: Shape
    pick: "tuple[Access, int] | None" = None  # move on by a stored index times this stride


class Instruction(NamedTuple):
    """A "load" of an Access, a "constant", a "uniform" or an elementwise op on earlier results."""

    op: str
    args: tuple[int, ...]
    attribute: Any


class Store(NamedTuple):
    """With `combine`, values that meet in one place are reduced; a total is never restarted."""

    source: int
    target: Access
    combine: str | None = None


class Loop(NamedTuple):
    """Elementwise work and reductions over one shape, for each row."""

    shape: Shape
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @property
    def loads(self) -> list[Access]:
        """With those of the indices that pick rows."""
        read = [each.attribute for each in self.instructions if each.op == "load"]
        picked = [access.pick for access in (*read, *(store.target for store in self.stores))]
        return read + [pick[0] for pick in picked if pick]


class Product(NamedTuple):
    """target = source @ weight, for each of a row's `count` vectors; strides are (vector, 1)."""

    source: Access
    weight: Weight
    target: Access
    vectors: int


class Outer(NamedTuple):
    """A total += the outer products of each row's `vectors` pairs; strides are (vector, 1)."""

    left: Access
    right: Access
    total: int
    vectors: int


Stage = Loop | Product | Outer


class Scratch(NamedTuple):
    size: int
    whole_block: bool  # else it is reused at every step


class Plan(NamedTuple):
    before: tuple[Stage, ...]
    during: tuple[Stage, ...]
    after: tuple[Stage, ...]
    carries: tuple[int, ...]  # a row's size in each
    outputs: tuple[int, ...]
    saved: tuple[int, ...]
    scratch: tuple[Scratch, ...]
    totals: tuple[Shape, ...]
    widest: int  # the largest value in a row; alike forward and backward
    backward: bool

    @property
    def stages(self) -> tuple[Stage, ...]:
        return *self.before, *self.during, *self.after

    @property
    def weights(self) -> list[Weight]:
        return list(dict.fromkeys(s.weight for s in self.stages if isinstance(s, Product)))

    def buffers(self, *spaces: str) -> list[Buffer]:
        """The buffers in these spaces that loops touch."""
        loops = [stage for stage in self.stages if isinstance(stage, Loop)]
        accesses = [store.target for loop in loops for store in loop.stores]
        accesses += [i.attribute for loop in loops for i in loop.instructions if i.op == "load"]
        return sorted({access.buffer for access in accesses if access.buffer.space in spaces})
