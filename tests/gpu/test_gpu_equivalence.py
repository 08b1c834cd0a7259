"""The GPU's kernels give the reference loop's numbers."""

import random

import pytest
import torch
from engine import test_numerics as numerics
from engine import test_operations as operations
from engine.test_equivalence import BUILT_IN
from engine_checks import TOLERANCE, Formula, assert_compiles_and_matches, sequence
from random_cells import RandomCell

from recurra import Recurrent, cells
from recurra.engine.cpu.functions import FUNCTIONS as ON_THE_CPU
from recurra.engine.gpu import driver
from recurra.engine.gpu.functions import FUNCTIONS

each_way = pytest.mark.usefixtures("each_way")
CELLS = BUILT_IN | {"lif": cells.LIF, "adaptive lif": cells.AdaptiveLIF}

test_expressions_of_parameters = operations.test_expressions_of_parameters
test_states_of_any_rank_and_type = operations.test_states_of_any_rank_and_type
test_pytorch_s_own_cells = operations.test_pytorch_s_own_cells


@pytest.fixture(autouse=True)
def _short_sequences(monkeypatch):
    """The borrowed tests' default size is slow in the interpreter."""
    monkeypatch.setattr(sequence, "__defaults__", (3, 2, *sequence.__defaults__[2:]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_accurate(card, dtype):
    numerics.test_functions_are_accurate_over_their_whole_range(dtype)


@pytest.mark.parametrize("name", operations.ELEMENTWISE)
def test_operations_on_the_batch(name, monkeypatch):
    if name in ("hard", "sigmoids") and torch.cuda.is_available():
        # PyTorch's CUDA hardswish and hardsigmoid round a sixth to float32, even in float64.
        monkeypatch.setitem(TOLERANCE, torch.float64, 1e-6)
    operations.test_operations_on_the_batch(name)


def test_both_targets_have_every_operation():
    assert FUNCTIONS.keys() == ON_THE_CPU.keys()


@each_way
@pytest.mark.parametrize("name", CELLS)
def test_built_in_cells(name):
    cell = CELLS[name](5, 19)
    assert_compiles_and_matches(cell, sequence(3, 2, 5, torch.float32))
    assert_compiles_and_matches(
        cell, sequence(4, 3, 5, torch.float32), lengths=[2, 3, 0], reverse=True
    )


@each_way
@pytest.mark.parametrize("seed", range(8 if torch.cuda.is_available() else 4))
def test_randomly_composed_cells(seed):
    chance = random.Random(seed)
    cell = RandomCell(chance).double()
    steps, batch_size = chance.randint(1, 4), chance.choice([1, 2, 3])
    x = sequence(steps, batch_size, cell.inputs)
    state = tuple(
        part.double().normal_().requires_grad_() for part in cell.initial_state(batch_size)
    )
    lengths = chance.choice([None, [chance.randint(0, steps) for _ in range(batch_size)]])
    reverse = chance.random() < 0.5
    assert_compiles_and_matches(cell, x, state=state, lengths=lengths, reverse=reverse)


@each_way
def test_attention(monkeypatch):
    monkeypatch.setattr(sequence, "__defaults__", (6, 3, *sequence.__defaults__[2:]))
    operations.test_attention_over_a_context()


@each_way
def test_tokens():
    operations.test_token_inputs((6, 3), False)


@each_way
def test_padding_and_other_rows_never_see_nan():
    cell, x = cells.GRU(5, 6).double(), sequence(4, 3)
    with torch.no_grad():
        x[2:, 0] = torch.nan
    assert_compiles_and_matches(cell, x, lengths=[2, 4, 3])
    outputs, _ = Recurrent(cell, backend="compiled")(x)
    assert outputs[2:, 0].isnan().all()
    assert outputs[:2].isfinite().all()
    assert outputs[:, 1:].isfinite().all()


@each_way
def test_a_maximum_does_not_hide_nan():
    cell = Formula(lambda cell, x, h: h + x.amax(1, keepdim=True) - x.amin(1, keepdim=True))
    x = torch.tensor([[[1, torch.nan, 3, 2, 0], [1, 5, 3, 2, -1]]])
    outputs, _ = Recurrent(cell, backend="compiled")(x)
    assert outputs[0, 0].isnan().all()
    torch.testing.assert_close(outputs[0, 1], torch.full((19,), 6.1))


@each_way
@pytest.mark.parametrize("lengths", [None, [7, 2], [0, 0]])
def test_time_cut_into_blocks(lengths, monkeypatch):
    monkeypatch.setattr(driver, "BLOCK_BYTES", 5000)
    state = cells.LSTM(5, 6).initial_state(2)
    state = type(state)(*(part.double().normal_().requires_grad_() for part in state))
    assert_compiles_and_matches(
        cells.LSTM(5, 6).double(), sequence(7, 2), state=state, lengths=lengths
    )


@pytest.mark.parametrize("units", [1, 2, 64, 128, 200])
def test_sizes_around_the_chip(units):
    assert_compiles_and_matches(cells.LSTM(3, units), sequence(3, 2, 3, torch.float32))


def test_a_matrix_that_is_only_partly_in_registers():
    assert_compiles_and_matches(cells.Elman(3, 250), sequence(3, 2, 3, torch.float32))


def test_trained_weights_behind_a_result_with_no_gradient():
    cell = Formula(lambda cell, x, h: (cell.drive(x, h) > 0).to(h.dtype)).double()
    assert_compiles_and_matches(cell, sequence(3, 2))


def test_a_row_too_large_for_one_program():
    def step(cell, x, h):
        z = cell.drive(x, h).tanh()
        return (
            (z[:, :, None] * h[:, None, :]).sin().sum(1) + (z[:, None] * z[..., None]).amax(2)
        ) / 70

    assert_compiles_and_matches(Formula(step, units=70).double(), sequence(2, 2))
