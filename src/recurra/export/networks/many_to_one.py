"""`classify` and `regress`."""

from typing import Any

import numpy as np

from recurra.export.builder import Graph, Value, join_features
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.networks.front_ends import FRONT_ENDS, by_place
from recurra.export.padding import Padding
from recurra.export.rows import rowwise


def draft(model: Any, network: Any) -> list[Draft]:
    graph, layout = Graph(), model.layout
    front = FRONT_ENDS[layout.kind](graph, model.encoder, network.front_end)
    x, _ = run_layer(network.stack, front.features, None, front.padding)
    if network.shortcut:
        x = join_features([front.features, x])
    outputs = rowwise(network.readout, _pool(network.pooling, x, front.padding), 1)
    facts = front.metadata | {"input": layout.kind}
    if layout.kind == "series":
        facts["columns"] = {"numbers": layout.numbers, "categories": layout.categories}
    if model.numeric:
        scaled = outputs.take(0, 1).to(np.float64) * model.targets["deviation"]
        graph.output("value", scaled + model.targets["mean"], "batch")
    else:
        graph.output("probabilities", outputs.op("Softmax"), "batch", *outputs.row)
        facts["labels"] = model.classes

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        inputs, x, lengths = front.draw(random, steps, batch_size)
        outputs = network(x, lengths)
        if model.numeric:
            return inputs, {"value": model._values(outputs.double())}
        return inputs, {"probabilities": outputs.softmax(-1)}

    return [Draft(graph, draw, facts)]


def _pool(pooling: Any, x: Value, padding: Padding) -> Value:
    mean = x.reduce("Sum", 0) / padding.lengths.to(np.float32).unsqueeze(1)
    parts = [padding.clear(x, -np.inf).reduce("Max", 0), mean]
    if pooling.weights is not None:
        parts.append((x * by_place(x.graph, pooling.weights, x)).reduce("Sum", 0))
    return join_features(parts)
