"""Cells as users write them, and a loop that shares no code with the layers."""

import torch
from torch import nn

from recurra import expose
from recurra.engine import tree

INPUTS, UNITS = 3, 5


class Decay(nn.Module):
    """h = h / 2 + x, whose results can be worked out by hand."""

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, 1)

    def forward(self, x, h):
        h = 0.5 * h + x
        return h, h


class MinimalGated(nn.Module):
    def __init__(self, inputs=INPUTS, units=UNITS):
        super().__init__()
        self.units = units
        self.gate = nn.Linear(inputs + units, units)
        self.candidate = nn.Linear(inputs + units, units)

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.units)

    def forward(self, x, h):
        f = expose("gate", self.gate(torch.cat([x, h], -1)).sigmoid())
        h = (1 - f) * h + f * self.candidate(torch.cat([x, f * h], -1)).tanh()
        return h, h


class Conditioned(nn.Module):
    def __init__(self, inputs=INPUTS):
        super().__init__()
        self.mix = nn.Linear(inputs + UNITS, UNITS)

    def initial_state(self, batch_size, context):
        return context.tanh()

    def forward(self, x, h, context):
        h = (self.mix(torch.cat([x, h], -1)) + context).tanh()
        return h, h


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def row_by_row(cell, x, lengths=None, resets=None, reverse=False, context=None):
    """Each row alone, a step at a time."""
    steps, batch_size = x.shape[:2]
    rows, finals = [], []
    for row in range(batch_size):
        extra = () if context is None else (context[row : row + 1],)
        state = fresh = tree.map_tensors(torch.Tensor.double, cell.initial_state(1, *extra))
        blank = torch.zeros_like(cell(torch.zeros_like(x[0, :1]), fresh, *extra)[0])
        outputs = [blank] * steps
        times = range(steps if lengths is None else lengths[row])
        for time in reversed(times) if reverse else times:
            if resets is not None and resets[time, row]:
                state = fresh
            outputs[time], state = cell(x[time, row : row + 1], state, *extra)
        rows.append(torch.stack(outputs))
        finals.append(state)
    return torch.cat(rows, 1), tree.map_tensors(lambda *parts: torch.cat(parts), *finals)


def assert_same(actual, expected, sources=()):
    """Equal values, and equal gradients at `sources` of one random projection of them."""
    actual, expected, sources = tree.leaves(actual), tree.leaves(expected), list(sources)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    weights = [torch.randn_like(value) for value in expected] if sources else []

    def gradients(values):
        loss = sum((value * weight).sum() for value, weight in zip(values, weights, strict=True))
        loss = loss + 0 * sources[-1].sum()  # keeps a graph when no row has a step
        return torch.autograd.grad(loss, sources, materialize_grads=True, retain_graph=True)

    if sources:
        torch.testing.assert_close(gradients(actual), gradients(expected), rtol=1e-9, atol=1e-10)
