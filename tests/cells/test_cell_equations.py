import math

import pytest
import torch
from layers.layer_examples import assert_same, randn
from torch import nn

from recurra import Recurrent, cells, expose

INPUTS, UNITS = 3, 5


@pytest.mark.parametrize(
    ("build", "build_stock"),
    [
        (cells.Elman, nn.RNN),
        (lambda *sizes: cells.Elman(*sizes, "relu"), lambda *sizes: nn.RNN(*sizes, 1, "relu")),
        (cells.LSTM, nn.LSTM),
        (lambda *sizes: cells.GRU(*sizes, reset_after=True), nn.GRU),
    ],
)
def test_cells_equal_pytorch(build, build_stock):
    cell, stock = build(INPUTS, UNITS).double(), build_stock(INPUTS, UNITS).double()
    for parameter in cell.parameters():
        nn.init.normal_(parameter, std=0.5)
    bias = cell.recurrent.bias
    weights = {
        "weight_ih_l0": cell.input.weight,
        "weight_hh_l0": cell.recurrent.weight,
        "bias_ih_l0": cell.input.bias,
        "bias_hh_l0": torch.zeros_like(cell.input.bias) if bias is None else bias,
    }
    x = randn(7, 2, INPUTS)
    expected, _ = torch.func.functional_call(stock, weights, x)
    assert_same(Recurrent(cell)(x)[0], expected, [x, *cell.parameters()])


@pytest.mark.parametrize(("reset_after", "candidate"), [(True, [0, 1]), (False, [0, 0])])
def test_the_two_gru_forms(reset_after, candidate):
    cell = cells.GRU(1, 2, reset_after=reset_after).requires_grad_(False)
    for parameter in cell.parameters():
        parameter.zero_()
    cell.input.bias[:4] = torch.tensor([-50, 50, math.log(3), math.log(3)])
    swap = cell.recurrent.weight[4:] if reset_after else cell.candidate.weight
    swap.copy_(1 - torch.eye(2))
    h = torch.tensor([[1.0, 0]])
    kept = 0.75 if reset_after else 0.25
    expected = kept * h + (1 - kept) * torch.tensor(candidate).tanh()
    torch.testing.assert_close(cell(torch.zeros(1, 1), h)[0], expected)


def test_jordan_feeds_back_a_decaying_sum_of_outputs():
    cell = cells.Jordan(1, 1, decay=0.5, nonlinearity="identity", bias=False)
    for parameter in cell.parameters():
        nn.init.ones_(parameter)
    outputs, state = Recurrent(cell)(torch.tensor([1.0, 0, 0]).view(3, 1, 1))
    assert outputs.flatten().tolist() == [1, 1, 1.5]
    assert state.item() == 0.25 * 1 + 0.5 * 1 + 1.5


def test_layer_norm_lstm_ignores_the_scale_of_its_input():
    cell = cells.LSTM(INPUTS, UNITS, layer_norm=True, bias=False)
    layer, x = Recurrent(cell, backend="compiled"), 10 * torch.randn(4, 2, INPUTS)
    torch.testing.assert_close(layer(x)[0], layer(100 * x)[0], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: cells.GRU(INPUTS, UNITS),
        lambda: cells.Jordan(INPUTS, UNITS, 2, output_nonlinearity="sigmoid"),
        lambda: cells.LSTM(INPUTS, UNITS, layer_norm=True),
        lambda: cells.CTRNN(INPUTS, UNITS, "softplus", learn_tau=True, excitatory_fraction=0.6),
    ],
)
def test_gradients_equal_finite_differences(build):
    layer = Recurrent(build().double())
    names, values = zip(*layer.named_parameters(), strict=True)

    def run(x, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), x)[0]

    assert torch.autograd.gradcheck(run, (randn(4, 2, INPUTS), *values), fast_mode=True)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_lstm_starts_with_forget_bias_one_and_orthogonal_gates(layer_norm):
    cell = cells.LSTM(INPUTS, UNITS, layer_norm=layer_norm)
    gates = first_gates(cell)
    torch.testing.assert_close(gates["forget_gate"], torch.ones(UNITS).sigmoid())
    for block in cell.recurrent.weight.chunk(4):
        torch.testing.assert_close(block @ block.T, torch.eye(UNITS))


def first_gates(cell):
    with cells.exposed_values() as values:
        cell(torch.zeros(1, cell.input_size), cell.initial_state(1))
    return {name: value[0] for name, value in values.items()}


def test_chrono_spreads_memory_times_evenly_up_to_the_longest():
    lstm = first_gates(cells.LSTM(1, 200, chrono=100))
    torch.testing.assert_close(lstm["input_gate"], 1 - lstm["forget_gate"])
    for written in (
        lstm["input_gate"],
        first_gates(cells.GRU(1, 200, chrono=100))["update_gate"],
        1 - first_gates(cells.GRU(1, 200, chrono=100, reset_after=True))["update_gate"],
    ):
        times = 1 / written
        assert 1.99 < times.min() < 10
        assert 90 < times.max() < 100.1
        assert 45 < times.mean() < 57


def test_expose_numbers_repeated_names_and_is_silent_otherwise():
    value = torch.ones(1)
    with cells.exposed_values() as values:
        for _ in range(3):
            assert expose("gate", value) is value
    expose("later", value)
    assert list(values) == ["gate", "gate_2", "gate_3"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cells.Elman(3, 0), "hidden_size"),
        (lambda: cells.Elman(3.0, 2), "input_size"),
        (lambda: cells.Elman(3, 2, "tan"), "choose from tanh"),
        (lambda: cells.LSTM(3, 2, chrono=True), "at least 2"),
        (lambda: cells.GRU(3, 2, chrono=10, bias=False), "bias=True"),
        (lambda: cells.Jordan(3, 2, decay=2), "decay"),
        (lambda: cells.CTRNN(3, 2, dt=0), "dt"),
        (lambda: cells.CTRNN(3, 2, dt=10, tau=5), "at least dt"),
        (lambda: cells.CTRNN(3, 2, dt=10, tau=10, learn_tau=True), "above dt"),
        (lambda: cells.CTRNN(3, 2, tau=torch.ones(3)), "one number or 2"),
        (lambda: cells.CTRNN(3, 2, noise=-1), "noise"),
        (lambda: cells.CTRNN(3, 2, mask=torch.ones(2)), "shape"),
        (lambda: cells.CTRNN(3, 2, mask=-torch.ones(2, 2)), "only 0 and 1"),
        (lambda: cells.CTRNN(3, 2, excitatory_fraction=80), "from 0 to 1"),
        (lambda: cells.CTRNN(3, 2, "tanh", excitatory_fraction=0.8), "never negative"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
