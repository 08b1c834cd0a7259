"""Tokens laid out as batches for next-token prediction, time first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.data.tokens import END, START, Tokens

IGNORED = -100
"""The target at places that are not scored."""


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

    def __init__(self, tokens: Tokens, opening: int, rows: int, steps: int, lead: int = 0) -> None:
        self.tokens = np.concatenate([np.array([opening], np.int32), tokens])
        self.target_count = len(tokens)
        self.steps, self.lead = steps, lead
        # Fewer rows for a short text, which would otherwise be cut into scraps.
        self.rows = max(1, min(rows, len(tokens) // max(steps, 8 * lead)))
        self.stride = max(0, -(-(len(tokens) - lead) // self.rows))
        self.length = min(self.stride + lead, len(tokens))

    def __len__(self) -> int:
        return -(-self.length // self.steps)

    def batches(self, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass. With `random` it starts anywhere and wraps round, so that the cuts move."""
        offset = 0 if random is None else int(random.integers(self.target_count))
        starts = np.arange(self.rows) * self.stride
        for first in range(0, self.length, self.steps):
            times = np.arange(first, min(first + self.steps, self.length))[:, None]
            places = times + starts
            unscored = (places >= self.target_count) | ((times < self.lead) & (starts > 0))
            places = (places + offset) % self.target_count
            targets = np.where(unscored, IGNORED, self.tokens[places + 1])
            yield Batch(_tensor(self.tokens[places]), _tensor(targets), None, first > 0)


class Sentences:
    """Separate sequences, each between a start and an end token, batched with others as long.

    Those longer than `steps` go on in the next batch.
    """

    def __init__(self, sentences: Sequence[Tokens], rows: int, steps: int) -> None:
        self.sentences, self.rows, self.steps = sentences, rows, steps
        self.lengths = np.array([len(sentence) + 1 for sentence in sentences])
        self.target_count = int(self.lengths.sum())

    def __len__(self) -> int:
        longest = np.sort(self.lengths)[::-1][:: self.rows]
        return int((-(-longest // self.steps)).sum())

    def batches(self, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass, in a new order and grouping with `random`."""
        jitter = 0 if random is None else random.random(len(self.lengths))
        order = np.argsort(jitter - self.lengths, kind="stable")
        firsts = np.arange(0, len(order), self.rows)
        for first in firsts if random is None else random.permutation(firsts):
            yield from self._pad(order[first : first + self.rows])

    def _pad(self, members: np.ndarray) -> Iterator[Batch]:
        lengths = self.lengths[members]
        targets = np.full((lengths.max(), len(members)), IGNORED)
        inputs = np.full_like(targets, START)
        for row, (member, length) in enumerate(zip(members, lengths, strict=True)):
            inputs[1:length, row] = targets[: length - 1, row] = self.sentences[member]
            targets[length - 1, row] = END
        for first in range(0, len(inputs), self.steps):
            chunk = slice(first, first + self.steps)
            left = (lengths - first).clip(0, self.steps)
            yield Batch(_tensor(inputs[chunk]), _tensor(targets[chunk]), _tensor(left), first > 0)


def _tensor(numbers: np.ndarray) -> Tensor:
    return torch.from_numpy(numbers).long()
