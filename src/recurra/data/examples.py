"""Separate examples: setting some aside, and batching the rest with others as long."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from recurra.errors import RecurraError

Indices = NDArray[np.intp]
Example = TypeVar("Example")

# In training, lengths are sorted within pools of this many batches, so batches differ by epoch.
POOLED_BATCHES = 16


def before_end(count: int, fraction: float) -> int:
    """How many of `count` examples come before their last `fraction`."""
    kept = count - round(count * fraction)
    if fraction and not 0 < kept < count:
        raise RecurraError(f"{count} examples are too few to split off their last {fraction:.0%}.")
    return kept


def set_aside(
    count: int, size: int, seed: int, strata: ArrayLike | None = None
) -> tuple[Indices, Indices]:
    """The examples less about `size` random ones, and those.

    Each stratum, such as a class, gives its share, and keeps at least one example.
    """
    random = np.random.default_rng(seed)
    groups = np.zeros(count, int) if strata is None else np.unique(strata, return_inverse=True)[1]
    order = np.lexsort((random.random(count), groups))
    opens_group = np.diff(groups[order], prepend=-1) != 0
    due = np.diff(np.arange(count + 1) * size // count) > 0
    aside = due & ~opens_group
    return np.sort(order[~aside]), np.sort(order[aside])


def split_at_random(
    examples: Sequence[Example], size: int, seed: int
) -> tuple[list[Example], list[Example]]:
    """`set_aside` for a plain list."""
    kept, aside = set_aside(len(examples), size, seed)
    return [examples[at] for at in kept], [examples[at] for at in aside]


def batches_by_length(
    lengths: ArrayLike, batch_size: int, random: np.random.Generator | None = None
) -> list[Indices]:
    """Every example once, longest first in each batch. With `random`, in a new grouping."""
    lengths = np.asarray(lengths)
    places = np.arange(len(lengths))
    if random is None:
        order = np.argsort(-lengths, kind="stable")
    else:
        order = random.permutation(places)
        order = order[np.lexsort((-lengths[order], places // (POOLED_BATCHES * batch_size)))]
    batches = [order[first : first + batch_size] for first in places[::batch_size]]
    return batches if random is None else [batches[at] for at in random.permutation(len(batches))]


def pad(sequences: Sequence[np.ndarray], value: float = 0) -> tuple[Tensor, Tensor]:
    """(time, ...) arrays as one (time, batch, ...) tensor, and their lengths."""
    lengths = [len(sequence) for sequence in sequences]
    first = sequences[0]
    dtype = np.int64 if first.dtype.kind == "i" else first.dtype
    padded = np.full((max(1, *lengths), len(lengths), *first.shape[1:]), value, dtype)
    for row, sequence in enumerate(sequences):
        padded[: len(sequence), row] = sequence
    return torch.from_numpy(padded), torch.tensor(lengths)
