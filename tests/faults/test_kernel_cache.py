"""A cache of kernels that is damaged, read-only or shared costs only time."""

import errno
import os
import random
import threading
from pathlib import Path

import pytest

from recurra.engine import cache

IMAGE = random.Random(0).randbytes(20_000)


@pytest.fixture(autouse=True)
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("RECURRA_CACHE_DIR", str(tmp_path / "cache"))
    cache.write("key", IMAGE)
    (path,) = (tmp_path / "cache").iterdir()
    return path


def test_no_damage_is_ever_loaded_and_all_is_mended(entry):
    whole, chance = entry.read_bytes(), random.Random(1)
    for at in [0, 31, 32, *chance.sample(range(len(whole)), 20)]:
        for content in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            entry.write_bytes(content)
            assert cache.read("key") is None
            cache.write("key", IMAGE)
            assert cache.read("key") == IMAGE


def test_an_entry_under_another_s_name_is_not_loaded(entry):
    cache.write("other", b"other code")
    (other,) = set(entry.parent.iterdir()) - {entry}
    entry.replace(other)
    assert cache.read("other") is None


def test_a_folder_in_an_entry_s_place(entry):
    entry.unlink()
    entry.mkdir(mode=0o700)
    cache.write("key", IMAGE)
    assert cache.read("key") is None
    assert list(entry.parent.iterdir()) == [entry]


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_a_read_only_or_full_cache_is_still_read(entry, number, monkeypatch):
    def refuse(*given):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    cache.write("new", IMAGE)
    assert (cache.read("key"), cache.read("new")) == (IMAGE, None)
    assert list(entry.parent.iterdir()) == [entry]


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs owners of files")
def test_another_user_s_cache_is_neither_read_nor_written(entry, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    cache.write("new", IMAGE)
    assert cache.read("key") is None
    assert list(entry.parent.iterdir()) == [entry]


def test_writers_readers_and_pruning_at_once(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 4)
    found = []

    def work():
        for number in range(40):
            cache.write(str(number % 7), IMAGE[number % 7 :])
            found.append(cache.read(str(number % 5)) in (None, IMAGE[number % 5 :]))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [True] * 160
