import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers.layer_examples import (
    INPUTS,
    UNITS,
    Conditioned,
    Decay,
    MinimalGated,
    assert_same,
    randn,
    row_by_row,
)
from torch import nn

from recurra import Recurrent, cells

NAN = float("nan")


def column(*values):
    return torch.tensor(values).view(-1, 1, 1)


@pytest.fixture
def lstm():
    return Recurrent(cells.LSTM(INPUTS, UNITS).double())


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=1, max_size=7),
    ragged=st.booleans(),
    resetting=st.booleans(),
    reverse=st.booleans(),
    batch_first=st.booleans(),
)
def test_any_mix_of_options_equals_each_row_alone(lengths, ragged, resetting, reverse, batch_first):
    torch.manual_seed(0)
    cell, x = cells.LSTM(INPUTS, UNITS).double(), randn(6, len(lengths), INPUTS)
    resets = torch.rand(x.shape[:2]) < 0.3 if resetting else None
    lengths = lengths if ragged else None

    def laid_out(tensor):
        return tensor.transpose(0, 1) if batch_first and tensor is not None else tensor

    layer = Recurrent(cell, reverse=reverse, batch_first=batch_first)
    outputs, state = layer(laid_out(x), lengths=lengths, resets=laid_out(resets))
    expected = row_by_row(cell, x, lengths, resets, reverse)
    assert_same((laid_out(outputs), state), expected, [x, *cell.parameters()])


@pytest.mark.parametrize(
    ("reverse", "outputs", "gradient"),
    [(False, [1, 2.5, 0, 0], [1.5, 1, 0, 0]), (True, [2, 2, 0, 0], [1, 1.5, 0, 0])],
)
def test_nan_in_padding_reaches_nothing(reverse, outputs, gradient):
    x = column(1, 2, NAN, NAN).requires_grad_()
    result, _ = Recurrent(Decay(), reverse=reverse)(x, lengths=[2])
    result.sum().backward()
    assert result.flatten().tolist() == outputs
    assert x.grad.flatten().tolist() == gradient


def test_an_empty_row_keeps_its_state():
    state = torch.tensor([[4.0], [7.0]])
    outputs, final = Recurrent(Decay())(torch.ones(2, 2, 1), state, lengths=[2, 0])
    assert outputs.squeeze(2).tolist() == [[3, 0], [2.5, 0]]
    assert final.tolist() == [[2.5], [7]]


@pytest.mark.parametrize("shape", [(0, 2), (4, 0)])
def test_no_steps_or_no_rows(lstm, shape):
    outputs, state = lstm(randn(*shape, INPUTS))
    assert outputs.shape == (*shape, UNITS)
    assert state.cell.shape == (shape[1], UNITS)


def test_resets_equal_two_runs_and_forget_a_given_state(lstm):
    x, state = randn(4, 1, INPUTS), (randn(1, UNITS), randn(1, UNITS))
    (first, _), (second, final) = lstm(x[:2], state), lstm(x[2:])
    actual = lstm(x, state, resets=torch.tensor([[0], [0], [1], [0]]))
    assert_same(actual, (torch.cat([first, second]), final), [x, *state, *lstm.parameters()])


def test_a_reset_clears_nan():
    resets = torch.tensor([[False], [True]])
    assert Recurrent(Decay())(column(NAN, 2.0), resets=resets)[1].item() == 2


def test_chunks_equal_one_run_at_any_batch_size(lstm):
    for batch_size in (4, 3, 1):
        x = randn(5, batch_size, INPUTS)
        first, state = lstm(x[:2])
        second, state = lstm(x[2:], state)
        assert_same((torch.cat([first, second]), state), lstm(x), [x, *lstm.parameters()])


def test_context_reaches_both_methods_and_gets_gradients():
    cell, x, context = Conditioned().double(), randn(6, 4, INPUTS), randn(4, UNITS)
    options = {"lengths": [3, 6, 0, 5], "resets": torch.rand(6, 4) < 0.3, "context": context}
    expected = row_by_row(cell, x, **options)
    assert_same(Recurrent(cell)(x, **options), expected, [x, context, *cell.parameters()])


