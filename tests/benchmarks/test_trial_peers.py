"""The plain loops train the same network on the same trials as Recurra."""

import pytest
import torch

from benchmarks.cases import Case, Shape
from benchmarks.peers import prepare, torch_trials, trials
from recurra.experiments.match_to_sample import INPUT_NOISE, TASK, circuit

LOOPS = [torch_trials.Loop, torch_trials.TunedLoop]


@pytest.mark.parametrize("kind", LOOPS)
def test_trials_losses_and_gradients_agree(kind):
    torch.manual_seed(0)
    batch, network = TASK.sample(40), circuit(20).eval()
    clean, targets = torch_trials.make_batch(*map(batch.conditions.get, ("direction", "probe")), 0)
    assert (batch.inputs - clean).std().item() == pytest.approx(INPUT_NOISE, rel=0.03)
    assert torch.equal(batch.targets, targets)
    ours = batch.loss(network(batch.inputs)[0])
    theirs = torch_trials.loss(kind(network).eval()(batch.inputs), targets)
    gradients = [torch.autograd.grad(each, list(network.parameters())) for each in (ours, theirs)]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", LOOPS)
def test_the_noise_is_as_strong(kind):
    torch.manual_seed(0)
    network, silence = circuit(20), torch.zeros(5, 3000, 24)
    torch.testing.assert_close(
        kind(network)(silence)[-1].std(0), network(silence)[0][-1].std(0), rtol=0.1, atol=0
    )


@pytest.mark.parametrize("peer", ["recurra", "torch"])
def test_a_run_that_falls_short_is_not_timed(peer, monkeypatch):
    monkeypatch.setattr(trials, "UPDATES", 2)
    with pytest.raises(RuntimeError, match="ended at an accuracy"):
        prepare(peer, Case("match_to_sample", "Dale CTRNN", Shape(50, 4, 24, 20)))[""]()
