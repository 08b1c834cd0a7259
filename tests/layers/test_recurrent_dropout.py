import pytest
import torch
from layers.layer_examples import INPUTS, UNITS, Decay, MinimalGated, assert_same, randn
from torch import nn
from torch.nn import functional

from recurra import Recurrent, cells


class Stock(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.inner = kind(INPUTS, UNITS)

    def initial_state(self, batch_size):
        zeros = torch.zeros(batch_size, UNITS)
        return (zeros, zeros) if isinstance(self.inner, nn.LSTMCell) else zeros

    def forward(self, x, state):
        state = self.inner(x, state)
        return state[0] if isinstance(state, tuple) else state, state


class WithReadout(nn.Module):
    """Uses bare operators, and reads the new state out."""

    def __init__(self):
        super().__init__()
        self.input, self.readout = nn.Linear(INPUTS, UNITS), nn.Linear(UNITS, 2)
        self.left = nn.Parameter(torch.randn(UNITS, 2))
        self.right = nn.Parameter(torch.randn(UNITS, UNITS - 2))

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, UNITS)

    def forward(self, x, h):
        drive = torch.addmm(self.input(x), h[:, :2].tanh(), self.left.T)
        h = 0.8 * h + 0.2 * (drive + h.tanh()[:, 2:] @ self.right.T)
        return self.readout(h), h


# Each cell, with the weights that multiply its state and the state's columns among their last.
CELLS = {
    "lstm": (lambda: cells.LSTM(INPUTS, UNITS), ["recurrent.weight"]),
    "gru": (lambda: cells.GRU(INPUTS, UNITS), ["recurrent.weight", "candidate.weight"]),
    "ctrnn": (lambda: cells.CTRNN(INPUTS, UNITS, "softplus"), ["weight"]),
    "concatenated": (MinimalGated, ["gate.weight", "candidate.weight"]),
    "LSTMCell": (lambda: Stock(nn.LSTMCell), ["inner.weight_hh"]),
    "GRUCell": (lambda: Stock(nn.GRUCell), ["inner.weight_hh"]),
    "RNNCell": (lambda: Stock(nn.RNNCell), ["inner.weight_hh"]),
    "operators": (WithReadout, ["left", "right"]),
}


@pytest.mark.parametrize("name", CELLS)
def test_dropout_equals_masking_columns_of_the_recurrent_weights_for_a_whole_sequence(name):
    build, weight_names = CELLS[name]
    cell, x = build().double(), randn(6, 3, INPUTS)
    torch.manual_seed(1)
    outputs, _ = Recurrent(cell, recurrent_dropout=0.5)(x)
    torch.manual_seed(1)
    masks = functional.dropout(torch.ones(3, UNITS, dtype=torch.float64), 0.5)
    assert len(masks.unique(dim=0)) > 1

    plain, rows = Recurrent(cell, backend="reference"), []
    for row, mask in enumerate(masks):
        columns = {"left": mask[:2], "right": mask[2:]}
        weights = {}
        for key in weight_names:
            weight, scale = cell.get_parameter(key), columns.get(key, mask)
            scale = functional.pad(scale, (weight.shape[1] - len(scale), 0), value=1)
            weights[f"cell.{key}"] = weight * scale
        rows.append(torch.func.functional_call(plain, weights, x[:, row : row + 1])[0])
    assert_same(outputs, torch.cat(rows, 1), [x, *cell.parameters()])


def test_no_dropout_in_eval():
    cell, x = cells.LSTM(INPUTS, UNITS).double(), randn(6, 3, INPUTS)
    assert_same(Recurrent(cell, recurrent_dropout=0.5).eval()(x), Recurrent(cell)(x))


def test_dropout_goes_with_lengths_resets_and_recording():
    layer = Recurrent(MinimalGated().double(), recurrent_dropout=0.5)
    x, resets = randn(3, 2, INPUTS).repeat(2, 1, 1), torch.zeros(6, 2)
    resets[3] = 1
    outputs, _, traces = layer.record(x, lengths=[6, 5], resets=resets)
    assert_same(outputs[3:5], outputs[:2])
    assert_same(traces["gate"][3:5], traces["gate"][:2])


def test_a_cell_with_no_recurrent_product_is_refused():
    with pytest.raises(ValueError, match="Decay has no such product"):
        Recurrent(Decay(), recurrent_dropout=0.5)(torch.ones(2, 2, 1))
