"""Trial tasks, written from named periods, channels and conditions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from numbers import Real
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from recurra.cells._checks import require_sizes
from recurra.errors import RecurraError
from recurra.neuro.trials import Trials, When, named, whole_steps

Draw = float | Sequence[float] | Distribution | Tensor
"""One value, a list or range to pick from, a distribution, or a tensor with a row a trial."""

MOST_INPUTS = 2**31
"""The numbers in one batch, 8 GB in float32."""


class Task(Protocol):
    """Anything that gives batches of trials."""

    input_size: int
    output_size: int
    dt: float

    def sample(self, batch_size: int, *, seed: int | None = None, **changes: Any) -> Trials: ...


class TrialTask:
    """A task whose function `write` fills in a whole batch of trials at once.

    Args:
        write: Takes a `Script`. Whatever it draws from torch's generator is seeded too.
        dt: The length of a step, in milliseconds.
        periods: Their durations in order, in milliseconds: each a number, a list or range to pick
            from, or a `torch.distributions` object. They are rounded to whole steps, and kept
            among the conditions.
        inputs: The width of each named channel.
        conditions: What else is drawn for each trial, given like durations.
        choices: The names of the choices. The network has an output for each.
        outputs: In place of `choices`, the number of values that the network must produce.
        noise: The standard deviation of Gaussian noise on every input at every step.
    """

    def __init__(
        self,
        write: Callable[["Script"], object],
        *,
        dt: float,
        periods: Mapping[str, Draw],
        inputs: Mapping[str, int],
        conditions: Mapping[str, Draw] | None = None,
        choices: Sequence[str] = (),
        outputs: int = 0,
        noise: float = 0.0,
    ) -> None:
        if not (dt > 0 and noise >= 0):
            raise RecurraError(f"dt must be above 0 and noise at least 0, got {dt} and {noise}")
        if not (periods and inputs):
            raise RecurraError("a task needs at least one period and one input channel")
        if bool(choices) == bool(outputs):
            raise RecurraError("give either choices, a list of names, or outputs, a number")
        if isinstance(choices, str | int) or len(set(choices)) < len(choices):
            raise RecurraError(f"choices must be a list of different names, got {choices!r}")
        self.output_size = outputs or len(choices)
        widths = {f"the width of {name!r}": width for name, width in inputs.items()}
        require_sizes(outputs=self.output_size, **widths)
        self.periods, self.conditions = dict(periods), dict(conditions or {})
        if shared := self.periods.keys() & self.conditions.keys():
            raise RecurraError(f"{min(shared)!r} names both a period and a condition")
        for name, how in (self.periods | self.conditions).items():
            if isinstance(how, Tensor | np.ndarray) and how.ndim:
                raise RecurraError(f"to pick {name!r} from an array's values, give its .tolist()")
        self.write, self.dt, self.noise, self.choices = write, dt, noise, tuple(choices)
        ends = accumulate(inputs.values())
        self.channels = {
            name: slice(end - inputs[name], end) for name, end in zip(inputs, ends, strict=True)
        }
        self.input_size = sum(inputs.values())

    def sample(self, batch_size: int, *, seed: int | None = None, **changes: Draw) -> Trials:
        """New trials, with `changes` to any durations and conditions.

        Without a `seed` they come from torch's generator; with one, that is left as it was.
        """
        require_sizes(batch_size=batch_size)
        draws = self.periods | self.conditions
        for name in changes:
            named("period or condition", name, draws)
        with seeded(seed):
            drawn = {name: draw(name, how, batch_size) for name, how in (draws | changes).items()}
            for name in self.periods:
                self._require_steps(name, changes.get(name, draws[name]))
            script = Script(self, trials := self._blank(drawn))
            self.write(script)
            if self.noise:
                spread = trials.during()[..., None] * self.noise
                trials.inputs.addcmul_(torch.randn_like(trials.inputs), spread)
        if not script.has_targets:
            raise RecurraError("no step of these trials has a target; call expect() for some")
        return trials

    def _require_steps(self, name: str, how: Any) -> None:
        """Whatever such a period shows would be lost without a word."""
        longest = max(how) if isinstance(how, list | range) else how
        if isinstance(longest, int | float) and 0 < longest < self.dt / 2:
            raise RecurraError(
                f"{name!r} lasts {longest:g}, which is under half a step of {self.dt:g}; check "
                "that dt and the durations are in milliseconds"
            )

    def _blank(self, drawn: dict[str, Tensor]) -> Trials:
        for name in self.periods:
            if drawn[name].ndim != 1 or not drawn[name].min() >= 0:
                raise RecurraError(f"the duration of {name!r} must be a number, 0 or more")
        durations = torch.stack([drawn[name].double() for name in self.periods])
        counts = whole_steps(durations, self.dt)
        ends = counts.cumsum(0)
        steps, batch_size = ends[-1].max().item(), ends.shape[1]
        if not 0 < steps * batch_size * self.input_size <= MOST_INPUTS:
            raise RecurraError(
                f"a batch must hold from 1 to {MOST_INPUTS:,} inputs, and this one has "
                f"{steps:,.0f} steps of {batch_size:,} trials of {self.input_size:,}; check that "
                "dt and the durations are in milliseconds"
            )
        shape = int(steps), batch_size
        spans = torch.stack([ends - counts, ends], 2).long()
        rounded = (counts * self.dt).to(torch.get_default_dtype())
        return Trials(
            inputs=torch.zeros(*shape, self.input_size),
            targets=torch.zeros(shape, dtype=torch.long)
            if self.choices
            else torch.zeros(*shape, self.output_size),
            mask=torch.zeros(shape),
            scored=torch.zeros(shape, dtype=torch.bool),
            lengths=ends[-1].long(),
            periods=dict(zip(self.periods, spans, strict=True)),
            conditions=drawn | dict(zip(self.periods, rounded, strict=True)),
            channels=self.channels,
            dt=self.dt,
        )


class Script:
    """A batch of trials that is being written.

    `script[name]` is a condition or a duration, (batch,). Set one to keep it with the batch.
    A value to show or expect is a number, (batch,), (batch, width) or (time, batch, width), where
    any axis may be 1.
    """

    def __init__(self, task: TrialTask, trials: Trials) -> None:
        self._task, self._trials = task, trials
        self.steps, self.batch_size = trials.mask.shape
        self.during = trials.during
        self.has_targets = False

    def __getitem__(self, name: str) -> Tensor:
        return named("condition", name, self._trials.conditions)

    def __setitem__(self, name: str, values: Tensor) -> None:
        self._trials.conditions[name] = draw(name, torch.as_tensor(values), self.batch_size)

    def show(self, channel: str, value: float | Tensor, during: When = None) -> None:
        """Add `value` to a channel's inputs."""
        inputs = self._trials.inputs[..., named("channel", channel, self._trials.channels)]
        value = _spread(f"the value of {channel!r}", value, inputs)
        flags = self.during(during)
        if used := flags.any(1).nonzero()[:, 0].tolist():  # a period is mostly a small part
            span = slice(used[0], used[-1] + 1)
            inputs[span].addcmul_(value.expand_as(inputs)[span], flags[span, :, None].to(inputs))

    def expect(
        self,
        target: str | float | Tensor,
        during: When = None,
        *,
        weight: float = 1.0,
        scored: bool = True,
    ) -> None:
        """Set the target of some steps, and their weight in the loss, which is otherwise zero.

        A choice is its name, or its number: one, (batch,) or (time, batch). Steps that are not
        `scored`, such as those of holding still, count in the loss and not in the accuracy.
        """
        if not 0 <= weight < torch.inf:
            raise RecurraError(f"weight must be finite and 0 or more, got {weight!r}")
        trials, steps = self._trials, self.during(during)
        if self._task.choices:
            wanted, where = self._choice(target), steps
        else:
            wanted, where = _spread("a target", target, trials.targets), steps[..., None]
        torch.where(where, wanted, trials.targets, out=trials.targets)
        trials.mask.masked_fill_(steps, weight)
        trials.scored.masked_fill_(steps, scored)
        self.has_targets |= weight > 0

    def _choice(self, target: str | float | Tensor) -> Tensor:
        numbers = {name: number for number, name in enumerate(self._task.choices)}
        if isinstance(target, str):
            return torch.tensor(named("choice", target, numbers))
        choice = torch.as_tensor(target)
        if choice.is_floating_point() or choice.min() < 0 or choice.max() >= len(numbers):
            raise RecurraError(f"a choice must be a whole number from 0 to {len(numbers) - 1}")
        _require_shape("a choice", choice.shape, choice.shape, self._trials.targets)
        return choice.long()


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Within this, torch's generator starts from `seed`, if there is one."""
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield


