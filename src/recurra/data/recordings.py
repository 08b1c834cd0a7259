"""Recordings and what is said in them: from a table, a folder, files or arrays."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recurra.data import audio
from recurra.data.tables import Table, TableFormat, is_table, read_table
from recurra.data.text import standardize
from recurra.errors import RecurraError

SUFFIXES = audio.SUFFIXES | audio.SOUND_TRACK_SUFFIXES
AUDIO_COLUMNS = "audio", "path", "file", "filename", "file_name", "wav_filename", "audio_filepath"
TEXT_COLUMNS = "text", "transcript", "transcription", "sentence", "label"

# In natural logarithms of power: bands are heard down to 60 dB below a recording's loudest, and
# silence is not raised to the level of speech. Saved models depend on both.
DYNAMIC_RANGE = 14.0
QUIETEST_PEAK = -16.0
# A (samples, channels) array would otherwise pass for many recordings of a few samples each.
FEWEST_SAMPLES = 9


class Recording(NamedTuple):
    sound: Path | audio.Samples
    place: str
    """Where it was listed, for messages."""
    id: str | None = None
    text: str = ""

    def frames(self, rate: int) -> audio.Samples:
        """Log-mel frames, relative to the loudest value so that the volume does not matter."""
        sound = self.sound
        samples = audio.read_audio(sound, rate) if isinstance(sound, Path) else sound
        frames = audio.log_mel(samples, rate)
        return np.maximum(frames - max(frames.max(), QUIETEST_PEAK), -DYNAMIC_RANGE)


class Columns(NamedTuple):
    """What the user said about a table."""

    format: TableFormat
    audio: str | None
    text: str | None


def read_recordings(source: Any, columns: Columns) -> list[Recording]:
    """The sounds of a table, a folder, a file, an array of samples, or a list of the last two."""
    if is_table(source, SUFFIXES):
        return _listed(read_table(source, columns.format), columns)[0]
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        return _in_folder(Path(source))
    is_samples = getattr(source, "ndim", None) == 1 and np.asarray(source).dtype.kind in "fiu"
    return _given([source] if is_samples or isinstance(source, str | os.PathLike) else source)


def read_transcribed(source: Any, columns: Columns) -> list[Recording]:
    """The sounds and texts of a table, or of a pair (sounds, texts)."""
    if isinstance(source, tuple) and len(source) == 2 and not is_table(source, SUFFIXES):
        name, recordings, texts = "The data", _given(source[0]), _as_list(source[1])
        if len(texts) != len(recordings) or not all(isinstance(text, str) for text in texts):
            raise RecurraError(f"There must be a string for each of the {len(recordings)} sounds.")
    elif is_table(source, SUFFIXES):
        table = read_table(source, columns.format)
        recordings, paths = _listed(table, columns)
        name, texts = table.name, table.texts(_text_column(table, paths, columns.text))
    else:
        is_path = isinstance(source, str | os.PathLike)
        raise RecurraError(
            f"{source if is_path else 'The data'} has no texts. Give a table, such as a CSV file "
            f"with the columns path and text{'' if is_path else ', or a tuple (sounds, texts)'}."
        )
    texts = [" ".join(standardize(text).split()) for text in texts]
    if not any(texts):
        raise RecurraError(f"{name}: every text is empty.")
    return [each._replace(text=text) for each, text in zip(recordings, texts, strict=True)]


def _listed(table: Table, columns: Columns) -> tuple[list[Recording], str]:
    """The recordings of a table, and the column that names them."""
    column = table.find(columns.audio, AUDIO_COLUMNS, "--audio")
    if column is None:
        fitting = [each for each in table.columns if table.kind(each) == "path"]
        column = table.only(fitting, "sound files", "Name it with --audio")
    ids = table.texts(table.first_of("id") or column)
    rows = enumerate(table.paths(column))
    return [Recording(path, table.where(row), ids[row]) for row, path in rows], column


def _text_column(table: Table, paths: str, given: str | None) -> str:
    if column := table.find(given, TEXT_COLUMNS, "--text"):
        return column
    others = [each for each in table.columns if each not in (paths, table.first_of("id"))]
    if table.has_header or len(others) > 1:
        # A speaker or a duration must not be taken for what is said.
        others = [each for each in others if table.kind(each) == "text"]
    return table.only(others, "texts", "Name it with --text")


def _in_folder(folder: Path) -> list[Recording]:
    found = [each for each in folder.rglob("*") if each.suffix.lower() in SUFFIXES]
    names = sorted(each.relative_to(folder) for each in found if each.is_file())
    shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not shown:
        raise RecurraError(f"{folder} holds no sound files.")
    return [Recording(folder / name, str(folder / name), name.as_posix()) for name in shown]


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str | os.PathLike) or not np.iterable(items):
        raise RecurraError(f"Sounds and texts must come in lists, not as {type(items).__name__}.")
    return list(items)


def _given(sounds: Any) -> list[Recording]:
    recordings = []
    for number, sound in enumerate(_as_list(sounds), 1):
        place = f"The data, recording {number}"
        if isinstance(sound, str | os.PathLike):
            recordings.append(Recording(Path(sound), place, os.fspath(sound)))
        else:
            recordings.append(Recording(_as_samples(sound, place), place))
    return recordings


def _as_samples(sound: Any, place: str) -> audio.Samples:
    try:
        samples = np.asarray(sound)
    except (ValueError, TypeError, RuntimeError) as error:
        raise RecurraError(f"{place} is not an array of samples: {error}") from error
    # Other integers do not say where their full scale is.
    has_scale = samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)
    if samples.ndim != 1 or not has_scale or len(samples) < FEWEST_SAMPLES:
        raise RecurraError(
            f"{place} must be a path or one channel of float, int16 or int32 samples, not "
            f"{samples.dtype} of shape {samples.shape}."
        )
    audio.check_samples(samples, place)
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    return (samples / full_scale).astype(np.float32)
