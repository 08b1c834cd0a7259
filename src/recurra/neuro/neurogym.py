"""NeuroGym's supervised tasks (Molano-Mazon et al., 2022) as trial tasks."""

import io
import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from recurra.cells._checks import require_sizes
from recurra.errors import RecurraError
from recurra.extras import require
from recurra.neuro.task import draw, seeded
from recurra.neuro.trials import Trials, named

# A new task is tried on this many trials, to find its periods and to check its targets.
PROBES = 64


class _Trial(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    periods: dict[str, tuple[int, int]]
    conditions: dict[str, Any]


class NeuroGymTask:
    """Any NeuroGym task that lays out a trial's inputs and targets before the network acts.

    Every step counts in the loss. The scored steps are those of the periods in which the task ever
    asks for an action other than 0, which is to keep fixating.

    Args:
        task: An id such as "PerceptualDecisionMaking-v0", or an environment, which is copied.
        options: For `neurogym.make`, such as `dt` and `timing`.
    """

    def __init__(self, task: Any, **options: Any) -> None:
        if options and not isinstance(task, str):
            raise RecurraError("options go with a task's id, not with an environment")
        environment = _make(task, options) if isinstance(task, str) else task
        core = getattr(environment, "unwrapped", environment)
        self.name = task if isinstance(task, str) else type(core).__name__
        if not hasattr(core, "new_trial"):
            raise self._not_supervised("it is not a NeuroGym TrialEnv")
        self._frozen, self.dt = _freeze(environment), float(core.dt)
        probes = self._run(0, [{}] * PROBES)
        self.input_size = probes[0].inputs.shape[1]
        if self.input_size != np.prod(environment.observation_space.shape):
            raise self._not_supervised("some of its inputs depend on the actions taken")
        self._discrete = hasattr(actions := environment.action_space, "n")
        self.output_size = int(actions.n if self._discrete else np.prod(actions.shape))
        targets = np.concatenate([trial.targets for trial in probes])
        if self._discrete and not 0 <= targets.min() <= targets.max() < self.output_size:
            raise self._not_supervised("its targets are not among its actions")
        self.channels = _channels(getattr(environment.observation_space, "name", None) or {})
        self._conditions = {name: None for trial in probes for name in trial.conditions}
        self._scored = {
            name
            for trial in probes
            for name, (start, stop) in trial.periods.items()
            if trial.targets[start:stop].any()
        }

    def sample(self, batch_size: int, *, seed: int | None = None, **changes: Any) -> Trials:
        """Consecutive trials of a fresh copy of the task. Arguments are as in `TrialTask.sample`.

        A condition that is a word is kept as flags, named like "ground_truth=match".
        """
        require_sizes(batch_size=batch_size)
        settings: list[dict[str, Any]] = [{} for _ in range(batch_size)]
        with seeded(seed):
            start = int(torch.randint(2**62, ()))
            for name, how in changes.items():
                named("condition", name, self._conditions)
                for setting, value in zip(settings, _values(name, how, batch_size), strict=True):
                    setting[name] = value
        return self._batch(self._run(start, settings))

    def _run(self, seed: int, settings: list[dict[str, Any]]) -> list[_Trial]:
        with _thawed(self._frozen, seed) as environment:
            environment.reset()
            new_trial = environment.get_wrapper_attr("new_trial")
            return [self._read(environment, new_trial(**each) or {}, each) for each in settings]

    def _read(self, environment: Any, conditions: dict[str, Any], asked: dict[str, Any]) -> _Trial:
        core = environment.unwrapped
        if not (hasattr(core, "ob") and hasattr(core, "gt")):
            raise self._not_supervised("it gives rewards, and no target for each step")
        for name, value in asked.items():
            if not np.array_equal(conditions.get(name, np.nan), value):
                raise RecurraError(f"{self.name} draws {name!r} itself, and ignores a given one")
        periods = {name: (start, core.end_ind[name]) for name, start in core.start_ind.items()}
        core.start_ind = {}  # or a period that only some trials have would linger
        return _Trial(core.ob.reshape(len(core.ob), -1).copy(), core.gt.copy(), periods, conditions)

    def _batch(self, trials: list[_Trial]) -> Trials:
        floats = torch.get_default_dtype()
        inputs = pad_sequence([torch.from_numpy(trial.inputs) for trial in trials]).to(floats)
        targets = pad_sequence([torch.from_numpy(trial.targets) for trial in trials])
        names = {name: None for trial in trials for name in trial.periods}
        batch = Trials(
            inputs=inputs,
            targets=targets.long()
            if self._discrete
            else targets.reshape(*inputs.shape[:2], -1).to(floats),
            mask=torch.zeros(inputs.shape[:2]),
            scored=torch.zeros(inputs.shape[:2], dtype=torch.bool),
            lengths=torch.tensor([len(trial.inputs) for trial in trials]),
            periods={
                name: torch.tensor([trial.periods.get(name, (0, 0)) for trial in trials])
                for name in names
            },
            conditions=_conditions([trial.conditions for trial in trials]),
            channels=self.channels,
            dt=self.dt,
        )
        batch.mask.copy_(batch.during())
        batch.scored.copy_(batch.during([name for name in names if name in self._scored]))
        return batch

    def _not_supervised(self, reason: str) -> RecurraError:
        return RecurraError(f"{self.name} is not a supervised task: {reason}")


def _make(name: str, options: dict[str, Any]) -> Any:
    from unittest import mock

    neurogym = require("neurogym", "A NeuroGym task")
    known = require("gymnasium", "A NeuroGym task").registry
    if name not in known:
        close = " or ".join(get_close_matches(name, known))
        raise RecurraError(f"NeuroGym has no task {name!r}" + (close and f"; try {close}"))
    base = neurogym.core.BaseEnv
    unseeded = base.__init__

    # Some tasks draw in their constructors, before anyone can give them a seed.
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        unseeded(self, *args, **kwargs)
        self.rng.seed(0)

    with mock.patch.object(base, "__init__", construct), _without_wrapper_warnings():
        return neurogym.make(name, **options)


def _freeze(environment: Any) -> bytes:
    """A copy in memory, closures included, with a blank for each random generator.

    NeuroGym's own `seed` misses some, such as those of schedules and of wrapped tasks.
    """
    places: dict[int, int] = {}

    class Freezer(require("cloudpickle", "A NeuroGym task").Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> tuple[int, bool] | None:
            if not isinstance(value, np.random.RandomState | np.random.Generator):
                return None
            return places.setdefault(id(value), len(places)), isinstance(value, np.random.Generator)

    Freezer(frozen := io.BytesIO()).dump(environment)
    return frozen.getvalue()


@contextmanager
def _thawed(frozen: bytes, seed: int) -> Iterator[Any]:
    @cache
    def generator(place: int, modern: bool) -> Any:
        bits = np.random.PCG64([seed, place])
        return np.random.Generator(bits) if modern else np.random.RandomState(bits)

    class Thawer(pickle.Unpickler):
        def persistent_load(self, blank: Any) -> Any:
            return generator(*blank)

    # A user's own task may draw from NumPy's global generator.
    outside = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        with _without_wrapper_warnings():
            yield Thawer(io.BytesIO(frozen)).load()
    finally:
        np.random.set_state(outside)


@contextmanager
def _without_wrapper_warnings() -> Iterator[None]:
    """Gymnasium warns each time that NeuroGym reads an attribute through a wrapper."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="gymnasium")
        yield


def _values(name: str, how: Any, count: int) -> list[Any]:
    """As `draw`, but given words and numbers reach the task as they are, not as float32."""
    options = [how] if isinstance(how, str | int | float) else how
    if isinstance(options, list):
        return [options[place] for place in draw(name, range(len(options)), count).tolist()]
    return draw(name, how, count).tolist()


def _channels(names: Mapping[str, Any]) -> dict[str, slice]:
    places = {name: np.atleast_1d(each).tolist() for name, each in names.items()}
    return {
        name: slice(each[0], each[-1] + 1)
        for name, each in places.items()
        if each and each == list(range(each[0], each[-1] + 1))
    }


def _conditions(trials: list[dict[str, Any]]) -> dict[str, Tensor]:
    """Numbers as they are, NaN where a trial has none, and words as flags."""
    kept: dict[str, Tensor] = {}
    for name in {name: None for trial in trials for name in trial}:
        values = [np.nan if trial.get(name) is None else trial[name] for trial in trials]
        if words := sorted({value for value in values if isinstance(value, str)}):
            kept |= {f"{name}={word}": torch.tensor([x == word for x in values]) for word in words}
            continue
        try:
            array = np.array(values)
        except ValueError:  # their shapes differ
            continue
        if array.dtype.kind in "biuf":
            kept[name] = torch.from_numpy(array)
    return kept
