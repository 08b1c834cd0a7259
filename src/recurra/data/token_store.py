"""The tokens of a corpus: in memory if it is small, else mapped from a file in a private cache.

An entry holds the tokens, their notes as JSON, the length of those, and a checksum of all that.
"""

import hashlib
import json
import mmap
import os
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from recurra.engine.cache import private_folder

Notes = dict[str, Any]
Tokenize = Callable[[Callable[[np.ndarray], None]], Notes]
"""Passes runs of tokens, all of one type, to its argument, and returns notes fit for JSON."""

MOST_CACHE_BYTES = 16 * 10**9
FORMAT = 1
_FOOTER = struct.Struct("<QI")


class MappedTokens:
    """Indexed like an array. Gives the pages back after each read, so memory use stays flat."""

    def __init__(self, pages: mmap.mmap, dtype: str, count: int) -> None:
        self._pages, self._tokens = pages, np.frombuffer(pages, dtype, count)

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, places: slice | np.ndarray) -> np.ndarray:
        tokens = np.array(self._tokens[places])
        if hasattr(mmap, "MADV_DONTNEED"):
            self._pages.madvise(mmap.MADV_DONTNEED)
        return tokens


StoredTokens = np.ndarray | MappedTokens


def store_tokens(tokenize: Tokenize, key: Any) -> tuple[StoredTokens, Notes]:
    """What `tokenize` gives, or gave before for `key`. A `key` of None keeps it in memory.

    A cache that cannot be used gives way to a temporary file, and that to memory.
    """
    if key is not None:
        with suppress(OSError, NotImplementedError):
            return _cached(tokenize, hashlib.sha256(json.dumps([FORMAT, key]).encode()).hexdigest())
        with suppress(OSError), tempfile.TemporaryFile() as file:
            _write(file, tokenize, "")
            return _map(file)
    runs: list[np.ndarray] = []
    notes = tokenize(runs.append)
    return np.concatenate(runs or [np.zeros(0, np.uint8)]), notes


def _cached(tokenize: Tokenize, name: str) -> tuple[MappedTokens, Notes]:
    from filelock import FileLock

    folder = private_folder() / "tokens"
    folder.mkdir(mode=0o700, exist_ok=True)
    entry = folder / f"{name}.tokens"
    if found := _read(entry):
        return found
    # The other processes of a job wait here for the first. Two digits keep the locks few.
    with FileLock(folder / f"{name[:2]}.lock"):
        if found := _read(entry):
            return found
        draft = folder / f"{name[:2]}.{os.getpid()}.draft"
        for abandoned in folder.glob(f"{name[:2]}.*.draft"):
            abandoned.unlink(missing_ok=True)
        try:
            with draft.open("wb") as file:
                _write(file, tokenize, name)
            draft.replace(entry)
        finally:
            draft.unlink(missing_ok=True)
        with entry.open("rb") as file:
            stored = _map(file)
    with suppress(OSError):
        _prune(folder, entry)
    return stored


def _write(file: IO[bytes], tokenize: Tokenize, name: str) -> None:
    checksum, dtype, count = zlib.crc32(name.encode()), "u1", 0

    def write(content: bytes) -> None:
        nonlocal checksum
        checksum = zlib.crc32(content, checksum)
        file.write(content)

    def add(tokens: np.ndarray) -> None:
        nonlocal dtype, count
        dtype, count = tokens.dtype.str, count + len(tokens)
        write(tokens.tobytes())

    notes = tokenize(add)
    description = json.dumps([dtype, count, notes]).encode()
    write(description)
    file.write(_FOOTER.pack(len(description), checksum))
    file.flush()


def _read(entry: Path) -> tuple[MappedTokens, Notes] | None:
    """None where the entry is missing or damaged."""
    with suppress(OSError, ValueError, TypeError), entry.open("rb") as file:
        size = file.seek(-_FOOTER.size, os.SEEK_END)
        _, expected = _FOOTER.unpack(file.read())
        checksum = zlib.crc32(entry.stem.encode())
        for block in _blocks(file, size):
            checksum = zlib.crc32(block, checksum)
        if checksum == expected:
            with suppress(OSError):
                os.utime(entry)
            return _map(file)
    return None


def _blocks(file: IO[bytes], size: int, block: int = 1 << 20) -> Iterator[bytes]:
    file.seek(0)
    return (file.read(min(block, size - start)) for start in range(0, size, block))


def _map(file: IO[bytes]) -> tuple[MappedTokens, Notes]:
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    length, _ = _FOOTER.unpack(pages[-_FOOTER.size :])
    dtype, count, notes = json.loads(pages[-_FOOTER.size - length : -_FOOTER.size])
    return MappedTokens(pages, dtype, count), notes


def _prune(folder: Path, newest: Path) -> None:
    """Removes what was used longest ago. A process that has mapped it keeps its copy."""
    total = newest.stat().st_size
    others = {path: path.stat() for path in folder.iterdir() if path != newest}
    for path in sorted(others, key=lambda path: -others[path].st_mtime):
        total += others[path].st_size
        if total > MOST_CACHE_BYTES and path.suffix != ".lock":
            path.unlink(missing_ok=True)
