"""Sounds, pictures and clips."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from torch.nn import functional

from recurra.data.audio import BANDS, LOWEST_RATE, log_mel, read_audio, sample_rate
from recurra.data.images import image_shape, read_image
from recurra.data.labelled import Dataset
from recurra.data.spacing import evenly_spaced
from recurra.data.video import read_video
from recurra.errors import RecurraError
from recurra.models.front_ends import Clip, FrontEnd, Picture, Spectrogram
from recurra.stored import between
from recurra.tasks.inputs.encoder import Encoder, Stride, stride_for
from recurra.tasks.options.labels import LabelOptions

SAMPLED = 100
HIGHEST_RATE, LEAST_STRIDE = 16_000, 5
LARGEST_IMAGE, VIDEO_SIZE, VIDEO_FRAMES = 64, 32, 24
SHIFT = 1 / 12
"""The share of its side by which a picture moves in training."""
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _sample(data: Dataset) -> list[Any]:
    return [data.inputs[row] for row in evenly_spaced(len(data), SAMPLED)]


@dataclass
class Audio(Encoder):
    """Log-mel frames, standardised by band."""

    rate: Annotated[int, between(LOWEST_RATE, HIGHEST_RATE)]
    means: list[float]
    deviation: Annotated[float, between(1e-30, 1e30)]
    stride: Stride

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        paths = _sample(data)
        rate = min(HIGHEST_RATE, int(np.median([sample_rate(path) for path in paths])))
        sounds = [log_mel(read_audio(path, rate), rate) for path in paths]
        frames = np.concatenate(sounds)
        means = frames.mean(0)
        stride = max(LEAST_STRIDE, stride_for([len(sound) for sound in sounds]))
        return cls(rate, means.tolist(), float((frames - means).std()) or 1.0, stride)

    def is_consistent(self) -> bool:
        return len(self.means) == BANDS

    def encode(self, data: Dataset) -> list[np.ndarray]:
        return [self.frames(read_audio(path, self.rate)) for path in data.inputs]

    def frames(self, samples: np.ndarray) -> np.ndarray:
        return (log_mel(samples, self.rate) - np.array(self.means, np.float32)) / self.deviation

    def front_end(self, options: LabelOptions) -> FrontEnd:
        return Spectrogram(BANDS, options.embedding_size, self.stride, options.augment)


@dataclass
class _Frames(Encoder):
    """(time, channels, size, size) bytes, from files or from arrays."""

    channels: int
    size: Annotated[int, between(1, LARGEST_IMAGE)]
    most_frames: Annotated[int, between(1, VIDEO_FRAMES)]
    shades: Annotated[list[float], lambda shades: len(shades) == len(set(shades)) == 2] | None
    """Black and white in the training arrays, if they were not bytes."""

    network: ClassVar[type[Picture | Clip]]

    def encode(self, data: Dataset) -> list[np.ndarray]:
        return [
            self._convert(item, data.where(row))
            if isinstance(item, np.ndarray)
            else self._read(item)
            for row, item in enumerate(data.inputs)
        ]

    def front_end(self, options: LabelOptions) -> FrontEnd:
        shift = int(min(0.5, SHIFT * options.augment) * self.size)
        return self.network(self.channels, self.size, options.embedding_size, shift)

    def _read(self, path: Any) -> np.ndarray:
        if self.network is Picture:
            return read_image(path, self.size, self.channels)[None]
        return read_video(path, self.size, self.channels, self.most_frames)

    def _convert(self, frames: np.ndarray, place: str) -> np.ndarray:
        floats = frames.dtype.kind in "bf"
        black, white = self.shades or (0, 1 if floats else 255)
        if self.shades is None and not black <= frames.min() <= frames.max() <= white:
            raise RecurraError(f"{place}: {frames.dtype} pixels must lie from 0 to {white}.")
        pixels = frames[evenly_spaced(len(frames), self.most_frames)].astype(np.float32)
        pixels = (pixels - black) * (255 / (white - black))
        if pixels.shape[1] > self.channels:
            pixels = np.einsum("tchw,c->thw", pixels, LUMA)[:, None]
        resized = functional.interpolate(
            torch.from_numpy(pixels), self.size, mode="bilinear", antialias=True
        )
        return resized.round().clamp(0, 255).byte().expand(-1, self.channels, -1, -1).numpy()

    @classmethod
    def _fitting(cls, data: Dataset, shapes: list[Any], largest: int, frames: int) -> Self:
        """For (channels, height, width) `shapes`."""
        size = int(np.median([max(shape[1:]) for shape in shapes]))
        shades = None
        if isinstance(data.inputs[0], np.ndarray) and data.inputs[0].dtype != np.uint8:
            black = min(float(each.min()) for each in data.inputs)
            white = max(float(each.max()) for each in data.inputs)
            shades = [black, white if white > black else black + 1]
        return cls(max(shape[0] for shape in shapes), min(max(size, 8), largest), frames, shades)


class Image(_Frames):
    network = Picture

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        shapes = [
            item.shape[1:] if isinstance(item, np.ndarray) else image_shape(item)
            for item in _sample(data)
        ]
        return cls._fitting(data, shapes, LARGEST_IMAGE, 1)


class Video(_Frames):
    network = Clip

    @classmethod
    def learn(cls, data: Dataset) -> Self:
        # A file's header does not say whether it is grey, and colour costs little.
        shapes = [
            item.shape[1:] if isinstance(item, np.ndarray) else (3, VIDEO_SIZE, VIDEO_SIZE)
            for item in _sample(data)
        ]
        return cls._fitting(data, shapes, VIDEO_SIZE, VIDEO_FRAMES)
