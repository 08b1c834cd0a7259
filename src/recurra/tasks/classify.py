"""Classification: a label for each example."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from recurra.data.examples import set_aside
from recurra.data.labelled import Dataset
from recurra.data.labelled.dataset import plain_name
from recurra.errors import RecurraError
from recurra.tasks.many_to_one import ManyToOneModel
from recurra.tasks.metrics import label_scores
from recurra.tasks.model import AnyModel
from recurra.tasks.options import labels as defaults
from recurra.tasks.options.labels import ClassifyOptions
from recurra.training.devices import send
from recurra.training.objective import AnyObjective

MOST_CLASSES = 20_000
TEMPERATURES = [1.1**power for power in range(49)]


class Classifier(ManyToOneModel[ClassifyOptions]):
    """Gives each example a label.

    `targets` counts each label in the training data. Labels are strings.
    """

    task = "classify"
    numeric = False
    _temperature = 1.0

    @property
    def classes(self) -> list[str]:
        """The labels that it can answer."""
        return list(self.targets)

    @classmethod
    def _summarize(cls, data: Dataset) -> dict[str, Any]:
        counts = Counter(data.require_targets())
        if len(counts) < 2:
            raise RecurraError(
                f"Every example in {data.name} has the label {next(iter(counts))!r}, "
                "and there must be two classes or more."
            )
        if len(counts) > MOST_CLASSES or len(counts) > max(20, 0.8 * len(data)):
            raise RecurraError(
                f"{data.name} has {len(counts):,} different labels in {len(data):,} examples, such "
                f"as {next(iter(counts))[:40]!r}: too many to learn. Check --target, or use "
                "regress for numbers."
            )
        return dict(sorted(counts.items()))

    def rehearse(self, fit: Callable[[AnyModel, AnyObjective], None]) -> None:
        """With no validation to stop it, a network learns even noise by heart, and is sure of it.

        So a trial network learns most of the examples, and the rest give the temperature that
        makes its probabilities honest (Guo et al., 2017). No label depends on that.
        """
        source, self._unvalidated = self._unvalidated, None
        if source is None or len(source[0]) < defaults.LEAST_FOR_TRIAL:
            return
        data, given, cell = source
        size = round(defaults.TRIAL_SHARE * len(data))
        kept, aside = map(data.take, set_aside(len(data), size, given.seed, data.targets))
        if not len(aside):
            return
        options = replace(given, epochs=None, minutes=None)
        trial, objective = self._prepare(self.layout, kept, None, options, cell)
        epochs = min(filter(None, (given.epochs, trial.options.epochs)))
        trial.options = replace(trial.options, epochs=math.ceil(defaults.TRIAL_EPOCHS * epochs))
        fit(trial, objective)
        outputs, targets = trial._score(aside), trial._encode_targets(aside.require_targets())
        # From 1 up, since a brief run is less sure than the whole one will be.
        self._temperature = min(
            TEMPERATURES, key=lambda each: float(trial._loss(outputs / each, targets))
        )

    @torch.no_grad()
    def conclude(self) -> None:
        for parameter in self.network.readout.parameters():
            parameter.div_(self._temperature)

    @cached_property
    def _shares(self) -> Tensor:
        counts = torch.tensor(list(self.targets.values()))
        return counts / counts.sum()

    def _first_outputs(self) -> Tensor:
        return self._shares.log() * (not self.options.balance)

    def _respelled(self, labels: Sequence[str]) -> list[str]:
        known = {plain_name(label).lower(): label for label in self.targets}
        new = {
            each: known.get(plain_name(each).lower(), each) for each in {*labels} - {*self.targets}
        }
        return [new.get(each, each) for each in labels]

    def _encode_targets(self, targets: Sequence[Any]) -> Tensor:
        """A label that training never saw is -1, and adds nothing to the validation loss."""
        targets = self._respelled(targets)
        numbers = {label: number for number, label in enumerate(self.targets)}
        if not any(label in numbers for label in targets):
            raise RecurraError(
                f"The validation data has labels such as {targets[0]!r}, and none of the "
                f"training data's, such as {self.classes[0]!r}."
            )
        return torch.tensor([numbers.get(label, -1) for label in targets])

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        shares = send(self._shares, outputs.device).to(outputs)
        surprise = -outputs.log_softmax(-1)
        losses = surprise.gather(1, targets.clamp(min=0)[:, None])[:, 0]
        if self.network.training:
            # Smoothing towards equal shares would drown a rare class in false examples.
            usual = surprise.mean(-1) if self.options.balance else surprise @ shares
            losses = losses.lerp(usual, defaults.LABEL_SMOOTHING)
        if self.options.balance:
            losses = losses / (shares[targets] * len(shares))
        return losses @ (targets >= 0).to(losses)

    def _answers(self, outputs: Tensor) -> list[dict[str, Any]]:
        classes = self.classes
        return [
            {"label": classes[best], "probabilities": dict(zip(classes, row, strict=True))}
            for best, row in zip(
                outputs.argmax(-1).tolist(), outputs.softmax(-1).tolist(), strict=True
            )
        ]

    def _scores(self, outputs: Tensor, targets: Sequence[Any]) -> dict[str, Any]:
        classes, targets = self.classes, self._respelled(targets)
        predicted = [classes[best] for best in outputs.argmax(-1).tolist()]
        commonest = classes[int(self._shares.argmax())]
        shares = self._shares.expand(len(targets), -1).numpy()
        naive = label_scores(targets, [commonest] * len(targets), shares, classes)
        return label_scores(targets, predicted, outputs.softmax(-1).numpy(), classes) | {
            "unseen_labels": sum(label not in self.targets for label in targets),
            "baseline": {"method": "the commonest label in training", **naive},
        }
