"""`translate` and `caption`: an encoder that runs once, and a decoder that runs for each token."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.export import drafts
from recurra.export.builder import Graph, Value
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.networks.pictures import encode_pictures
from recurra.export.networks.vocabulary import describe_tokens
from recurra.export.padding import Padding, select
from recurra.export.rows import rowwise
from recurra.models.attention import HEADS, Memory
from recurra.tasks.writing import SPARE_TOKENS


def draft(model: Any, network: Any) -> list[Draft]:
    encoder = _sentences if model.task == "translate" else _pictures
    return [encoder(model, network), _decoder(model, network.decoder)]


def _sentences(model: Any, network: Any) -> Draft:
    graph = Graph()
    source = graph.input("source", np.int64, "places", "batch")
    padding = Padding(source, graph.input("lengths", np.int64, "batch"))
    x = rowwise(network.embedding, padding.clear(source))
    (width,) = x.row
    for layer in network.layers:
        both, _ = run_layer(layer, x, None, padding)
        x = x + both.slice(-1, 0, width) + both.slice(-1, width)
    graph.output("memory", rowwise(network.norm, x).swap_leading_axes(), "batch", "places", width)
    graph.output("present", padding.real.permute(1, 0), "batch", "places")

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        lengths = drafts.draw_lengths(random, steps, batch_size)
        tokens = drafts.draw_integers(random, network.embedding.num_embeddings, steps, batch_size)
        tokens = tokens * (torch.arange(steps)[:, None] < lengths)
        return {"source": tokens, "lengths": lengths}, _named(network.encode(tokens, lengths))

    return Draft(graph, draw, describe_tokens(model.source_tokenizer, "source_"))


def _pictures(model: Any, network: Any) -> Draft:
    graph, shape = Graph(), (model.pictures.channels, model.pictures.size, model.pictures.size)
    pixels = graph.input("pixels", np.uint8, "batch", *shape)
    grid = encode_pictures(network.encoder, pixels.to(np.float32) / 255)
    memory = rowwise(network.norm, rowwise(network.projection, grid) + network.places)
    graph.output("memory", memory, "batch", *network.places.shape)
    present = graph.constant(True).expand(memory.sizes(0, 2))
    graph.output("present", present, "batch", len(network.places))

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        pixels = drafts.draw_integers(random, 256, batch_size, *shape).byte()
        return {"pixels": pixels}, _named(network.encode(pixels))

    return Draft(graph, draw, {})


def _decoder(model: Any, decoder: Any) -> Draft:
    graph, (size, width) = Graph(), decoder.readout.embedding.weight.shape
    initial = [drafts.initial_state(layer, width) for layer in decoder.layers]
    tokens = graph.input("tokens", np.int64, "time", "batch")
    memory = graph.input("memory", np.float32, "batch", "places", width)
    present = graph.input("present", bool, "batch", "places")
    total, count = select(present, memory, 0), present.to(np.float32).unsqueeze(-1)
    x = rowwise(decoder.readout.embedding, tokens) + total.reduce("Sum", 1) / count.reduce("Sum", 1)
    states = drafts.state_inputs(graph, initial)
    for depth, layer in enumerate(decoder.layers):
        (x, queries), states[depth] = run_layer(layer, x, states[depth])
        x = x + _attend(queries, memory, present)
    graph.output("logits", rowwise(decoder.readout, x), "time", "batch", size)
    drafts.state_outputs(graph, states)

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        values = torch.from_numpy(
            random.standard_normal((batch_size, 1 + steps, width), np.float32)
        )
        places = drafts.draw_lengths(random, 1 + steps, batch_size)
        memory = Memory(values, torch.arange(1 + steps) < places[:, None])
        tokens = drafts.draw_integers(random, size, 2 + steps, batch_size)
        _, before = decoder.features(memory, tokens[:2])
        features, after = decoder.features(memory, tokens)
        case = {"tokens": tokens[2:], **_named(memory)}, {"logits": decoder.readout(features[2:])}
        return drafts.with_states(case, before, after)

    limit = {"spare_tokens": SPARE_TOKENS, "stretch": model.description["stretch"]}
    return Draft(graph, draw, limit | describe_tokens(model.tokenizer) | drafts.describe(initial))


def _attend(queries: Value, memory: Value, present: Value) -> Value:
    """`Memory.attend`, for (time, batch, width) queries."""
    depth = memory.row[0] // HEADS
    values = memory.reshape(0, 0, HEADS, depth)
    scores = queries.reshape(0, 0, HEADS, depth).permute(1, 2, 0, 3) @ values.permute(0, 2, 3, 1)
    weights = (scores * depth**-0.5).where(present.unsqueeze(1, 2), -np.inf).op("Softmax")
    return (weights @ values.permute(0, 2, 1, 3)).permute(2, 0, 1, 3).reshape(0, 0, -1)


def _named(memory: Memory) -> dict[str, Tensor]:
    return {"memory": memory.values, "present": memory.present}
