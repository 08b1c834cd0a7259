"""The options of training, declared once for Python and the command line. Imports no torch.

Each task has a module here, with its own options and all its defaults.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

from recurra.errors import RecurraError


class Values(NamedTuple):
    """What an option accepts."""

    kind: type
    placeholder: str
    wording: str
    accepts: Callable[[Any], bool] = lambda value: True

    def convert(self, name: str, value: Any) -> Any:
        family = {int: Integral, float: Real}.get(self.kind, self.kind)
        of_kind = isinstance(value, family) and isinstance(value, bool) == (self.kind is bool)
        if of_kind and self.accepts(value):
            with suppress(OverflowError):
                return self.kind(value)
        raise RecurraError(f"{flag(name)} must be {self.wording}, not {value!r:.100}.")


def up_to(most: int, least: int = 1, placeholder: str = "N") -> Values:
    wording = f"a whole number from {least} to {most:,}"
    return Values(int, placeholder, wording, lambda value: least <= value <= most)


MOST_UNITS = 16_384
# Of layers x units^2. An LSTM then has up to two billion weights.
MOST_CONNECTIONS = 2**28

COUNT, WIDTH, LAYERS = up_to(10**7), up_to(MOST_UNITS), up_to(100)
SEED = Values(int, "S", "a whole number from 0 to 2^63", lambda value: 0 <= value <= 2**63)
POSITIVE = Values(float, "X", "a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Values(float, "X", "a number from 0 up", lambda value: 0 <= value < math.inf)
FRACTION = Values(float, "FRACTION", "at least 0 and below 1", lambda value: 0 <= value < 1)
SHARE = Values(float, "P", "above 0 and at most 1", lambda value: 0 < value <= 1)
TEXT = Values(str, "TEXT", "text")
NAME = Values(str, "NAME", "a name")
SWITCH = Values(bool, "", "True or False")


def one_of(*choices: str) -> Values:
    return Values(str, "|".join(choices), f"one of {', '.join(choices)}", choices.__contains__)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def enough_epochs(epochs: int, least_updates: int, examples: int, batch_size: int = 1) -> int:
    """`epochs`, or more if so few examples would give fewer updates than that."""
    return max(epochs, -(-least_updates // -(-examples // batch_size)))


def option(values: Values, meaning: str) -> Any:
    return field(default=None, metadata={"values": values, "meaning": meaning})


COMMON_DEFAULTS: dict[str, Any] = {
    "cell": "lstm",
    "rule": "bptt",
    "optimizer": "adamw",
    "clip": 1.0,
    "holdout": 0.0,
    "seed": 0,
    "device": "cpu",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every task takes."""

    own_defaults: ClassVar[dict[str, Any]] = {}

    cell: str = option(NAME, "a built-in cell such as lstm, gru or elman, or your module:Class")
    rule: str = option(one_of("bptt", "rtrl", "eprop", "uoro"), "how the gradient is found")
    minutes: float | None = option(POSITIVE, "train for this long; the schedule fits it")
    epochs: int | None = option(COUNT, "train for this many passes over the data")
    units: int = option(WIDTH, "units in a layer")
    layers: int = option(LAYERS, "recurrent layers")
    dropout: float = option(FRACTION, "dropout before, between and after the layers")
    optimizer: str = option(
        one_of("adamw", "muon", "shampoo"), "for the cells' matrices; the rest always takes adamw"
    )
    learning_rate: float = option(POSITIVE, "the peak learning rate")
    weight_decay: float = option(NOT_NEGATIVE, "decoupled weight decay of matrices")
    batch_size: int = option(up_to(10**6), "sequences in a batch, of all processes together")
    clip: float = option(NOT_NEGATIVE, "largest norm of the gradient; 0 for no limit")
    holdout: float = option(FRACTION, "keep this end of the data out of training and validation")
    seed: int = option(SEED, "seed of the weights, the order of the data and dropout")
    device: str = option(NAME, "PyTorch device")

    def __post_init__(self) -> None:
        if (self.layers or 1) * (self.units or 1) ** 2 > MOST_CONNECTIONS:
            raise RecurraError(
                f"{self.layers} --layers of {self.units:,} --units are too large: layers x units x "
                f"units may be up to {MOST_CONNECTIONS:,}."
            )

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that are known before the data is read."""
        return COMMON_DEFAULTS | cls.own_defaults

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        """Check the given options, and fill in those that are missing or None."""
        known = {each.name: each.metadata["values"] for each in fields(cls)}
        if unknown := sorted(given.keys() - known.keys()):
            raise RecurraError(f"There is no option {unknown[0]!r}. There are: {', '.join(known)}.")
        checked = {
            name: known[name].convert(name, value)
            for name, value in given.items()
            if value is not None
        }
        if "minutes" in checked and "epochs" in checked:
            raise RecurraError("Give --minutes or --epochs, not both.")
        if checked.get("rule", "bptt") != "bptt" and "bidirectional" in known:
            _choose_one_way(checked)
        return cls(**checked).fill(cls.defaults(checked))

    @property
    def streams(self) -> bool:
        """Whether each batch continues the one before."""
        return False

    def fill(self, defaults: Mapping[str, Any]) -> Self:
        """These options, with `defaults` in place of those that are still None."""
        missing = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        if self.minutes is not None:
            missing.pop("epochs", None)
        return replace(self, **missing)


def _choose_one_way(given: dict[str, Any]) -> None:
    if given.setdefault("bidirectional", False):
        raise RecurraError(
            f"--rule {given['rule']} learns online, going forward in time, "
            "so it cannot train a --bidirectional layer."
        )
