"""Text to token numbers and back, by character, word or subword."""

import json
import re
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, repeat
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from recurra.errors import RecurraError
from recurra.extras import require

Tokens = NDArray[np.int32]

# Special tokens are numbers only, so no text can be mistaken for one.
UNKNOWN, START, END = range(3)
SPECIAL_LABELS = ("<unknown>", "<start>", "<end>")
FIRST_ORDINARY = len(SPECIAL_LABELS)


class Tokenizer(ABC):
    """A vocabulary. `labels[number]` shows a token; the special ones come first."""

    labels: list[str]
    sample_size: ClassVar[int] = 16_000_000
    """Characters of a corpus to learn from, since each distinct word takes memory."""

    @classmethod
    @abstractmethod
    def learn(cls, texts: Iterable[str], size: int, min_count: int) -> Self:
        """At most `size` ordinary tokens, each seen at least `min_count` times."""

    @abstractmethod
    def __init__(self, description: Any) -> None: ...

    @abstractmethod
    def describe(self) -> Any:
        """What the constructor takes, fit for JSON."""

    @abstractmethod
    def encode(self, text: str) -> Tokens: ...

    @abstractmethod
    def corpus_encoder(self, *, by_line: bool) -> Callable[[str], Tokens]:
        """An `encode` that is quick on much text. `by_line` makes each line end the end token."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    def extend(self, text: str, tokens: Sequence[int]) -> str:
        """`text` as it was written, followed by `tokens`."""
        return text + self.decode(tokens)

    def count_characters(self, text: str) -> int:
        """How many characters the tokens of `text` stand for."""
        return len(text)

    def spelling_bits(self, text: str) -> int:
        """What it costs to say which tokens the unknown ones of `text` were."""
        return 0


class _ListedTokenizer(Tokenizer):
    """Cuts text by a fixed rule and looks the pieces up."""

    def __init__(self, description: list[str]) -> None:
        self.labels = [*SPECIAL_LABELS, *description]
        self.numbers = {piece: number for number, piece in enumerate(description, FIRST_ORDINARY)}

    @staticmethod
    @abstractmethod
    def split(text: str) -> Sequence[str]: ...

    @staticmethod
    @abstractmethod
    def spell(piece: str) -> str:
        """`piece`, written so that a reader can tell where it ends."""

    @classmethod
    def tally(cls, text: str) -> Iterable[str] | Mapping[str, int]:
        return cls.split(text)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, min_count: int) -> Self:
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(cls.tally(text))
        return cls([piece for piece, count in counts.most_common(size) if count >= min_count])

    def describe(self) -> list[str]:
        return self.labels[FIRST_ORDINARY:]

    def encode(self, text: str) -> Tokens:
        return self._look_up(text, self.numbers)

    def corpus_encoder(self, *, by_line: bool) -> Callable[[str], Tokens]:
        return partial(self._look_up, numbers=self._corpus_numbers(by_line))

    def _corpus_numbers(self, by_line: bool) -> dict[str, int]:
        return self.numbers | {"\n": END} if by_line else self.numbers

    def _look_up(self, text: str, numbers: dict[str, int]) -> Tokens:
        pieces = self.split(text)
        return np.fromiter(map(numbers.get, pieces, repeat(UNKNOWN)), np.int32, len(pieces))

    def spelling_bits(self, text: str) -> int:
        unknown = [self.spell(piece) for piece in self.split(text) if piece not in self.numbers]
        return 8 * len("".join(unknown).encode(errors="replace"))


class CharacterTokenizer(_ListedTokenizer):
    sample_size = sys.maxsize

    @staticmethod
    def split(text: str) -> str:
        return text

    @staticmethod
    def spell(piece: str) -> str:
        return piece

    @classmethod
    def tally(cls, text: str) -> Iterable[str] | Mapping[str, int]:
        if len(text) < 100_000:
            return text
        counts = np.bincount(_code_points(text))
        return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}

    def corpus_encoder(self, *, by_line: bool) -> Callable[[str], Tokens]:
        numbers = self._corpus_numbers(by_line)
        table = np.full(sys.maxunicode + 1, UNKNOWN, np.int32)
        table[list(map(ord, numbers))] = list(numbers.values())
        return lambda text: table.take(_code_points(text))

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self.labels[token] for token in tokens)


def _code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


class WordTokenizer(_ListedTokenizer):
    """A word is whatever stands between spaces, and a line end is one too."""

    @staticmethod
    def split(text: str) -> list[str]:
        return re.findall(r"\S+|\n", text)

    @staticmethod
    def spell(piece: str) -> str:
        return piece + " "

    @staticmethod
    def _join(words: Sequence[str]) -> str:
        return re.sub(" ?\n ?", "\n", " ".join(words))

    def decode(self, tokens: Sequence[int]) -> str:
        return self._join([self.labels[token] for token in tokens])

    def extend(self, text: str, tokens: Sequence[int]) -> str:
        more = self.decode(tokens)
        touching = text[-1:].strip() and more[:1].strip()
        return f"{text} {more}" if touching else text + more

    def count_characters(self, text: str) -> int:
        # The model never predicts extra spaces, so they must not lower its bits a character.
        return len(self._join(self.split(text)))


class SubwordTokenizer(Tokenizer):
    """Byte-pair encoding of UTF-8 bytes (Sennrich et al., 2016), so nothing is unknown."""

    sample_size = 8_000_000
    # No merge reaches from a word into the spaces after it. The library has no \x1c-\x1f spaces.
    _WORD = r"[^\S\x1c-\x1f]*+[\S\x1c-\x1f]+|\s+"
    _WORD_OF_LINE = r"[^\S\n\x1c-\x1f]*+[\S\x1c-\x1f]+|[^\S\n]+|\n"

    def __init__(self, description: dict[str, Any]) -> None:
        self.pairs = _import_tokenizers().Tokenizer.from_str(json.dumps(description))
        numbers = range(self.pairs.get_vocab_size())
        self.labels = [*SPECIAL_LABELS, *(self.pairs.decode([number]) for number in numbers)]

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, min_count: int) -> Self:
        library = _import_tokenizers()
        alphabet = library.pre_tokenizers.ByteLevel.alphabet()
        if size < len(alphabet):
            raise RecurraError(f"Subwords need a --vocabulary-size of at least {len(alphabet)}.")
        pairs = library.Tokenizer(library.models.BPE())
        pairs.pre_tokenizer = cls._cutter(library)
        pairs.decoder = library.decoders.ByteLevel()
        trainer = library.trainers.BpeTrainer(
            vocab_size=size, min_frequency=min_count, initial_alphabet=alphabet, show_progress=False
        )
        pairs.train_from_iterator(texts, trainer)
        return cls(json.loads(pairs.to_str()))

    @staticmethod
    def _cutter(library: Any) -> Any:
        """What cuts a text into the words within which bytes are merged."""
        return library.pre_tokenizers.ByteLevel(add_prefix_space=False)

    def describe(self) -> dict[str, Any]:
        return json.loads(self.pairs.to_str())

    def encode(self, text: str) -> Tokens:
        # A prompt typed in the wrong locale holds lone surrogates, which the library refuses.
        numbers = self.pairs.encode(text.encode(errors="replace").decode()).ids
        return np.array(numbers, np.int32) + FIRST_ORDINARY

    def corpus_encoder(self, *, by_line: bool) -> Callable[[str], Tokens]:
        def spell(word: str) -> bytes:
            return (np.int32(END) if by_line and word == "\n" else self.encode(word)).tobytes()

        recall = lru_cache(maxsize=1 << 19)(spell)

        def encode(text: str) -> Tokens:
            words = re.findall(self._WORD_OF_LINE if by_line else self._WORD, text)
            spelt = [recall(word) if len(word) < 32 else spell(word) for word in words]
            return np.frombuffer(b"".join(spelt), np.int32)

        return encode

    def decode(self, tokens: Sequence[int]) -> str:
        return self.pairs.decode([token - FIRST_ORDINARY for token in tokens])


class SentenceTokenizer(SubwordTokenizer):
    """Subwords for sentences of any language. Every run of white space reads as one space."""

    # "n'est" and "est-ce" stay whole, which shortens sentences; digits stay apart, to be copied.
    WORD = r" ?[\p{L}\p{M}]+(?:['\x{2019}-][\p{L}\p{M}]+)*| ?\p{N}| ?[^ \p{L}\p{M}\p{N}]+"

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, min_count: int) -> Self:
        return super().learn([" " + " ".join(text.split()) for text in texts], size, min_count)

    @staticmethod
    def _cutter(library: Any) -> Any:
        cutters = library.pre_tokenizers
        words = cutters.Split(library.Regex(SentenceTokenizer.WORD), "isolated")
        return cutters.Sequence([words, cutters.ByteLevel(add_prefix_space=False, use_regex=False)])

    def encode(self, text: str) -> Tokens:
        return self.encode_all([text])[0]

    def encode_all(
        self, texts: Sequence[str], *, before: Sequence[int] = (), after: Sequence[int] = ()
    ) -> list[Tokens]:
        """Encodes each distinct word only once, which is several times faster on a corpus."""
        encode = super().encode
        spell = cache(lambda word: encode(" " + word).tolist())
        return [
            np.fromiter(chain(before, *map(spell, text.split()), after), np.int32) for text in texts
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(super().decode(tokens).split())


def _import_tokenizers() -> Any:
    require("tokenizers.trainers", "Learning subwords")
    return require("tokenizers", "Learning subwords")


TOKENIZERS: dict[str, type[Tokenizer]] = {
    "char": CharacterTokenizer,
    "word": WordTokenizer,
    "subword": SubwordTokenizer,
}
