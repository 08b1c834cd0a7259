"""Tokens laid out as batches for next-token prediction, time first."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.data.token_store import StoredTokens
from recurra.data.tokens import END, START

IGNORED = -100
"""The target at places that are not scored."""

# Running text is shuffled in stretches of some batches, counted as of at least so many steps.
# They are longer where there would be too many.
STRETCH, LEAST_STEPS, MOST_STRETCHES = 10, 50, 1 << 22
# Sentences are sorted and shuffled in pools of up to this many blocks of about so many tokens.
POOL_BLOCKS, BLOCK_TOKENS = 64, 1 << 16


class Batch(NamedTuple):
    inputs: Tensor
    """(time, batch) tokens."""
    targets: Tensor
    """The token after each input, or IGNORED."""
    lengths: Tensor | None
    """None where every row may run to the end."""
    continues: bool
    """Whether the rows go on from the batch before, and so from its last state."""


class RunningText:
    """One long sequence, cut into rows that are read side by side, `steps` tokens at a time.

    Every token is a target exactly once a pass. With a `lead`, each row but the first begins by
    reading that many tokens of the row before it, unscored, so that no token is judged without
    its context.
    """

    def __init__(
        self,
        tokens: StoredTokens,
        opening: int,
        rows: int,
        steps: int,
        lead: int = 0,
        stretch: int = STRETCH,
    ) -> None:
        self.tokens, self.opening = tokens, opening
        self.target_count = len(tokens)
        self.steps, self.lead = steps, lead
        # Fewer rows for a short text, which would otherwise be cut into scraps.
        self.rows = max(1, min(rows, len(tokens) // max(steps, 8 * lead)))
        self.stride = max(0, -(-(len(tokens) - lead) // self.rows))
        self.length = min(self.stride + lead, len(tokens))
        least = max(stretch * max(steps, LEAST_STEPS), len(tokens) // MOST_STRETCHES)
        self.stretch = -(-least // steps) * steps

    def __len__(self) -> int:
        return -(-self.length // self.steps)

    def batches(self, random: np.random.Generator | None = None, skip: int = 0) -> Iterator[Batch]:
        """One pass, less its first `skip` batches.

        With `random` it starts anywhere and wraps round, so that the cuts move. Rows also jump
        after each stretch: read in order, the weights would follow whatever the topic just was.
        """
        offset = 0 if random is None else int(random.integers(self.target_count))
        firsts = np.arange(0, self.length, self.stretch)
        starts = firsts[:, None] + np.arange(self.rows) * self.stride
        if random is not None and not self.lead:
            random.shuffle(starts[: self.length // self.stretch].reshape(-1))
        for number in range(skip * self.steps // self.stretch, len(firsts)):
            first = int(firsts[number])
            times = np.arange(min(self.stretch, self.length - first))[:, None]
            places = times + starts[number]
            leading = (first + times < self.lead) & (starts[number] > first)
            unscored = (places >= self.target_count) | leading
            places = (places + offset) % self.target_count
            tokens = _at(self.tokens, np.vstack([places[0] - 1, places]))
            inputs = np.where(places == 0, self.opening, tokens[:-1])
            targets = np.where(unscored, IGNORED, tokens[1:])
            for step in range(max(0, skip * self.steps - first), len(times), self.steps):
                chunk = slice(step, step + self.steps)
                yield Batch(_tensor(inputs[chunk]), _tensor(targets[chunk]), None, first + step > 0)


class Sentences:
    """Separate sequences, each between a start and an end token, batched with others as long.

    `tokens` has the end token after each. Those longer than `steps` go on in the next batch.
    A large text is taken a pool at a time, each of blocks from all over it.
    """

    def __init__(self, tokens: StoredTokens, rows: int, steps: int) -> None:
        self.tokens, self.rows, self.steps = tokens, rows, steps
        self.target_count = len(tokens)
        edges = [0]
        while edges[-1] < len(tokens):
            edges.append(self._sentence_end(edges[-1] + BLOCK_TOKENS))
        blocks = [slice(*pair) for pair in pairwise(edges)]
        count = -(-len(blocks) // POOL_BLOCKS)
        self.pools = [blocks[first::count] for first in range(count)]

    def __len__(self) -> int:
        longest = (np.sort(self._read(pool)[2])[::-1][:: self.rows] for pool in self.pools)
        return sum(int((-(-lengths // self.steps)).sum()) for lengths in longest)

    def batches(self, random: np.random.Generator | None = None, skip: int = 0) -> Iterator[Batch]:
        """One pass, less its first `skip` batches. With `random`, in a new order and grouping."""
        for piece in islice(self._pieces(random), skip, None):
            yield self._pad(*piece)

    def _pieces(self, random: np.random.Generator | None) -> Iterator[tuple[Any, ...]]:
        """What `_pad` needs for each batch, which costs far less than the batch."""
        shuffled = np.asarray if random is None else random.permutation
        for number in shuffled(np.arange(len(self.pools))):
            tokens, starts, lengths = self._read(self.pools[number])
            jitter = 0 if random is None else random.random(len(lengths))
            order = np.argsort(jitter - lengths, kind="stable")
            for first in shuffled(np.arange(0, len(order), self.rows)):
                members = order[first : first + self.rows]
                for step in range(0, lengths[members[0]], self.steps):
                    yield tokens, starts[members], lengths[members], step

    def _sentence_end(self, place: int, reach: int = 4096) -> int:
        for start in range(place, len(self.tokens), reach):
            if len(ends := np.flatnonzero(self.tokens[start : start + reach] == END)):
                return start + int(ends[0]) + 1
        return len(self.tokens)

    def _read(self, pool: list[slice]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pool's tokens, and where each sentence starts and how long it is."""
        tokens = np.concatenate([self.tokens[block] for block in pool])
        stops = np.flatnonzero(tokens == END) + 1
        lengths = np.diff(stops, prepend=0)
        return tokens, stops - lengths, lengths

    def _pad(
        self, tokens: np.ndarray, starts: np.ndarray, lengths: np.ndarray, first: int
    ) -> Batch:
        times = np.arange(first, min(first + self.steps, lengths.max()))[:, None]
        within = times < lengths
        places = np.where(within, starts + times, 0)
        inputs = np.where(within & (times > 0), _at(tokens, places - 1), START)
        targets = np.where(within, _at(tokens, places), IGNORED)
        left = (lengths - first).clip(0, self.steps)
        return Batch(_tensor(inputs), _tensor(targets), _tensor(left), first > 0)


def _at(tokens: StoredTokens, places: np.ndarray) -> np.ndarray:
    return tokens[places].astype(np.int64)


def _tensor(numbers: np.ndarray) -> Tensor:
    return torch.from_numpy(numbers).long()
