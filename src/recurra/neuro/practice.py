"""Training a network on a trial task by any learning rule, and scoring it."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recurra.errors import RecurraError
from recurra.layers import Layer, Stack, arguments
from recurra.learning import BPTT, Rule
from recurra.learning.rule import Loss
from recurra.neuro.task import Task, require_count, seeded
from recurra.neuro.trials import Score, Trials, trial_loss
from recurra.training.loop import fit
from recurra.training.progress import Progress
from recurra.training.schedule import Recipe

WARM_UP, COOL_DOWN, BETAS = 0.02, 0.3, (0.9, 0.99)
# Unbounded rates make the loss leap now and then, and training recovers. Divergence is therefore
# judged by the median of this many updates.
RECENT = 100
INPUTS_AT_ONCE = 2**19


def train(
    network: Layer,
    task: Task,
    rule: Rule | None = None,
    *,
    updates: int = 1000,
    batch_size: int = 32,
    learning_rate: float = 3e-3,
    weight_decay: float = 0.0,
    clip: float = 1.0,
    rate_penalty: float = 0.0,
    loss: Loss = trial_loss,
    seed: int | None = None,
    watch: Callable[[int], object] | None = None,
    quiet: bool = False,
) -> Tensor:
    """Train by AdamW on new trials, and return each update's loss. The network ends in eval mode.

    Args:
        network: From the task's inputs to its outputs, as `Stack(Recurrent(cell), nn.Linear(...))`.
            Parameters that require no gradient stay as they are.
        rule: By default `BPTT()`. Every trial starts from the initial state.
        learning_rate: The peak: it rises for 2% of the updates, and falls to zero in the last 30%.
        clip: The largest global norm of the gradient; 0 for no limit.
        rate_penalty: The weight in the loss of the mean square of the rates that are read out.
        loss: From outputs and (targets, mask) to their summed loss. The mask sums to 1.
        seed: Of the trials and the network's noise. By default they come from torch's generator.
        watch: Called before each update with the number made so far, as to `score` the network.
        quiet: Print no progress.
    """
    rule = BPTT() if rule is None else rule
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a learning rule such as EProp(), got {rule!r}")
    require_count("updates", updates)
    require_count("batch_size", batch_size)
    if not (learning_rate > 0 and weight_decay >= 0 and clip >= 0 and rate_penalty >= 0):
        raise RecurraError(
            "learning_rate must be above 0, and weight_decay, clip and rate_penalty at least 0"
        )
    _require_fit(network, task)
    if not any(each.requires_grad for each in network.parameters()):
        raise RecurraError("no parameter of this network requires a gradient")
    recipe = Recipe(
        seconds=None,
        updates=updates,
        learning_rate=learning_rate,
        warm_up=WARM_UP,
        cool_down=COOL_DOWN,
        betas=BETAS,
        weight_decay=weight_decay,
        clip=clip,
        seed=0,
    )
    practice = _Practice(
        network, task, rule, loss, rate_penalty, watch, batch_size * updates, updates
    )
    with seeded(seed):
        if fit(network, practice, recipe, Progress(quiet=quiet)).ending == "interrupted":
            raise KeyboardInterrupt
    return torch.tensor(practice.history)


def score(
    network: Layer, task: Task, trials: int = 1024, *, seed: int = 0, **changes: Any
) -> Score:
    """The loss and accuracy, in eval mode, on `task.sample(trials, seed=seed, **changes)`."""
    _require_fit(network, task)
    with seeded(seed):
        batch = _placed(task.sample(trials, **changes), network)
        return batch.score(_answers(respond(network, batch), task))


@torch.no_grad()
def respond(network: Layer, trials: Trials) -> Tensor:
    """The (time, batch, outputs) of a network or of one of its layers, in eval mode."""
    modes = {module: module.training for module in network.modules()}
    try:
        trials = _placed(trials, network.eval())
        return network(trials.inputs, lengths=_ragged(trials.lengths, trials.inputs))[0]
    finally:
        for module, mode in modes.items():
            module.training = mode


@dataclass
class _Practice:
    """An `Objective` of one long epoch."""

    network: Layer
    task: Task
    rule: Rule
    loss: Loss
    rate_penalty: float
    watch: Callable[[int], object] | None
    items_per_epoch: int
    updates_per_epoch: int
    history: list[float] = field(default_factory=list)
    unit: str = "trials"
    validation_items: int = 0

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        batch_size = self.items_per_epoch // self.updates_per_epoch
        layer, readout = _split(self.network) if self.rate_penalty else (self.network, None)
        batches = _batches(self.task, batch_size, self.updates_per_epoch, self.network)
        for update, (inputs, targets, mask, lengths) in enumerate(batches):
            if self.watch:
                self.watch(update)
                self.network.train().zero_grad()
            loss = partial(self._loss, readout, lengths)
            weighted = targets, mask / mask.sum()
            mean, _ = self.rule.backward(
                layer, inputs, weighted, loss, lengths=_ragged(lengths, inputs)
            )
            self.history.append(last := mean.item())
            typical = statistics.median(self.history[-RECENT:]) if math.isfinite(last) else last
            # The rule has added the gradient, so the loop is given a loss that leads nowhere.
            yield torch.tensor(typical * batch_size, requires_grad=True), batch_size

    def _loss(self, readout: nn.Module | None, lengths: Tensor, x: Tensor, targets: Any) -> Tensor:
        if readout is None:
            return self.loss(_answers(x, self.task), targets)
        squares = x.square().sum() / (x.shape[2] * lengths.sum())
        return self.loss(_answers(readout(x), self.task), targets) + self.rate_penalty * squares

    def validation_loss(self) -> float:
        raise NotImplementedError("every trial is new, so none is held out")


def _batches(task: Task, size: int, count: int, network: Layer) -> Iterator[tuple[Tensor, ...]]:
    """(inputs, targets, mask, lengths). Small batches are written many at a time."""
    together = 1
    while count:
        trials = _placed(task.sample(size * together), network)
        parts = [each.split(size, 1) for each in (trials.inputs, trials.targets, trials.mask)]
        for *sequences, lengths in zip(*parts, trials.lengths.split(size), strict=True):
            steps = int(lengths.max())
            yield *(each[:steps].contiguous() for each in sequences), lengths
        count -= together
        together = min(max(INPUTS_AT_ONCE * together // trials.inputs.numel(), 1), count)


def _split(network: Layer) -> tuple[Layer, nn.Module]:
    """The layers that give the rates, and the readout."""
    if not isinstance(network, Stack) or not isinstance(network[-1], nn.Linear) or network.dropout:
        raise RecurraError("rate_penalty needs a Stack without dropout that ends in an nn.Linear")
    *layers, readout = network
    return Stack(*layers), readout


def _placed(trials: Trials, network: Layer) -> Trials:
    return trials.to(next(network.parameters(), trials.inputs))


def _ragged(lengths: Tensor, inputs: Tensor) -> Tensor | None:
    return lengths if lengths.min() < len(inputs) else None


def _answers(outputs: Any, task: Task) -> Tensor:
    if not isinstance(outputs, Tensor) or outputs.shape[2:] != (task.output_size,):
        raise RecurraError(
            f"this task needs {task.output_size} outputs a step, and the network gave "
            f"{arguments.describe(outputs)}; end it with nn.Linear(units, task.output_size)"
        )
    return outputs


def _require_fit(network: Layer, task: Task) -> None:
    if not isinstance(network, Layer):
        raise TypeError(
            f"the network must be a layer, such as Stack(Recurrent(cell), nn.Linear(units, "
            f"{task.output_size})), got a {type(network).__name__}"
        )
    if network.batch_first:
        raise RecurraError("trials are time first, so the network must not be batch_first")
