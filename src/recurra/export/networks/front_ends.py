"""For each kind of input to `classify` and `regress`: its scaling and its front end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.export import drafts
from recurra.export.builder import Graph, Value, join_features
from recurra.export.drafts import Random
from recurra.export.networks.pictures import encode_pictures
from recurra.export.networks.sound import draw_sound, read_sound
from recurra.export.padding import Padding, ceiling_divide
from recurra.export.rows import rowwise
from recurra.models.front_ends import MOTION_GAIN
from recurra.models.words import PRIOR_TEXTS
from recurra.tasks.inputs import events, series, text

Drawn = tuple[dict[str, Any], Tensor, Tensor]
"""The graph's inputs, and what the network takes for them: a sequence and its lengths."""


class Front(NamedTuple):
    features: Value
    """Zero at the padding."""
    padding: Padding
    draw: Callable[[Random, int, int], Drawn]
    metadata: dict[str, Any]


def _series(graph: Graph, encoder: Any, front_end: Any) -> Front:
    count, limits = len(encoder.means), [len(names) + 1 for names in encoder.categories]
    parts = []
    if count:
        numbers = graph.input("numbers", np.float64, "time", "batch", count)
        scaled = ((numbers - encoder.means) * encoder.scales).without_nan().clip(series.FARTHEST)
        parts.append(scaled.to(np.float32))
        if flagged := encoder.flagged:
            parts.append(numbers.is_nan().to(np.float32).take(flagged, -1).shaped(len(flagged)))
    if limits:
        codes = graph.input("categories", np.int64, "time", "batch", len(limits))
    padding = _padding(graph, numbers if count else codes)
    for at, embedding in enumerate(front_end.embeddings):
        parts.append(rowwise(embedding, padding.clear(codes.take(at, -1).shaped())))

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        spreads = [1 / (scale or 1) for scale in encoder.scales]
        numbers = random.normal(encoder.means, spreads, (steps, batch_size, count))
        numbers[random.random(numbers.shape) < 0.1] = np.nan
        codes = random.integers(np.array(limits, int), size=(steps, batch_size, len(limits)))
        x = np.concatenate([*encoder.scale(numbers), codes], -1, dtype=np.float32)
        inputs = {"numbers": numbers, "categories": codes}
        given = {name: each for name, each in inputs.items() if each.size}
        return _with_lengths(random, given, torch.from_numpy(x))

    features = _convolve(front_end.convolution, join_features(parts), padding)
    return Front(*features, draw, {"categories": encoder.categories})


def _letters(graph: Graph, encoder: Any, front_end: Any) -> Front:
    letters = graph.input("letters", np.int64, "time", "batch")
    padding = _padding(graph, letters)
    x = rowwise(front_end.embeddings[0], padding.clear(letters))

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        codes = drafts.draw_integers(random, len(encoder.alphabet) + 1, steps, batch_size)
        return _with_lengths(random, {"letters": codes}, codes[..., None].float())

    facts = {"alphabet": encoder.alphabet}
    return Front(*_convolve(front_end.convolution, x, padding), draw, facts)


def _text(graph: Graph, encoder: Any, words: Any) -> Front:
    pieces = graph.input("pieces", np.int64, "time", "batch", text.SLOTS)
    padding = _padding(graph, pieces)
    pieces = padding.clear(pieces)
    means = graph.constant(words.totals[:, 1:] / (words.totals[:, :1] + PRIOR_TEXTS))
    evidence = means.take(pieces).reshape(0, 0, -1).shaped(words.evidence.in_features)
    vectors = graph.constant(torch.nn.functional.pad(words.embedding.weight[1:], (0, 0, 1, 0)))
    common = vectors.take(pieces.where(pieces <= words.common, 0)).reduce("Sum", 2)

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        limits = random.choice([1, words.common + 1, len(words.totals)], text.SLOTS)
        pieces = drafts.draw_integers(random, limits, steps, batch_size, text.SLOTS)
        return _with_lengths(random, {"pieces": pieces}, torch.nn.functional.pad(pieces, (0, 1)))

    facts = {
        "vocabulary": encoder.pieces.split("\n"),
        "word_pattern": text.WORD.pattern,
        "word_parts": [[mark, part.start, part.stop] for mark, part in text.PIECES],
    }
    return Front(rowwise(words.evidence, evidence) + common, padding, draw, facts)


def _audio(graph: Graph, encoder: Any, front_end: Any) -> Front:
    frames, padding = read_sound(graph, encoder.rate)
    x = (frames - encoder.means) / encoder.deviation

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        return draw_sound(random, steps, batch_size, encoder.rate, encoder.frames)

    facts = {"sample_rate": encoder.rate}
    return Front(*_convolve(front_end.convolution, x, padding), draw, facts)


