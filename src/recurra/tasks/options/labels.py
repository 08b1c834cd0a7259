"""The options and defaults of `classify` and `regress`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from recurra.tasks.options import (
    NAME,
    NOT_NEGATIVE,
    SWITCH,
    WIDTH,
    one_of,
    option,
)
from recurra.tasks.options.tables import COLUMNS, TableOptions

DEFAULTS: dict[str, Any] = {"layers": 1, "bidirectional": True}
SHARED: dict[str, Any] = {
    "units": 48,
    "embedding_size": 64,
    "batch_size": 32,
    "dropout": 0.2,
    "learning_rate": 6e-3,
    "weight_decay": 0.05,
    "augment": 1.0,
}


class KindDefaults(NamedTuple):
    """A run takes about `updates` updates, but from `least_epochs` to MOST_EPOCHS epochs."""

    updates: int
    least_epochs: int
    options: dict[str, Any]


DEFAULTS_BY_KIND = {
    "text": KindDefaults(
        100,
        4,
        {
            "units": 32,
            "embedding_size": 32,
            "batch_size": 64,
            "dropout": 0.3,
            "learning_rate": 0.01,
        },
    ),
    "letters": KindDefaults(600, 6, {}),
    "series": KindDefaults(800, 8, {}),
    "audio": KindDefaults(1500, 12, {"units": 64, "batch_size": 16}),
    "image": KindDefaults(600, 10, {}),
    "video": KindDefaults(200, 12, {"batch_size": 8, "embedding_size": 32, "units": 32}),
    "events": KindDefaults(600, 6, {"units": 64}),
}
MOST_EPOCHS = 150
# Noise pulls a predicted number towards the mean, and a number has no margin to absorb it.
REGRESSION = {"dropout": 0.0, "augment": 0.0}
# An update moves a feature by the learning rate for each column that it reads. Past this many, the
# rate falls in proportion, or columns that move together would make training diverge.
MANY_COLUMNS = 150

# Batches of very long sequences shrink, to hold about this many steps.
BATCH_STEPS = 200_000

# Without --valid, this share is set aside, unless the examples are too few to spare any.
VALIDATION_SHARE = 0.1
VALIDATION_LIMIT = 2_000
LEAST_FOR_VALIDATION = 1_000
# A classifier with no validation data learns how sure to be from a trial run. That sets aside this
# share of at least this many examples, and has this share of the epochs.
TRIAL_SHARE, LEAST_FOR_TRIAL, TRIAL_EPOCHS = 0.25, 20, 0.4

LABEL_SMOOTHING = 0.1


@dataclass(frozen=True, kw_only=True)
class LabelOptions(TableOptions):
    """What `classify` and `regress` share."""

    own_defaults = DEFAULTS

    input: str = option(one_of(*DEFAULTS_BY_KIND), "the kind of input, where it is in doubt")
    target: str | None = option(NAME, "the column to predict")
    text: str | None = option(NAME, "the column of texts, letters or file paths")
    id: str | None = option(NAME, "the column that names an example; its rows are the steps")
    time: str | None = option(NAME, "the column that orders the steps of an example")
    categories: str | None = option(COLUMNS, "columns whose numbers are codes")
    ignore: str | None = option(COLUMNS, "columns not to learn from")
    bidirectional: bool = option(SWITCH, "read each sequence from both ends")
    embedding_size: int = option(WIDTH, "features of a step, before the recurrent layers")
    augment: float = option(NOT_NEGATIVE, "how much training disturbs the inputs; 0 for none")

    def defaults_for(self, kind: str) -> dict[str, Any]:
        return SHARED | DEFAULTS_BY_KIND[kind].options


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(LabelOptions):
    own_defaults = DEFAULTS | {"balance": False}

    balance: bool = option(SWITCH, "weigh every class the same, however rare")


@dataclass(frozen=True, kw_only=True)
class RegressOptions(LabelOptions):
    def defaults_for(self, kind: str) -> dict[str, Any]:
        # Without its dropout, a text model only learns the rare words by heart.
        return super().defaults_for(kind) | ({} if kind == "text" else REGRESSION)
