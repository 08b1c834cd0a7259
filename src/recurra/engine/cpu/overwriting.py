"""Finds the carries that a step can update in place, which halves what a large one needs of cache.

A plan keeps a carry's old value, its new value and the values between them apart. They may share
one place if each is written only where the one before has been read for the last time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from recurra.engine.planning.plan import Access, Buffer, Loop, Outer, Plan, Stage


class _Use(NamedTuple):
    stage: int
    access: Access
    is_write: bool
    is_elementwise: bool  # by a loop, which loads each element before it stores it


def in_place(plan: Plan) -> dict[Buffer, int]:
    """Each "next" or "scratch" buffer that can lie where a carry does, and that carry's number."""
    uses = _uses(plan.during)
    spare = [
        buffer
        for buffer, found in uses.items()  # in the order of their first use
        if buffer.space == "scratch"
        and not plan.scratch[buffer.number].whole_block
        and all(use.is_elementwise for use in found if use.is_write)
    ]
    homes: dict[Buffer, int] = {}
    for number, size in enumerate(plan.carries):
        last, following = (uses.get(Buffer(space, number), []) for space in ("carry", "next"))
        if not _hands_over(last, following):
            continue
        homes[Buffer("next", number)] = number
        for buffer in spare:
            fits = buffer not in homes and plan.scratch[buffer.number].size == size
            if fits and _hands_over(last, uses[buffer]) and _hands_over(uses[buffer], following):
                homes[buffer], last = number, uses[buffer]
    return homes


def _hands_over(old: Sequence[_Use], new: Sequence[_Use]) -> bool:
    return all(
        first.stage < second.stage
        or (
            first.stage == second.stage
            and first.is_elementwise
            and second.is_elementwise
            and not first.is_write
            and first.access[1:] == second.access[1:]
        )
        for first in old
        for second in new
    )


def _uses(stages: Sequence[Stage]) -> dict[Buffer, list[_Use]]:
    uses: dict[Buffer, list[_Use]] = {}

    def note(use: _Use) -> None:
        uses.setdefault(use.access.buffer, []).append(use)
        if use.access.pick:
            note(_Use(use.stage, use.access.pick[0], False, False))

    for number, stage in enumerate(stages):
        if isinstance(stage, Loop):
            for op, _, access in stage.instructions:
                if op == "load":
                    note(_Use(number, access, False, True))
            for store in stage.stores:
                note(_Use(number, store.target, True, store.combine is None))
        elif isinstance(stage, Outer):
            note(_Use(number, stage.left, False, False))
            note(_Use(number, stage.right, False, False))
        else:
            note(_Use(number, stage.source, False, False))
            note(_Use(number, stage.target, True, False))
    return uses
