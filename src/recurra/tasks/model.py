"""What the trained model of every task can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import nn

from recurra.data.examples import Example, before_end
from recurra.models.stacking import CellFactory
from recurra.saving import write_model
from recurra.tasks.options import SHARE, Options
from recurra.training.loop import Outcome
from recurra.training.objective import AnyObjective

TaskOptions = TypeVar("TaskOptions", bound=Options)


class Model(ABC, Generic[TaskOptions]):
    """A network, with all that turns raw data into its inputs and its outputs into answers."""

    task: ClassVar[str]
    options: TaskOptions
    network: nn.Module
    outcome: Outcome
    """How training went."""

    @classmethod
    @abstractmethod
    def prepare(
        cls, data: Any, valid: Any, options: TaskOptions, cell: CellFactory
    ) -> tuple[Self, AnyObjective]:
        """Read the data, and return an untrained model and what to train it on.

        The model's `options` have every default filled in, also those that depend on the data.
        """

    @classmethod
    @abstractmethod
    def restore(cls, description: Any, options: TaskOptions, cell: CellFactory) -> Self:
        """An untrained model of the shape that `describe` recorded."""

    @abstractmethod
    def describe(self) -> Any:
        """What was learnt from the data apart from the weights, fit for JSON."""

    @abstractmethod
    def evaluate(self, data: Any, *, last: float | None = None) -> dict[str, Any]:
        """Scores on `data`, or on that last fraction of it, with a naive method's as `baseline`."""

    @abstractmethod
    def predict(self, data: Any) -> list[dict[str, Any]]:
        """One answer for each input, in order. Safe to call from several threads."""

    def rehearse(self, fit: "Callable[[AnyModel, AnyObjective], None]") -> None:
        """Before training: learn what only a trial run can show. `fit` trains a trial model."""

    def conclude(self) -> None:
        """After training: put what `rehearse` found into the weights."""

    def columns(self) -> dict[str, Sequence[str | None]]:
        """The columns of the data that are in use, by what they are used as."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model atomically. One that is already there is replaced only if asked."""
        saved = {
            "task": self.task,
            "options": asdict(self.options),
            "outcome": asdict(self.outcome),
            "description": self.describe(),
        }
        write_model(Path(folder), saved, self.network.state_dict(), overwrite=overwrite)


AnyModel = Model[Any]


def scored_end(last: float | None) -> float | None:
    """The checked `last` of `evaluate`, or None where that is all of the data."""
    return None if last is None or SHARE.convert("last", last) == 1 else last


def scored_examples(examples: Sequence[Example], last: float | None) -> Sequence[Example]:
    """Those that `evaluate` scores."""
    last = scored_end(last)
    return examples[before_end(len(examples), last) :] if last else examples
