"""A batch of trials, one to a row, and how a network's outputs on it are judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.errors import RecurraError

When = str | Sequence[str] | Tensor | None
"""A period's name, several names, (time, batch) flags, or None for the whole trial."""


class Score(NamedTuple):
    """`(loss, accuracy)` on a batch of trials."""

    loss: float
    """The masked mean over steps of the cross-entropy, or of the mean squared error."""
    accuracy: float | None
    """The mean of `Trials.correct`. None where the targets are values and not choices."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Trials:
    """Every trial starts at step 0. Past its length, its inputs and its mask are zero."""

    inputs: Tensor = field(repr=False)
    """(time, batch, input_size)."""
    targets: Tensor = field(repr=False)
    """(time, batch) choices, or (time, batch, output_size) values."""
    mask: Tensor = field(repr=False)
    """(time, batch): each step's weight in the loss."""
    scored: Tensor = field(repr=False)
    """(time, batch) flags: the steps at which the answer is read."""
    lengths: Tensor = field(repr=False)
    """(batch,) numbers of steps."""
    periods: Mapping[str, Tensor] = field(repr=False)
    """(batch, 2) for each period: its first step, and the step after its last."""
    conditions: dict[str, Tensor] = field(repr=False)
    """(batch, ...) for each thing that was drawn."""
    channels: Mapping[str, slice]
    """Where each named input lies on the last axis."""
    dt: float
    """The length of a step, in milliseconds."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def times(self) -> Tensor:
        """(time,): when each step starts, in milliseconds."""
        return self.dt * torch.arange(len(self.inputs), device=self.inputs.device)

    def during(self, when: When = None, *, after: float = 0.0) -> Tensor:
        """(time, batch) flags of some periods, each without its first `after` milliseconds."""
        steps = torch.arange(len(self.inputs), device=self.lengths.device)[:, None]
        if not after >= 0:
            raise RecurraError(f"after must be 0 or more, got {after!r}")
        skipped = int(whole_steps(after, self.dt))
        if when is None:
            return (steps >= skipped) & (steps < self.lengths)
        if isinstance(when, Tensor):
            if when.dtype != torch.bool or when.shape != self.mask.shape:
                raise RecurraError(
                    f"flags of steps must be booleans of shape {tuple(self.mask.shape)}, got "
                    f"{when.dtype} of shape {tuple(when.shape)}"
                )
            return when & self.during(after=after)
        flags = torch.zeros_like(self.scored)
        for name in [when] if isinstance(when, str) else when:
            start, stop = named("period", name, self.periods).unbind(1)
            flags |= (steps >= start + skipped) & (steps < stop)
        return flags

    def choices(self, outputs: Tensor) -> Tensor:
        """(batch,): the output with the highest mean over the scored steps."""
        return torch.where(self.scored[..., None], self._fitting(outputs), 0).sum(0).argmax(1)

    def correct(self, outputs: Tensor) -> Tensor:
        """(batch,): the share of scored steps at which the highest output is the target.

        It is NaN for a trial with no scored step.
        """
        if self.targets.is_floating_point():
            raise RecurraError("these trials' targets are values, so no choice is correct")
        peaks, chosen = self._fitting(outputs).max(2)
        hits = (chosen == self.targets) & peaks.isfinite() & self.scored
        return hits.sum(0) / self.scored.sum(0)

    def loss(self, outputs: Tensor) -> Tensor:
        """`trial_loss` divided by the sum of the mask."""
        return trial_loss(self._fitting(outputs), (self.targets, self.mask)) / self.mask.sum()

    def score(self, outputs: Tensor) -> Score:
        """The loss and the accuracy of (time, batch, outputs)."""
        loss = self.loss(outputs).item()
        if self.targets.is_floating_point():
            return Score(loss, None)
        return Score(loss, self.correct(outputs).nanmean().item())

    def to(self, like: Tensor) -> "Trials":
        """The same trials on the device of `like`, and in its float type."""
        if (like.device, like.dtype) == (self.inputs.device, self.inputs.dtype):
            return self

        def moved(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: moved(each) for name, each in value.items()}
            if not isinstance(value, Tensor):
                return value
            return value.to(like if value.is_floating_point() else like.device)

        return replace(self, **moved(vars(self)))

    def _fitting(self, outputs: Tensor) -> Tensor:
        if outputs.ndim != 3 or outputs.shape[: self.targets.ndim] != self.targets.shape:
            raise RecurraError(
                f"outputs must be (time, batch, outputs) to go with targets of shape "
                f"{tuple(self.targets.shape)}, got {tuple(outputs.shape)}"
            )
        return outputs


def trial_loss(outputs: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
    """The sum over steps of the mask times the cross-entropy or the mean squared error.

    `targets` is (targets, mask). This is a loss for `Rule.backward`.
    """
    return (step_losses(outputs, targets[0]) * targets[1]).sum()


def step_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Of (..., outputs): the mean squared error against values, or the cross-entropy of choices."""
    if targets.is_floating_point():
        return (outputs - targets).square().mean(-1)
    # With a handful of choices, the softmax vectorises only if they are not the last axis.
    return -outputs.movedim(-1, 0).log_softmax(0).gather(0, targets[None])[0]


def whole_steps(time: Any, dt: float) -> Any:
    """The nearest number of steps to a time or a tensor of them. Halves round up."""
    return (time / dt + 0.5) // 1


def named(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise RecurraError(f"there is no {kind} {name!r}; there are: {', '.join(known) or 'none'}")
    return known[name]
