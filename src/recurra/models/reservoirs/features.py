"""What a readout sees of a reservoir's run: a row for each step, or one for each sequence."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.models.reservoirs.chunks import Chunk
from recurra.models.reservoirs.readouts import Rows
from recurra.models.reservoirs.sequences import Sequences, Targets

# Without `valid`, the penalty is chosen on this share of the rows.
VALIDATION_SHARE = 0.2
POOLINGS = "mean", "last"


class Features(NamedTuple):
    """Of one run, which can be gone through once."""

    inputs: Sequences
    chunks: Iterator[Chunk]
    of: Callable[[Tensor, Tensor], Tensor]
    """From some steps' inputs and the reservoir's outputs."""
    warmup: int
    pooling: str

    def by_step(self, first: int) -> Iterator[list[tuple[int, slice, Tensor]]]:
        """For each chunk, its (sequence, steps, features), without the steps before `first`."""
        for chunk in self.chunks:
            parts = []
            for member, start, outputs in chunk.rows(first):
                steps = slice(start, start + len(outputs))
                parts.append((member, steps, self.of(self.inputs.items[member][steps], outputs)))
            if parts:
                yield parts

    def pooled(self) -> Iterator[tuple[list[int], Tensor]]:
        """The sequences that have ended, and a row for each."""
        sums: dict[int, Tensor] = {}
        for parts in self.by_step(self.warmup):
            ended = {}
            for member, steps, features in parts:
                total = sums.pop(member, 0) + features.sum(0)
                if steps.stop < len(self.inputs.items[member]):
                    sums[member] = total
                else:
                    mean = total / (steps.stop - self.warmup)
                    ended[member] = features[-1] if self.pooling == "last" else mean
            if ended:
                yield list(ended), torch.stack(list(ended.values()))

    def rows(self, targets: Targets) -> Rows:
        """Every fifth sequence suits validation, or else the last fifth of the steps."""
        return self._sequence_rows(targets) if targets.pooled else self._step_rows(targets)

    def _sequence_rows(self, targets: Targets) -> Rows:
        wanted = torch.cat(targets.items)
        # Counting within each class keeps a periodic order of labels from hiding one.
        order = wanted.argmax(1).argsort(stable=True).argsort()
        aside = (order + 1) % round(1 / VALIDATION_SHARE) == 0
        for members, features in self.pooled():
            yield features, wanted[members], aside[members]

    def _step_rows(self, targets: Targets) -> Rows:
        # Each step's place among all the steps that are fitted.
        firsts = np.cumsum([0, *(length - self.warmup for length in self.inputs.lengths)])
        cut = round((1 - VALIDATION_SHARE) * firsts[-1])
        for parts in self.by_step(self.warmup):
            rows = []
            for member, steps, seen in parts:
                places = torch.arange(steps.start, steps.stop) + (firsts[member] - self.warmup)
                rows.append((seen, targets.items[member][steps], places >= cut))
            features, wanted, aside = map(concatenated, zip(*rows, strict=True))
            yield features, wanted, aside


def concatenated(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
