"""Seeded input files of any size. Each function writes into a folder and returns the main file."""

import json
import string
import wave
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

LEXICON = 50_000


@cache
def _lexicon() -> np.ndarray:
    random = np.random.default_rng(0)
    letters = "".join(random.choice(list(string.ascii_lowercase), 9 * LEXICON))
    sizes = random.integers(2, 10, LEXICON)
    return np.array([letters[9 * rank :][:size] for rank, size in enumerate(sizes)], object)


def _sentences(count: int, words: int, seed: int = 0) -> list[str]:
    """Of `words` on average, by Zipf's law, so that the vocabulary grows with the text."""
    random = np.random.default_rng(seed)
    lengths = random.integers(words // 2 + 1, words * 3 // 2 + 1, count)
    ranks = (LEXICON ** random.random(lengths.sum())).astype(int) - 1
    return [" ".join(each) for each in np.split(_lexicon()[ranks], lengths.cumsum()[:-1])]


def _table(folder: Path, **columns: Iterable[object]) -> Path:
    rows = [columns, *zip(*columns.values(), strict=True)]
    (folder / "data.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder / "data.csv"


def _waves(rows: int, columns: int) -> dict[str, list[float]]:
    noise = np.random.default_rng(rows).standard_normal((columns, rows))
    values = np.sin(np.arange(rows) * np.pi / 12) + 0.3 * noise
    return {f"x{index}": each.round(3).tolist() for index, each in enumerate(values)}


def text(folder: Path, lines: int) -> Path:
    (folder / "data.txt").write_text("\n".join(_sentences(lines, 8)) + "\n")
    return folder / "data.txt"


def notes(folder: Path, pieces: int) -> Path:
    chords = np.random.default_rng(0).integers(48, 60, (pieces, 60, 3)) + np.array([0, 12, 24])
    (folder / "data.json").write_text(json.dumps(chords.tolist()))
    return folder / "data.json"


def reviews(folder: Path, rows: int = 64, words: int = 20, classes: int = 3) -> Path:
    labels = [f"class{row % classes}" for row in range(rows)]
    return _table(folder, text=_sentences(rows, words), label=labels)


def readings(folder: Path, examples: int = 40, columns: int = 3, steps: int = 30) -> Path:
    """A row for each step of each example, and a number to predict."""
    names = np.arange(examples).repeat(steps)
    return _table(folder, id=names, **_waves(examples * steps, columns), value=names % 17 / 4)


def series(folder: Path, rows: int = 120, count: int = 1, columns: int = 2) -> Path:
    """`count` hourly series of `rows` each."""
    hours = np.datetime64("1990-01-01T00:00") + np.arange(rows) * np.timedelta64(1, "h")
    names = [f"shop{index}" for index in range(count) for _ in range(rows)]
    times = hours.astype(str).tolist() * count
    return _table(folder, id=names, time=times, **_waves(rows * count, columns))


def tagged(folder: Path, sentences: int) -> Path:
    lines = (
        "".join(f"{word} T{len(word)}\n" for word in sentence.split())
        for sentence in _sentences(sentences, 16)
    )
    (folder / "data.conll").write_text("\n".join(lines))
    return folder / "data.conll"


def pairs(folder: Path, rows: int) -> Path:
    return _table(folder, source=_sentences(rows, 6), target=_sentences(rows, 6, seed=1))


def pictures(folder: Path, rows: int) -> Path:
    from PIL import Image

    random, names = np.random.default_rng(0), [f"{row}.png" for row in range(rows)]
    for name in names:
        Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / name)
    return _table(folder, path=names, caption=_sentences(rows, 6))


def recordings(folder: Path, rows: int) -> Path:
    """Of two seconds each."""
    random, names = np.random.default_rng(0), [f"{row}.wav" for row in range(rows)]
    for name in names:
        with wave.open(str(folder / name), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(random.integers(-9000, 9000, 16_000, dtype="<i2").tobytes())
    return _table(folder, path=names, text=_sentences(rows, 2))


def problem(folder: Path, steps: int) -> Path:
    """For `recurra explain`."""
    inputs = np.random.default_rng(0).integers(2, size=(steps, 2))
    fields = {"cell": "lstm", "inputs": inputs.tolist(), "targets": inputs[:, 0].tolist()}
    (folder / "data.json").write_text(json.dumps(fields))
    return folder / "data.json"
