"""The options and defaults of `caption`."""

from dataclasses import dataclass
from typing import Any

from recurra.tasks.options import NAME, option
from recurra.tasks.options.writing import Length, WritingOptions

DEFAULTS: dict[str, Any] = {
    "layers": 2,
    "vocabulary_size": 2500,
    "label_smoothing": 0.1,
    "dropout": 0.1,
    "learning_rate": 5e-3,
    "weight_decay": 0.1,
}
LENGTH = Length(epochs=10, least_updates=2500, most_epochs=100)
# The larger network is for captions of at least this many characters in all.
MUCH_TEXT = 1_000_000
SMALL = {"embedding_size": 64, "units": 64}
LARGE = {"embedding_size": 128, "units": 192}

# In training, a picture moves by up to this share of its side. More, or a flip, could make a
# caption that says where things are untrue.
SHIFT = 1 / 24


@dataclass(frozen=True, kw_only=True)
class CaptionOptions(WritingOptions):
    own_defaults = DEFAULTS

    image: str | None = option(NAME, "the column of paths to pictures")
    text: str | None = option(NAME, "the column of their captions")

    def named_columns(self) -> tuple[str | None, str | None]:
        return self.image, self.text

    def defaults_for(self, texts: int, characters: int) -> dict[str, Any]:
        sizes = LARGE if characters >= MUCH_TEXT else SMALL
        return sizes | self._schedule(texts, characters, LENGTH)
