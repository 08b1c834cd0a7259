"""Language models, of text and of note sets."""

from typing import Any

import numpy as np
import torch

from recurra.data.notes import KEYS, LOWEST_NOTE
from recurra.export import drafts
from recurra.export.builder import Graph
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.networks.vocabulary import describe_tokens
from recurra.export.rows import rowwise


def draft(model: Any, network: Any) -> list[Draft]:
    return [_notes(network) if model.options.level == "notes" else _text(model, network)]


def _text(model: Any, network: Any) -> Draft:
    graph, size = Graph(), len(model.vocabulary)
    initial = drafts.initial_state(network.stack, network.embedding.embedding_dim)
    x = rowwise(network.embedding, graph.input("tokens", np.int64, "time", "batch"))
    features, state = run_layer(network.stack, x, drafts.state_inputs(graph, initial))
    graph.output("logits", rowwise(network.readout, features), "time", "batch", size)
    drafts.state_outputs(graph, state)

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        earlier, tokens = drafts.draw_integers(random, size, 2, steps, batch_size)
        _, before = network(earlier)
        logits, after = network(tokens, before)
        return drafts.with_states(({"tokens": tokens}, {"logits": logits}), before, after)

    facts = {"level": model.options.level, "opening": model.opening, "by_line": model.by_line}
    return Draft(graph, draw, facts | describe_tokens(model.tokenizer) | drafts.describe(initial))


def _notes(network: Any) -> Draft:
    def logits(given: Any) -> Any:
        features, below = given
        return network.readout._logits(network.readout.past(features), below)

    graph, initial = Graph(), drafts.initial_state(network.stack, KEYS)
    chords, below = (
        graph.input(name, np.float32, "time", "batch", KEYS) for name in ("chords", "below")
    )
    features, state = run_layer(network.stack, chords, drafts.state_inputs(graph, initial))
    graph.output("logits", rowwise(logits, (features, below)), "time", "batch", KEYS + 1)
    drafts.state_outputs(graph, state)

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        sounding = random.random((3, steps, batch_size, KEYS)) < 0.03
        earlier, chords, below = torch.from_numpy(sounding).float()
        _, before = network.stack(earlier)
        features, after = network.stack(chords, before)
        case = {"chords": chords, "below": below}, {"logits": logits((features, below))}
        return drafts.with_states(case, before, after)

    facts = {"level": "notes", "lowest_note": LOWEST_NOTE}
    return Draft(graph, draw, facts | drafts.describe(initial))
