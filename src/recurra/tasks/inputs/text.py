"""Text, word by word or letter by letter."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, pairwise
from typing import Self

import numpy as np

from recurra.data.labelled import Dataset
from recurra.data.text import standardize
from recurra.data.tokens import FIRST_ORDINARY, CharacterTokenizer
from recurra.errors import RecurraError
from recurra.models.front_ends import Columns, FrontEnd
from recurra.models.words import Words
from recurra.tasks.inputs.encoder import (
    Encoder,
    Stride,
    at_least_one_step,
    common_length,
    stride_for,
)
from recurra.tasks.options.labels import LabelOptions

# Saved models depend on these two, and on LETTER_WIDTH.
WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u2000-\u2bff\U0001f000-\U0001faff]+|\S")
PIECES = (
    ("=", slice(None)),
    ("3", slice(3)),
    ("4", slice(4)),
    ("6", slice(6)),
    ("-", slice(-4, None)),
)
SLOTS = len(PIECES) + 1
LETTER_WIDTH = 5

MOST_PIECES, MOST_LETTERS, MOST_CODES = 400_000, 10_000, 32
DROPPED_PIECES, MOST_DROPPED = 0.35, 0.9
# A piece gets a vector of its own if it occurs this often a text, or this often in all, divided by
# the number of classes. A rarer one would only let the network learn its texts by heart.
COMMON_SHARE, COMMON_COUNT = 1 / 30, 200


@dataclass
class Text(Encoder):
    """A word is itself, its beginnings, its ending, and the pair that it makes with the last word.

    So a new word still means something if it shares a stem with a known one.
    """

    pieces: str
    """One a line, the commonest first."""
    common: int
    codes: int

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        _require_text(data)
        texts = list(map(_words, data.inputs))
        pieces = Counter(chain.from_iterable(map(_pairs, texts)))
        for word, times in Counter(chain.from_iterable(texts)).items():
            for piece in _pieces(word):
                pieces[piece] += times
        kept = sorted(pieces, key=pieces.__getitem__, reverse=True)[:MOST_PIECES]
        classes = 2 if data.layout.numeric else len(set(data.require_targets()))
        least = max(2, min(COMMON_SHARE * len(data), COMMON_COUNT) / classes)
        common = sum(pieces[piece] >= least for piece in kept)
        return cls("\n".join(kept), common, min(classes - 1, MOST_CODES))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self.pieces.split("\n"), count(1)))

    def encode(self, data: Dataset) -> list[np.ndarray]:
        texts, number = list(map(_words, data.inputs)), self._numbers.get
        distinct: dict[str, int] = {}
        words = [distinct.setdefault(word, len(distinct)) for text in texts for word in text]
        spellings = [[number(piece, 0) for piece in _pieces(word)] for word in distinct]
        steps = np.zeros((len(words), SLOTS + 1), np.int32)
        steps[:, : len(PIECES)] = np.reshape(spellings, (-1, len(PIECES)))[words]
        steps[:, len(PIECES)] = [number(pair, 0) for text in texts for pair in _pairs(text)]
        ends = np.cumsum([0, *map(len, texts)]).tolist()
        return [at_least_one_step(steps[start:stop]) for start, stop in pairwise(ends)]

    def front_end(self, options: LabelOptions) -> FrontEnd:
        return Words(
            pieces=self.pieces.count("\n") + 1,
            common=self.common,
            slots=SLOTS,
            codes=self.codes,
            features=options.embedding_size,
            dropped=min(DROPPED_PIECES * options.augment, MOST_DROPPED),
        )

    def prime(self, front_end: FrontEnd, data: Dataset, inputs: list[np.ndarray]) -> None:
        assert isinstance(front_end, Words)
        targets = np.array(data.require_targets())
        if data.layout.numeric:
            codes = ((targets - targets.mean()) / targets.std()).clip(-3, 3)[:, None]
        else:
            commonest = [name for name, _ in Counter(targets.tolist()).most_common(self.codes)]
            codes = 2.0 * (targets[:, None] == commonest)
        front_end.tally(inputs, codes - codes.mean(0))


def _require_text(data: Dataset) -> None:
    if not any(map(str.strip, data.inputs)):
        raise RecurraError(f"Every text in {data.name} is empty.")


def _words(text: str) -> list[str]:
    return WORD.findall(standardize(text).casefold().replace("\u2019", "'"))


def _pieces(word: str) -> list[str]:
    return [mark + word[part] for mark, part in PIECES]


def _pairs(words: list[str]) -> list[str]:
    return [f"+{last} {word}" for last, word in pairwise(["", *words])]


@dataclass
class Letters(Encoder):
    """DNA, proteins, names and other strings without words."""

    alphabet: list[str]
    length: int
    stride: Stride

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        _require_text(data)
        texts = list(map(standardize, data.inputs))
        lengths = list(map(len, texts))
        alphabet = CharacterTokenizer.learn(texts, MOST_LETTERS, 1).describe()
        return cls(alphabet, common_length(lengths), stride_for(lengths))

    def is_consistent(self) -> bool:
        return all(len(letter) == 1 for letter in self.alphabet)

    def encode(self, data: Dataset) -> list[np.ndarray]:
        tokenizer = CharacterTokenizer(self.alphabet)
        # Lower case in DNA only marks repeats.
        case = str.upper if "".join(self.alphabet).isupper() else str
        tokens = (tokenizer.encode(case(standardize(text))) for text in data.inputs)
        codes = (np.maximum(each - FIRST_ORDINARY + 1, 0) for each in tokens)
        return [at_least_one_step(each[:, None].astype(np.float32)) for each in codes]

    def front_end(self, options: LabelOptions) -> FrontEnd:
        return Columns(
            [],
            [],
            [len(self.alphabet)],
            options.embedding_size,
            width=LETTER_WIDTH,
            stride=self.stride,
            length=self.length,
        )
