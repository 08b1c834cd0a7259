"""A linear readout and its cross-entropy as one kernel, since they can outweigh the recurrence."""

from typing import Any

import torch
from torch import Tensor, nn

from recurra.engine import Call, Scanner, Timeline


class ReadoutLoss:
    """Gives the (time, batch) cross-entropies of `readout(features)` against `targets`.

    The loss is zero at a negative target, and past a row's length, where no work is done.
    """

    def __init__(self) -> None:
        self._scanner = Scanner()

    def __call__(
        self, readout: nn.Linear, features: Tensor, targets: Tensor, lengths: Tensor | None
    ) -> Tensor:
        steps, batch_size = targets.shape
        timeline = Timeline(steps, batch_size, None if lengths is None else tuple(lengths.tolist()))
        return self._scanner(
            Call(_cross_entropy, readout, (features, targets), (), timeline), "auto"
        )[0]


def _cross_entropy(readout: nn.Linear, x: Any, state: Any, *_: Any) -> tuple[Tensor, Any]:
    features, target = x
    logits = readout(features)
    is_target = torch.arange(readout.out_features, device=target.device) == target[:, None]
    loss = logits.logsumexp(-1) - torch.where(is_target, logits, 0).sum(-1)
    return torch.where(target >= 0, loss, 0), state
