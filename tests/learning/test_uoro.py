"""UORO's estimates are noisy, and their mean is the exact gradient."""

import pytest
import torch
from engine_checks import Formula
from rule_checks import (
    CELLS,
    INPUTS,
    UNITS,
    Readout,
    assert_same,
    by_autograd,
    by_rule,
    data,
    layer_of,
)

from recurra import Recurrent, Stack, cells
from recurra.learning import UORO


def error_of_mean(layer, readout, x, targets, estimates, cuts=(), resets=None):
    """Each row of a batch makes an estimate of its own."""
    expected = by_autograd(layer, readout, x, targets, resets=resets)
    x, targets = x.expand(-1, estimates, -1), targets.expand(-1, estimates, -1)
    resets = None if resets is None else resets.expand(-1, estimates)
    found = by_rule(UORO(), layer, readout, x, targets, cuts, resets=resets)
    torch.testing.assert_close(found[0] / estimates, expected[0])
    ours, exact = (torch.cat([each.flatten() for each in side[1:-2]]) for side in (found, expected))
    return float((ours / estimates - exact).norm() / exact.norm())


def test_the_error_falls_as_the_square_root():
    layer, readout, (x, targets) = layer_of("elman"), Readout(), data(batch_size=1)
    errors = [
        sum(error_of_mean(layer, readout, x, targets, count) ** 2 for _ in range(8)) ** 0.5
        for count in (2, 200, 20_000)
    ]
    assert 5 < errors[0] / errors[1] < 20
    assert 5 < errors[1] / errors[2] < 20


@pytest.mark.parametrize("name", CELLS)
def test_every_cell_is_unbiased_across_chunks(name):
    layer = layer_of(name, backend="compiled")
    assert error_of_mean(layer, Readout(), *data(8, 1), 20_000, cuts=(1, 4)) < 0.06


def test_a_stack_with_resets_and_a_trained_start():
    lower = Recurrent(cells.Elman(INPUTS, 4), learn_initial_state=True, backend="compiled")
    layer = Stack(lower, Recurrent(cells.GRU(4, UNITS))).double()
    resets = torch.arange(8)[:, None] == 5
    assert error_of_mean(layer, Readout(), *data(8, 1), 20_000, (3,), resets) < 0.04


def test_one_seed_gives_one_estimate_in_chunks_and_on_the_reference_loop():
    layer, readout, (x, targets) = layer_of("lstm"), Readout(), data(6, 3)
    results = []
    for layer.backend, cuts in [("compiled", ()), ("compiled", (1, 4)), ("reference", (2,))]:
        torch.manual_seed(1)
        results.append(by_rule(UORO(), layer, readout, x, targets, cuts, lengths=[6, 3, 1]))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def test_a_backward_pass_that_hides_its_derivative_is_refused():
    class Opaque(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.tanh()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return gradient * 0.5

    cell = Formula(lambda cell, x, h: Opaque.apply(cell.drive(x, h)), INPUTS, UNITS).double()
    with pytest.raises(ValueError, match="once_differentiable"):
        UORO().backward(Recurrent(cell), *data(), Readout().loss)


def test_each_row_keeps_one_number_for_each_parameter():
    layer, x = Recurrent(cells.Elman(INPUTS, UNITS)), torch.randn(5, 2, INPUTS)
    _, carry = UORO().backward(layer, x, x, lambda outputs, _: outputs.sum())
    assert carry.memory.influence.layout.directions == 1
