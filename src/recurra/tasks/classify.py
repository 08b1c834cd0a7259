"""Classification: a label for each example."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from recurra.data.labelled import Dataset
from recurra.data.labelled.dataset import plain_name
from recurra.errors import RecurraError
from recurra.tasks.many_to_one import ManyToOneModel
from recurra.tasks.metrics import label_scores
from recurra.tasks.options import labels as defaults
from recurra.tasks.options.labels import ClassifyOptions
from recurra.training.devices import send

MOST_CLASSES = 20_000


class Classifier(ManyToOneModel[ClassifyOptions]):
    """Gives each example a label.

    `targets` counts each label in the training data. Labels are strings.
    """

    task = "classify"
    numeric = False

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
