"""A fitted echo state network or liquid state machine."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.export import drafts
from recurra.export.builder import Graph
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.padding import Padding
from recurra.export.rows import rowwise
from recurra.models.estimators.checks import require_fitted
from recurra.models.reservoirs.sequences import read_sequences


def draft(model: Any) -> Draft:
    """The readout's scores: for each step, with a state, or for each whole sequence."""
    require_fitted(model, "coef_")
    graph, width, warmup = Graph(), model.n_features_in_, model.warmup_
    example = torch.zeros(1, width, dtype=model._dtype)
    layer = drafts.frozen(model._running(read_sequences(example))[0])
    initial = layer.start(example, 1)

    def read_out(given: tuple[Tensor, Tensor]) -> Tensor:
        return model._read_out(model._features(*given))

    x = graph.input("input", example.numpy().dtype, "time", "batch", width)
    outputs, state = run_layer(
        layer, x, None if model._pooled else drafts.state_inputs(graph, initial)
    )
    scores = rowwise(read_out, (x, outputs))
    facts = {"labels": model.classes_.tolist()} if hasattr(model, "classes_") else {}
    if model._pooled:  # the readout is linear, so it can come first
        scores, counts = scores.slice(0, warmup), graph.input("lengths", np.int64, "batch") - warmup
        padding = Padding(scores, counts)
        mean = padding.clear(scores).reduce("Sum", 0) / counts.to(x.dtype).unsqueeze(1)
        pooled = padding.last(scores) if model.pooling == "last" else mean
        graph.output("output", pooled, "batch", *scores.row)
        facts["warmup"] = warmup
    else:
        graph.output("output", scores, "time", "batch", *scores.row)
        drafts.state_outputs(graph, state)
        facts |= drafts.describe(initial)

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        earlier, x = torch.from_numpy(random.random((2, warmup + steps, batch_size, width)))
        earlier, x = earlier.to(example), x.to(example)
        if model._pooled:
            lengths = warmup + drafts.draw_lengths(random, steps, batch_size)
            _, scores = model._scores([x[:n, row] for row, n in enumerate(lengths)], resume=False)
            return {"input": x, "lengths": lengths}, {"output": torch.cat(scores)}
        _, before = layer(earlier[:steps])
        outputs, after = layer(x[:steps], before)
        case = {"input": x[:steps]}, {"output": read_out((x[:steps], outputs))}
        return drafts.with_states(case, before, after)

    return Draft(graph, draw, facts)
