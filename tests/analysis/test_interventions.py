"""Lesions and perturbations, against networks rewired by hand and runs cut into pieces."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from recurra import Bidirectional, Recurrent, Stack, cells
from recurra.analysis import lesion, perturb
from recurra.engine import tree
from recurra.neuro import ClosedLoop, TwoLinkArm
from recurra.neuro.plasticity import Oja, Plastic, Synapses

STEPS, ROWS, INPUTS, UNITS = 9, 4, 3, 6
GONE, KEPT = [1, 4], [0, 2, 3, 5]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return 2 * torch.randn(STEPS, ROWS, INPUTS, dtype=torch.float64)


def compiled(cell, **options):
    return Recurrent(cell.double(), backend="compiled", **options)


class WithReadout(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.readout = nn.Linear(INPUTS + UNITS, UNITS), nn.Linear(UNITS, 2)

    def initial_state(self, batch_size, context):
        return context

    def forward(self, x, h, context):
        h = self.mix(torch.cat([x, h], 1)).sigmoid()
        return self.readout(h), h


@pytest.mark.parametrize(
    "make",
    [
        lambda: cells.GRU(INPUTS, UNITS),
        lambda: cells.LSTM(INPUTS, UNITS),
        lambda: cells.CTRNN(INPUTS, UNITS, "sigmoid", excitatory_fraction=0.5),
        lambda: cells.AdaptiveLIF(INPUTS, UNITS, tau_synapse=3.0, refractory=2.0, threshold=0.3),
    ],
    ids=["gru", "lstm", "sigmoid rates", "spiking"],
)
def test_a_lasting_lesion_equals_cutting_the_units_synapses(make, x):
    layer = compiled(make())
    cut = Recurrent(copy.deepcopy(layer.cell), backend="reference")
    for weight in cut.parameters():
        if weight.ndim == 2 and weight.shape[1] == UNITS:
            weight.detach()[:, GONE] = 0
    intact = layer(x)[0]
    outputs, _ = lesion(layer, x, units=GONE)
    assert not outputs[..., GONE].any()
    assert_close(outputs[..., KEPT], cut(x)[0][..., KEPT])
    assert not torch.equal(outputs[..., KEPT], intact[..., KEPT])
    assert torch.equal(layer(x)[0], intact)


def test_a_readout_inside_the_cell_does_not_hear_lesioned_units(x):
    layer, context = compiled(WithReadout()), torch.rand(ROWS, UNITS, dtype=torch.float64)
    cut = Recurrent(copy.deepcopy(layer.cell), backend="reference")
    cut.cell.mix.weight.detach()[:, [INPUTS + unit for unit in GONE]] = 0
    cut.cell.readout.weight.detach()[:, GONE] = 0
    outputs, state = lesion(layer, x, units=GONE, context=context)
    assert_close(outputs, cut(x, context=context)[0])
    assert_close(state[:, GONE], context[:, GONE])


def test_erasing_every_unit_restarts_each_row_at_its_own_time(x):
    layer = compiled(cells.LSTM(INPUTS, UNITS), learn_initial_state=True)
    for offset in layer.initial_offsets:
        nn.init.normal_(offset)
    when = torch.arange(STEPS)[:, None] == torch.arange(ROWS) + 2
    outputs, state = lesion(layer, x, steps=when)
    layer.backend = "reference"
    restarted, final = layer(x, resets=when.roll(1, 0))
    assert_close(outputs, restarted * ~when[..., None])
    assert_close(state, final)


def test_a_sweep_of_lesions_in_one_batch_equals_each_alone(x):
    layer = Recurrent(cells.GRU(INPUTS, UNITS).double(), batch_first=True, backend="reference")
    one = x[None, :, 0]
    swept, _ = lesion(layer, one.expand(UNITS, -1, -1), units=torch.eye(UNITS) > 0, steps=[2, -4])
    alone = [lesion(layer, one, units=unit, steps=slice(2, 6, 3))[0] for unit in range(UNITS)]
    assert_close(swept, torch.cat(alone))


def test_a_part_of_a_stack_is_changed_and_the_rest_follows(x):
    both = Bidirectional(cells.GRU(5, UNITS), cells.GRU(5, UNITS), backend="reference")
    top = Recurrent(cells.Elman(2 * UNITS, 2), backend="reference")
    stack, lengths = Stack(nn.Linear(INPUTS, 5), both, top).double(), [9, 4, 0, 7]
    below = stack[0](x)
    halves = (
        both.forward_layer(below, lengths=lengths)[0],
        lesion(both.backward_layer, below, steps=3, lengths=lengths)[0],
    )
    assert_close(halves[1][:3, 0], both.backward_layer(below[:3])[0][:, 0])
    outputs, _ = lesion(stack, x, steps=3, part="1.backward", lengths=lengths)
    assert_close(outputs, top(torch.cat(halves, -1), lengths=lengths)[0])
    with pytest.raises(ValueError, match=r"one of \['1.forward', '1.backward', '2'\], got None"):
        lesion(stack, x)


@pytest.mark.parametrize(
    ("make", "variable", "place"), [(cells.LSTM, "cell", 1), (cells.LIF, "voltage", 0)]
)
def test_a_perturbation_equals_stopping_to_push_the_state(make, variable, place, x):
    layer = compiled(make(INPUTS, UNITS))
    amount = torch.randn(UNITS, dtype=torch.float64, requires_grad=True)
    outputs, _ = perturb(layer, x, amount, units=GONE, steps=4, variable=variable)
    layer.backend = "reference"
    before, state = layer(x[:4])
    values, structure = tree.flatten(state)
    values[place] = values[place] + amount * torch.isin(torch.arange(UNITS), torch.tensor(GONE))
    expected = torch.cat([before, layer(x[4:], tree.unflatten(structure, values))[0]])
    assert_close(outputs, expected)
    wanted = [amount, layer.cell.input.weight]
    assert_close(*(torch.autograd.grad(each.sum(), wanted) for each in (outputs, expected)))


def test_a_sequence_of_pushes_is_laid_out_like_the_input(x):
    cell, noise = cells.Elman(INPUTS, UNITS).double(), torch.randn(STEPS, ROWS, UNITS).double()
    h, expected = cell.initial_state(ROWS), []
    for step in range(STEPS):
        expected.append(h := cell(x[step], h + noise[step])[1])
    layer = Recurrent(cell, batch_first=True, backend="reference")
    outputs, _ = perturb(layer, x.transpose(0, 1), noise.transpose(0, 1))
    assert_close(outputs, torch.stack(expected, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": [6]}, "there are 6 units, so none has the index 6"),
        ({"steps": -10}, "there are 9 steps"),
        ({"steps": [0.5]}, "steps must be indices"),
        ({"units": torch.ones(5, dtype=torch.bool)}, r"booleans of shape \(6,\) or \(4, 6\)"),
        ({"variable": "voltage"}, r"\['hidden', 'cell'\]"),
        ({"part": 1}, "left out for a single cell"),
        ({"amount": torch.ones(2)}, "amount must have a shape"),
    ],
)
def test_a_bad_choice_is_named(options, message, x):
    with pytest.raises(ValueError, match=message):
        perturb(compiled(cells.LSTM(INPUTS, UNITS)), x, **{"amount": 1.0} | options)


def test_a_plant_does_not_hear_its_controllers_lesioned_units(x):
    readout = nn.Linear(UNITS, 2)
    layer = compiled(
        ClosedLoop(cells.GRU(INPUTS + 4, UNITS), TwoLinkArm(), readout=readout, delay=2)
    )
    outputs, _ = lesion(layer, x, units=GONE)
    layer.backend = "reference"
    for weight in layer.parameters():
        if weight.ndim == 2 and weight.shape[1] == UNITS:
            weight.detach()[:, GONE] = 0
    assert_close(outputs, layer(x)[0])


def test_the_rest_of_a_plastic_network_learns_as_if_lesioned_units_were_absent(x):
    plastic = Plastic(cells.Elman(INPUTS, UNITS), Synapses("recurrent", Oja(0.05)))
    layer = compiled(plastic)
    outputs, state = lesion(layer, x, units=GONE)
    small = cells.Elman(INPUTS, len(KEPT)).double()
    inner = next(part for part in plastic.modules() if isinstance(part, cells.Elman))
    weights = {name: value[KEPT] for name, value in inner.state_dict().items()}
    small.load_state_dict(weights | {"recurrent.weight": weights["recurrent.weight"][:, KEPT]})
    alone = Plastic(small, Synapses("recurrent", Oja(0.05)))
    expected, final = Recurrent(alone, backend="reference")(x)
    assert_close(outputs[..., KEPT], expected)
    learned = plastic.weights(state)["recurrent"][:, KEPT][..., KEPT]
    assert_close(learned, alone.weights(final)["recurrent"])
