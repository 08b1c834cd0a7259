"""Training on trials: every rule learns, and none bends Dale's law or the mask."""

import copy

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from recurra import RecurraError, Recurrent, Stack, cells, learning, neuro
from recurra.neuro import practice

RULES = [
    learning.BPTT(),
    learning.TruncatedBPTT(5),
    learning.RTRL(),
    learning.EProp(),
    learning.EProp("random"),
    learning.UORO(),
]
UNITS, EXCITATORY = 12, 9


def write(script):
    script.show("signal", 2.0 * script["side"] - 1, "cue")
    script.expect(script["side"], "answer")


TASK = neuro.TrialTask(
    write,
    dt=20,
    periods={"cue": 60, "delay": [0, 20, 40], "answer": 40},
    inputs={"signal": 1},
    conditions={"side": [0, 1]},
    choices=["left", "right"],
    noise=0.1,
)


def circuit(seed=0, outputs=2, noise=0.02):
    torch.manual_seed(seed)
    mask = torch.rand(UNITS, UNITS) < 0.6
    cell = cells.CTRNN(1, UNITS, noise=noise, mask=mask, excitatory_fraction=0.75, gain=0.5)
    return Stack(Recurrent(cell), nn.Linear(UNITS, outputs)), mask


def weights_in_use(network):
    """From the compiled step's own response to each unit alone, indexed [to, from]."""
    layer, silence = network[0].eval(), torch.zeros(1, UNITS, 1)
    layer = copy.deepcopy(layer).requires_grad_(False)
    layer.cell.input.bias.zero_()
    return (layer(silence, torch.eye(UNITS))[1] - (1 - layer.cell.dt / layer.cell.tau).diag()).T


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule_learns_and_keeps_the_signs_and_the_mask_exactly(rule, decay, tmp_path):
    network, mask = circuit()
    before = network[0].cell.connectivity.detach()
    losses = neuro.train(
        network, TASK, rule, updates=80, learning_rate=0.02, weight_decay=decay, quiet=True
    )
    assert losses[-10:].mean() < losses[0] / 2
    assert neuro.score(network, TASK).accuracy > 0.95
    # Some raw weights have crossed zero, so the law is not kept by luck.
    assert (network[0].cell.weight[mask] < 0).any()

    save_file(network.state_dict(), tmp_path / "circuit.safetensors")
    loaded, _ = circuit(seed=1)
    loaded.load_state_dict(load_file(tmp_path / "circuit.safetensors"))
    assert neuro.score(loaded, TASK) == neuro.score(network, TASK)
    for each in network, loaded:
        for weights in each[0].cell.connectivity, weights_in_use(each):
            assert (weights[~mask] == 0).all()
            assert (weights[:, :EXCITATORY] >= 0).all()
            assert (weights[:, EXCITATORY:] <= 0).all()
            assert weights[mask].count_nonzero() > mask.sum() / 2
        assert not torch.allclose(each[0].cell.connectivity, before)


@pytest.mark.parametrize("penalty", [0, 0.3])
@pytest.mark.parametrize("rule", [learning.BPTT(), learning.RTRL()], ids=lambda rule: rule.name)
def test_updates_equal_those_of_torchs_adamw_on_the_same_trials(rule, penalty, monkeypatch):
    network = circuit(noise=0)[0].double()
    twin, drawn, sample = copy.deepcopy(network), [], TASK.sample
    monkeypatch.setattr(TASK, "sample", lambda size: drawn.append(sample(size)) or drawn[-1])
    losses = neuro.train(
        network, TASK, rule, updates=4, batch_size=5, clip=0, rate_penalty=penalty, quiet=True
    )
    assert [len(each) for each in drawn] == [5, 15]

    optimizer = torch.optim.Adam(twin.parameters(), betas=practice.BETAS)
    batches = [(each, slice(n, n + 5)) for each in drawn for n in range(0, len(each), 5)]
    for update, (trials, rows) in enumerate(batches):
        rates, _ = twin[0](trials.inputs[:, rows].double())
        chosen = trials.scored[:, rows]
        loss = nn.functional.cross_entropy(twin[1](rates)[chosen], trials.targets[:, rows][chosen])
        loss = loss + penalty * rates[trials.during()[:, rows]].square().mean()
        assert losses[update].item() == pytest.approx(loss.item(), rel=1e-6)
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (1 - (update + 0.5) / 4) / 0.3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict())


def test_a_seed_fixes_the_run_whether_or_not_it_is_watched():
    first, second, seen = circuit()[0], circuit()[0], []
    losses = neuro.train(first, TASK, updates=5, seed=3, quiet=True)

    def watch(update):
        seen.append((update, neuro.score(second, TASK, 8).loss))

    assert torch.equal(
        neuro.train(second, TASK, updates=5, seed=3, watch=watch, quiet=True), losses
    )
    assert [update for update, _ in seen] == [0, 1, 2, 3, 4]
    assert not first.training


def test_a_fixed_reservoir_trains_its_readout_alone():
    network, _ = circuit()
    before = copy.deepcopy(network[0].requires_grad_(False).state_dict())
    neuro.train(network, TASK, updates=100, learning_rate=0.1, quiet=True)
    torch.testing.assert_close(network[0].state_dict(), before, rtol=0, atol=0)
    assert neuro.score(network, TASK).accuracy > 0.9


def test_a_leap_of_the_loss_is_outlived_and_nan_is_not():
    def run(leap):
        additions = iter([0] * 5 + [leap] + [0] * 24)

        def loss(outputs, targets):
            return neuro.trial_loss(outputs, targets) + next(additions)

        return neuro.train(circuit()[0], TASK, updates=30, loss=loss, quiet=True)

    assert run(1e4)[5] > 1e4
    with pytest.raises(RecurraError, match="diverged"):
        run(torch.nan)


def test_ctrl_c_is_not_taken_for_the_end_of_training():
    def watch(update):
        if update == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        neuro.train(circuit()[0], TASK, watch=watch, quiet=True)


def test_a_network_that_does_not_fit_is_refused():
    for call in neuro.train, neuro.score:
        with pytest.raises(RecurraError, match="needs 2 outputs"):
            call(circuit(outputs=3)[0], TASK)
        with pytest.raises(TypeError, match=r"Stack\(Recurrent\(cell\)"):
            call(cells.CTRNN(1, 2), TASK)
        with pytest.raises(RecurraError, match="time first"):
            call(Recurrent(cells.CTRNN(1, 2), batch_first=True), TASK)
    with pytest.raises(TypeError, match="learning rule"):
        neuro.train(circuit()[0], TASK, "eprop")
    with pytest.raises(RecurraError, match="updates must be"):
        neuro.train(circuit()[0], TASK, updates=0)
