"""Plain text: reading it, whole or piece by piece."""

import codecs
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from recurra.errors import RecurraError

TextSource = str | os.PathLike[str] | Iterable[str]
"""The path of a file, or its lines."""

MOST_BYTES_IN_MEMORY = 2 * 10**9
BLOCK = 1 << 20
"""Bytes read at once. No line of up to this many characters is ever cut."""

_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)


def read_text(source: TextSource) -> str:
    """The text of a file, or of some lines, in standard form."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        with opened(Path(source), MOST_BYTES_IN_MEMORY) as file:
            text = "".join(decode(file, name))
    else:
        name, text = "The data", _join(source)
    require_text([text], name)
    return standardize(text)


def require_text(pieces: Iterable[str], name: str) -> None:
    if is_blank(pieces):
        raise RecurraError(f"{name} is empty: there is no text in it.")


def is_blank(pieces: Iterable[str]) -> bool:
    return all(not piece or piece.isspace() for piece in pieces)


def standardize(text: str) -> str:
    """One spelling of line ends and of accents, whichever system wrote the text."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def lines_of(text: str) -> list[str]:
    """The lines that are not blank. Unlike in `str.splitlines`, only "\\n" ends one."""
    return [line for line in text.split("\n") if line.strip()]


@contextmanager
def opened(path: Path, most_bytes: int) -> Iterator[BinaryIO]:
    """A file that can be read more than once. A pipe is copied into memory."""
    try:
        with path.open("rb") as file:
            if path.is_file():
                _require_size(path, path.stat().st_size, most_bytes)
                yield file
                return
            copy = io.BytesIO()
            for block in _blocks(file):
                copy.write(block)
                _require_size(path, copy.tell(), MOST_BYTES_IN_MEMORY)
            yield copy
    except OSError as error:
        raise RecurraError(f"Cannot read {path}: {error.strerror}.") from error


def decode(file: BinaryIO, name: str, encoding: str | None = None) -> Iterator[str]:
    """The text of `file`, a block at a time, with "\\n" for every line end."""
    encoding = encoding or detect_encoding(file, name)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    file.seek(0)
    try:
        for block in _blocks(file):
            yield decoder.decode(block)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        after = error.object.count(b"\n", error.start)
        blocks = -(-file.tell() // BLOCK)
        file.seek(0)
        line = 1 + sum(file.read(BLOCK).count(b"\n") for _ in range(blocks)) - after
        raise RecurraError(f"{name}, line {line}: not valid {encoding}: {error.reason}.") from None


def detect_encoding(file: BinaryIO, name: str) -> str:
    """Judges from where ASCII ends, since what comes before says nothing."""
    import chardet

    file.seek(0)
    start = next((at for at, block in enumerate(_blocks(file)) if not block.isascii()), 0)
    file.seek(start * BLOCK)
    # The byte too many tells chardet that the last character may be incomplete.
    size, era = 2 * BLOCK, chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(file.read(size + 1), encoding_era=era, max_bytes=size)["encoding"]
    if encoding is None:
        raise RecurraError(f"{name} is not plain text.")
    return encoding


def whole_pieces(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut after lines. A line longer than a block is cut after a word."""
    rest = ""
    for block in blocks:
        rest += block
        cut = rest.rfind("\n") + 1
        if not cut and len(rest) > BLOCK:
            word = _LAST_WORD_END.match(rest)
            cut = word.end() if word else len(rest)
        if cut:
            yield rest[:cut]
            rest = rest[cut:]
    if rest:
        yield rest


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, BLOCK), b"")


def _require_size(path: Path, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise RecurraError(f"{path} is too large: the limit is {most_bytes / 1e9:g} GB.")


def _join(lines: Iterable[str]) -> str:
    try:
        return "".join(line.removesuffix("\n") + "\n" for line in lines)
    except (AttributeError, TypeError) as error:
        raise RecurraError("Text data must be a path or a list of strings.") from error