def draw(name: str, how: Draw, batch_size: int) -> Tensor:
    """A value of the condition `name` for each trial."""
    if isinstance(how, Distribution):
        return how.sample(torch.Size([batch_size]))
    if isinstance(how, Tensor) and how.ndim:
        if len(how) != batch_size:
            raise RecurraError(
                f"as a tensor, {name!r} needs a row for each of {batch_size} trials, and has "
                f"{len(how)}; to pick among values, give a list"
            )
        return how
    # A tuple is refused since (500, 1500) would be taken for the two ends of an interval.
    if isinstance(how, list | range) and len(how) and not isinstance(how[0], str):
        return torch.tensor(how)[torch.randint(len(how), (batch_size,))]
    if isinstance(how, Real | np.bool_ | Tensor):
        return torch.as_tensor(how).repeat(batch_size)
    raise RecurraError(
        f"{name!r} must be a number, a list or range of numbers to pick from, or a distribution "
        f"such as torch.distributions.Uniform, got {how!r}"
    )


def _spread(what: str, value: Any, like: Tensor) -> Tensor:
    given = torch.as_tensor(value, dtype=like.dtype)
    spread = given[:, None] if given.ndim == 1 else given
    _require_shape(what, given.shape, spread.shape, like)
    if not given.sum().isfinite():
        raise RecurraError(f"{what} must be finite")
    return spread


def _require_shape(what: str, given: torch.Size, shape: torch.Size, like: Tensor) -> None:
    pairs = zip(reversed(shape), reversed(like.shape), strict=False)
    if len(shape) > like.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        fitting = dict.fromkeys(map(tuple, (like.shape[1:2], like.shape[1:], like.shape)))
        raise RecurraError(
            f"{what} must be a number or have the shape {' or '.join(map(str, fitting))}, got "
            f"{tuple(given)}"
        )
