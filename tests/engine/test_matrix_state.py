"""A matrix as state: updated in place where that is safe, and reduced down its columns."""

import pytest
import torch
from engine_checks import assert_compiles_and_matches, sequence
from torch import nn

from recurra.engine import graph
from recurra.engine.cpu.overwriting import in_place
from recurra.engine.planning.plan import Buffer
from recurra.engine.planning.scans import Scan
from recurra.engine.planning.schedule import schedule


class Matrix(nn.Module):
    """`step(a, m)` gives the output and the next m, from a vector a that the input makes."""

    def __init__(self, step, units):
        super().__init__()
        self.step, self.input = step, nn.Linear(5, units)
        self.first = nn.Parameter(torch.rand(units, units) + 0.5)

    def initial_state(self, batch_size):
        return self.first.repeat(batch_size, 1, 1)

    def forward(self, x, m):
        return self.step(self.input(x).sigmoid(), m)


def normalised_twice(a, m):
    m = m + a[:, None] * a[:, :, None]
    m = m / m.sum(1, keepdim=True)
    m = m / m.sum(2, keepdim=True)
    return m.amax(1), m


def reads_the_old_one_late(a, m):
    new = m * a[:, None]
    return (m * new.sum(1, keepdim=True)).sum(2), new


def keeps_an_earlier_value(a, m):
    grown = m + a[:, None]
    scaled = grown / grown.sum(1, keepdim=True)
    return a, scaled / scaled.amax(2, keepdim=True) + grown / 4


STEPS = {
    "normalised twice": normalised_twice,
    "reads the old one late": reads_the_old_one_late,
    "keeps an earlier value": keeps_an_earlier_value,
    "transposed": lambda a, m: (m.sum(1) + m.amin(1), m.mT * a[:, None]),
    "shifted": lambda a, m: (m.sum(1), torch.cat([a[:, None], m[:, :-1]], 1)),
    "broadcast from itself": lambda a, m: (m.sum(2), m * a[:, None] + m[:, :1] / 4),
}


@pytest.mark.parametrize("name", STEPS)
def test_values_and_gradients(name):
    cell = Matrix(STEPS[name], 19).double()
    assert_compiles_and_matches(cell, sequence(), lengths=[6, 3, 4])


@pytest.mark.parametrize("units", [3, 64, 150])
def test_columns_of_any_number(units):
    with torch.no_grad():
        assert_compiles_and_matches(Matrix(normalised_twice, units), sequence(dtype=torch.float32))


def test_only_what_is_read_where_it_is_written_shares_a_place():
    def shared(following):
        scan = Scan(((state, following),), (), (), (), state.size)
        return in_place(schedule(scan))

    state = graph.node("state", (), (4, 4), 0)
    grown = graph.elementwise("exp", state)
    sums = graph.broadcast(graph.reduce("add", grown, [0]), (4,), (4, 4))
    homes = shared(graph.elementwise("div", grown, sums))
    assert sorted(buffer.space for buffer in homes) == ["next", "scratch"]
    assert Buffer("next", 0) not in shared(graph.permute(state, (4, 4), (1, 0)))
