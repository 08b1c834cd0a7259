"""Built-in and randomly composed cells give the reference loop's numbers."""

import random

import pytest
import torch
from engine_checks import Formula, assert_compiles_and_matches, sequence
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cells import RandomCell

from recurra import Recurrent, cells

BUILT_IN = {
    "tanh": cells.Elman,
    "relu": lambda *sizes: cells.Elman(*sizes, nonlinearity="relu"),
    "lstm": cells.LSTM,
    "layer-norm lstm": lambda *sizes: cells.LSTM(*sizes, layer_norm=True),
    "gru": cells.GRU,
    "reset-after gru": lambda *sizes: cells.GRU(*sizes, reset_after=True),
    "jordan": lambda *sizes: cells.Jordan(*sizes, output_size=3),
    "ctrnn": lambda *sizes: cells.CTRNN(*sizes, noise=0.1, excitatory_fraction=0.8),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_cells_at_odd_sizes(name, dtype):
    cell = BUILT_IN[name](5, 37).to(dtype)
    assert_compiles_and_matches(cell, sequence(23, 11, 5, dtype))
    # Long and uneven enough for several blocks, and for groups that differ going backward.
    lengths = [3, 40, 0, 5, 17, 1, 2]
    assert_compiles_and_matches(cell, sequence(40, 7, 5, dtype), lengths=lengths, reverse=True)


@pytest.mark.parametrize(("inputs", "units"), [(1, 1), (1, 2), (16, 64), (130, 67), (3, 301)])
@pytest.mark.parametrize("batch_size", [1, 2, 101])
def test_sizes_around_the_vector_tile_and_cache(inputs, units, batch_size):
    cell = cells.LSTM(inputs, units)
    assert_compiles_and_matches(cell, sequence(5, batch_size, inputs, torch.float32))


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(0, 70), min_size=1, max_size=130),
    reverse=st.booleans(),
    threads=st.integers(1, 5),
)
def test_any_lengths_on_any_number_of_threads(lengths, reverse, threads):
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        x = sequence(max(lengths) + 1, len(lengths))
        assert_compiles_and_matches(cells.GRU(5, 37).double(), x, lengths=lengths, reverse=reverse)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("seed", range(40))
def test_randomly_composed_cells(seed):
    chance = random.Random(seed)
    dtype = torch.float64 if seed % 4 else torch.float32
    cell = RandomCell(chance).to(dtype)
    steps, batch_size = chance.randint(1, 9), chance.choice([1, 2, 7, 11, 13, 60])
    x = sequence(steps, batch_size, cell.inputs, dtype)
    state = tuple(
        part.to(dtype).normal_().requires_grad_() for part in cell.initial_state(batch_size)
    )
    lengths = chance.choice([None, [chance.randint(0, steps) for _ in range(batch_size)]])
    assert_compiles_and_matches(
        cell, x, state=state, lengths=lengths, reverse=chance.random() < 0.5
    )


def test_gradients_equal_finite_differences():
    layer = Recurrent(cells.LSTM(2, 3, layer_norm=True).double(), backend="compiled")
    assert torch.autograd.gradcheck(lambda x: layer(x)[0], sequence(4, 5, 2))


@pytest.mark.parametrize("frozen", ["input", "recurrent"])
def test_a_frozen_parameter_gets_no_gradient(frozen):
    cell = cells.GRU(5, 19).double()
    next(module for name, module in cell.named_children() if frozen in name).requires_grad_(False)
    assert_compiles_and_matches(cell, sequence().detach())


def test_inputs_and_gradients_with_any_strides():
    cell = Formula(lambda cell, x, h: cell.drive(x, h).tanh()).double()
    whole = sequence(12, 6, 10)
    for x in (whole[::2, 1::2, ::2], whole[..., 3:8], whole[:1, :, :5].expand(4, 6, 5)):
        assert_compiles_and_matches(cell, x, state=torch.randn(19, x.shape[1]).double().t())
    for loss in (
        torch.sum,
        lambda y: y.transpose(0, 2).mean(1).square().sum(),
        lambda y: y.sgn().sum(),
    ):
        found, expected = (
            torch.autograd.grad(loss(Recurrent(cell, backend=backend)(whole[..., :5])[0]), whole)
            for backend in ("compiled", "reference")
        )
        torch.testing.assert_close(found, expected)
