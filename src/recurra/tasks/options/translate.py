"""The options and defaults of `translate`."""

from dataclasses import dataclass
from typing import Any

from recurra.tasks.options import NAME, option
from recurra.tasks.options.writing import Length, WritingOptions

DEFAULTS: dict[str, Any] = {
    "layers": 2,
    "vocabulary_size": 2500,
    "label_smoothing": 0.1,
    "weight_decay": 0.1,
}
LENGTH = Length(epochs=4, least_updates=1000, most_epochs=100)

SMALL = {"embedding_size": 128, "units": 192, "learning_rate": 6e-3}
LARGE = {"embedding_size": 192, "units": 256, "learning_rate": 4e-3}
# The larger network needs this many characters of translations, and a run that reads this many.
MUCH_TEXT, LONG_RUN = 1_000_000, 30_000_000
# What --minutes is taken to be worth: about the small network's speed on two cores.
CHARACTERS_A_MINUTE = 5_000_000
# Dropout slows learning, and pays only once the data has been seen many times.
FEW_EPOCHS = 6
LIGHT_DROPOUT, HEAVY_DROPOUT = 0.05, 0.2


@dataclass(frozen=True, kw_only=True)
class TranslateOptions(WritingOptions):
    own_defaults = DEFAULTS

    source: str | None = option(NAME, "the column of sentences to translate")
    target: str | None = option(NAME, "the column of their translations")

    def named_columns(self) -> tuple[str | None, str | None]:
        return self.source, self.target

    def defaults_for(self, texts: int, characters: int) -> dict[str, Any]:
        schedule = self._schedule(texts, characters, LENGTH)
        epochs: float = self.epochs or schedule["epochs"]
        if self.minutes is not None:
            epochs = self.minutes * CHARACTERS_A_MINUTE / characters
        sizes = LARGE if characters >= MUCH_TEXT and epochs * characters >= LONG_RUN else SMALL
        dropout = LIGHT_DROPOUT if epochs <= FEW_EPOCHS else HEAVY_DROPOUT
        return {**schedule, **sizes, "dropout": dropout}
