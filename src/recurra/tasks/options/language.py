"""The options and defaults of language models."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from recurra.errors import RecurraError
from recurra.tasks.options import (
    COMMON_DEFAULTS,
    COUNT,
    WIDTH,
    Options,
    flag,
    one_of,
    option,
    up_to,
)

DEFAULTS: dict[str, Any] = {"level": "char", "layers": 1, "batch_size": 32, "bptt": 50}

DEFAULTS_BY_LEVEL: dict[str, dict[str, Any]] = {
    # The others follow the text and the time: see language_sizing.py.
    "char": {"sequences": "running", "vocabulary_size": 10_000, "batch_size": 64},
    "word": {
        "sequences": "lines",
        "vocabulary_size": 20_000,
        "units": 256,
        "embedding_size": 128,
        "dropout": 0.3,
        "learning_rate": 5e-3,
        "weight_decay": 0.1,
    },
    "subword": {
        "sequences": "running",
        "vocabulary_size": 2_000,
        "units": 256,
        "embedding_size": 128,
        "dropout": 0.2,
        "learning_rate": 5e-3,
        "weight_decay": 0.1,
    },
    "notes": {
        "units": 128,
        "embedding_size": 256,
        "dropout": 0.1,
        "learning_rate": 2e-2,
        "weight_decay": 0.05,
        "batch_size": 4,
        "bptt": 200,
        "transpose": 2,
    },
}

# Characters are learnt faster with Shampoo, but its high rate was chosen for these cells.
GATED_CELLS = "lstm", "gru", "gru-reset-after"

# Shampoo magnifies whatever successive batches have in common, so its rows jump sooner.
SHAMPOO_STRETCH = 3

# Without a validation split, this share of the pieces is set aside.
VALIDATION_PIECES = 0.1
# Note sets train for this many epochs, or more if that takes fewer updates than this.
NOTE_EPOCHS, NOTE_UPDATES = 25, 300

SEMITONES = up_to(87, least=0)  # the span of a piano


@dataclass(frozen=True, kw_only=True)
class LanguageOptions(Options):
    level: str = option(one_of(*DEFAULTS_BY_LEVEL), "what a token is; notes for a .json file")
    sequences: str = option(
        one_of("running", "lines"),
        "one running text, or a sentence a line with start and end tokens",
    )
    bptt: int = option(COUNT, "steps that gradients flow back; the state is carried further")
    vocabulary_size: int = option(COUNT, "most tokens in the vocabulary")
    embedding_size: int = option(WIDTH, "features of a token, or units of the chord readout")
    transpose: int = option(SEMITONES, "train on pieces moved by up to this many semitones")

    @property
    def streams(self) -> bool:
        return self.sequences == "running"

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        level = given.get("level", DEFAULTS["level"])
        for name in "sequences", "vocabulary_size", "transpose":
            if name in given and name not in DEFAULTS_BY_LEVEL[level]:
                raise RecurraError(f"{flag(name)} does not apply to --level {level}.")
        defaults = COMMON_DEFAULTS | DEFAULTS | DEFAULTS_BY_LEVEL[level]
        chosen = defaults | dict(given)
        if level == "char" and chosen["cell"] in GATED_CELLS and chosen["rule"] == "bptt":
            defaults["optimizer"] = "shampoo"
        return defaults


def implied_level(data: Any) -> dict[str, Any]:
    """Note sets come as a JSON file, a mapping of splits or a list of lists. The rest is text."""
    if isinstance(data, str | os.PathLike):
        holds_notes = os.fspath(data).lower().endswith(".json")
    else:
        first = next(iter(data), "") if isinstance(data, Collection) else ""
        nested = isinstance(first, Collection) and not isinstance(first, str | bytes)
        holds_notes = nested or isinstance(data, Mapping)
    return {"level": "notes"} if holds_notes else {}
