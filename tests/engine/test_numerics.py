"""Accuracy of the generated functions, special values, and noise."""

import math

import pytest
import torch
from engine_checks import sequence
from torch import nn

from recurra import Recurrent, cells
from recurra.engine import noise

FUNCTIONS = (
    torch.exp,
    torch.expm1,
    torch.log,
    torch.log1p,
    torch.tanh,
    torch.sigmoid,
    torch.sin,
    torch.cos,
    torch.relu,
    torch.sqrt,
)


class Stateless(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def initial_state(self, batch_size):
        return ()

    def forward(self, x, state):
        return self.function(x), state


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_accurate_over_their_whole_range(dtype):
    sizes = torch.cat(
        [torch.logspace(-30, 30, 4000), torch.linspace(0, 100, 5000), torch.linspace(700, 750, 997)]
    )
    x = torch.cat([sizes, torch.tensor([0, math.inf, math.nan])]).to(dtype)
    x = torch.cat([x, -x]).view(-1, 2, 20)
    found, _ = Recurrent(Stateless(lambda x: [f(x) for f in FUNCTIONS]), backend="compiled")(x)
    limits = torch.finfo(dtype)
    for function, values in zip(FUNCTIONS, found, strict=True):
        # Near a root of sine or cosine, an error of one unit in x's last place is all there is.
        floor = limits.eps / 4 if function in (torch.sin, torch.cos) else 4 * limits.tiny
        expected = function(x.double()).to(dtype)
        torch.testing.assert_close(
            values,
            expected,
            rtol=4 * limits.eps,
            atol=floor,
            equal_nan=True,
            msg=lambda text, f=function: f"{f}: {text}",
        )


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(
    "make", [cells.LSTM, lambda *sizes: cells.Elman(*sizes, nonlinearity="relu")]
)
def test_nan_and_infinity_come_through_in_their_own_row(make, value):
    cell, x = make(5, 19).double(), sequence().detach()
    x[2, 1, 0] = value
    found, expected = (
        Recurrent(cell, backend=backend)(x)[0] for backend in ("compiled", "reference")
    )
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert found[:, [0, 2]].isfinite().all()


def test_subnormals_are_flushed_inside_a_kernel_and_nowhere_else():
    tiny = torch.full((50, 64, 1000), 1e-30)
    flushed, _ = Recurrent(Stateless(lambda x: x * 1e-10), backend="compiled")(tiny)
    assert not flushed.view(torch.int32).any()
    assert (tiny * 1e-10).view(torch.int32).all()  # on every thread of the pool


def test_a_long_sum_keeps_its_precision():
    cell = cells.Elman(1, 1, nonlinearity="relu")
    with torch.no_grad():
        cell.recurrent.weight.zero_()
        cell.input.bias.fill_(1)
    (Recurrent(cell)(torch.zeros(50_000, 8, 1))[0].sum() * 0.1).backward()
    assert cell.input.bias.grad.item() == pytest.approx(40_000, rel=1e-4)


def words(*numbers):
    return tuple(torch.tensor(numbers, dtype=torch.int64).to(torch.int32))


def test_threefry_gives_its_published_answer():
    """The known-answer vector of Random123 for the digits of pi."""
    found = noise.threefry(words(0x13198A2E, 0x03707344), words(0x243F6A88, 0x85A308D3))
    assert found == words(0xC4923A9C, 0x483DF7A0)


def noise_layer(backend):
    return Recurrent(
        Stateless(lambda x: (torch.randn_like(x), torch.rand_like(x))), backend=backend
    )


def test_noise_is_the_same_on_each_back_end_and_in_chunks():
    x, runs = torch.zeros(9, 5, 7), []
    for backend, sizes in (("compiled", [9]), ("reference", [9]), ("compiled", [2, 1, 6])):
        torch.manual_seed(3)
        chunks = [noise_layer(backend)(chunk)[0][0] for chunk in x.split(sizes)]
        runs.append((torch.cat(chunks), torch.rand(1)))
    torch.testing.assert_close(runs[0], runs[1])
    torch.testing.assert_close(runs[0], runs[2], rtol=0, atol=0)


def test_noise_has_the_right_distribution_and_no_correlations():
    (normal, uniform), _ = noise_layer("compiled")(torch.zeros(100, 100, 100))
    for values in (torch.special.ndtr(normal), uniform):
        distance = values.flatten().sort().values - torch.linspace(0, 1, values.numel())
        assert distance.abs().max() < 2e-3  # Kolmogorov and Smirnov's bound at p = 0.001
    for other in (uniform - 0.5, *(normal.roll(1, axis) for axis in range(3))):
        assert (normal * other).mean().abs() < 4e-3


def test_a_cell_without_noise_leaves_the_generator_alone():
    layer, x, state = Recurrent(cells.GRU(5, 4).double()), sequence(), torch.get_rng_state()
    layer(x)[0].sum().backward()
    assert torch.equal(torch.get_rng_state(), state)
