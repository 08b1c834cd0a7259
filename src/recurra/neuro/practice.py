"""Training a network on a trial task by any learning rule, and scoring it."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.cells._checks import require_sizes
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.layers import Layer
from recurra.learning import BPTT, Rule
from recurra.learning.rule import Loss
from recurra.neuro.lessons import Batch, Lesson, answers
from recurra.neuro.plasticity import Plastic
from recurra.neuro.task import Task, seeded
from recurra.neuro.trials import Score, Trials, trial_loss
from recurra.training.gradients import Gradients
from recurra.training.loop import Job, fit
from recurra.training.progress import Progress
from recurra.training.schedule import Recipe

WARM_UP, COOL_DOWN, BETAS = 0.02, 0.3, (0.9, 0.99)
# Unbounded rates make the loss leap now and then, and training recovers. Divergence is therefore
# judged by the median of this many updates.
RECENT = 100
INPUTS_AT_ONCE = 2**19
# Without it, training with a seed would begin on the trials that `score` draws with that seed.
TRAINING_SALT = 0x9E3779B9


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
        loss: From the network's outputs and (targets, mask) to their summed loss. The mask sums
            to 1. By default, of several outputs, as in a `ClosedLoop`, the first is the answer.
        seed: Of the trials and the network's noise. By default they come from torch's generator.
        watch: Called before each update with the number made so far, as to `score` the network.
        quiet: Print no progress.
    """
    rule = BPTT() if rule is None else rule
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a learning rule such as EProp(), got {rule!r}")
    require_sizes(updates=updates, batch_size=batch_size)
    if not (learning_rate > 0 and weight_decay >= 0 and clip >= 0 and rate_penalty >= 0):
        raise RecurraError(
            "learning_rate must be above 0, and weight_decay, clip and rate_penalty at least 0"
        )
    _require_network(network)
    _require_gradients(network)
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
    lesson = Lesson(network, rule, loss, rate_penalty, task.output_size)
    practice = _Practice(lesson, task, watch, batch_size * updates, updates)
    with seeded(None if seed is None else seed ^ TRAINING_SALT):
        job = Job(gradients=_AlreadyAdded())
        if fit(network, practice, recipe, Progress(quiet=quiet), job).ending == "interrupted":
            raise KeyboardInterrupt
    return torch.tensor(practice.history)


def score(
    network: Layer, task: Task, batch_size: int = 1024, *, seed: int = 0, **changes: Any
) -> Score:
    """The loss and accuracy, in eval mode, on `task.sample(batch_size, seed=seed, **changes)`."""
    _require_network(network)
    with seeded(seed):
        trials = _placed(task.sample(batch_size, **changes), network)
        return trials.score(answers(respond(network, trials), task.output_size))


@torch.no_grad()
def respond(network: Layer, trials: Trials) -> Tree:
    """The (time, batch, outputs) of a network or of one of its layers, in eval mode."""
    _require_network(network)
    modes = {module: module.training for module in network.modules()}
    try:
        trials = _placed(trials, network.eval())
        is_ragged = trials.lengths.min() < len(trials.inputs)
        return network(trials.inputs, lengths=trials.lengths if is_ragged else None)[0]
    finally:
        for module, mode in modes.items():
            module.training = mode


@dataclass
class _Practice:
    """An `Objective` of one long epoch."""

    lesson: Lesson
    task: Task
    watch: Callable[[int], object] | None
    items_per_epoch: int
    updates_per_epoch: int
    history: list[float] = field(default_factory=list)
    unit: str = "trials"
    validation_items: int = 0

    def losses(self, random: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        network, batch_size = self.lesson.network, self.items_per_epoch // self.updates_per_epoch
        batches = _batches(self.task, batch_size, self.updates_per_epoch, network)
        for update, batch in enumerate(batches):
            if self.watch:
                self.watch(update)
                network.train().zero_grad()
            self.history.append(last := self.lesson.backward(batch).item())
            typical = statistics.median(self.history[-RECENT:]) if math.isfinite(last) else last
            yield torch.scalar_tensor(typical * batch_size), batch_size

    def validation_loss(self) -> float:
        raise NotImplementedError("every trial is new, so none is held out")


class _AlreadyAdded(Gradients):
    def backward(self, loss: Tensor) -> None:
        """The rule has added the gradient."""


def _batches(task: Task, size: int, count: int, network: Layer) -> Iterator[Batch]:
    """Small batches are written many at a time."""
    together = 1
    while count:
        trials = _placed(task.sample(size * together), network)
        masks = trials.mask.unflatten(1, (together, size)).transpose(0, 1).contiguous()
        totals = masks.sum((1, 2), keepdim=True)
        masks = masks / torch.where(totals > 0, totals, 1)
        parts = trials.inputs.split(size, 1), trials.targets.split(size, 1), masks.unbind()
        for *sequences, lengths in zip(*parts, trials.lengths.view(-1, size).tolist(), strict=True):
            if (steps := max(*lengths, 1)) < len(trials.inputs):
                sequences = [each[:steps] for each in sequences]
            inputs, targets, mask = sequences
            yield Batch(inputs, targets, mask, lengths)
        count -= together
        together = min(max(INPUTS_AT_ONCE * together // trials.inputs.numel(), 1), count)


def _placed(trials: Trials, network: Layer) -> Trials:
    return trials.to(next(network.parameters(), trials.inputs))


def _require_network(network: Layer) -> None:
    if not isinstance(network, Layer):
        raise TypeError(
            "the network must be a layer, such as Stack(Recurrent(cell), nn.Linear(units, "
            f"task.output_size)), got a {type(network).__name__}"
        )
    if network.batch_first:
        raise RecurraError("trials are time first, so the network must not be batch_first")


def _require_gradients(network: Layer) -> None:
    def learns(module: torch.nn.Module) -> bool:
        return any(each.requires_grad for each in module.parameters())

    if not learns(network):
        raise RecurraError("no parameter of this network requires a gradient")
    for part in network.modules():
        if isinstance(part, Plastic) and not part.differentiable and learns(part):
            raise RecurraError(
                "no gradient flows through this Plastic cell, so it would not be trained. Give it "
                "differentiable=True, or call its requires_grad_(False) to train what follows it"
            )
