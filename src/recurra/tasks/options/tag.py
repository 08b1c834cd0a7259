"""The options and defaults of `tag`."""

from dataclasses import dataclass
from typing import Any

from recurra.tasks.options import NAME, SWITCH, WIDTH, Options, option

DEFAULTS: dict[str, Any] = {
    "bidirectional": True,
    "units": 64,
    "layers": 1,
    "embedding_size": 64,
    "letter_units": 32,
    "dropout": 0.3,
    "learning_rate": 1.5e-2,
    "weight_decay": 0.05,
    "batch_size": 64,
}

# This many epochs, or more if that takes fewer updates than this.
EPOCHS, LEAST_UPDATES = 6, 300
# Without --valid, this share of the sentences is set aside, up to the limit. Fewer sentences than
# the least are all trained on.
VALIDATION_SHARE, VALIDATION_LIMIT, LEAST_TO_VALIDATE = 0.05, 1000, 400
# A word seen n times is shown as unknown with probability a / (a + n), so that the letters learn to
# stand in for it (Kiperwasser and Goldberg, 2016).
WORD_DROPOUT = 0.5
# The share of each true tag that the loss spreads evenly over all tags.
LABEL_SMOOTHING = 0.1


@dataclass(frozen=True, kw_only=True)
class TagOptions(Options):
    own_defaults = DEFAULTS

    target: str | None = option(
        NAME, "a CoNLL-U field (default: upos), or a column's number (default: the last)"
    )
    bidirectional: bool = option(SWITCH, "let a tag depend on later words too")
    embedding_size: int = option(WIDTH, "features of a word")
    letter_units: int = option(WIDTH, "units of each of the two cells that read a word's letters")
