"""From a corpus to its tokens, in linear time and bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from recurra.data import text
from recurra.data.corpus import Corpus
from recurra.data.token_store import Notes, StoredTokens, store_tokens
from recurra.data.tokens import TOKENIZERS, UNKNOWN, Tokenizer
from recurra.errors import RecurraError

# A text of fewer characters is all trained on, and keeps its rare words.
SMALL_TEXT = 20_000
# In a larger one, rarer words become the unknown token, which teaches the model its frequency.
MIN_COUNT = 2
# Without a validation text, this share is set aside in blocks, up to the limit in characters.
VALIDATION_SHARE = 0.05
VALIDATION_LIMIT = 32_000
VALIDATION_BLOCKS = 16
# A longer validation text is sampled, in as many blocks as a vocabulary's text is.
GIVEN_VALIDATION_LIMIT = 250_000
SAMPLE_BLOCKS = 128


class Reading(NamedTuple):
    """Every option that the training tokens depend on."""

    level: str
    by_line: bool
    vocabulary_size: int
    holdout: float


class TrainingText(NamedTuple):
    """Text that is read by line has the end token after each line."""

    tokenizer: Tokenizer
    tokens: StoredTokens
    counts: list[int]
    validation: StoredTokens


class ScoredText(NamedTuple):
    tokens: StoredTokens
    counts: list[int]
    characters: int
    spelling_bits: int


def read_training(
    data: text.TextSource, valid: text.TextSource | None, reading: Reading
) -> TrainingText:
    whole, given = Corpus.open(data), None if valid is None else Corpus.open(valid)
    kind, by_line = TOKENIZERS[reading.level], reading.by_line

    def tokenize(write: Callable[[np.ndarray], None]) -> Notes:
        corpus, aside = whole, Corpus.of("")
        if reading.holdout:
            corpus, _ = corpus.split_end(reading.holdout, whole_lines=by_line)
        large = corpus.size >= SMALL_TEXT
        if large and given is None:
            size = min(int(corpus.size * VALIDATION_SHARE), VALIDATION_LIMIT)
            corpus, aside = corpus.split_blocks(size, VALIDATION_BLOCKS, whole_lines=by_line)
        sample = _running(corpus.sample(kind.sample_size, SAMPLE_BLOCKS, whole_lines=False))
        tokenizer = kind.learn(
            chain.from_iterable(map(text.lines_of, sample)) if by_line else sample,
            reading.vocabulary_size,
            MIN_COUNT if large and reading.level != "char" else 1,
        )
        runs = map(tokenizer.corpus_encoder(by_line=by_line), _pieces(corpus, by_line))
        counts = _write(runs, tokenizer, write)
        return {"vocabulary": tokenizer.describe(), "counts": counts, "aside": "".join(aside)}

    tokens, notes = store_tokens(tokenize, _key(whole, reading, given is None))
    tokenizer = kind(notes["vocabulary"])
    if given is None:
        aside = Corpus.of(notes["aside"])
    else:
        aside = given.sample(GIVEN_VALIDATION_LIMIT, SAMPLE_BLOCKS, whole_lines=by_line)
    validation = _scored(lambda: aside, tokenizer, by_line, None).tokens
    return TrainingText(tokenizer, tokens, notes["counts"], validation)


def read_scored(
    data: text.TextSource, last: float | None, tokenizer: Tokenizer, *, by_line: bool
) -> ScoredText:
    """All of `data`, or that `last` fraction of it."""
    whole = Corpus.open(data)
    return _scored(
        lambda: whole.split_end(last, whole_lines=by_line)[1] if last else whole,
        tokenizer,
        by_line,
        _key(whole, type(tokenizer).__name__, tokenizer.describe(), by_line, last),
    )


def _scored(
    part: Callable[[], Corpus], tokenizer: Tokenizer, by_line: bool, key: Any
) -> ScoredText:
    def tokenize(write: Callable[[np.ndarray], None]) -> Notes:
        notes: Notes = {"characters": 0, "spelling_bits": 0}

        def measured() -> Iterator[np.ndarray]:
            encode = tokenizer.corpus_encoder(by_line=by_line)
            for piece in _pieces(part(), by_line):
                tokens = encode(piece)
                # An end token stands for the line's end, which is one character.
                notes["characters"] += tokenizer.count_characters(piece)
                if (tokens == UNKNOWN).any():
                    texts = text.lines_of(piece) if by_line else [piece]
                    notes["spelling_bits"] += sum(map(tokenizer.spelling_bits, texts))
                yield tokens

        notes["counts"] = _write(measured(), tokenizer, write)
        return notes

    tokens, notes = store_tokens(tokenize, key)
    return ScoredText(tokens, **notes)


def _key(corpus: Corpus, *options: Any) -> Any:
    rules = SMALL_TEXT, MIN_COUNT, VALIDATION_SHARE, VALIDATION_LIMIT, VALIDATION_BLOCKS
    return corpus.digest and [corpus.digest, rules, options]


def _pieces(corpus: Corpus, by_line: bool) -> Iterator[str]:
    return _lines(corpus) if by_line else _running(corpus)


def _running(corpus: Corpus) -> Iterator[str]:
    """White space goes with the word after it, as it does within a piece."""
    spaces = ""
    for piece in corpus:
        piece = spaces + piece
        kept = piece.rstrip() or piece
        spaces = piece[len(kept) :]
        yield kept
    if spaces:
        yield spaces


def _lines(corpus: Corpus) -> Iterator[str]:
    """Blank lines are dropped, and the last one is ended."""
    unfinished = False
    for piece in corpus:
        if unfinished:
            raise RecurraError(
                f"A line has more than {text.BLOCK:,} characters, too many for a sentence. "
                "Train with --sequences running."
            )
        unfinished = not piece.endswith("\n")
        yield "\n".join([*text.lines_of(piece), ""])


def _write(
    runs: Iterable[np.ndarray], tokenizer: Tokenizer, write: Callable[[np.ndarray], None]
) -> list[int]:
    """Writes the tokens in as few bytes as hold them, and returns how often each came."""
    counts = np.zeros(len(tokenizer.labels), np.int64)
    for tokens in runs:
        counts += np.bincount(tokens, minlength=len(counts))
        write(tokens.astype(np.min_scalar_type(len(counts) - 1)))
    return counts.tolist()
