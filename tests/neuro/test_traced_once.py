"""Cells that say `recurra.expose` or `neuro.euler` compile, and once, inside every wrapper."""

import numpy as np
import pytest
import torch
from torch import nn

import recurra
from recurra import Recurrent, analysis, neuro
from recurra.engine import scanner
from recurra.neuro.plasticity import Oja, Plastic, Synapses


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.recurrent = nn.Linear(5, 2), nn.Linear(2, 2)
        self.random = np.random.default_rng(0)  # which the step does not use

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, 2)

    def forward(self, x, v):
        v = neuro.euler(lambda v: self.input(x) + self.recurrent(v.tanh()) - v, v, np.sqrt(0.01))
        return recurra.expose("voltage", v).tanh(), v


@pytest.fixture
def traces(monkeypatch):
    calls, trace = [], scanner.trace_step
    monkeypatch.setattr(scanner, "trace_step", lambda *args: calls.append(None) or trace(*args))
    return calls


@pytest.mark.parametrize(
    ("wrap", "inputs"),
    [
        (lambda cell: cell, 5),
        (lambda cell: Plastic(cell, Synapses("recurrent", Oja(0.01))), 5),
        (lambda cell: neuro.ClosedLoop(cell, neuro.PointMass(2)), 1),
    ],
    ids=["alone", "plastic", "closed loop"],
)
def test_a_wrapped_cell_is_traced_once(wrap, inputs, traces):
    layer = Recurrent(wrap(Own()), backend="compiled")
    for _ in range(3):
        layer(torch.randn(4, 3, inputs))
    assert len(traces) == 1


def test_a_sweep_of_lesions_is_traced_once_and_follows_the_layer(traces):
    layer, x = Recurrent(Own(), backend="compiled"), torch.randn(4, 3, 5)
    for unit in range(2):
        outputs, _ = analysis.lesion(layer, x, units=unit)
        assert outputs.any(0).any(0).tolist() == [unit != 0, unit != 1]
    assert len(traces) == 1
    layer.cell = Own()
    torch.testing.assert_close(analysis.lesion(layer, x, units=[])[0], layer(x)[0])