def _image(graph: Graph, encoder: Any, front_end: Any) -> Front:
    shape = encoder.channels, encoder.size, encoder.size
    pixels = graph.input("pixels", np.uint8, "batch", *shape)
    x = encode_pictures(front_end.encoder, pixels.to(np.float32) / 255).swap_leading_axes()

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        pixels = drafts.draw_integers(random, 256, batch_size, *shape).byte()
        return {"pixels": pixels}, pixels[None], torch.ones(batch_size, dtype=torch.int64)

    return Front(x, Padding(x, x.size(0).expand(x.sizes(1, 2))), draw, {"shades": encoder.shades})


def _video(graph: Graph, encoder: Any, front_end: Any) -> Front:
    channels, size = encoder.channels, encoder.size
    frames, padding, draw = _bytes(graph, "pixels", 256, channels, size, size)
    frames = frames / 255
    mean = frames.reduce("Sum", 0) / padding.lengths.to(np.float32).unsqueeze(1, 2, 3)
    previous = frames.take((frames.size(0).arange() - 1).at_least(0))
    motions = [(frames - other) * MOTION_GAIN + 0.5 for other in (mean, previous)]
    pictures = frames.op("Concat", *motions, axis=2).reshape(-1, 3 * channels, size, size)
    x = encode_pictures(front_end.encoder, pictures).reduce("Max", 1).unflatten(frames.sizes(0, 2))
    facts = {"shades": encoder.shades, "most_frames": encoder.most_frames}
    return Front(padding.clear(x), padding, draw, facts)


def _events(graph: Graph, encoder: Any, front_end: Any) -> Front:
    shape = events.POLARITIES, encoder.size, encoder.size
    counts, padding, draw = _bytes(graph, "counts", 4, *shape)
    x = rowwise(lambda x: x.flatten(1).log1p(), counts)
    return Front(x, padding, draw, {"cell_pixels": encoder.pixels, "step_ms": encoder.dt})


FRONT_ENDS: dict[str, Callable[[Graph, Any, Any], Front]] = {
    "series": _series,
    "letters": _letters,
    "text": _text,
    "audio": _audio,
    "image": _image,
    "video": _video,
    "events": _events,
}


def by_place(graph: Graph, table: Tensor, sequence: Value) -> Value:
    """A row of the table for each step of the sequence, and zeros past its end."""
    steps = sequence.size(0)
    return graph.constant(table).pad(0, 0, steps).slice(0, 0, steps)


def _convolve(convolution: Any, x: Value, padding: Padding) -> tuple[Value, Padding]:
    width, stride, steps = convolution.width, convolution.stride, x.size(0)
    around = padding.clear(x).pad(0, width // 2, (width - 1) // 2)
    windows = join_features([around.slice(0, at, steps + at) for at in range(width)])
    y = rowwise(convolution.linear, windows)
    if convolution.position is not None:
        y = y + by_place(x.graph, convolution.position, x)
    y = padding.clear(y.op("Relu"))
    if stride == 1:
        return y, padding
    count = ceiling_divide(steps, stride)
    places = (count * stride).arange().reshape(-1, stride)
    runs = y.pad(0, 0, stride).take(places)
    y = join_features([runs.reduce("Max", 1), runs.reduce("Mean", 1)])
    return y, Padding(y, ceiling_divide(padding.lengths, stride))


def _bytes(
    graph: Graph, name: str, limit: int, *shape: int
) -> tuple[Value, Padding, Callable[[Random, int, int], Drawn]]:
    """An input of bytes for each step, as floats. Those that are drawn lie below `limit`."""
    x = graph.input(name, np.uint8, "time", "batch", *shape).to(np.float32)
    padding = _padding(graph, x)

    def draw(random: Random, steps: int, batch_size: int) -> Drawn:
        x = drafts.draw_integers(random, limit, steps, batch_size, *shape).byte()
        return _with_lengths(random, {name: x}, x)

    return padding.clear(x), padding, draw


def _padding(graph: Graph, sequence: Value) -> Padding:
    return Padding(sequence, graph.input("lengths", np.int64, "batch"))


def _with_lengths(random: Random, inputs: dict[str, Any], x: Tensor) -> Drawn:
    lengths = drafts.draw_lengths(random, *x.shape[:2])
    return inputs | {"lengths": lengths}, _cleared(x, lengths), lengths


def _cleared(x: Tensor, lengths: Tensor) -> Tensor:
    real = torch.arange(len(x))[:, None] < lengths
    return x * real.view(*real.shape, *[1] * (x.ndim - 2))
