"""Regression: a number for each example."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.data.labelled import Dataset
from recurra.errors import RecurraError
from recurra.tasks.many_to_one import ManyToOneModel
from recurra.tasks.metrics import error_scores
from recurra.tasks.options.labels import RegressOptions

# Errors of more standard deviations count linearly, so that one outlier cannot end a run.
SQUARED_UP_TO = 3.0


class Regressor(ManyToOneModel[RegressOptions]):
    """Gives each example a number.

    `targets` holds the training targets' `mean` and `deviation`, which scale the output.
    """

    task = "regress"
    numeric = True

    @classmethod
    def _summarize(cls, data: Dataset) -> dict[str, Any]:
        values = np.array(data.require_targets())
        if values.min() == values.max():
            raise RecurraError(f"Every target in {data.name} is {values[0]:g}: nothing to learn.")
        return {"mean": float(values.mean()), "deviation": float(values.std())}

    def _first_outputs(self) -> Tensor:
        return torch.zeros(1)

    def _encode_targets(self, targets: Sequence[Any]) -> Tensor:
        scaled = (np.array(targets) - self.targets["mean"]) / self.targets["deviation"]
        return torch.from_numpy(scaled).float()

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.nn.functional.huber_loss(
            outputs[:, 0], targets, reduction="sum", delta=SQUARED_UP_TO
        )

    def _values(self, outputs: Tensor) -> list[float]:
        return (outputs[:, 0] * self.targets["deviation"] + self.targets["mean"]).tolist()

    def _answers(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [{"value": value} for value in self._values(outputs)]

    def _scores(self, outputs: Tensor, targets: Sequence[Any]) -> dict[str, Any]:
        naive = error_scores(targets, self.targets["mean"])
        return error_scores(targets, self._values(outputs)) | {
            "baseline": {"method": "the mean in training", **naive}
        }
