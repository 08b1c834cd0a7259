"""Batches against trials that are written out one at a time, and losses against torch's."""

import numpy as np
import pytest
import torch
from torch.distributions import Uniform
from torch.nn import functional

from recurra import RecurraError, neuro


def write(script):
    script["level"] = 2.0 * script["side"] - 1
    script.show("fixation", 1, ["wait", "cue"])
    script.show("signal", script["level"][:, None] * torch.tensor([1.0, -1.0]), "cue")
    script.expect("hold", ["wait", "cue"], weight=0.5, scored=False)
    script.expect(1 + script["side"], script.during("answer", after=20), weight=2)


def task(write=write, **changes):
    options = {
        "dt": 20,
        "periods": {"wait": [0, 40, 100], "cue": Uniform(20, 120), "answer": 60},
        "inputs": {"fixation": 1, "signal": 2},
        "conditions": {"side": [0, 1]},
        "choices": ["hold", "left", "right"],
    }
    return neuro.TrialTask(write, **options | changes)


@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_its_own_trial_from_step_zero(seed):
    trials = task().sample(17, seed=seed)
    assert trials.lengths.max() == len(trials.inputs) > trials.lengths.min()
    for row in range(len(trials)):
        side, level = trials.conditions["side"][row].item(), trials.conditions["level"][row].item()
        wait, cue = (int(trials.conditions[name][row]) // 20 for name in ("wait", "cue"))
        rest = len(trials.inputs) - wait - cue
        inputs = [[1, 0, 0]] * wait + [[1, level, -level]] * cue + [[0, 0, 0]] * rest
        mask = [0.5] * (wait + cue) + [0, 2, 2] + [0] * (rest - 3)
        assert level == 2 * side - 1
        assert trials.lengths[row] == wait + cue + 3
        assert trials.periods["cue"][row].tolist() == [wait, wait + cue]
        assert trials.inputs[:, row].tolist() == inputs
        assert trials.mask[:, row].tolist() == mask
        assert trials.scored[:, row].tolist() == [each == 2 for each in mask]
        assert trials.targets[:, row].tolist() == [(each == 2) * (1 + side) for each in mask]


def test_a_seed_fixes_the_batch_and_leaves_torchs_generator_alone():
    def noisy(script):
        write(script)
        script.show("signal", torch.randn(script.steps, script.batch_size, 2), "cue")

    before = torch.get_rng_state()
    first, again, other = (task(noisy, noise=0.1).sample(8, seed=n).inputs for n in (0, 0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(task(noisy).sample(8).inputs, task(noisy).sample(8).inputs)


def test_noise_has_its_spread_and_stays_out_of_the_padding():
    clean, noisy = (task(noise=noise).sample(500, seed=0) for noise in (0, 0.3))
    difference, inside = noisy.inputs - clean.inputs, noisy.during()
    assert difference[inside].std().item() == pytest.approx(0.3, rel=0.05)
    assert not difference[~inside].any()


def test_conditions_and_durations_can_be_set():
    sides = torch.tensor([1, 0, 0, 1])
    trials = task().sample(4, side=sides, wait=50, cue=[200])
    assert torch.equal(trials.conditions["side"], sides)
    assert trials.conditions["wait"].tolist() == [60] * 4
    assert trials.lengths.tolist() == [3 + 10 + 3] * 4


def test_the_loss_is_torchs_cross_entropy_under_the_mask():
    trials = task().sample(9, seed=0)
    outputs = torch.randn(*trials.mask.shape, 3)
    each = functional.cross_entropy(outputs.transpose(1, 2), trials.targets, reduction="none")
    torch.testing.assert_close(trials.loss(outputs), (each * trials.mask).sum() / trials.mask.sum())


def test_values_are_scored_by_their_squared_error():
    copying = task(lambda s: s.expect(s["side"] + 1.0, "answer"), choices=(), outputs=2)
    trials = copying.sample(9, seed=0)
    expected = (trials.conditions["side"] + 1.0).square().mean().item()
    assert trials.score(torch.zeros_like(trials.targets)) == (pytest.approx(expected), None)


def test_only_scored_steps_decide_the_choice_and_the_accuracy():
    trials = task().sample(4, seed=0)
    outputs = functional.one_hot(torch.where(trials.scored, trials.targets, 2), 3).float()
    assert torch.equal(trials.choices(outputs), 1 + trials.conditions["side"])
    outputs[trials.lengths[0] - 1, 0, 0] = 5
    outputs[:, 1] = torch.nan
    assert trials.correct(outputs).tolist() == [0.5, 0, 1, 1]
    assert trials.score(outputs).accuracy == 0.625


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"write": lambda s: s.show("sgnal", 1)}, "no channel 'sgnal'; there are: fixation, sig"),
        ({"write": lambda s: s.show("signal", 1, "delay")}, "no period 'delay'"),
        ({"write": lambda s: s.show("signal", torch.ones(5, 3))}, r"'signal' must .* \(5, 2\)"),
        ({"write": lambda s: s.show("signal", torch.nan)}, "must be finite"),
        ({"write": lambda s: s.expect("up")}, "no choice 'up'"),
        ({"write": lambda s: s.expect(3)}, "whole number from 0 to 2"),
        ({"write": lambda s: s.expect(0, weight=-1)}, "weight must be"),
        ({"write": lambda s: None}, "no step of these trials has a target"),
        ({"periods": {"wait": (500, 1500)}}, "'wait' must be a number, a list"),
        ({"periods": {"wait": -20}}, "duration of 'wait'"),
        ({"periods": {"wait": 0.5}}, "in milliseconds"),
        ({"periods": {"wait": 1e12}}, "in milliseconds"),
        ({"conditions": {"cue": 1}}, "both a period and a condition"),
        ({"periods": {"wait": 100, "cue": [0.1, 0.5]}}, "'cue' lasts 0.5, which is under half"),
        ({"conditions": {"side": torch.arange(5)}}, r"its \.tolist"),
        ({"conditions": {"side": np.arange(2)}}, r"its \.tolist"),
        ({"outputs": 2}, "either choices"),
        ({"dt": 0}, "dt must be above 0"),
    ],
)
def test_a_fault_in_a_task_is_named(changes, message):
    with pytest.raises(RecurraError, match=message):
        task(**changes).sample(5)


def test_a_misspelt_change_is_refused():
    with pytest.raises(RecurraError, match="no period or condition 'sied'"):
        task().sample(5, sied=0)
    with pytest.raises(RecurraError, match="a row for each of 5 trials"):
        task().sample(5, side=torch.arange(2))


def test_all_times_round_alike_and_numpys_numbers_are_numbers():
    for time in np.arange(10, 100, 20):
        trials = task().sample(np.int64(2), wait=time, cue=100)
        skipped = trials.during("cue") & ~trials.during("cue", after=time)
        assert skipped.sum() == trials.during("wait").sum() == 2 * (time + 10) // 20
