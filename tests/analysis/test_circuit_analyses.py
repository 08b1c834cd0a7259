"""Decoding, psychometric curves and sorted weights, against peers and planted answers."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from recurra import Recurrent, Stack, cells, neuro
from recurra.analysis import decode, lesion, psychometric_curve, sorted_weights


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_classes_are_decoded_as_by_discriminant_analysis(random):
    labels = np.array(["left", "right", "up"])[np.arange(90) % 3]
    activity = random.normal(size=(3, 90, 7)) * np.arange(1, 8) + 5
    activity[1:, :, 0] += np.arange(90) % 3
    split = StratifiedKFold(5, shuffle=True, random_state=0)
    peer = LinearDiscriminantAnalysis()
    guesses = [cross_val_predict(peer, step, labels, cv=split) for step in activity]
    expected = [balanced_accuracy_score(labels, each) for each in guesses]
    assert decode(activity, labels, penalty=1e-10).scores == pytest.approx(expected)


def test_values_are_decoded_as_by_ridge_regression_across_time(random):
    values = random.normal(size=(60, 2)) * [1, 3] + 10
    activity = random.normal(size=(3, 60, 9)) + values @ random.normal(size=(2, 9)) / 4
    found = decode(torch.tensor(activity), values, across_time=True)
    for trained, tested in [(0, 0), (0, 2), (2, 1)]:
        guess = np.zeros_like(values)
        for seen, unseen in KFold(5, shuffle=True, random_state=0).split(values):
            peer = make_pipeline(StandardScaler(), Ridge(0.1 * len(seen)))
            peer.fit(activity[trained, seen], values[seen])
            guess[unseen] = peer.predict(activity[tested, unseen])
        expected = r2_score(values, guess, multioutput="variance_weighted")
        assert found.across[trained, tested] == pytest.approx(expected)
    assert found.scores == pytest.approx(decode(activity, values).scores)


def test_nothing_is_decoded_from_noise_however_many_units_or_uneven_the_classes(random):
    labels = np.arange(80) < 20
    found = decode(random.normal(size=(20, 80, 120)), labels)
    assert found.scores.mean() == pytest.approx(0.5, abs=0.05)
    assert (decode(np.full((2, 80, 3), 0.1, np.float32), labels).scores == 0.5).all()


def test_repeats_of_a_trial_are_held_out_together(random):
    activity, labels = random.normal(size=(10, 30, 60)).repeat(4, 1), (np.arange(30) % 2).repeat(4)
    assert decode(activity, labels).scores.mean() > 0.9
    assert decode(activity, labels, groups=np.arange(120) // 4).scores.mean() < 0.62


def test_a_moving_code_does_not_generalise_and_a_stable_one_does(random):
    labels, activity = np.arange(400) % 2, random.normal(size=(4, 400, 5))
    for step, unit in enumerate([0, 1, 2, 2]):
        activity[step, :, unit] += 8 * labels - 4
    found = decode(activity, labels, across_time=True)
    same_unit = np.equal.outer([0, 1, 2, 2], [0, 1, 2, 2])
    assert (found.across[same_unit] > 0.99).all()
    assert (found.across[~same_unit] < 0.75).all()
    assert len(found.figure().axes) == 3


def test_trials_are_aligned_and_padding_is_not_read(random):
    labels, onsets = np.arange(200) % 2, random.integers(1, 5, 200)
    activity = random.normal(size=(8, 200, 3))
    activity[onsets, np.arange(200), 0] += 10 * labels
    activity[np.arange(8)[:, None] >= onsets + 2] = np.nan
    found = decode(activity, labels, lengths=(onsets + 2).tolist(), align=onsets, dt=20)
    assert found.times.tolist() == [-80, -60, -40, -20, 0, 20]
    assert (found.scores > 0.9).tolist() == [False] * 4 + [True, False]
    assert "at 0 ms" in found.summary


def test_a_step_that_only_one_class_reaches_has_no_score(random):
    labels = np.arange(40) % 2
    found = decode(random.normal(size=(3, 40, 2)), labels, lengths=(2 + labels).tolist())
    assert np.isnan(found.scores).tolist() == [False, False, True]


@pytest.mark.parametrize(("width", "levels"), [(0.4, 11), (-0.4, 11), (0.4, 20_000)])
def test_a_planted_observer_is_recovered(width, levels, random):
    stimulus = 100 + random.choice(np.linspace(-2, 2, levels), 20_000)
    chance = 0.03 + 0.87 * stats.norm.cdf((stimulus - 100.3) / width)
    curve = psychometric_curve(stimulus, random.random(20_000) < chance)
    assert [curve.midpoint, curve.width] == pytest.approx([100.3, width], abs=0.04)
    assert [curve.guess, curve.lapse] == pytest.approx([0.03, 0.1], abs=0.02)
    assert curve.counts.sum() == 20_000
    assert curve(curve.levels) == pytest.approx(curve.shares, abs=0.04)
    assert curve.figure().axes[0].has_data()


def test_two_levels_are_fitted_exactly_with_wilsons_intervals():
    chosen = np.concatenate([np.arange(50) < 30, np.arange(50) < 45])
    curve = psychometric_curve(np.repeat([1, 3], 50), chosen, guess=0.5, lapse=0)
    assert [curve.midpoint, curve.width] == pytest.approx([2, 1 / stats.norm.ppf(0.8)], rel=1e-4)
    interval = stats.binomtest(45, 50).proportion_ci(method="wilson")
    assert curve.intervals[:, 1] == pytest.approx(interval, abs=1e-4)


def test_perfect_and_blind_observers_get_curves():
    stimulus = np.repeat([-2.0, -1, 1, 2], 10)
    assert psychometric_curve(stimulus, stimulus > 0)([-1, 1]) == pytest.approx([0, 1], abs=1e-4)
    for choice in (False, True):
        blind = psychometric_curve(stimulus, [choice] * 40)
        assert np.isnan(blind.midpoint)
        assert (blind(stimulus) == choice).all()


def test_shuffled_types_are_brought_together(random):
    types, keys = random.permutation(np.repeat([0, 1, 2], [5, 3, 4])), random.random(12)
    blocks = np.array([[1.0, -2, 0], [3, -4, 5], [6, 0, -7]])
    found = sorted_weights(torch.tensor(blocks[types][:, types]).to_sparse(), types, by=keys)
    assert (found.means == blocks).all()
    assert (found.densities == (blocks != 0)).all()
    assert found.order.tolist() == sorted(range(12), key=lambda unit: (types[unit], keys[unit]))
    assert sorted_weights(blocks).types == ["excitatory", "inhibitory", "mixed"]


def test_a_cell_gives_the_weights_that_it_runs_with():
    cell = cells.CTRNN(2, 10, excitatory_fraction=0.8, mask=1 - torch.eye(10))
    found = sorted_weights(Recurrent(cell))
    assert dict(zip(found.types, found.counts, strict=True)) == {"excitatory": 8, "inhibitory": 2}
    assert found.matrix == pytest.approx(cell.connectivity.detach().numpy())
    assert found.figure().axes[0].has_data()


def test_a_batch_of_trials_is_taken_apart():
    def write(trial):
        trial.show("cue", trial["strength"], "cue")
        trial.expect(trial["strength"] > 0, "answer")

    periods = {"wait": [1, 2, 3], "cue": 1, "delay": [2, 4], "answer": 1}
    conditions = {"strength": [-2.0, -0.5, 0.5, 2.0]}
    task = neuro.TrialTask(
        write, dt=1, periods=periods, inputs={"cue": 1}, conditions=conditions, choices=["a", "b"]
    )
    # One unit adds up its input, and the readout takes its sign.
    network = Stack(Recurrent(cells.Elman(1, 1, bias=False)), nn.Linear(1, 2, bias=False))
    for weight in network.parameters():
        nn.init.ones_(weight).detach()[:-1] = -1
    trials = task.sample(200, seed=0)
    strength, timing = trials.conditions["strength"], {"lengths": trials.lengths}

    activity = neuro.respond(network[0], trials)
    found = decode(activity, strength > 0, align=trials.periods["cue"][:, 0], **timing)
    assert (found.scores == np.where(found.times < 0, 0.5, 1)).all()
    for period, expected in (("wait", [0, 0, 1, 1]), ("delay", [0, 0, 0, 0])):
        outputs, _ = lesion(network, trials.inputs, steps=trials.during(period), **timing)
        assert psychometric_curve(strength, trials.choices(outputs)).shares.tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decode(np.zeros((20, 3, 2)), np.arange(20) % 2), "time first"),
        (lambda: decode(np.zeros((3, 20)), np.arange(20) % 2), "time, trials, units"),
        (lambda: decode(np.zeros((3, 20, 2)), np.arange(20)), "given as floats"),
        (lambda: decode(np.zeros((3, 20, 2)), np.ones(20)), "nothing to decode"),
        (lambda: decode(np.full((3, 20, 2), np.nan), np.arange(20.0)), "NaN"),
        (lambda: decode(np.zeros((3, 20, 2)), np.arange(20.0), align=[9] * 20), "align must"),
        (lambda: decode(np.zeros((2001, 9, 1)), np.arange(9.0), across_time=True), "in bins"),
        (lambda: psychometric_curve([1, 2, 3], [0, 1, 2]), "booleans"),
        (lambda: psychometric_curve([1, 1], [0, 1]), "two values"),
        (lambda: psychometric_curve([1, 2], [0, 1], guess=0.9), "sum to under 1"),
        (lambda: sorted_weights(cells.LSTM(2, 3)), "one gate"),
        (lambda: sorted_weights(np.eye(3), ["a", "b"]), "one for each unit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
