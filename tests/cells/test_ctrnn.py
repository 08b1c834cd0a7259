import math

import pytest
import torch
from torch import nn

from recurra import Recurrent, cells


@pytest.mark.parametrize("learn_tau", [False, True])
def test_unconnected_units_relax_with_their_own_time_constants(learn_tau):
    tau = torch.tensor([20.0, 50.0])
    cell = cells.CTRNN(1, 2, dt=10, tau=tau, learn_tau=learn_tau, gain=0)
    nn.init.ones_(cell.input.weight)
    _, _, traces = Recurrent(cell).record(torch.ones(8, 1, 1))
    expected = 1 - (1 - 10 / tau) ** torch.arange(1, 9)[:, None]
    torch.testing.assert_close(traces["voltage"][:, 0], expected)


@pytest.mark.parametrize("dt", [2.5, 20])
def test_noise_has_the_stationary_spread_of_its_process_at_any_time_step(dt):
    cell = cells.CTRNN(1, 16, dt=dt, tau=100, noise=0.3, gain=0)
    with torch.no_grad():
        _, voltage = Recurrent(cell)(torch.zeros(int(300 / dt), 256, 1))
    assert voltage.std().item() == pytest.approx(0.3 * math.sqrt(2 / (2 - dt / 100)), rel=0.04)


@pytest.mark.parametrize("noise_in_eval", [False, True])
def test_noise_in_eval_only_if_asked(noise_in_eval):
    layer = Recurrent(cells.CTRNN(1, 16, noise=0.3, noise_in_eval=noise_in_eval)).eval()
    assert layer(torch.zeros(2, 2, 1))[1].any() == noise_in_eval


def test_constraints_hold_exactly_after_reckless_training():
    mask = 1 - torch.eye(5)
    cell = cells.CTRNN(2, 5, "sigmoid", mask=mask, excitatory_fraction=0.8, learn_tau=True)
    layer, optimiser = Recurrent(cell), torch.optim.Adam(cell.parameters(), lr=2)
    before = cell.tau.detach()
    for _ in range(10):
        optimiser.zero_grad()
        (layer(torch.randn(6, 3, 2))[0] - torch.rand(6, 3, 5)).square().sum().backward()
        optimiser.step()
    weights = cell.connectivity
    assert (weights[:, :4] >= 0).all()
    assert (weights[:, 4] <= 0).all()
    assert torch.equal(weights != 0, mask.bool())
    assert (cell.tau >= cell.dt).all()
    assert not torch.equal(cell.tau, before)


@pytest.mark.parametrize("excitatory_fraction", [None, 0.8, 1.0])
@pytest.mark.parametrize("density", [1.0, 0.2])
def test_the_spectral_radius_starts_near_the_gain(excitatory_fraction, density):
    mask = torch.rand(200, 200) < density
    cell = cells.CTRNN(1, 200, mask=mask, excitatory_fraction=excitatory_fraction, gain=0.9)
    assert 0.5 < torch.linalg.eigvals(cell.connectivity).abs().max() < 1.15


def test_self_excitation_reaches_only_excitatory_units_that_the_mask_allows():
    mask = torch.ones(4, 4)
    mask[0, 0] = 0
    cell = cells.CTRNN(1, 4, gain=0, mask=mask, excitatory_fraction=0.75, self_excitation=0.5)
    assert torch.equal(cell.connectivity, torch.tensor([0, 0.5, 0.5, 0]).diag())
