"""Losses that use only some of a layer's results."""

import pytest
import torch
from engine_checks import Formula, sequence
from torch import nn

from recurra import CompileError, Recurrent, cells


class WithRoot(nn.Module):
    """Its second output has an infinite derivative wherever a unit is silent."""

    def __init__(self):
        super().__init__()
        self.core, self.readout = cells.Elman(5, 19, nonlinearity="relu"), nn.Linear(19, 4)

    def initial_state(self, batch_size):
        return self.core.initial_state(batch_size)

    def forward(self, x, h):
        h, _ = self.core(x, h)
        silent = h * 0
        return (h, self.readout(silent.sqrt()).softmax(-1), self.readout(h)), h


@pytest.mark.parametrize("pick", [lambda y, h: y[0], lambda y, h: y[2], lambda y, h: h])
def test_an_unused_output_adds_nothing_to_the_gradient(pick):
    cell, x = WithRoot().double(), sequence()
    found, expected = (
        torch.autograd.grad(
            pick(*Recurrent(cell, backend=backend)(x)).square().sum(),
            [x, *cell.parameters()],
            materialize_grads=True,
        )
        for backend in ("compiled", "reference")
    )
    torch.testing.assert_close(found, expected)


def test_a_weight_resized_before_the_backward_pass_is_an_error():
    cell = Formula(lambda cell, x, h: cell.drive(x, h).tanh()).double()
    loss = Recurrent(cell)(sequence())[0].sum()
    cell.recurrent.weight.data = torch.zeros(2, 2, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="changed its shape"):
        loss.backward()


def test_an_object_among_the_inputs_is_not_frozen_into_a_trace():
    cell = Formula(lambda cell, x, h: cell.drive(x[0], h).tanh()).double()
    with pytest.raises(CompileError, match="type object is not a tensor"):
        Recurrent(cell, backend="compiled")((sequence(), object()))
