"""A layer's call as a whole graph: its arguments are the inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recurra.cells.lstm import LSTMState
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.export import drafts
from recurra.export.builder import Graph, Value
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.padding import Padding
from recurra.export.trees import map_named, map_values, named
from recurra.layers import arguments


def draft_layer(
    layer: Any, example: Tree, context: Tree, *, state: bool, lengths: bool, resets: bool
) -> Draft:
    is_torch, batch_first = isinstance(layer, nn.RNNBase), layer.batch_first
    if example is None:
        raise RecurraError(f"To export {layer._get_name()}, give an example of its input.")
    if is_torch and (resets or context is not None):
        raise RecurraError(f"Cannot export {layer._get_name()} with resets or a context.")
    if 0 in arguments.sequence_size(example, batch_first):
        raise RecurraError("The example must have at least one step and one row.")
    example, context = tree.map_tensors(lambda x: x.detach().cpu(), (example, context))
    axes = ("batch", "time") if batch_first else ("time", "batch")
    call = _call_torch if is_torch else type(layer).__call__
    extra = {} if is_torch else {"context": context}
    call(layer, example, None, **extra)  # a call that is simply wrong raises its own error here

    def turned(values: Tree) -> Tree:
        return map_values(Value.swap_leading_axes, values) if batch_first else values

    def draw_arguments(random: Random, steps: int, batch_size: int) -> tuple[Tree, dict[str, Any]]:
        sizes = (batch_size, steps) if batch_first else (steps, batch_size)
        options: dict[str, Any] = {}
        if lengths:
            options["lengths"] = drafts.draw_lengths(random, steps, batch_size, int(is_torch))
        if resets:
            options["resets"] = torch.from_numpy(random.random(sizes) < 0.3)
        if context is not None:
            options["context"] = _resampled(random, context, batch_size)
        return _resampled(random, example, *sizes), options

    def initial_state(x: Tree, options: dict[str, Any]) -> Tree:
        if is_torch:
            return tree.map_tensors(torch.zeros_like, call(layer, x, None)[1])
        empty = [0] * arguments.sequence_size(x, batch_first)[1]
        return layer(x, lengths=empty, context=options.get("context"))[1]

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        x, options = draw_arguments(random, steps, batch_size)
        before, inputs = None, dict(named(x, "input"))
        inputs.update(pair for name in options for pair in named(options[name], name))
        if state:  # the stream goes on from an earlier chunk
            earlier, its_options = draw_arguments(random, 2, batch_size)
            used = before = call(layer, earlier, None, **its_options)[1]
            if context is not None:
                inputs["start"] = flags = torch.from_numpy(random.random(batch_size) < 0.5)
                used = tree.map_tensors(
                    lambda fresh, old: fresh.where(flags.view(-1, *[1] * (old.ndim - 1)), old),
                    initial_state(x, options),
                    before,
                )
        outputs, after = call(layer, x, used if state else None, **options)
        return drafts.with_states((inputs, dict(named(outputs, "output"))), before, after)

    graph, initial = Graph(), initial_state(*draw_arguments(np.random.default_rng(0), 1, 1))
    x = turned(_inputs(graph, example, "input", *axes))
    first = next(named(x))[1]
    outputs, final = run_layer(
        layer,
        x,
        drafts.state_inputs(graph, initial, int(is_torch)) if state else None,
        Padding(first, graph.input("lengths", np.int64, "batch")) if lengths else None,
        resets=turned(graph.input("resets", bool, *axes)) if resets else None,
        context=_inputs(graph, context, "context", "batch"),
        start=graph.input("start", bool, "batch") if state and context is not None else None,
    )
    for name, value in named(turned(outputs), "output"):
        graph.output(name, value, *axes, *value.row)
    drafts.state_outputs(graph, final, *[len(layer._all_weights)] if is_torch else [])
    return Draft(graph, draw, drafts.describe(initial) if state else {})


def _inputs(graph: Graph, example: Tree, name: str, *axes: str) -> Tree:
    def declare(path: str, x: Tensor) -> Value:
        return graph.input(path, x.numpy().dtype, *axes, *x.shape[len(axes) :])

    return map_named(declare, example, name)


def _resampled(random: Random, example: Tree, *sizes: int) -> Tree:
    """The example's own rows in another arrangement, so that tokens and flags stay valid."""
    rows = tree.map_tensors(lambda x: x.flatten(0, len(sizes) - 1), example)
    places = drafts.draw_integers(random, len(tree.leaves(rows)[0]), *sizes)

    def pick(x: Tensor) -> Tensor:
        # An example of zeros or ones gives only a shape, and would test little.
        is_blank = x.is_floating_point() and bool((x == x.flatten()[:1]).all())
        noise = random.random((*sizes, *x.shape[1:]), np.float32)
        return x[places] + torch.from_numpy(noise).to(x) if is_blank else x[places]

    return tree.map_tensors(pick, rows)


def _call_torch(layer: Any, x: Any, state: Tree, lengths: Tensor | None = None) -> Tree:
    if lengths is None:
        outputs, state = layer(x, state)
    else:
        packed = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
        outputs, state = layer(packed, state)
        outputs, _ = pad_packed_sequence(outputs, layer.batch_first)
    return outputs, LSTMState(*state) if isinstance(state, tuple) else state
