"""From samples to log-mel frames, inside the graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recurra.data import audio
from recurra.data.examples import pad
from recurra.export import drafts
from recurra.export.builder import Graph, Value
from recurra.export.padding import Padding


def read_sound(graph: Graph, rate: int) -> tuple[Value, Padding]:
    """Declare the inputs, and return their (frames, batch, bands) `log_mel`."""
    samples = graph.input("samples", np.float32, "time", "batch")
    lengths = graph.input("lengths", np.int64, "batch")
    (window, size, filters), hop = audio._analysis(rate), round(audio.HOP_SECONDS * rate)
    # The Fourier transform as a convolution, which every runtime has.
    waves = np.fft.rfft(np.diag(window.astype(float)), size).T
    kernels = np.concatenate([waves.real, waves.imag], dtype=np.float32)[:, None]
    sound = Padding(samples, lengths).clear(samples).permute(1, 0).unsqueeze(1)
    pads = len(window) // 2, len(window) - len(window) // 2
    parts = sound.op("Conv", kernels, strides=[hop], pads=pads).permute(2, 0, 1)
    powers = (parts * parts) @ np.concatenate([filters, filters])
    frames = (powers + audio.POWER_FLOOR).op("Log").shaped(audio.BANDS)
    return frames, Padding(frames, lengths / hop + 1)


def draw_sound(
    random: drafts.Random,
    steps: int,
    batch_size: int,
    rate: int,
    analyse: Callable[[audio.Samples], audio.Samples],
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Inputs of noise, the padded frames that `analyse` makes of them, and the number of those."""
    count = 3 * steps * round(audio.HOP_SECONDS * rate) + steps
    samples = random.normal(0, 0.1, (count, batch_size)).astype(np.float32)
    lengths = drafts.draw_lengths(random, count, batch_size, count // 4)
    sounds = [analyse(samples[:length, row]) for row, length in enumerate(lengths)]
    return {"samples": torch.from_numpy(samples), "lengths": lengths}, *pad(sounds)
