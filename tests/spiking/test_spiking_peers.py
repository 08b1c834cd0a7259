"""Models from other libraries, ported with their weights, and the benchmark's peers."""

import math

import numpy as np
import pytest
import torch
from rule_checks import assert_same
from torch import nn

from benchmarks.cases import Case, Shape
from benchmarks.peers import prepare
from recurra import Recurrent, Stack
from recurra.spiking import LIF, FastSigmoid

STEPS, BATCH, SIZES = 40, 3, [(5, 11), (11, 7)]


def assert_ported(cells, x, expected, sources, scale=1.0):
    """`sources` are the peer's parameters, and the cells' are those times `scale`."""
    stack = Stack(*(Recurrent(cell, backend="compiled") for cell in cells))
    spikes, _ = stack(x)
    assert 0.02 < expected.mean() < 0.6
    assert torch.equal(spikes, expected)
    seed = torch.randn_like(spikes)
    ours = torch.autograd.grad(spikes, list(stack.parameters()), seed)
    theirs = torch.autograd.grad(expected, sources, seed)
    assert all(gradient.any() for gradient in theirs)
    assert_same([scale * gradient for gradient in ours], theirs, 1e-4)


@pytest.mark.parametrize("surrogate", ["arctan", "fast sigmoid", "their own function"])
def test_two_layers_of_snntorchs_rleaky(surrogate):
    snntorch = pytest.importorskip("snntorch")
    sharp = pytest.importorskip("snntorch.surrogate").fast_sigmoid(25)
    theirs, ours = {
        "arctan": (None, "arctan"),
        "fast sigmoid": (sharp, FastSigmoid(25)),
        "their own function": (sharp, sharp),
    }[surrogate]
    x = expected = 2 * torch.randn(STEPS, BATCH, 5)
    cells, sources = [], []
    for (inputs, units), beta in zip(SIZES, [0.8, 0.5 + torch.rand(7) / 2], strict=True):
        linear = nn.Linear(inputs, units)
        neurons = snntorch.RLeaky(beta, linear_features=units, threshold=0.7, spike_grad=theirs)
        (spikes, voltage), outputs = neurons.reset_mem(), []
        for step in expected:
            spikes, voltage = neurons(linear(step), spikes, voltage)
            outputs.append(spikes)
        expected = torch.stack(outputs)

        tau = -1 / neurons.beta.log()
        cell = LIF(inputs, units, tau=tau, threshold=0.7, detach_reset=True, surrogate=ours)
        with torch.no_grad():
            cell.input.weight.copy_(linear.weight)
            cell.input.bias.copy_(linear.bias + neurons.recurrent.bias)
            cell.recurrent.weight.copy_(neurons.recurrent.weight)
        cells.append(cell)
        sources += [linear.weight, linear.bias, neurons.recurrent.weight]
    assert_ported(cells, x, expected, sources)


@pytest.mark.parametrize(
    ("neuron", "reset"),
    [
        ("Leaky", "subtract"),
        ("Leaky", "zero"),
        ("Leaky", "none"),
        ("Synaptic", "subtract"),
        ("RSynaptic", "subtract"),
    ],
)
def test_snntorchs_other_neurons(neuron, reset):
    snntorch = pytest.importorskip("snntorch")
    synaptic, recurrent = "Synaptic" in neuron, neuron.startswith("R")
    options = {"alpha": 0.6} if synaptic else {}
    options |= {"linear_features": 11} if recurrent else {}
    neurons = getattr(snntorch, neuron)(beta=0.8, reset_mechanism=reset, **options)
    linear, x = nn.Linear(5, 11), 2 * torch.randn(STEPS, BATCH, 5)
    steps = [neurons(linear(step)) for step in x]

    cell = LIF(
        5,
        11,
        recurrent=recurrent,
        tau=-1 / math.log(0.8),
        tau_synapse=-1 / math.log(0.6) if synaptic else None,
        reset=reset,
        detach_reset=True,
    )
    sources = [linear.weight, linear.bias]
    cell.input.load_state_dict(linear.state_dict())
    if recurrent:
        sources.append(neurons.recurrent.weight)
        cell.input.bias.data += neurons.recurrent.bias
        cell.recurrent.weight.data.copy_(neurons.recurrent.weight)
    assert_ported([cell], x, torch.stack([step[0] for step in steps]), sources)
    voltages = Recurrent(cell, backend="reference").record(x)[2]["voltage"]
    torch.testing.assert_close(voltages, torch.stack([step[-1] for step in steps]))


@pytest.mark.parametrize("neuron", ["LIF", "LIFCell"])
def test_norses_feed_forward_lif(neuron):
    norse = pytest.importorskip("norse.torch")
    neurons = getattr(norse, neuron)(norse.LIFParameters(v_th=torch.tensor(0.25), alpha=1.0))
    linear, x = nn.Linear(5, 11), 2 * torch.randn(STEPS, BATCH, 5)
    if neuron == "LIF":
        expected, _ = neurons(linear(x))
    else:
        state, outputs = None, []
        for step in x:
            spikes, state = neurons(linear(step), state)
            outputs.append(spikes)
        expected = torch.stack(outputs)
    taus = {"tau": -1 / math.log(0.9), "tau_synapse": -1 / math.log(0.8)}
    options = {"threshold": 0.25, "reset": "zero", "surrogate": FastSigmoid(1)}
    cell = LIF(5, 11, recurrent=False, **taus, **options)
    cell.input.load_state_dict({name: 0.1 * each for name, each in linear.state_dict().items()})
    assert_ported([cell], x, expected, [linear.weight, linear.bias], 0.1)


def test_two_layers_of_norses_recurrent_lif():
    norse = pytest.importorskip("norse.torch")
    # Some releases of Norse take alpha as 1 whatever is given.
    membrane, synapse = torch.tensor(100.0), torch.tensor(200.0)
    parameters = norse.LIFParameters(synapse, membrane, v_th=torch.tensor(0.25), alpha=1.0)
    x = expected = (torch.rand(STEPS, BATCH, 5) < 0.5).float()
    cells, sources, share = [], [], 0.001 * 100
    for inputs, units in SIZES:
        layer = norse.LIFRecurrent(inputs, units, parameters, autapses=True)
        expected, _ = layer(expected)

        cell = LIF(
            inputs,
            units,
            tau=-1 / math.log(1 - share),
            tau_synapse=-1 / math.log(1 - 0.001 * 200),
            threshold=0.25,
            reset="zero",
            detach_reset=True,
            surrogate=FastSigmoid(1),
            bias=False,
        )
        with torch.no_grad():
            cell.input.weight.copy_(share * layer.input_weights)
            cell.recurrent.weight.copy_(share * layer.recurrent_weights)
        cells.append(cell)
        sources += [layer.input_weights, layer.recurrent_weights]
    assert_ported(cells, x, expected, sources, share)


@pytest.mark.parametrize("peer", ["snntorch", "jax"])
def test_the_benchmarks_peers_have_recurras_loss_and_gradients(peer):
    pytest.importorskip(peer)
    case = Case("spiking", "recurrent LIF", Shape(20, 3, 5, 7))
    (loss, gradients), (their_loss, theirs) = (
        next(iter(prepare(name, case).values()))() for name in ("recurra", peer)
    )
    if peer == "jax":
        theirs = [theirs[name].T for name in ("input.weight", "input.bias", "recurrent.weight")]
    assert loss != 0
    expected = [torch.tensor(np.asarray(each)) for each in (their_loss, *theirs)]
    assert_same([loss, *gradients], expected, 1e-4)
