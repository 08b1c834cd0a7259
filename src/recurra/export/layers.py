"""What each kind of layer does to (time, batch, ...) values."""

from typing import Any

import numpy as np
from torch import nn

import recurra.nn
from recurra.cells.lstm import LSTMState
from recurra.engine import Step
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.export.builder import Value, concatenate, join_features
from recurra.export.padding import Padding
from recurra.export.rows import Rows, rowwise, trace_values
from recurra.export.scans import run_scan
from recurra.export.standard import fits_operators, is_plain, standard_cell, standard_torch
from recurra.export.stateless import run_stateless
from recurra.export.trees import leaves, map_values
from recurra.layers import Bidirectional, Layer, Recurrent, Stack
from recurra.layers.recurrent import start_state
from recurra.layers.steps import Resetting, cell_step


def run_layer(
    layer: Any,
    x: Tree,
    state: Tree = None,
    padding: Padding | None = None,
    *,
    resets: Value | None = None,
    context: Tree = None,
    start: Value | None = None,
) -> tuple[Tree, Tree]:
    """The layer's call, time first. `start` flags the rows that ignore `state`."""
    if any(is_plain(layer, kind) for kind in (recurra.nn.GRU, nn.RNN, nn.GRU, nn.LSTM)):
        return _run_torch(layer, x, state, padding)
    kinds: Any = {Recurrent: _run_cell, Bidirectional: _run_both_ways, Stack: _run_stack}
    for kind, run in kinds.items():
        if is_plain(layer, Layer) and type(layer)._run is kind._run:
            return run(layer, x, state, padding, resets, context=context, start=start)
    raise RecurraError(
        f"Cannot export {layer._get_name()}: a hook or a subclass changes what the layer does. "
        "Move that into a cell, or into a module of a Stack."
    )


def _run_cell(
    layer: Any,
    x: Tree,
    state: Tree,
    padding: Padding | None,
    resets: Value | None,
    *,
    context: Tree,
    start: Value | None,
) -> tuple[Tree, Tree]:
    if state is None or start or resets:
        fresh = _initial_state(layer, x, context)
        if state is None:
            state = fresh
        elif start:
            state = rowwise(_restarted, (start, fresh, state), 1)
    step: Step = cell_step
    if resets:
        step, x, context = Resetting(step), (resets, x), (fresh, context)
    elif fits_operators(x) and (standard := standard_cell(layer.cell)):
        return standard.run(x, state, padding, layer.reverse)
    traced = trace_values(step, layer.cell, x, state, context)
    return run_scan(traced, x, state, context, padding, layer.reverse)


def _restarted(arguments: Tree) -> Tree:
    flags, fresh, state = arguments
    return Resetting(lambda *call: call[2])(None, (flags, None), state, (fresh, None), None)


def _initial_state(layer: Recurrent, x: Tree, context: Tree) -> Tree:
    def begin(cell: Any, x: Tree, state: Tree, context: Tree, offsets: Tree) -> tuple[Tree, Tree]:
        return start_state(cell, offsets, x, len(leaves(x)[0]), context), ()

    offsets = None if layer.initial_offsets is None else list(layer.initial_offsets)
    traced = trace_values(begin, layer.cell, x, (), context, offsets)
    rows = Rows(traced, leaves(x)[0].sizes(1, 2), 1)
    rows.bind(traced.nodes, "context", leaves(context))
    return rows.outputs()


def _run_both_ways(
    layer: Any, x: Tree, state: Tree, padding: Padding | None, resets: Value | None, **rest: Any
) -> tuple[Tree, Tree]:
    first, second = state or (None, None)
    ends = None
    if resets:  # going backward, an episode begins one step before the next one's reset
        starts = (padding.clear(resets) if padding else resets).to(np.int64)
        ends = starts.pad(0, 0, 1).slice(0, 1).to(bool)
    forward, first = run_layer(layer.forward_layer, x, first, padding, resets=resets, **rest)
    backward, second = run_layer(layer.backward_layer, x, second, padding, resets=ends, **rest)

    def join(*parts: Value) -> Value:
        return join_features([each if each.row else each.unsqueeze(-1).shaped(1) for each in parts])

    return map_values(join, forward, backward), (first, second)


def _run_stack(
    stack: Any, x: Tree, state: Tree, padding: Padding | None, resets: Value | None, **rest: Any
) -> tuple[Tree, Tree]:
    given, states = stack._states(state), []
    for layer in stack:
        if isinstance(layer, Layer):
            own = rest | {"context": stack._context_for(layer, rest["context"])}
            x, state = run_layer(layer, x, next(given), padding, resets=resets, **own)
            states.append(state)
        elif padding:
            x = map_values(padding.clear, run_stateless(layer, map_values(padding.clear, x)))
        else:
            x = run_stateless(layer, x)
    return x, tuple(states)


def _run_torch(layer: Any, x: Value, state: Tree, padding: Padding | None) -> tuple[Value, Tree]:
    """Each part of the state is (layers x directions, batch, units)."""
    sizes = [layer.proj_size or layer.hidden_size, layer.hidden_size][: 1 + (layer.mode == "LSTM")]
    finals: list[Tree] = []
    for _ in range(layer.num_layers):
        outputs = []
        for reverse in (False, True)[: 1 + layer.bidirectional]:
            weights = [getattr(layer, name) for name in layer._all_weights[len(finals)]]
            initial = tuple(part.take(len(finals)) for part in leaves(state)) or tuple(
                x.like(0).expand(x.sizes(1, 2), size) for size in sizes
            )
            if layer.proj_size or not fits_operators(x):
                step = recurra.nn._STEPS[layer.mode]
                traced = trace_values(step, nn.Module(), x, initial, None, weights)
                output, final = run_scan(traced, x, initial, None, padding, reverse)
            else:
                standard = standard_torch(layer.mode, weights)
                output, final = standard.run(x, initial, padding, reverse)
            outputs.append(output)
            finals.append(final)
        x = join_features(outputs)
    stacked: Any = map_values(
        lambda *parts: concatenate([y.unsqueeze(0) for y in parts], 0), *finals
    )
    return x, LSTMState(*stacked) if layer.mode == "LSTM" else stacked[0]
