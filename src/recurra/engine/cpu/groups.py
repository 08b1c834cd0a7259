"""Dealing a batch's rows out to threads."""

import functools
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.engine.call import Timeline
from recurra.engine.cpu.host import LEVEL_2_CACHE, round_up
from recurra.engine.cpu.layout import Layout

_WORTH_A_TASK = 1 << 19  # multiply-adds that outweigh waking a thread


class Groups(NamedTuple):
    words: tuple[int, ...]  # the Header's, from `threads` on
    tasks: int
    tape_rows: int
    packed: bool
    table: NDArray[np.int64]  # what the addresses among the words point into


@functools.lru_cache(maxsize=64)
def deal(layout: Layout, timeline: Timeline, threads: int) -> Groups:
    timeline.check_lengths()
    steps, batch_size, given, reverse, packed = timeline
    lengths = np.full(batch_size, steps) if given is None else np.array(given)
    tape_rows, longest = int(lengths.sum()), int(lengths.max())
    team = threads > 1 and _prefers_team(layout, tape_rows / max(longest, 1), threads)
    worthwhile = tape_rows * layout.row_work // _WORTH_A_TASK
    tasks = 1 if team else max(min(threads, batch_size, worthwhile), 1)
    fewest = round_up(batch_size, layout.block_rows) // layout.block_rows
    groups = min(round_up(fewest, tasks), batch_size)
    sizes = np.full(groups, batch_size // groups)
    sizes[: batch_size % groups] += 1
    starts = np.concatenate([[0], sizes.cumsum()])
    rows = np.arange(batch_size)
    if tape_rows < longest * batch_size:
        # Dealt like cards from the longest down, so that each group gets a like share.
        rows = np.argsort(-lengths, kind="stable")[np.argsort(rows % groups, kind="stable")]
    tape_starts = np.concatenate([[0], lengths[rows].cumsum()])[starts]
    columns = starts, tape_starts, rows, lengths[rows]
    table = np.concatenate([*columns, timeline.step_starts()], dtype=np.int64)
    *addresses, last = accumulate((8 * len(part) for part in columns), initial=table.ctypes.data)
    settings = team or tasks > 1, tasks, team, groups, steps, reverse
    words = *map(int, settings), *addresses, last if packed else 0
    return Groups(words, tasks, tape_rows, packed, table)


def _prefers_team(layout: Layout, rows: float, threads: int) -> bool:
    """With few rows a step is bound by reading weights, so each thread should read only a share."""
    caches = layout.step_weights * layout.target.float_bytes / LEVEL_2_CACHE
    if rows < 2:
        return caches >= 0.75
    return caches > 1.5 and rows < threads * min(caches, 24)
