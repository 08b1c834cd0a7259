"""What a task gives the training loop."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from recurra.data.examples import Indices, batches_by_length
from recurra.engine.tree import Tree

VALIDATION_BATCH = 128

Batch = TypeVar("Batch")
Contents = tuple[Iterable[np.ndarray], Iterable[np.ndarray]]


class Objective(Protocol):
    """Losses are sums over items, such as tokens or examples."""

    unit: str
    """The items' name, in the plural."""
    items_per_epoch: int
    updates_per_epoch: int
    validation_items: int
    """0 where there is no validation data."""

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        """One epoch: each batch's summed loss and its number of items, computed when asked for."""

    def validation_loss(self) -> float:
        """The mean over the validation items; lower is better."""


class TaskObjective(Objective, Generic[Batch]):
    """An objective that processes can share, and that can be taken up in the middle of an epoch.

    Every process goes through the same batches. Its losses, in validation too, are those of its
    own rows, and add up to the whole. Numbers of items are always those of the whole.
    """

    share: slice = slice(None)
    """This process's rows of each batch, which may be none."""
    done: int = 0
    """How many batches of this epoch have been trained on."""
    carried: Tree = None
    """The state that the next batch may go on from."""

    @abstractmethod
    def batches(self, random: np.random.Generator, skip: int) -> Iterable[Batch]:
        """One epoch, which depends on nothing but `random`, less its first `skip` batches."""

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[Tensor, int]: ...

    @abstractmethod
    def contents(self) -> Contents:
        """The numbers of the training and the validation data, to recognise them by."""

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        for batch in self.batches(random, self.done):
            self.done += 1
            yield self.loss(batch)
        self.done = 0

    def carry(self, tensors: Sequence[Tensor]) -> None:
        """Set `carried` from its tensors. This may use up random numbers."""
        raise NotImplementedError(f"{type(self).__name__} carries no state")


AnyObjective = TaskObjective[Any]


class Examples(NamedTuple):
    """Separate examples, as far as the loop needs to know them."""

    loss: Callable[[Indices], Tensor]
    """The summed loss of some of them. In training it may augment them, with torch's generator."""
    lengths: np.ndarray
    """Examples of like length are batched together."""
    items: np.ndarray
    """How many items each adds to the loss: 1, or its number of target tokens."""
    contents: Sequence[Sequence[np.ndarray]]
    """The arrays that `loss` reads, such as the inputs and the targets."""


class ExampleObjective(TaskObjective[Indices]):
    def __init__(
        self, unit: str, training: Examples, validation: Examples | None, batch_size: int
    ) -> None:
        self.unit, self.batch_size = unit, batch_size
        self.training, self.validation = training, validation
        self.items_per_epoch = int(training.items.sum())
        self.updates_per_epoch = -(-len(training.items) // batch_size)
        self.validation_items = 0 if validation is None else int(validation.items.sum())

    def batches(self, random: np.random.Generator, skip: int) -> list[Indices]:
        return batches_by_length(self.training.lengths, self.batch_size, random)[skip:]

    def loss(self, batch: Indices) -> tuple[Tensor, int]:
        own = batch[self.share]
        loss = self.training.loss(own) if len(own) else torch.zeros(())
        return loss, int(self.training.items[batch].sum())

    def validation_loss(self) -> float:
        assert self.validation is not None
        batches = batches_by_length(self.validation.lengths, max(self.batch_size, VALIDATION_BATCH))
        shares = (each[self.share] for each in batches)
        return (
            total(self.validation.loss(own) for own in shares if len(own)) / self.validation_items
        )

    def contents(self) -> Contents:
        validation = self.validation.contents if self.validation else ()
        return chain(*self.training.contents), chain(*validation)


def total(losses: Iterable[Tensor]) -> float:
    """Their sum in double precision, seldom waiting for the device."""
    remaining, result = iter(losses), 0.0
    while some := list(islice(remaining, 1024)):
        result = sum(torch.stack(some).tolist(), result)
    return result
