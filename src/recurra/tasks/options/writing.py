"""The options that `translate` and `caption` share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from recurra.tasks.options import COUNT, FRACTION, MOST_UNITS, Values, enough_epochs, option, up_to
from recurra.tasks.options.tables import TableOptions

BEAM = 4
BEAM_WIDTH = up_to(100)
# Two pieces are merged into a subword only if they meet this often.
MIN_COUNT = 3
# However short the training texts are, a text may have this many tokens for each of its input.
LEAST_STRETCH = 2.0

# Without --valid, this share is set aside, unless it would be too few examples to go by.
VALIDATION_SHARE = 0.05
VALIDATION_LIMITS = 20, 1000

# A batch has about this many characters to write, unless an epoch would then have too few batches.
BATCH_CHARACTERS = 4000
LEAST_BATCHES = 100
LEAST_BATCH_SIZE = 16

_WIDTH = Values(
    int, "N", f"a multiple of 4 up to {MOST_UNITS:,}", range(4, MOST_UNITS + 1, 4).__contains__
)


class Length(NamedTuple):
    """How long to train when neither --epochs nor --minutes is given."""

    epochs: int
    least_updates: int
    most_epochs: int
    """A handful of examples is known by heart long before the least number of updates."""


@dataclass(frozen=True, kw_only=True)
class WritingOptions(TableOptions, ABC):
    embedding_size: int = option(_WIDTH, "features of a token, and of what attention reads")
    vocabulary_size: int = option(COUNT, "the most subwords of a language, with the 256 bytes")
    label_smoothing: float = option(
        FRACTION, "the share of a target that is spread over all tokens"
    )

    @abstractmethod
    def named_columns(self) -> tuple[str | None, str | None]:
        """The columns of the inputs and of the texts to write."""

    @abstractmethod
    def defaults_for(self, texts: int, characters: int) -> dict[str, Any]:
        """The defaults that depend on how much there is to learn to write."""

    def _schedule(self, texts: int, characters: int, length: Length) -> dict[str, int]:
        fitting = min(BATCH_CHARACTERS * texts // characters, texts // LEAST_BATCHES)
        batch_size = self.batch_size or max(LEAST_BATCH_SIZE, fitting)
        epochs = enough_epochs(length.epochs, length.least_updates, texts, batch_size)
        return {"batch_size": batch_size, "epochs": min(epochs, length.most_epochs)}
