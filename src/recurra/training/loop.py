"""The training loop. It knows a task only as an `Objective`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recurra.errors import RecurraError
from recurra.stored import as_damage, conform
from recurra.training.checkpoints import FACTS, Checkpoints, Saved, part_of, within
from recurra.training.curve import Curve
from recurra.training.gradients import Gradients
from recurra.training.objective import Objective
from recurra.training.optimizer import Optimizer
from recurra.training.progress import Progress
from recurra.training.schedule import Clock, Recipe
from recurra.training.signals import TERMINATED, Signals
from recurra.training.world import ALONE, World

Ending = Literal["finished", "interrupted", "diverged"]

# Validation comes once an epoch, but no sooner and no later than after training on these
# multiples of its own size.
VALIDATION_SPACING = 3, 25
# What an item costs validation against training, until that has been measured.
VALIDATION_COST = 0.4
# A run has diverged when its smoothed loss is this many times that of the untrained network.
DIVERGENCE_FACTOR = 3
SMOOTHING = 0.05
# Reading a loss waits for the device and the other processes, so up to this many are read at once.
UNREAD_LOSSES = 16


@dataclass(frozen=True)
class Outcome:
    """How a run ended, its `updates`, `epochs` and `seconds`, and its losses."""

    ending: Ending
    updates: int
    items: int
    epochs: float
    seconds: float
    training_loss: float | None
    validation_loss: float | None
    curve: list[list[float | None]] = field(default_factory=list)
    """Points of [epochs, seconds, training loss, validation loss or None]."""
    fingerprints: dict[str, Any] | None = None
    """Of the data, if the run had a folder and so could be resumed."""


@dataclass(frozen=True)
class Job:
    """What surrounds a run. By default it is one process that saves nothing."""

    world: World = ALONE
    gradients: Gradients = field(default_factory=Gradients)
    signals: Signals = field(default_factory=Signals)
    checkpoints: Checkpoints | None = None
    resumed: Saved | None = None
    """The checkpoint to go on from."""


def fit(
    network: nn.Module,
    objective: Objective,
    recipe: Recipe,
    progress: Progress,
    job: Job | None = None,
) -> Outcome:
    """Train, and leave `network` in eval mode with the weights that validated best.

    Ctrl-C and divergence end the run early with those same weights. If there are none worth
    keeping, they raise. SIGTERM exits once a checkpoint is written, or else acts as Ctrl-C.
    """
    return _Run(network, objective, recipe, progress, job or Job()).complete()


class _Update(NamedTuple):
    loss: Tensor
    items: int
    number: int
    progress: float
    epochs: float
    seconds: float


class _Agreement(NamedTuple):
    """What the processes have settled. No decision rests on what only one of them sees."""

    show: bool
    save: bool
    interrupted: bool
    terminated: bool


class _Run:
    COUNTERS = "epoch", "items", "items_at_validation", "first_loss", "loss", "validation_loss"

    def __init__(
        self, network: nn.Module, objective: Objective, recipe: Recipe, progress: Progress, job: Job
    ) -> None:
        self.network, self.objective = network, objective
        self.recipe, self.progress, self.job, self.world = recipe, progress, job, job.world
        self.clock = Clock(recipe)
        self.optimizer = Optimizer(network, recipe)
        self.epoch, self.items, self.items_at_validation = 1, 0, 0
        # Dividing by the usual number of items, not a batch's own, weighs every item the same.
        self.usual_items = objective.items_per_epoch / objective.updates_per_epoch
        self.first_loss = self.loss = math.nan
        self.validation_loss: float | None = None
        self.best: tuple[float, dict[str, Tensor]] | None = None
        self.curve = Curve()
        self.unread: list[_Update] = []
        self.diverged_at: int | None = None

    def complete(self) -> Outcome:
        self.network.train()
        if self.job.resumed:
            with self.world.together():
                self._restore(self.job.resumed)
        try:
            ending = self._train()
        except KeyboardInterrupt:
            ending = self._cut_short()
        if not self._is_sound():
            ending = "diverged"
        elif self.items > self.items_at_validation:
            try:
                self._validate()
            except KeyboardInterrupt:
                ending = self._cut_short()
        self.network.zero_grad()
        self.network.eval()
        if self.best is not None:
            self.network.load_state_dict(self.best[1])
        self.world.align(self.network)
        with self.world.together():
            if self.best is None and (ending == "diverged" or not _is_finite(self.network)):
                raise RecurraError(
                    f"Training diverged at update {self.diverged_at or self.clock.updates}: the "
                    f"loss went from {self.first_loss:.3g} to {self.loss:.3g}. Try a lower "
                    "--learning-rate or --clip."
                )
        self._agree()
        self._show()
        return Outcome(
            ending,
            self.clock.updates,
            self.items,
            self.items / self.objective.items_per_epoch,
            self.clock.elapsed,
            None if ending == "diverged" else self.loss,
            None if self.best is None else self.best[0],
            self.curve.points(),
        )

    def _train(self) -> Ending:
        objective, losses = self.objective, self._losses()
        soonest, latest = (factor * objective.validation_items for factor in VALIDATION_SPACING)
        spacing = min(max(objective.items_per_epoch, soonest), latest)
        while self.clock.updates == 0 or self.clock.progress < 1:
            if spacing and self.items - self.items_at_validation >= spacing:
                if not self._is_sound():
                    return "diverged"
                self._validate()
                continue
            agreed = self._update(losses)
            if (any(agreed) or len(self.unread) >= UNREAD_LOSSES) and not self._is_sound():
                return "diverged"
            if self.clock.progress < 1 and self._attend(agreed):
                return "interrupted"
        return "finished"

    def _losses(self) -> Iterator[tuple[Tensor, int]]:
        while True:
            yield from self.objective.losses(np.random.default_rng([self.recipe.seed, self.epoch]))
            self.epoch += 1

    def _update(self, losses: Iterator[tuple[Tensor, int]]) -> _Agreement:
        """Take one step downhill."""
        clock = self.clock
        # The first batch is where a rule or a cell is refused.
        with (self.world if clock.updates == 0 else ALONE).together():
            loss, items = self.job.gradients.forward(losses)
        self.job.gradients.backward(loss / self.usual_items)
        agreed = self._agree()
        progress = clock.progress
        self.optimizer.step(self.recipe.rate_at(progress))
        self.items += items
        clock.tick()
        epochs = self.items / self.objective.items_per_epoch
        self.unread += [
            _Update(loss.detach(), items, clock.updates, progress, epochs, clock.elapsed)
        ]
        if self.validation_loss is None:
            each = clock.steady_seconds / self.items
            clock.reserve = VALIDATION_COST * each * self.objective.validation_items
        return agreed

    def _agree(self) -> _Agreement:
        """The clocks are the first process's. A signal to any process is one to all."""
        checkpoints, signals = self.job.checkpoints, self.job.signals
        timed = (
            self.clock.read(),
            self.progress.is_due(),
            bool(checkpoints and checkpoints.is_due()),
        )
        self.clock.elapsed, *votes = self.world.sum(
            [*(each * self.world.first for each in timed), signals.interrupted, signals.terminated]
        )
        return _Agreement(*map(bool, votes))

    def _attend(self, agreed: _Agreement) -> bool:
        """Do what is due between updates, and say whether to stop."""
        stop = agreed.interrupted or agreed.terminated
        if agreed.terminated:
            self.job.signals.terminated = True
        if stop and self.clock.updates == 1:
            raise SystemExit(TERMINATED) if agreed.terminated else KeyboardInterrupt
        checkpoints = self.job.checkpoints
        saved = checkpoints and (stop or agreed.save) and checkpoints.write(self._state())
        if saved and stop:
            self.progress.say(f"Stopped at update {self.clock.updates:,}. Continue with --resume.")
            if agreed.terminated:
                raise SystemExit(TERMINATED)
        # The first update compiles, and says nothing of the speed or the time left.
        if agreed.show and self.clock.updates > 1:
            self._show()
        return stop

    def _cut_short(self) -> Ending:
        """After a Ctrl-C that was not held back, which leaves processes out of step."""
        if self.clock.updates <= 1 or self.world.size > 1:
            raise KeyboardInterrupt
        return "interrupted"

    def _is_sound(self) -> bool:
        """Read the latest losses, and say whether the run has yet to diverge."""
        updates, self.unread = self.unread, []
        own = torch.stack([each.loss for each in updates]).tolist() if updates else []
        for update, loss in zip(updates, own and self.world.sum(own), strict=True):
            mean = loss / update.items
            if update.number == 1:
                self.first_loss = self.loss = mean
            self.loss += min(1.0, SMOOTHING * update.items / self.usual_items) * (mean - self.loss)
            if not self._is_plausible(self.loss):
                self.diverged_at = update.number
                break
            self.curve.add(update.progress, loss, update.items, update.epochs, update.seconds)
        return self.diverged_at is None

    def _is_plausible(self, loss: float) -> bool:
        return loss <= DIVERGENCE_FACTOR * max(self.first_loss, 1.0)

    def _validate(self) -> None:
        if not self.objective.validation_items:
            return
        self._agree()
        began = self.clock.elapsed
        self.world.align(self.network)  # a cell's buffers have seen other rows in each
        self.network.eval()
        with torch.no_grad():
            (loss,) = self.world.sum([self.objective.validation_loss()])
        self.network.train()
        self.validation_loss, self.items_at_validation = loss, self.items
        if math.isfinite(loss):
            self.curve.validated(loss)
        if self._is_plausible(loss) and (self.best is None or loss < self.best[0]):
            weights = {name: value.clone() for name, value in self.network.state_dict().items()}
            self.best = loss, weights
        self._agree()
        self.clock.reserve = self.clock.elapsed - began

    def _state(self) -> Saved:
        best_loss, best = self.best or (None, {})
        facts = {"clock": self.clock.state(), "curve": self.curve.state(), "best_loss": best_loss}
        tensors = within("network", self.network.state_dict()) | within("best", best)
        return Saved(
            facts | {name: getattr(self, name) for name in self.COUNTERS},
            tensors | within("optimizer", self.optimizer.state()),
        )

    def _restore(self, saved: Saved) -> None:
        facts, tensors = saved
        try:
            self.network.load_state_dict(part_of(tensors, "network"))
            self.optimizer.restore(part_of(tensors, "optimizer"))
        except (RuntimeError, KeyError) as error:
            reason = " ".join(str(error).split())
            raise RecurraError(f"Cannot resume, since the cell has changed. {reason}") from error
        assert self.job.checkpoints
        with as_damage(self.job.checkpoints.folder):
            conform(facts, FACTS, "checkpoint")
            vars(self).update({name: facts[name] for name in self.COUNTERS})
            if facts["best_loss"] is not None:
                self.best = facts["best_loss"], part_of(tensors, "best")
            self.curve.restore(facts["curve"])
            self.job.checkpoints.restore(saved)
            self.clock.restore(facts["clock"])
        self.progress.say(f"Resuming at update {self.clock.updates:,}, in epoch {self.epoch}.")

    def _show(self) -> None:
        self.progress.show(
            self.clock,
            epoch=self.epoch,
            loss=self.loss,
            validation=self.validation_loss,
            speed=f"{self.items / self.clock.elapsed:,.0f} {self.objective.unit}/s",
        )


def _is_finite(network: nn.Module) -> bool:
    return all(each.isfinite().all() for each in network.parameters())
