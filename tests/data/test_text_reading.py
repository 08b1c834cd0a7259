import random

import pytest

from recurra.data.text import lines_of, read_text
from recurra.errors import RecurraError

TEXT = "Le café est très chaud, et l'été à Paris était déjà fini.\nOù est la bibliothèque ?\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_one_text(tmp_path, encoding, line_end):
    (tmp_path / "a.txt").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "a.txt") == TEXT


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Сегодня хорошая погода, и мы идём гулять в парк.\n"),
        ("cp1250", "Wczoraj poszliśmy do sklepu po chleb, masło i żółty ser.\n"),
        ("shift_jis", "今日はいい天気ですね。公園へ散歩に行きましょう。\n"),
    ],
)
def test_other_code_pages(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize(
    "text", ["a+b-c 1+1 +AGE- x\n", "~{ab~} hi", "# coding: latin-1\nname = 'café'\n"]
)
def test_utf_8_is_never_taken_for_something_else(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"\xef\xbb\xbf", "empty"),
        (bytes(1000), "not plain text"),
        (bytes(range(256)) * 8, "not plain text"),
        (random.Random(0).randbytes(5000), "not plain text"),
    ],
    ids=["nothing", "spaces", "mark", "zeros", "all bytes", "random"],
)
def test_files_without_text_are_refused(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(RecurraError, match=message):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_unreadable_paths_are_named(tmp_path, name):
    with pytest.raises(RecurraError, match="Cannot read"):
        read_text(tmp_path / name)


def test_lines_can_stand_for_a_file():
    assert read_text(["one", "two\n"]) == "one\ntwo\n"
    with pytest.raises(RecurraError, match="list of strings"):
        read_text([1, 2])


def test_accents_are_composed():
    assert read_text(["cafe\u0301"]) == "caf\xe9\n"


def test_only_a_line_feed_ends_a_line():
    assert lines_of("a\x85b\n \n\nc") == ["a\x85b", "c"]
