"""Claims of the moving guides that neither their examples nor test_spiking_peers.py check."""

import numpy as np
import pytest
import torch
from torch import nn

from recurra import Bidirectional, CompileError, EchoStateNetwork, Recurrent, Stack, cells, spiking


def test_a_stack_of_bidirectional_layers_is_torchs_gru():
    theirs, x = nn.GRU(3, 5, num_layers=2, bidirectional=True), torch.randn(7, 2, 3)

    def ported(inputs, suffix):
        cell = cells.GRU(inputs, 5, reset_after=True)
        for name, parameter in cell.named_parameters():
            part, kind = name.split(".")
            side = {"input": "ih", "recurrent": "hh"}[part]
            parameter.data.copy_(getattr(theirs, f"{kind}_{side}_{suffix}"))
        return cell

    directions = [(ported(n, f"l{k}"), ported(n, f"l{k}_reverse")) for k, n in enumerate((3, 10))]
    outputs, states = Stack(*(Bidirectional(*both, backend="reference") for both in directions))(x)
    torch.testing.assert_close((outputs, torch.stack([*states[0], *states[1]])), theirs(x))


def test_snntorchs_own_neuron_does_not_compile():
    snntorch = pytest.importorskip("snntorch")

    class Wrapped(snntorch.Leaky):
        def initial_state(self, batch_size):
            return torch.zeros(batch_size, 3)

    with pytest.raises(CompileError):
        Recurrent(Wrapped(0.9), backend="compiled")(torch.randn(5, 2, 3))


def test_rate_encoding_has_snntorchs_chances():
    spikegen = pytest.importorskip("snntorch.spikegen")
    values = torch.tensor([[0.0, 0.1, 0.6, 1.0]])
    ours, theirs = spiking.rate_encode(values, 20_000), spikegen.rate(values, 20_000)
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.03, rtol=0)


def test_ridge_warmup_resuming_and_free_runs_are_reservoirpys():
    nodes = pytest.importorskip("reservoirpy.nodes")
    wave = np.sin(np.arange(400) / 4)[:, None] ** 3
    X, y = wave[:-1], wave[1:]
    esn = EchoStateNetwork(30, leak_rate=0.5, ridge=1e-3).fit(X[:300], y[:300], warmup=20)
    cell = esn.reservoir_
    weights = {"W": cell.weight, "Win": cell.input_weight, "bias": cell.bias}
    reservoir = nodes.Reservoir(lr=0.5, **{name: each.numpy() for name, each in weights.items()})
    readout = nodes.Ridge(1e-3)
    model = (reservoir >> readout).fit(X[:300], y[:300], warmup=20)

    def assert_equal(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)

    assert_equal(esn.coef_.T, readout.Wout)
    assert_equal(esn.intercept_, readout.bias)
    outputs = model.run(X[300:])
    assert_equal(esn.predict(X[300:], resume=True), outputs)
    fed_back = [outputs[-1]]
    for _ in range(10):
        fed_back.append(model.step(fed_back[-1]))
    assert_equal(esn.generate(10), fed_back[1:])
    assert_equal(esn.transform(X[:9], resume=True), reservoir.run(X[:9]))
    model.reset()
    assert_equal(esn.reset().predict(X[:9], resume=True), model.run(X[:9]))
