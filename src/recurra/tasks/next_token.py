"""The loss of predicting each next token, by teacher forcing and truncated BPTT."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from recurra.data.batches import IGNORED, Batch, RunningText, Sentences
from recurra.engine.tree import Tree, flatten, map_tensors, unflatten
from recurra.models.language import LanguageNetwork
from recurra.models.sampling import Sampler
from recurra.tasks.options import COUNT, NOT_NEGATIVE, SEED, SHARE
from recurra.training.devices import send
from recurra.training.fingerprint import BLOCK
from recurra.training.objective import Contents, TaskObjective, total

Corpus = RunningText | Sentences


class NextTokenObjective(TaskObjective[Batch]):
    unit = "tokens"

    def __init__(self, network: LanguageNetwork, training: Corpus, validation: Corpus | None):
        self.network, self.training, self.validation = network, training, validation
        self.items_per_epoch = training.target_count
        self.updates_per_epoch = len(training)
        self.validation_items = 0 if validation is None else validation.target_count

    def batches(self, random: np.random.Generator, skip: int) -> Iterator[Batch]:
        return self.training.batches(random, skip)

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        loss, self.carried = batch_loss(self.network, batch, self.carried, self.share)
        return loss, int((batch.targets != IGNORED).sum())

    def validation_loss(self) -> float:
        assert self.validation is not None
        return total_loss(self.network, self.validation, self.share) / self.validation_items

    def contents(self) -> Contents:
        return _blocks(self.training), _blocks(self.validation)

    def carry(self, tensors: Sequence[Tensor]) -> None:
        # Only running the network tells how its state is nested.
        tokens = torch.zeros(1, len(tensors[0]), dtype=torch.long, device=tensors[0].device)
        self.carried = unflatten(flatten(self.network.features(tokens)[1])[1], tensors)


def checked_sampler(
    temperature: float, top_k: int | None, top_p: float | None, seed: int | None
) -> Sampler:
    return Sampler(
        NOT_NEGATIVE.convert("temperature", temperature),
        None if top_k is None else COUNT.convert("top_k", top_k),
        None if top_p is None else SHARE.convert("top_p", top_p),
        None if seed is None else SEED.convert("seed", seed),
    )


@torch.no_grad()
def total_loss(network: LanguageNetwork, corpus: Corpus, rows: slice = slice(None)) -> float:
    """The negative log-likelihood, in nats, of every token in those `rows` of the batches."""

    def losses() -> Iterator[Tensor]:
        state = None
        for batch in corpus.batches():
            loss, state = batch_loss(network, batch, state, rows)
            yield loss

    return total(losses())


def batch_loss(
    network: LanguageNetwork, batch: Batch, state: Tree, rows: slice = slice(None)
) -> tuple[Tensor, Tree]:
    """The summed loss of those `rows`, and their last state, cut off from its past."""
    device = network.readout.weight.device
    inputs, targets = (send(each[:, rows].contiguous(), device) for each in batch[:2])
    if not inputs.numel():
        return torch.zeros((), device=device), None
    lengths = None if batch.lengths is None else batch.lengths[rows]
    features, state = network.features(inputs, state if batch.continues else None, lengths)
    return network.readout_loss(features, targets, lengths).sum(), map_tensors(Tensor.detach, state)


def _blocks(corpus: Corpus | None) -> Iterator[np.ndarray]:
    if corpus is not None:
        for start in range(0, len(corpus.tokens), BLOCK):
            yield corpus.tokens[start : start + BLOCK]
