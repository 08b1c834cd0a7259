"""Training on trials: every rule learns, and none bends Dale's law or the mask."""

import copy

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from recurra import RecurraError, Recurrent, Stack, cells, learning, neuro
from recurra.neuro import practice
from recurra.neuro.plasticity import Hebb, Plastic, Synapses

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


@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize("rule", RULES[:2], ids=lambda rule: rule.name)
def test_a_loss_inside_the_step_trains_as_one_outside_it(rule, values):
    def write_values(script):
        script.show("signal", script["side"], "cue")
        script.expect(script["side"][:, None] * torch.tensor([1.0, -2.0]), "answer")

    task = TASK
    if values:
        layout = {"periods": TASK.periods, "conditions": TASK.conditions, "inputs": {"signal": 1}}
        task = neuro.TrialTask(write_values, dt=20, outputs=2, **layout)
    inside, outside, calls = circuit(noise=0)[0].double(), circuit(noise=0)[0].double(), []
    outside[1].register_forward_hook(lambda *_: calls.append(None))
    for network in inside, outside:
        neuro.train(network, task, rule, updates=4, rate_penalty=0.1, seed=0, quiet=True)
    assert len(calls) >= 4
    torch.testing.assert_close(inside.state_dict(), outside.state_dict())


def test_a_batch_of_catch_trials_is_no_fault():
    def write_some(script):
        script.expect("left", script.during("answer") & (script["side"] == 1))

    task = copy.copy(TASK)
    task.write = write_some
    losses = neuro.train(circuit()[0], task, updates=40, batch_size=1, quiet=True)
    assert losses.isfinite().all()
    assert losses.min() == 0 < losses.max()


def test_training_and_scoring_with_one_seed_share_no_trial(monkeypatch):
    drawn, sample = [], TASK.sample
    monkeypatch.setattr(TASK, "sample", lambda size: drawn.append(sample(size)) or drawn[-1])
    neuro.train(network := circuit()[0], TASK, updates=1, seed=0, quiet=True)
    neuro.score(network, TASK, 32, seed=0)
    assert (drawn[0].inputs[0] != drawn[1].inputs[0]).all()


def test_a_closed_loop_learns_a_trial_task():
    def write_goal(script):
        script.show("goal", script["goal"])
        script.expect(script["goal"], "hold")

    layout = {"periods": {"move": 500, "hold": 200}, "conditions": {"goal": [-0.2, 0.2]}}
    task = neuro.TrialTask(write_goal, dt=50, inputs={"goal": 1}, outputs=1, **layout)
    mass = neuro.PointMass(1, mass=0.2, friction=1, dt=0.05)
    loop = Recurrent(neuro.ClosedLoop(cells.GRU(3, 8), mass, readout=nn.Linear(8, 1), delay=1))
    neuro.train(loop, task, updates=100, learning_rate=0.03, quiet=True)
    assert neuro.score(loop, task).loss < 0.2**2 / 10

    def effort(outputs, targets):
        return outputs.action.square().sum()

    losses = neuro.train(loop, task, updates=50, learning_rate=0.03, loss=effort, quiet=True)
    assert losses[-1] < losses[0] / 2


def test_a_plastic_cell_is_not_left_untrained_without_a_word():
    network, _ = circuit()
    plastic = Plastic(network[0].cell, Synapses("recurrent", Hebb(0.001)))
    network = Stack(Recurrent(plastic), network[1])
    with pytest.raises(RecurraError, match="differentiable=True"):
        neuro.train(network, TASK)
    plastic.differentiable, before = True, plastic.cell.weight.clone()
    neuro.train(network, TASK, updates=2, quiet=True)
    assert not torch.equal(plastic.cell.weight, before)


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
        with pytest.raises(ValueError, match="CTRNN takes 3 input features, got 1"):
            call(Stack(Recurrent(cells.CTRNN(3, 4)), nn.Linear(4, 2)), TASK)
        with pytest.raises(TypeError, match=r"Stack\(Recurrent\(cell\)"):
            call(cells.CTRNN(1, 2), TASK)
        with pytest.raises(RecurraError, match="time first"):
            call(Recurrent(cells.CTRNN(1, 2), batch_first=True), TASK)
    with pytest.raises(TypeError, match="learning rule"):
        neuro.train(circuit()[0], TASK, "eprop")
    with pytest.raises(ValueError, match="updates must be"):
        neuro.train(circuit()[0], TASK, updates=0)
