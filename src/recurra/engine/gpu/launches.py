"""A plan as a list of launches: generated kernels, and the library products between them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.opening import emit_opening
from recurra.engine.gpu.patches import emit_patches
from recurra.engine.gpu.persistent import emit_persistent
from recurra.engine.gpu.rows import emit_rows, fits_a_program
from recurra.engine.gpu.source import Listing
from recurra.engine.planning.plan import Loop, Outer, Product, Stage


class Generated(NamedTuple):
    listing: Listing
    programs: int  # for each row


Launch = Generated | Product | Outer


class Launches(NamedTuple):
    opening: Generated
    before: list[Launch]
    during: list[Launch]  # for each step; or, if persistent, once for a block
    after: list[Launch]

    @property
    def listings(self) -> list[Listing]:
        every = self.opening, *self.before, *self.during, *self.after
        return [launch.listing for launch in every if isinstance(launch, Generated)]


def emit(layout: Layout) -> Launches:
    plan = layout.plan
    before, after = (list(_launches(layout, stages)) for stages in (plan.before, plan.after))
    during: list[Launch] = list(
        [Generated(emit_persistent(layout), 1)]
        if layout.persistent and plan.during
        else _launches(layout, plan.during)
    )
    return Launches(Generated(*emit_opening(layout)), before, during, after)


def _launches(layout: Layout, stages: Sequence[Stage]) -> Iterator[Launch]:
    for is_small, run in groupby(stages, fits_a_program):
        if is_small:
            yield Generated(emit_rows(layout, [x for x in run if isinstance(x, Loop)]), 1)
            continue
        for stage in run:
            if isinstance(stage, Loop):
                yield from (Generated(*each) for each in emit_patches(layout, stage))
            else:
                yield stage
