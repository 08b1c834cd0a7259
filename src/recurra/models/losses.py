"""A readout and its cross-entropy as one kernel, since they can outweigh the recurrence."""

from typing import Any

import torch
from torch import Tensor, nn

from recurra.engine import Call, Scanner, Timeline


class ReadoutLoss:
    """Gives the (time, batch) cross-entropies of `readout(features)` against `targets`.

    The loss is zero at a negative target, and past a row's length, where no work is done. This is
    not a module, so the readout's parameters stay with their owner.
    """

    def __init__(self, readout: nn.Module) -> None:
        self._readout, self._scanner = readout, Scanner()

    def __call__(self, features: Tensor, targets: Tensor, lengths: Tensor | None) -> Tensor:
        steps, batch_size = targets.shape
        timeline = Timeline(steps, batch_size, None if lengths is None else tuple(lengths.tolist()))
        call = Call(_cross_entropy, self._readout, (features, targets), (), timeline)
        return self._scanner(call, "auto")[0]


def _cross_entropy(readout: nn.Module, x: Any, state: Any, *_: Any) -> tuple[Tensor, Any]:
    features, target = x
    logits = readout(features)
    is_target = torch.arange(logits.shape[-1], device=target.device) == target[:, None]
    loss = logits.logsumexp(-1) - torch.where(is_target, logits, 0).sum(-1)
    return torch.where(target >= 0, loss, 0), state
