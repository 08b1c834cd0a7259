"""A text of any size, and setting parts of it aside. Only a piece is in memory at a time."""

import hashlib
import os
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from recurra.data import text
from recurra.errors import RecurraError

MOST_BYTES = 32 * 10**9
LARGE_BYTES = 4 * 10**6
"""A smaller file is held in memory, and its tokens are not cached."""

_SPACE = re.compile(r"\s")


class Corpus:
    """Iterates over pieces of standard text, which end with a line unless that is very long."""

    def __init__(self, pieces: Callable[[], Iterable[str]], size: int | None = None) -> None:
        self._pieces, self._size = pieces, size

    @staticmethod
    def open(source: text.TextSource) -> "Corpus":
        if (
            isinstance(source, str | os.PathLike)
            and os.path.isfile(source)
            and os.path.getsize(source) >= LARGE_BYTES
        ):
            return LargeFile(Path(source))
        return Corpus.of(text.read_text(source))

    @staticmethod
    def of(whole: str) -> "Corpus":
        def pieces() -> Iterator[str]:
            starts = range(0, len(whole), text.BLOCK)
            return text.whole_pieces(whole[start : start + text.BLOCK] for start in starts)

        return Corpus(pieces, len(whole))

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces())

    @property
    def size(self) -> int:
        """In characters."""
        if self._size is None:
            self._size = sum(map(len, self))
        return self._size

    @property
    def digest(self) -> str | None:
        """Identifies the content of a file that is large enough to cache the tokens of."""
        return None

    def split_end(self, fraction: float, *, whole_lines: bool) -> tuple["Corpus", "Corpus"]:
        """The text before its last `fraction` of characters, and that fraction."""
        cuts = [int(self.size * (1 - fraction))]
        if whole_lines:
            cuts = self._move(cuts, lambda piece, place: piece.rfind("\n", 0, place) + 1)
        before, end = self._split(cuts)
        if text.is_blank(before) or text.is_blank(end):
            raise RecurraError(f"The text is too short to split off its last {fraction * 100:g}%.")
        return before, end

    def split_blocks(
        self, size: int, blocks: int, *, whole_lines: bool
    ) -> tuple["Corpus", "Corpus"]:
        """The text less about `size` characters in evenly spaced blocks, and those blocks.

        Blocks from all over stand for the whole text, as its end alone would not.
        """
        half = size // blocks // 2
        centres = [self.size * (2 * block + 1) // (2 * blocks) for block in range(blocks)]
        cuts = [centre + offset for centre in centres for offset in (-half, half)]
        return self._split(self._move(cuts, partial(_boundary, reach=half, lines=whole_lines)))

    def sample(self, size: int, blocks: int, *, whole_lines: bool) -> "Corpus":
        """All of the text if it has at most `size` characters, else about so many in blocks."""
        if self.size <= size:
            return self
        return self.split_blocks(size, blocks, whole_lines=whole_lines)[1]

    def _placed(self) -> Iterator[tuple[int, int, str]]:
        start = 0
        for piece in self:
            yield start, start + len(piece), piece
            start += len(piece)

    def _move(self, cuts: Sequence[int], rule: Callable[[str, int], int]) -> list[int]:
        """Each of the ascending `cuts`, moved within its piece by `rule`."""
        moved = [
            start + rule(piece, cut - start)
            for start, stop, piece in self._placed()
            for cut in cuts[bisect_left(cuts, start) : bisect_left(cuts, stop)]
        ]
        return sorted(moved) + [self.size] * (len(cuts) - len(moved))

    def _split(self, cuts: Sequence[int]) -> tuple["Corpus", "Corpus"]:
        """The stretches between `cuts`, dealt out in turn to two texts."""

        def pieces(side: int) -> Iterator[str]:
            for start, stop, piece in self._placed():
                first = bisect_right(cuts, start)
                edges = [start, *cuts[first : bisect_left(cuts, stop)], stop]
                stretches = list(pairwise(edges))[(side + first) % 2 :: 2]
                if kept := "".join(piece[low - start : high - start] for low, high in stretches):
                    yield kept

        sizes = [high - low for low, high in pairwise([0, *cuts, self.size])]
        first, second = (Corpus(partial(pieces, side), sum(sizes[side::2])) for side in (0, 1))
        return first, second


class LargeFile(Corpus):
    """Is read again for each pass."""

    def __init__(self, path: Path) -> None:
        super().__init__(self._read)
        self._path, self._version = path, _version(path)
        with text.opened(path, MOST_BYTES) as file:
            self._encoding = text.detect_encoding(file, str(path))
        text.require_text(self, str(path))

    @cached_property
    def digest(self) -> str:
        with text.opened(self._path, MOST_BYTES) as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return f"{content} {self._encoding} {unicodedata.unidata_version}"

    def _read(self) -> Iterator[str]:
        with text.opened(self._path, MOST_BYTES) as file:
            blocks = text.decode(file, str(self._path), self._encoding)
            yield from map(partial(unicodedata.normalize, "NFC"), text.whole_pieces(blocks))
            if _version(self._path) != self._version:
                raise RecurraError(f"{self._path} changed while it was being read.")


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _boundary(piece: str, place: int, reach: int, lines: bool) -> int:
    """Where to cut from `place` on: after a line if possible, else after a word."""
    line_end = piece.find("\n", place, None if lines else place + reach)
    if line_end >= 0:
        return line_end + 1
    if lines:
        return len(piece)
    space = _SPACE.search(piece, place, place + reach)
    return space.end() if space else place
