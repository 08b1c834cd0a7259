"""Plain text: reading it, and setting parts of it aside."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import chardet

from recurra.errors import RecurraError

TextSource = str | os.PathLike[str] | Iterable[str]
"""The path of a file, or its lines."""

_SPACE = re.compile(r"\s")


def read_text(source: TextSource) -> str:
    """The text of a file, or of some lines, in standard form."""
    if isinstance(source, str | os.PathLike):
        name, text = os.fspath(source), _decode(Path(source))
    else:
        name, text = "The data", _join(source)
    if not text or text.isspace():
        raise RecurraError(f"{name} is empty: there is no text in it.")
    return standardize(text)


def standardize(text: str) -> str:
    """One spelling of line ends and of accents, whichever system wrote the text."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _decode(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RecurraError(f"Cannot read {path}: {error.strerror}.") from error
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(content, encoding_era=era, max_bytes=len(content) or 1)["encoding"]
    if encoding is None:
        raise RecurraError(f"{path} is not plain text.")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RecurraError(f"{path}, line {line}: not valid {encoding}: {error.reason}.") from None


def _join(lines: Iterable[str]) -> str:
    try:
        return "".join(line.removesuffix("\n") + "\n" for line in lines)
    except (AttributeError, TypeError) as error:
        raise RecurraError("Text data must be a path or a list of strings.") from error


def lines_of(text: str) -> list[str]:
    """The lines that are not blank. Unlike in `str.splitlines`, only "\\n" ends one."""
    return [line for line in text.split("\n") if line.strip()]


def split_end(text: str, fraction: float, *, whole_lines: bool) -> tuple[str, str]:
    """The text before its last `fraction` of characters, and that fraction."""
    cut = int(len(text) * (1 - fraction))
    if whole_lines:
        cut = text.rfind("\n", 0, cut) + 1
    before, end = text[:cut], text[cut:]
    if not before.strip() or not end.strip():
        raise RecurraError(f"The text is too short to split off its last {fraction * 100:g}%.")
    return before, end


def split_blocks(text: str, size: int, blocks: int, *, whole_lines: bool) -> tuple[str, str]:
    """The text less about `size` characters in evenly spaced blocks, and those blocks joined.

    Blocks from all over stand for the whole text, as its end alone would not.
    """
    half = size // blocks // 2
    centres = [len(text) * (2 * block + 1) // (2 * blocks) for block in range(blocks)]
    cuts = [
        _boundary(text, centre + offset, half, whole_lines)
        for centre in centres
        for offset in (-half, half)
    ]
    parts = [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    return "".join(parts[::2]), "".join(parts[1::2])


def _boundary(text: str, position: int, reach: int, whole_lines: bool) -> int:
    """A place to cut from `position` on: after a line if possible, else after a word."""
    line_end = text.find("\n", position, None if whole_lines else position + reach)
    if line_end >= 0:
        return line_end + 1
    if whole_lines:
        return len(text)
    space = _SPACE.search(text, position, position + reach)
    return space.end() if space else position