def test_tuples_in_and_out():
    class Leaky(Decay):
        def forward(self, x, h):
            value, leak_rate = x
            h = h + leak_rate[:, None] * (value - h)
            return (h, -h), h

    x = torch.ones(1, 2, 1), torch.tensor([[0.5, 0.25]])
    (plus, minus), _ = Recurrent(Leaky(), batch_first=True)(x)
    assert plus.tolist() == (-minus).tolist() == [[[0.5], [0.625]]]


def test_tokens_start_in_the_float_type_of_the_parameters():
    class Embedded(MinimalGated):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(7, INPUTS)

        def forward(self, token, h):
            return super().forward(self.embedding(token), h)

    cell, tokens, lengths = Embedded().double(), torch.randint(7, (4, 2)), [4, 2]
    tokens[2:, 1] = -100
    actual = Recurrent(cell)(tokens, lengths=lengths)
    assert_same(actual, row_by_row(cell, tokens, lengths), cell.parameters())


def test_learned_initial_state_is_the_start_and_the_target_of_resets():
    layer = Recurrent(Decay(), learn_initial_state=True)
    (offset,) = layer.parameters()
    nn.init.constant_(offset, 8)
    outputs, _ = layer(column(0.0, 0, 0), resets=torch.tensor([[0], [0], [1]]))
    outputs.sum().backward()
    assert outputs.flatten().tolist() == [4, 2, 4]
    assert offset.grad.item() == 0.5 + 0.25 + 0.5


def test_recorded_gates_satisfy_the_equations_and_are_differentiable(lstm):
    x = randn(6, 2, INPUTS)
    outputs, state, traces = lstm.record(x, lengths=[6, 4])
    assert_same((outputs, state), lstm(x, lengths=[6, 4]))
    c = traces["cell"]
    previous = torch.cat([torch.zeros_like(c[:1]), c[:-1]])
    written = traces["input_gate"] * traces["candidate"]
    assert_same(c, traces["forget_gate"] * previous + written, [x, *lstm.parameters()])
    assert_same(outputs, traces["output_gate"] * c.tanh(), [x, *lstm.parameters()])


def test_recording_is_laid_out_like_the_outputs_and_may_be_empty():
    layer = Recurrent(MinimalGated(), batch_first=True)
    assert layer.record(torch.randn(2, 6, INPUTS))[2]["gate"].shape == (2, 6, UNITS)
    assert Recurrent(Decay()).record(column(1.0))[2] == {}


def test_double_backward_vmap_and_jvp():
    layer, x = Recurrent(MinimalGated().double()), randn(3, 2, INPUTS)

    def run(x):
        return layer(x, lengths=[3, 2])[0]

    assert torch.autograd.gradgradcheck(run, x, fast_mode=True)

    samples, gradient = randn(4, 3, 2, INPUTS), torch.func.grad(lambda x: run(x).square().sum())
    looped = [torch.autograd.grad(run(sample).square().sum(), sample)[0] for sample in samples]
    assert_same(torch.func.vmap(gradient)(samples), torch.stack(looped))

    direction = torch.randn_like(x)
    difference = (run(x + 1e-6 * direction) - run(x - 1e-6 * direction)) / 2e-6
    torch.testing.assert_close(torch.func.jvp(run, (x,), (direction,))[1], difference)


def test_torch_compile_does_not_unroll_time(lstm):
    def operations_compiled(steps):
        sizes = []

        def backend(graph, _):
            sizes.append(len(graph.graph.nodes))
            return graph

        def model(x):
            return lstm(x.sin())[0].cos()

        torch.compiler.reset()
        x = randn(steps, 2, INPUTS)
        assert_same(torch.compile(model, backend=backend)(x), model(x), [x])
        return sum(sizes)

    assert 0 < operations_compiled(5) == operations_compiled(500)


def test_autocast_leaves_the_recurrence_in_the_type_of_the_parameters():
    layer, x = Recurrent(MinimalGated()), torch.randn(4, 2, INPUTS).bfloat16()
    with torch.autocast("cpu"):
        actual = layer(x)
    assert_same(actual, layer(x.float()))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_runs_on_its_own_weights(lstm, clone):
    x = randn(4, 2, INPUTS)
    expected, duplicate = lstm(x), clone(lstm)
    nn.init.zeros_(lstm.cell.input.weight)
    assert_same(duplicate(x), expected)
