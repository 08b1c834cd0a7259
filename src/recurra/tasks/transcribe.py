"""Speech to text: log-mel frames in, characters out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data import audio
from recurra.data.examples import Indices, before_end, pad, split_at_random
from recurra.data.recordings import Columns, Recording, read_recordings, read_transcribed
from recurra.errors import RecurraError
from recurra.extras import require
from recurra.models.stacking import CellFactory
from recurra.models.transcription import TranscriptionNetwork, least_frames
from recurra.tasks.model import Model, scored_examples
from recurra.tasks.options import enough_epochs
from recurra.tasks.options import transcribe as defaults
from recurra.tasks.options.transcribe import TranscribeOptions
from recurra.training.devices import send
from recurra.training.objective import ExampleObjective, Examples

# The memory of the CTC loss grows with the square of a recording's length.
LONGEST_TRAINING_SECONDS = 60
# Recordings are transcribed together while they fill no more frames than this, padding included.
BATCH_FRAMES = 50_000


class Transcriber(Model[TranscribeOptions]):
    """Writes what is said in recordings, with the characters of its training texts."""

    task = "transcribe"
    network: TranscriptionNetwork

    def __init__(
        self, alphabet: str, commonest_text: str, options: TranscribeOptions, cell: CellFactory
    ) -> None:
        self.alphabet, self.commonest_text, self.options = alphabet, commonest_text, options
        self.network = TranscriptionNetwork(
            cell,
            audio.BANDS,
            len(alphabet),
            units=options.units,
            layers=options.layers,
            stride=options.stride,
            dropout=options.dropout,
            bidirectional=options.bidirectional,
        )

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: TranscribeOptions, cell: CellFactory
    ) -> tuple[Self, ExampleObjective]:
        training, validation = _split(data, valid, options)
        if options.sample_rate is None:
            options = options.fill({"sample_rate": _usual_rate(training)})
        recordings, count = training + validation, len(training)
        frames = [_training_frames(each, options.sample_rate) for each in recordings]
        stride = _choose_stride(recordings, frames, options.stride)
        options = options.fill({"stride": stride} | _sizes(frames[:count], options.batch_size))

        texts = [each.text for each in training]
        alphabet = "".join(sorted(set().union(*texts)))
        model = cls(alphabet, Counter(texts).most_common(1)[0][0], options, cell)
        model._fit_scaler(frames[:count])
        trained = model._examples(training, frames[:count])
        validated = model._examples(validation, frames[count:]) if validation else None
        return model, ExampleObjective("characters", trained, validated, options.batch_size)

    @classmethod
    def restore(cls, description: Any, options: TranscribeOptions, cell: CellFactory) -> Self:
        return cls(description["alphabet"], description["commonest_text"], options, cell)

    def describe(self) -> dict[str, str]:
        return {"alphabet": self.alphabet, "commonest_text": self.commonest_text}

    def predict(self, data: Any) -> list[dict[str, Any]]:
        """The `text` of each recording, after its `id`: that of its table, or else its path."""
        recordings = read_recordings(data, _columns(self.options))
        return [
            {"text": text} if each.id is None else {"id": each.id, "text": text}
            for each, text in zip(recordings, self._transcribe(recordings), strict=True)
        ]

    def evaluate(self, data: Any, *, last: float | None = None) -> dict[str, Any]:
        """Character and word error rates, and the share of texts that are wholly right."""
        recordings = scored_examples(read_transcribed(data, _columns(self.options)), last)
        distance = require("rapidfuzz.distance", "Scoring transcripts").Levenshtein.distance
        true = [each.text for each in recordings]
        baseline = _scores(true, [self.commonest_text] * len(true), distance)
        return _scores(true, list(self._transcribe(recordings)), distance) | {
            "examples": len(true),
            "baseline": {"method": "the commonest training text", **baseline},
        }

    def _transcribe(self, recordings: Sequence[Recording]) -> Iterator[str]:
        for batch in _batches(each.frames(self.options.sample_rate) for each in recordings):
            frames, lengths = pad(batch)
            with torch.no_grad():
                decoded = self.network.decode(frames.to(self.device), lengths)
            for symbols in decoded:
                yield " ".join("".join(self.alphabet[each - 1] for each in symbols).split())

    def _fit_scaler(self, frames: list[audio.Samples]) -> None:
        count = sum(map(len, frames))
        mean = sum(each.sum(0, np.float64) for each in frames) / count
        variance = sum(np.square(each - mean).sum(0) for each in frames) / count
        self.network.mean.copy_(torch.as_tensor(mean))
        # A band that the microphone never reached must not be magnified.
        self.network.scale.copy_(torch.as_tensor(variance).sqrt().clamp(min=1))

    def _examples(self, recordings: list[Recording], frames: list[audio.Samples]) -> Examples:
        numbers = {character: number for number, character in enumerate(self.alphabet, 1)}
        # Only validation can hold other characters, and no path could write them.
        targets = [
            np.array([numbers[each] for each in recording.text if each in numbers], np.int32)
            for recording in recordings
        ]
        shortest = [least_frames(each, self.options.stride) for each in targets]

        def loss(members: Indices) -> Tensor:
            batch = [frames[member] for member in members]
            if self.network.training:
                batch = _stretch(batch, [shortest[member] for member in members])
            inputs, lengths = pad(batch)
            symbols, sizes = pad([targets[member] for member in members])
            return self.network.loss(
                send(inputs, self.device), lengths, send(symbols, self.device), sizes
            )

        items = np.array([max(1, len(each)) for each in targets])
        return Examples(loss, np.array([len(each) for each in frames]), items, [frames, targets])


def _columns(options: TranscribeOptions) -> Columns:
    return Columns(options.table_format(), options.audio, options.text)


def _split(
    data: Any, valid: Any, options: TranscribeOptions
) -> tuple[list[Recording], list[Recording]]:
    recordings = read_transcribed(data, _columns(options))
    recordings = recordings[: before_end(len(recordings), options.holdout)]
    if valid is not None:
        return recordings, read_transcribed(valid, _columns(options))
    least, most = defaults.VALIDATION_LIMITS
    size = min(round(defaults.VALIDATION_SHARE * len(recordings)), most)
    return split_at_random(recordings, size if size >= least else 0, options.seed)


def _usual_rate(recordings: list[Recording]) -> int:
    paths = [each.sound for each in recordings if isinstance(each.sound, Path)]
    if len(paths) < len(recordings):
        raise RecurraError("Arrays do not say how many samples make a second. Give sample_rate.")
    rate = median_low(map(audio.sample_rate, paths))
    return min(max(rate, defaults.RATE_LIMITS[0]), defaults.RATE_LIMITS[1])


def _training_frames(recording: Recording, rate: int) -> audio.Samples:
    frames = recording.frames(rate)
    if (seconds := round(len(frames) * audio.HOP_SECONDS)) > LONGEST_TRAINING_SECONDS:
        raise RecurraError(
            f"{recording.place}: the recording lasts {seconds} s, and training takes at most "
            f"{LONGEST_TRAINING_SECONDS} s. Cut it into sentences."
        )
    return frames


def _choose_stride(
    recordings: list[Recording], frames: list[audio.Samples], given: int | None
) -> int:
    letters = [np.array(list(each.text)) for each in recordings]
    for stride in [given] if given else defaults.STRIDES:
        crowded = [
            at for at, each in enumerate(letters) if least_frames(each, stride) > len(frames[at])
        ]
        if not crowded:
            return stride
    first = crowded[0]
    others = f", as are {len(crowded) - 1} more" if crowded[1:] else ""
    helps = least_frames(letters[first], 1) <= len(frames[first])
    raise RecurraError(
        f"{recordings[first].place}: a text of {len(letters[first])} characters is too long for "
        f"its {len(frames[first]) * audio.HOP_SECONDS:.2f} s of sound{others}. Check that they "
        f"belong together{f', or give a --stride below {stride}' if helps else ''}."
    )


def _sizes(frames: list[audio.Samples], batch_size: int) -> dict[str, int]:
    minutes = sum(map(len, frames)) * audio.HOP_SECONDS / 60
    units = next(units for most, units in defaults.UNITS_BY_MINUTES if minutes <= most)
    epochs = enough_epochs(defaults.EPOCHS, defaults.LEAST_UPDATES, len(frames), batch_size)
    return {"units": units, "epochs": epochs}


def _stretch(batch: list[audio.Samples], shortest: list[int]) -> list[audio.Samples]:
    """Each recording at a random tempo, by dropping or repeating frames."""
    stretched = []
    draws = torch.rand(len(batch), 2).tolist()
    for frames, least, (tempo, phase) in zip(batch, shortest, draws, strict=True):
        count = max(least, round(len(frames) * (1 + defaults.STRETCH * (2 * tempo - 1))))
        stretched.append(frames[((np.arange(count) + phase) * len(frames) / count).astype(int)])
    return stretched


def _batches(recordings: Iterator[audio.Samples]) -> Iterator[list[audio.Samples]]:
    batch: list[audio.Samples] = []
    longest = 0
    for frames in recordings:
        longest = max(longest, len(frames))
        if batch and longest * (len(batch) + 1) > BATCH_FRAMES:
            yield batch
            batch, longest = [], len(frames)
        batch.append(frames)
    if batch:
        yield batch


def _scores(
    true: list[str], written: list[str], distance: Callable[[Sequence[str], Sequence[str]], int]
) -> dict[str, float]:
    """Edits over the whole set, divided by its true length, so long texts weigh more."""
    words = [text.split() for text in true]
    return {
        "cer": sum(map(distance, true, written)) / max(1, sum(map(len, true))),
        "wer": sum(map(distance, words, map(str.split, written))) / max(1, sum(map(len, words))),
        "accuracy": sum(map(str.__eq__, true, written)) / len(true),
    }
