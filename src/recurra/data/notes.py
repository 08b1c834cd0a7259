"""Music as sets of notes: read from JSON or lists into piano rolls, and written as MIDI."""

import json
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.data.text import read_text
from recurra.errors import RecurraError, file_errors
from recurra.extras import require

# The piano's keys, as MIDI note numbers from A0 up.
LOWEST_NOTE, KEYS = 21, 88
VELOCITY = 80
PROMPT = "The prompt"
SPLIT_NAMES = {"validation": "valid", "val": "valid", "dev": "valid"}

Roll = NDArray[np.bool_]
"""A piece as (steps, 88): which keys sound at each step."""

_LISTS = list, tuple, set, frozenset, np.ndarray


class Splits(NamedTuple):
    name: str
    pieces: dict[str | None, list[Roll]]
    """By split. A plain list of pieces stands under None."""

    def choose(self, split: str | None, usual: str) -> tuple[list[Roll], str | None]:
        """The pieces of `split`, by default of `usual` or of a plain list, and which that was."""
        if split is None and None in self.pieces:
            return self.pieces[None], None
        split = _split_name(split or usual)
        if split not in self.pieces:
            names = ", ".join(filter(None, self.pieces)) or "one plain list"
            raise RecurraError(f"{self.name} has no split {split!r}: it has {names}.")
        return self.pieces[split], split


def read_splits(source: Any) -> Splits:
    """From a list of pieces, a mapping of splits to such lists, or a JSON file of either."""
    name = "The data"
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = parse_json(read_text(source), name)
    # Other entries, such as a title, are not splits.
    entries = source.items() if isinstance(source, Mapping) else ()
    pieces: dict[str | None, list[Roll]] = {
        _split_name(key): _rolls(value, f"{name}, {key}")
        for key, value in entries
        if _is_list(value) and len(value)
    }
    return Splits(name, pieces or {None: _rolls(source, name)})


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RecurraError(
            f"{name}, line {error.lineno}, column {error.colno}: notes must be JSON, such as "
            f"[[60, 64, 67], [62]] for a piece. {error.msg}."
        ) from None
    except (RecursionError, ValueError):
        raise RecurraError(f"{name} is JSON, but does not hold notes.") from None


def to_roll(piece: Any, where: str) -> Roll:
    """From a list of steps, each a list of MIDI note numbers."""
    if not _is_list(piece):
        raise _misshapen(where, "a list of steps", piece)
    roll = np.zeros((len(piece), KEYS), bool)
    for step, notes in enumerate(piece):
        if not _is_list(notes):
            raise _misshapen(f"{where}, step {step + 1}", "a list of notes", notes)
        for note in notes:
            if not isinstance(note, Real) or note not in range(LOWEST_NOTE, LOWEST_NOTE + KEYS):
                raise RecurraError(
                    f"{where}, step {step + 1}: {note!r:.40} is not a piano key. Notes are MIDI "
                    f"numbers from {LOWEST_NOTE} to {LOWEST_NOTE + KEYS - 1}, and a rest is []."
                )
            roll[step, int(float(note)) - LOWEST_NOTE] = True
    return roll


def to_notes(keys: np.ndarray) -> list[int]:
    """One step of a roll as MIDI note numbers, from the bass up."""
    return (np.flatnonzero(keys) + LOWEST_NOTE).tolist()


def write_midi(piece: Sequence[Sequence[int]], path: str | os.PathLike[str], tempo: float) -> None:
    """A step lasts one beat, at `tempo` beats a minute. A note that repeats is held."""
    mido = require("mido", "Writing MIDI")
    file = mido.MidiFile(type=0)
    track = file.add_track()
    track.append(mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(tempo)))
    sounding: set[int] = set()
    ticks = 0
    for notes in map(set, [*piece, []]):
        for kind, changed in ("note_off", sounding - notes), ("note_on", notes - sounding):
            for note in sorted(changed):
                track.append(mido.Message(kind, note=note, velocity=VELOCITY, time=ticks))
                ticks = 0
        sounding, ticks = notes, ticks + file.ticks_per_beat
    track.append(mido.MetaMessage("end_of_track", time=ticks - file.ticks_per_beat))
    with file_errors("write", path):
        file.save(Path(path))


def _rolls(pieces: Any, where: str) -> list[Roll]:
    if not _is_list(pieces):
        raise _misshapen(where, "a list of pieces", pieces)
    rolls = [to_roll(piece, f"{where}, piece {number}") for number, piece in enumerate(pieces, 1)]
    if not any(map(len, rolls)):
        raise RecurraError(f"{where} is empty: there are no steps in it.")
    return rolls


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _misshapen(where: str, expected: str, found: Any) -> RecurraError:
    hint = " To train on a JSON file as text, give --level char." * (not where.startswith(PROMPT))
    return RecurraError(
        f"{where}: expected {expected}, found {found!r:.40}. A piece is a list of steps, each a "
        f"list of notes, such as [[60, 64, 67], [62]].{hint}"
    )


def _split_name(key: Any) -> str:
    name = str(key).lower()
    return SPLIT_NAMES.get(name, name)
