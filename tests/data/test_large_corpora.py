"""With tiny blocks and thresholds, small files take the path of huge ones."""

import errno
import os
import random
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra.data import corpus, text, token_store, tokenized
from recurra.data.corpus import Corpus
from recurra.data.text import lines_of, read_text
from recurra.data.token_store import MappedTokens, store_tokens
from recurra.data.tokenized import Reading, read_scored, read_training
from recurra.data.tokens import END, TOKENIZERS
from recurra.errors import RecurraError

CHARACTERS = Reading("char", False, 100, 0.0)


def prose(lines, seed=0):
    choices = random.Random(seed).choices
    words = ["cafe\u0301", "猫", "the", "a", "cat's", "sat,", "12", " "]
    return "".join(" ".join(choices(words, k=line % 7)) + "\n" for line in range(lines))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(token_store, "private_folder", lambda: tmp_path)
    return tmp_path / "tokens"


@pytest.fixture
def book(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(corpus, "LARGE_BYTES", 1)
    monkeypatch.setattr(text, "BLOCK", 1000)
    (tmp_path / "book.txt").write_text(prose(2500), encoding="utf-8")
    return tmp_path / "book.txt"


class Counting:
    """Tokenises nothing but numbers, and counts how often it was asked to."""

    def __init__(self, seconds=0.0):
        self.calls, self.seconds = 0, seconds

    def __call__(self, write):
        self.calls += 1
        write(np.arange(500, dtype=np.uint16))
        time.sleep(self.seconds)
        write(np.arange(500, 1000, dtype=np.uint16))
        return {"note": 1}

    def check(self, key="key"):
        tokens, notes = store_tokens(self, key)
        assert (tokens[:].tolist(), notes) == (list(range(1000)), {"note": 1})
        return tokens


def test_the_end_is_split_off():
    def parts(whole, whole_lines):
        return ["".join(part) for part in Corpus.of(whole).split_end(0.2, whole_lines=whole_lines)]

    assert parts("abcdefghij", False) == ["abcdefgh", "ij"]
    assert parts("ab\ncd\nefgh", True) == ["ab\ncd\n", "efgh"]
    with pytest.raises(RecurraError, match="too short"):
        parts("one line", True)


@given(st.text("ab \n", min_size=40), st.integers(1, 4), st.booleans(), st.integers(1, 50))
def test_blocks_and_the_rest_are_the_whole_text(whole, blocks, whole_lines, block):
    with patch.object(text, "BLOCK", block):
        parts = Corpus.of(whole).split_blocks(len(whole) // 4, blocks, whole_lines=whole_lines)
        rest, aside = map("".join, parts)
    assert [part.size for part in parts] == [len(rest), len(aside)]
    assert Counter(rest + aside) == Counter(whole)
    if whole_lines and max(map(len, whole.split("\n"))) <= block:
        assert sorted(lines_of(rest) + lines_of(aside)) == sorted(lines_of(whole))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " "])
def test_pieces_are_short_and_make_the_standard_text(book, encoding, line_end):
    written = ("plain\n" * 900 + prose(900)).replace("\n", line_end)
    book.write_bytes(written.encode(encoding))
    pieces = list(Corpus.open(book))
    assert "".join(pieces) == text.standardize(written)
    assert max(map(len, pieces)) <= 3000


def test_a_late_fault_is_named_by_its_line(book):
    book.write_bytes(book.read_bytes() + b"good\nb\xffd\n" + b"more\n" * 500)
    with pytest.raises(RecurraError, match="line 2502: not valid utf-8"):
        read_training(book, None, CHARACTERS)


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("level", TOKENIZERS)
def test_a_corpus_has_the_tokens_of_plain_encoding(level, by_line):
    tokenizer = TOKENIZERS[level].learn([prose(50), "  \n\n \t\x1c a\x1c\x1c"] * 2, 300, 1)
    encode = tokenizer.corpus_encoder(by_line=by_line)

    @given(st.text("the a猫'sz1 \n\t\x1c\x85\xa0"))
    def check(written):
        texts = written.split("\n") if by_line else [written]
        expected = [t for each in texts for t in [*tokenizer.encode(each).tolist(), END]]
        assert encode(written).tolist() == expected[:-1]

    check()


