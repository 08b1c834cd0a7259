"""How far a run has come, and the learning rate that goes with it."""

import time
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. The run ends after `seconds` if they are given, else after `updates`."""

    seconds: float | None
    updates: int
    learning_rate: float
    warm_up: float
    """The share of the run in which the rate rises from zero."""
    cool_down: float
    """The share of the run in which it falls to zero."""
    betas: tuple[float, float]
    weight_decay: float
    clip: float
    """The largest global norm of the gradient; 0 for no limit."""
    seed: int
    optimizer: str = "adamw"
    """What updates the cells' matrices: adamw, muon or shampoo."""

    def rate_at(self, progress: float) -> float:
        rising, falling = progress / self.warm_up, (1 - progress) / self.cool_down
        return self.learning_rate * max(0.0, min(rising, 1.0, falling))


class Clock:
    """Measures progress from 0 to 1, in time or in updates.

    It stands still until `elapsed` is set, so that several processes can all go by one `read`.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.updates = 0
        self.elapsed = self.settled = 0.0
        self.reserve = 0.0
        """Seconds to leave for the last validation."""
        self._began = time.monotonic()

    def read(self) -> float:
        return time.monotonic() - self._began

    def tick(self) -> None:
        self.updates += 1
        # The first update imports and compiles. That is spent time, but must not skip the warm-up.
        if self.updates == 1:
            self.settled = self.elapsed

    def state(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("updates", "elapsed", "settled", "reserve")}

    def restore(self, state: dict[str, float]) -> None:
        """The time between two parts of a run does not count."""
        vars(self).update({name: state[name] for name in self.state()})
        self._began = time.monotonic() - self.elapsed

    @property
    def steady_seconds(self) -> float:
        """The time since the first update."""
        return self.elapsed - self.settled

    @property
    def progress(self) -> float:
        """Where the next update lies. There is always a first one."""
        if self.recipe.seconds is None:
            return (self.updates + 0.5) / self.recipe.updates
        if self.updates == 0:
            return self.recipe.warm_up / 10
        available = self.recipe.seconds - self.settled
        # However slow validation is, training gets half the time.
        available = max(available - self.reserve, available / 2)
        return self.steady_seconds / available if available > 0 else 1.0

    @property
    def seconds_left(self) -> float:
        if self.recipe.seconds is not None:
            return max(0.0, self.recipe.seconds - self.elapsed)
        each = self.steady_seconds / max(1, self.updates - 1)
        return each * (self.recipe.updates - self.updates)
