"""Samples in, the scores of the characters out."""

from typing import Any

from recurra.data.recordings import DYNAMIC_RANGE, QUIETEST_PEAK, Recording
from recurra.export.builder import Graph, join_features
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.networks.sound import draw_sound, read_sound
from recurra.export.padding import Padding, ceiling_divide
from recurra.export.rows import rowwise


def draft(model: Any, network: Any) -> list[Draft]:
    graph, rate, stride = Graph(), model.options.sample_rate, network.stride
    frames, padding = read_sound(graph, rate)
    peak = padding.clear(frames, QUIETEST_PEAK).reduce("Max", 0, 2).at_least(QUIETEST_PEAK)
    frames = (frames - peak.unsqueeze(1)).at_least(-DYNAMIC_RANGE)
    x = padding.clear((frames - network.mean) / network.scale).pad(0, stride, stride)
    count = frames.size(0)
    windows = join_features([x.slice(0, at, count + at, stride) for at in range(2 * stride + 1)])
    padding = Padding(windows, ceiling_divide(padding.lengths, stride))
    features, _ = run_layer(network.stack, rowwise(network.projection, windows), None, padding)
    scores = rowwise(network.readout, features).op("LogSoftmax")
    graph.output("log_probabilities", scores, "steps", "batch", *scores.row)
    graph.output("steps", padding.lengths, "batch")

    def analyse(samples: Any) -> Any:
        return Recording(samples, "noise").frames(rate)

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        inputs, frames, lengths = draw_sound(random, steps, batch_size, rate, analyse)
        scores, counts = network(frames, lengths)
        return inputs, {"log_probabilities": scores, "steps": counts}

    return [Draft(graph, draw, {"sample_rate": rate, "labels": ["", *model.alphabet]})]