@pytest.mark.parametrize("sequences", ["running", "lines"])
@pytest.mark.parametrize("level", TOKENIZERS)
def test_a_mapped_file_trains_and_scores_as_its_lines_do(book, cache, level, sequences):
    options = {"level": level, "sequences": sequences, "holdout": 0.1, "epochs": 1, "quiet": True}
    options |= {"units": 16, "embedding_size": 8, "batch_size": 128}
    lines = read_text(book).splitlines()
    held, mapped, cached = (recurra.train("lm", data, **options) for data in (lines, book, book))
    assert len(list(cache.glob("*.tokens"))) == 1
    for model in mapped, cached:
        assert torch.equal(model.network.readout.weight, held.network.readout.weight)
        assert model.evaluate(book, last=0.1) == held.evaluate(lines, last=0.1)


def test_the_cache_goes_by_content_and_options(book, cache):
    def entries(path=book, valid=None, **changes):
        read_training(path, valid, CHARACTERS._replace(**changes))
        return len(list(cache.glob("*.tokens")))

    assert entries() == 1
    assert entries(book.rename(book.with_name("moved"))) == 1
    book.with_name("moved").rename(book)
    changes = [{"level": "word"}, {"by_line": True}, {"vocabulary_size": 9}, {"holdout": 0.5}]
    assert [entries(**change) for change in [*changes, {"valid": ["a"]}]] == [2, 3, 4, 5, 6]
    before = book.stat()
    book.write_bytes(book.read_bytes().replace(b"12", b"34"))
    os.utime(book, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "3" in read_training(book, None, CHARACTERS).tokenizer.labels


def test_a_small_text_leaves_no_cache(tmp_path, cache):
    (tmp_path / "small.txt").write_text("A small text.")
    read_training(tmp_path / "small.txt", None, CHARACTERS)
    assert not cache.exists()


def test_writers_at_once_tokenise_once(cache):
    tokenize = Counting(seconds=0.2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tokenize.check, ["key"] * 4))
    assert tokenize.calls == 1
    assert cache.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:100],
        lambda content: content[:9] + b"\xff" + content[10:],
        lambda content: content[:-12] + bytes(8) + content[-4:],
    ],
)
def test_a_damaged_entry_is_made_again(cache, damage):
    tokenize = Counting()
    tokenize.check()
    (entry,) = cache.glob("*.tokens")
    entry.write_bytes(damage(entry.read_bytes()))
    tokenize.check()
    tokenize.check()
    assert tokenize.calls == 2


def test_an_unusable_cache_gives_way_to_a_temporary_file_and_then_to_memory(cache, monkeypatch):
    cache.touch()
    assert isinstance(Counting().check(), MappedTokens)
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    assert isinstance(Counting().check(), np.ndarray)


def test_a_full_disk_leaves_no_draft(cache):
    def fill_up(file, tokenize, name):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with patch.object(token_store, "_write", fill_up):
        Counting().check()
    assert {path.suffix for path in cache.iterdir()} <= {".lock"}


def test_the_least_recently_used_entries_go(cache, monkeypatch):
    monkeypatch.setattr(token_store, "MOST_CACHE_BYTES", 5000)
    tokenize = Counting()
    for key in "abaca":
        tokenize.check(key)
        for entry in cache.glob("*.tokens"):
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert (tokenize.calls, len(list(cache.glob("*.tokens")))) == (3, 2)


def test_memory_does_not_grow_with_the_file(book, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 10_000)
    read_training(book, None, CHARACTERS)
    peaks = []
    for lines in 20_000, 400_000:
        book.write_text("a plain line\n" * lines)
        tracemalloc.start()
        tokenizer = read_training(book, None, CHARACTERS._replace(holdout=0.1)).tokenizer
        assert read_scored(book, None, tokenizer, by_line=False).characters == 13 * lines
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_500_000


def test_a_long_validation_text_is_sampled(book, monkeypatch):
    monkeypatch.setattr(tokenized, "GIVEN_VALIDATION_LIMIT", 5000)
    assert 3000 < len(read_training(book, book, CHARACTERS).validation) < 7000


def test_what_is_past_the_limits_is_refused(book):
    book.write_text("word " * 1000)
    with pytest.raises(RecurraError, match="--sequences running"):
        read_training(book, None, CHARACTERS._replace(by_line=True))
    with patch.object(corpus, "MOST_BYTES", 4999), pytest.raises(RecurraError, match="too large"):
        Corpus.open(book)
    with patch.object(text, "MOST_BYTES_IN_MEMORY", 4999), pytest.raises(RecurraError, match="GB"):
        read_text(book)


def test_a_file_that_changes_between_passes_is_refused(book):
    opened = Corpus.open(book)
    book.write_text("another text")
    with pytest.raises(RecurraError, match="changed"):
        list(opened)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=["piped\n"], daemon=True).start()
    assert "".join(Corpus.open(tmp_path / "pipe")) == "piped\n"
