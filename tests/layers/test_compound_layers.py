import pytest
import torch
from layers.layer_examples import INPUTS, UNITS, Conditioned, Decay, assert_same, randn, row_by_row
from torch import nn

from recurra import Bidirectional, Recurrent, Stack, cells


def lstm():
    return cells.LSTM(INPUTS, UNITS).double()


def test_bidirectional_puts_forward_features_first():
    first, second, x, lengths = lstm(), lstm(), randn(6, 4, INPUTS), [2, 6, 0, 5]
    layer = Bidirectional(first, second)
    forward, forward_state = row_by_row(first, x, lengths)
    backward, backward_state = row_by_row(second, x, lengths, reverse=True)
    expected = torch.cat([forward, backward], -1), (forward_state, backward_state)
    assert_same(layer(x, lengths=lengths), expected, [x, *layer.parameters()])


@pytest.mark.parametrize("batch_first", [False, True])
def test_bidirectional_resets_part_episodes_in_both_directions(batch_first):
    layer = Bidirectional(Decay(), Decay(), batch_first=batch_first)
    shape = (1, 5) if batch_first else (5, 1)
    x = torch.tensor([1.0, 2, 4, 8, torch.nan]).view(*shape, 1)
    resets = torch.tensor([0, 0, 1, 0, 1]).view(shape)  # the last lies in the padding
    state = torch.full((1, 1), 2.0), torch.full((1, 1), 4.0)
    outputs, _ = layer(x, state, lengths=[4], resets=resets)
    assert outputs.reshape(5, 2).T.tolist() == [[2, 3, 4, 10, 0], [2, 2, 9, 10, 0]]


class Normalise(nn.Module):
    """NaN at zero, so that masking the padding would not be enough."""

    def forward(self, x):
        return x / x.norm(dim=-1, keepdim=True)


@pytest.mark.parametrize("batch_first", [False, True])
def test_stack_padding_stays_zero_and_touches_no_gradient(batch_first):
    before, after = nn.Linear(2, INPUTS).double(), nn.Linear(UNITS, 4).double()
    cell, x, lengths = lstm(), randn(6, 3, 2), [6, 0, 4]
    stack = Stack(before, Recurrent(cell, batch_first=batch_first), Normalise(), after)
    valid = (torch.arange(6)[:, None] < torch.tensor(lengths))[..., None]
    padded = x.masked_fill(~valid, torch.nan)
    outputs, state = stack(padded.transpose(0, int(batch_first)), lengths=lengths)

    hidden, expected_state = row_by_row(cell, before(x), lengths)
    expected = after(Normalise()(hidden + ~valid)) * valid
    actual = outputs.transpose(0, int(batch_first)), state
    assert_same(actual, (expected, expected_state), [x, *stack.parameters()])


def test_stack_never_looks_up_padding_tokens():
    stack = Stack(nn.Embedding(3, 1), Recurrent(Decay()))
    outputs, _ = stack(torch.tensor([[2], [-1]]), lengths=[1])
    assert outputs.flatten().tolist() == [stack[0].weight[2].item(), 0]


def test_stack_in_chunks_with_a_context_for_one_layer():
    first, second = lstm(), Conditioned(UNITS).double()
    stack = Stack(Recurrent(first), nn.Tanh(), Recurrent(second))
    x, context = randn(5, 2, INPUTS), randn(2, UNITS)
    start, state = stack(x[:2], context=context)
    rest, state = stack(x[2:], state, context=context)
    hidden, first_state = row_by_row(first, x)
    outputs, second_state = row_by_row(second, hidden.tanh(), context=context)
    expected = outputs, (first_state, second_state)
    assert_same((torch.cat([start, rest]), state), expected, [x, context, *stack.parameters()])


def test_stack_drops_between_layers_and_only_in_training():
    x = torch.ones(1, 400, 1)
    stack = Stack(Recurrent(Decay()), Recurrent(Decay()), dropout=0.5)
    outputs, (first, second) = stack(x)
    assert outputs.unique().tolist() == [0, 2]
    assert first.unique().tolist() == [1]
    assert torch.equal(outputs[0], second)
    assert torch.equal(stack.eval()(x)[0], x)


def test_recorded_names_say_where_they_come_from():
    both, x = Bidirectional(lstm(), lstm()), randn(4, 2, INPUTS)
    outputs, _, traces = Stack(nn.Identity(), both).record(x)
    expected = traces["1.backward.output_gate"] * traces["1.backward.cell"].tanh()
    assert_same(outputs[..., UNITS:], expected)
    assert len(traces) == 10


@pytest.mark.parametrize("lengths", [None, [4, 1]])
def test_a_module_may_follow_one_number_a_step(lengths):
    layer, readout = Recurrent(cells.GRU(3, 5), batch_first=True), nn.Linear(5, 1)
    x = torch.randn(2, 4, 3)
    outputs, _ = Stack(layer, readout, nn.Flatten(0), nn.Tanh())(x, lengths=lengths)
    expected, _ = Stack(layer, readout)(x, lengths=lengths)
    torch.testing.assert_close(outputs, expected[..., 0].tanh())
