import pickle

import pytest
import torch
from layers.layer_examples import INPUTS, UNITS, Conditioned, Decay, assert_same, randn
from torch import nn
from torch.nn.utils import prune

from recurra import Recurrent, Stack, cells


def single():
    return Recurrent(cells.LSTM(INPUTS, UNITS)).double()


def stacked():
    return Stack(nn.Linear(INPUTS, INPUTS), single(), nn.Linear(UNITS, INPUTS), single()).double()


def step_through(step, x, **options):
    state, outputs = None, []
    for frame in x:
        output, state = step(frame, state, **options)
        outputs.append(output)
    return torch.stack(outputs), state


@pytest.mark.parametrize("build", [single, stacked])
def test_steps_equal_the_sequence_with_gradients(build):
    layer, x = build(), randn(4, 2, INPUTS)
    assert_same(step_through(layer.step, x), layer(x), [x, *layer.parameters()])


def test_a_step_has_no_time_axis_in_either_layout():
    output, _ = Recurrent(Decay(), batch_first=True).step(torch.ones(3, 1), torch.ones(3, 1))
    assert output.tolist() == [[1.5]] * 3


@pytest.mark.parametrize("build", [single, stacked])
def test_a_stream_keeps_its_weights_and_takes_any_batch_size(build):
    layer = build()
    inputs = [randn(4, batch_size, INPUTS) for batch_size in (4, 1, 4)]
    expected, stream = [layer(x) for x in inputs], layer.stream()
    for parameter in layer.parameters():
        assert parameter.requires_grad
        nn.init.zeros_(parameter)
    for x, result in zip(inputs, expected, strict=True):
        outputs, state = step_through(stream, x)
        assert_same((outputs, state), result)
        assert not outputs.requires_grad
    assert_same(step_through(pickle.loads(pickle.dumps(stream)).step, inputs[0]), expected[0])


def test_context_in_steps_and_streams():
    layer, x, context = Recurrent(Conditioned().double()), randn(4, 2, INPUTS), randn(2, UNITS)
    expected = layer(x, context=context)
    assert_same(step_through(layer.step, x, context=context), expected, [context])
    stream = layer.stream(context=context)
    context.detach().zero_()
    assert_same(step_through(stream, x), expected)


def test_a_pruned_cell_streams():
    layer, x = single(), randn(3, 1, INPUTS)
    prune.l1_unstructured(layer.cell.recurrent, "weight", 0.5)
    layer.backend = "reference"  # pruning sets an attribute at every step
    assert_same(step_through(layer.stream(), x), layer(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_stream_under_autocast_equals_the_layer(dtype):
    layer = Recurrent(cells.GRU(INPUTS, UNITS), backend="compiled", learn_initial_state=True)
    nn.init.normal_(layer.initial_offsets[0])
    x = torch.randn(4, 2, INPUTS).to(dtype)
    with torch.autocast("cpu"):
        torch.testing.assert_close(step_through(layer.stream(), x), layer(x))
