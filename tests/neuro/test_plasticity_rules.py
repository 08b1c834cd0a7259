"""Local rules against closed forms and against plain NumPy."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from recurra import Recurrent, expose
from recurra.cells import LIF, Elman
from recurra.neuro.plasticity import (
    STDP,
    Bias,
    Clip,
    Covariance,
    Hebb,
    Intrinsic,
    Normalise,
    Oja,
    Plastic,
    Synapses,
)


class Linear(nn.Module):
    """y = W x, unless the input is (x, y), which imposes y."""

    def __init__(self, inputs, units):
        super().__init__()
        self.input = nn.Linear(inputs, units, bias=False, dtype=torch.float64)

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.input.out_features)

    def forward(self, x, _):
        y = x[1] + 0 * self.input(x[0]) if isinstance(x, tuple) else self.input(x)
        return y, y


def learn(cell, x, *sites, backend="compiled"):
    plastic = Plastic(cell, *sites)
    outputs, state = Recurrent(plastic, backend=backend)(x)
    return outputs, *plastic.weights(state).values()


def test_oja_finds_the_first_principal_component():
    axes = torch.linalg.qr(torch.randn(5, 5, dtype=torch.float64)).Q
    x = (torch.randn(10_000, 3, 5).double() * torch.tensor([2, 1, 0.7, 0.5, 0.2])) @ axes.T
    _, weights = learn(Linear(5, 1), x, Synapses("input", Oja(5e-4)))
    assert (weights @ axes[:, 0]).abs().min() > 0.99
    assert (weights.norm(dim=2) - 1).abs().max() < 0.01


@pytest.mark.parametrize("centre", ["both", "pre", "post"])
def test_the_covariance_rule_sums_the_covariance_and_ignores_the_means(centre):
    cell, noise = Linear(3, 2), torch.randn(40_000, 1, 3, dtype=torch.float64)
    mixing = torch.tensor([[1.0, 0, -1], [0, 0.5, 0]], dtype=torch.float64)
    x = noise + 2, noise @ mixing.T + 1
    _, weights = learn(cell, x, Synapses("input", Covariance(1 / 40_000, 200, centre=centre)))
    torch.testing.assert_close(weights[0] - cell.input.weight, mixing, atol=0.05, rtol=0)


@pytest.mark.parametrize(("cells_dt", "rules_dt"), [(0.5, None), (3.0, 0.5)])
def test_the_stdp_window(cells_dt, rules_dt):
    lags, cell = torch.arange(-30, 31), Linear(1, 1)
    cell.dt = cells_dt
    times = torch.arange(80)[:, None, None]
    pre, post = (times == 40).expand(-1, len(lags), 1), times == 40 + lags[:, None]
    rule = STDP(0.3, 0.2, tau_potentiation=4, tau_depression=9, dt=rules_dt)
    _, weights = learn(cell, (pre.double(), post.double()), Synapses("input", rule))
    t = 0.5 * lags.double()
    window = torch.where(t >= 0, 0.3 * (-t / 4).exp(), -0.2 * (t / 9).exp())
    torch.testing.assert_close((weights - cell.input.weight).flatten(), window)


@pytest.mark.parametrize(
    ("cell", "rate"), [(lambda: LIF(4, 6), 0.003), (lambda: Elman(4, 6, "sigmoid"), 0.05)]
)
def test_intrinsic_plasticity_brings_each_unit_to_its_rate(cell, rate):
    targets = torch.linspace(0.05, 0.3, 6)
    outputs, _ = learn(cell(), torch.randn(12_000, 2, 4), Bias("input", Intrinsic(rate, targets)))
    assert (outputs[6000:].mean(0) - targets).abs().max() < 0.01


def in_numpy(weight, pre, post, mask, signs, plastic):
    """Every rule in turn, with STDP summed over pairs of times."""
    first, learns = abs(weight) * mask, mask * plastic
    w, means = first * learns, [0, 0]
    totals = np.linalg.norm(w, axis=1, keepdims=True)

    def bounded(w):
        return np.maximum(w, 0) * learns

    def scaled(w, total, norms):
        return w * total / np.where(norms > 0, norms, 1)

    for now, (x, y) in enumerate(zip(pre, post, strict=True)):
        w = bounded(0.99 * w + 0.02 * np.outer(y, x))
        w = bounded(w + 0.03 * (np.outer(y, x) - y[:, None] ** 2 * w))
        plain = pre[: now + 1].mean(0), post[: now + 1].mean(0)
        means = plain if now < 5 else (0.8 * means[0] + 0.2 * x, 0.8 * means[1] + 0.2 * y)
        w = bounded(w + 0.2 * np.outer(y - means[1], x - means[0]))
        gain = sum(math.exp((t - now) / 20) * np.outer(y, pre[t]) for t in range(now + 1))
        loss = sum(math.exp((t - now) / 20) * np.outer(post[t], x) for t in range(now))
        w = bounded(w + 0.01 * gain - 0.03 * loss)
        w = bounded(w + 0.05 * np.outer(y - 0.5, x * x) * w)
        w = scaled(w, 2, w.sum(0))
        w = scaled(w, totals, np.linalg.norm(w, axis=1, keepdims=True))
        w = bounded(w.clip(0.01, 0.2))
    return (w + first * (1 - plastic)) * signs


@pytest.mark.parametrize("backend", ["compiled", "reference"])
@pytest.mark.parametrize("density", [0.08, 0.7])
def test_all_the_rules_together_equal_numpy(density, backend):
    torch.manual_seed(0)
    cell, x = Linear(60, 7), (torch.rand(9, 3, 60).double(), torch.rand(9, 3, 7).double())
    limits = {
        "mask": (torch.rand(7, 60) < density).index_fill(0, torch.tensor(2), False),
        "signs": torch.randint(2, (60,)) * 2 - 1,
        "plastic": torch.rand(7, 60) < 0.8,
    }
    rules = [
        *(Hebb(0.02, decay=0.01), Oja(0.03), Covariance(0.2, window=5), STDP(0.01, 0.03)),
        lambda pre, post, weight: 0.05 * (post - 0.5) * pre**2 * weight,
        *(Normalise(2, over="outgoing"), Normalise(order=2), Clip(0.01, 0.2)),
    ]
    _, weights = learn(cell, x, Synapses("input", *rules, **limits), backend=backend)
    arrays = {name: value.double().numpy() for name, value in limits.items()}
    for row, found in enumerate(weights):
        pre, post = (part[:, row].numpy() for part in x)
        expected = in_numpy(cell.input.weight.detach().numpy(), pre, post, **arrays)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-13)


def test_a_third_factor_is_any_value_that_the_cell_exposes():
    class Rewarded(Linear):
        def forward(self, x, state):
            expose("reward", x[2])
            return super().forward(x, state)

    cell = Rewarded(4, 3)
    x = tuple(torch.randn(6, 2, *size, dtype=torch.float64) for size in ([4], [3], []))
    _, weights = learn(cell, x, Synapses("input", lambda pre, post, reward: reward * post * pre))
    torch.testing.assert_close(weights - cell.input.weight, torch.einsum("tbj,tbi,tb->bij", *x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Covariance(0.1, window=0), "window"),
        (lambda: STDP(1, 1, tau_depression=0), "tau_depression"),
        (lambda: Normalise(-1), "total"),
        (lambda: Normalise(over="rows"), "over"),
        (lambda: Normalise(order=3), "order"),
        (lambda: Clip(1, 0), "least"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
