"""Language modelling of music: predict the set of notes that sounds at the next step."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data import notes
from recurra.data.examples import (
    Indices,
    batches_by_length,
    before_end,
    pad,
    split_at_random,
)
from recurra.data.notes import KEYS, LOWEST_NOTE, Roll, to_notes, to_roll
from recurra.errors import RecurraError
from recurra.models.chords import ChordNetwork
from recurra.models.stacking import CellFactory
from recurra.tasks.model import Model, scored_examples
from recurra.tasks.next_token import checked_sampler
from recurra.tasks.options import COUNT, NAME, Values, enough_epochs
from recurra.tasks.options import language as defaults
from recurra.tasks.options.language import LanguageOptions
from recurra.training.devices import send
from recurra.training.objective import ExampleObjective, Examples

SCORING_BATCH = 32
# MIDI cannot store a slower beat.
TEMPO = Values(float, "BPM", "from 4 to 6000 steps a minute", lambda value: 4 <= value <= 6000)

Piece = Sequence[Sequence[int]]
"""Steps, each the MIDI numbers of the notes that sound."""


class NoteModel(Model[LanguageOptions]):
    """Predicts each next chord of a piece of music."""

    task = "lm"
    network: ChordNetwork

    def __init__(
        self, key_frequencies: Sequence[float], options: LanguageOptions, cell: CellFactory
    ) -> None:
        self.key_frequencies, self.options = np.array(key_frequencies), options
        self.network = ChordNetwork(
            cell,
            KEYS,
            readout_size=options.embedding_size,
            units=options.units,
            layers=options.layers,
            dropout=options.dropout,
        )

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: LanguageOptions, cell: CellFactory
    ) -> tuple[Self, ExampleObjective]:
        splits = notes.read_splits(data)
        training = splits.choose(None, "train")[0]
        training = training[: before_end(len(training), options.holdout)]
        if valid is not None:
            validation = notes.read_splits(valid).choose(None, "valid")[0]
        elif "valid" in splits.pieces:
            validation = splits.pieces["valid"]
        else:
            size = int(len(training) * defaults.VALIDATION_PIECES)
            training, validation = split_at_random(training, size, options.seed)

        excerpts = [
            roll[first : first + options.bptt]
            for roll in training
            for first in range(0, len(roll), options.bptt)
        ]
        if not excerpts:
            raise RecurraError(f"{splits.name}: the pieces left for training have no steps.")
        steps = sum(map(len, excerpts))
        frequencies = (sum(roll.sum(0) for roll in excerpts) + 0.5) / (steps + 1)
        epochs = enough_epochs(
            defaults.NOTE_EPOCHS, defaults.NOTE_UPDATES, len(excerpts), options.batch_size
        )
        model = cls(np.asarray(frequencies).tolist(), options.fill({"epochs": epochs}), cell)
        return model, ExampleObjective(
            "steps",
            model._examples(excerpts, options.transpose),
            model._examples(validation) if validation else None,
            options.batch_size,
        )

    @classmethod
    def restore(cls, description: Any, options: LanguageOptions, cell: CellFactory) -> Self:
        return cls(description["key_frequencies"], options, cell)

    def describe(self) -> dict[str, Any]:
        return {"key_frequencies": self.key_frequencies.tolist()}

    @property
    def vocabulary(self) -> list[int]:
        """Each key's MIDI number, in the order of `step`'s probabilities."""
        return list(range(LOWEST_NOTE, LOWEST_NOTE + KEYS))

    @torch.no_grad()
    def evaluate(
        self, data: Any, *, last: float | None = None, split: str | None = None
    ) -> dict[str, Any]:
        """Score a list of pieces, or one `split` (by default `test`), or its `last` pieces.

        `nats_per_step` is the negative log-likelihood of a whole step over the 88 keys, averaged
        over all steps. A piece's first step counts, and is predicted from nothing.
        """
        pieces, split = _read(data, split)
        rolls = scored_examples(pieces, last)
        steps = sum(map(len, rolls))
        if not steps:
            raise RecurraError(f"--last {last} leaves no steps to score.")
        examples = self._examples(rolls)
        batches = batches_by_length(examples.lengths, SCORING_BATCH)
        sounding, chance = sum(roll.sum(0) for roll in rolls) / steps, self.key_frequencies
        naive = -(sounding * np.log(chance) + (1 - sounding) * np.log1p(-chance)).sum()
        return {
            "nats_per_step": sum(examples.loss(each).item() for each in batches) / steps,
            **({} if split is None else {"split": split}),
            "pieces": len(rolls),
            "steps": steps,
            "baseline": {"method": "each key's frequency", "nats_per_step": float(naive)},
        }

    @torch.no_grad()
    def predict(self, data: Any, *, split: str | None = None) -> list[dict[str, Any]]:
        """Take each piece as a prompt, and give the likeliest chords to follow it."""
        answers = []
        for roll in _read(data, split)[0]:
            likeliest = self._next_chords(roll, 5)
            label = next(iter(likeliest))
            numbers = [int(note) for note in label.split() if note != "rest"]
            answers.append({"notes": numbers, "label": label, "probabilities": likeliest})
        return answers

    @torch.no_grad()
    def next_tokens(self, prompt: Piece | str = (), count: int = 10) -> dict[str, float]:
        """The likeliest chords after `prompt`, such as "48 60 64 67", and their probabilities."""
        return self._next_chords(_prompt_roll(prompt), COUNT.convert("next", count))

    @torch.no_grad()
    def step(self, notes: Sequence[int] | None = None, state: Any = None) -> tuple[Tensor, Any]:
        """Read one step, and return each key's probability at the next, and the state.

        With no state the step opens a piece; with no notes either, nothing has sounded yet.
        """
        if notes is None and state is not None:
            raise RecurraError("A step from a state needs its notes. A rest is [].")
        roll = to_roll([] if notes is None else [notes], "The notes")
        features, state = self.network.features(self._tensor(roll), state)
        return self.network.readout.key_probabilities(features), state

    @torch.no_grad()
    def generate(
        self,
        prompt: Piece | str = (),
        *,
        length: int = 64,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        out: str | os.PathLike[str] | None = None,
        tempo: float = 80,
    ) -> list[list[int]]:
        """The prompt (steps, or their JSON) and `length` sampled steps, also as MIDI in `out`."""
        length, tempo = COUNT.convert("length", length), TEMPO.convert("tempo", tempo)
        sampler = checked_sampler(temperature, top_k, top_p, seed)
        roll = _prompt_roll(prompt)
        piece = [to_notes(keys) for keys in roll]
        features, state = self.network.features(self._tensor(roll))
        advance = self.network.stack.stream()
        for _ in range(length):
            chord = self.network.readout.sample(features, sampler)
            piece.append(to_notes(chord[0].cpu().numpy()))
            features, state = advance(chord, state)
        if out is not None:
            notes.write_midi(piece, out, tempo)
        return piece

    def _next_chords(self, roll: Roll, count: int) -> dict[str, float]:
        features, _ = self.network.features(self._tensor(roll))
        chords, probabilities = self.network.readout.likeliest(features, count)
        names = [" ".join(map(str, to_notes(keys))) or "rest" for keys in chords.cpu().numpy()]
        return dict(zip(names, probabilities.tolist(), strict=True))

    def _examples(self, rolls: Sequence[Roll], transpose: int = 0) -> Examples:
        def loss(members: Indices) -> Tensor:
            chords, lengths = pad([_transposed(rolls[at], transpose) for at in members])
            return self.network(send(chords, self.device).float(), lengths)

        lengths = np.array([len(roll) for roll in rolls])
        return Examples(loss, lengths, lengths, [rolls])

    def _tensor(self, roll: Roll) -> Tensor:
        return torch.from_numpy(roll).to(self.device, torch.float32)


def _read(data: Any, split: str | None) -> tuple[list[Roll], str | None]:
    split = None if split is None else NAME.convert("split", split)
    return notes.read_splits(data).choose(split, "test")


def _prompt_roll(prompt: Piece | str) -> Roll:
    if isinstance(prompt, str):
        prompt = notes.parse_json(prompt or "[]", notes.PROMPT)
    return to_roll(prompt, notes.PROMPT)


def _transposed(roll: Roll, most: int) -> Roll:
    """Moved by a random number of semitones, no further than the keyboard allows."""
    if not most or not roll.any():
        return roll
    used = np.flatnonzero(roll.any(0))
    down, up = min(most, used[0]), min(most, KEYS - 1 - used[-1])
    return np.roll(roll, int(torch.randint(-down, up + 1, ())), axis=1)
