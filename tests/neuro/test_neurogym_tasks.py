"""NeuroGym's whole catalogue, against what its environments give by themselves."""

import numpy as np
import pytest
import torch
from torch import nn

from recurra import RecurraError, Recurrent, Stack, cells, neuro

neurogym = pytest.importorskip("neurogym")
CATALOGUE = neurogym.envs.registration.all_envs(collections=True)
REWARDED = {
    "Bandit-v0",
    "DawTwoStep-v0",
    "EconomicDecisionMaking-v0",
    "Null-v0",
    "Reaching1D-v0",
    "Reaching1DWithSelfDistraction-v0",
}
OPTIONS = {"AnnubesEnv-v0": {"session": {"v": 0.5, "a": 0.5}, "catch_prob": 0.3}}


@pytest.mark.parametrize("name", sorted(set(CATALOGUE) - REWARDED))
def test_a_supervised_task_gives_the_same_whole_trials_for_a_seed(name):
    task, twin = (neuro.NeuroGymTask(name, **OPTIONS.get(name, {})) for _ in range(2))
    other = task.sample(48, seed=1)
    trials, again = task.sample(48, seed=0), twin.sample(48, seed=0)
    assert torch.equal(trials.inputs, again.inputs)
    assert torch.equal(trials.targets, again.targets)
    assert not torch.equal(trials.inputs, other.inputs)
    assert trials.inputs.shape == (trials.lengths.max(), 48, task.input_size)
    assert torch.equal(trials.mask.sum(0).long(), trials.lengths)
    assert trials.scored.any(0).all()
    assert trials.loss(torch.zeros(*trials.mask.shape, task.output_size)) > 0


@pytest.mark.parametrize("name", sorted(REWARDED))
def test_any_other_task_is_refused_by_name(name):
    assert name not in neurogym.envs.registration.all_envs(tag="supervised")
    with pytest.raises(RecurraError, match=f"{name} is not a supervised task"):
        neuro.NeuroGymTask(name)


def test_trials_are_the_environments_own():
    options = {"sigma": 0.0, "timing": {"delay": ("choice", [0, 300])}}
    task = neuro.NeuroGymTask("PerceptualDecisionMaking-v0", **options)
    trials = task.sample(12, seed=0, coh=[6.4, 51.2])
    assert set(trials.conditions["coh"].tolist()) == {6.4, 51.2}
    assert task.channels == {"fixation": slice(0, 1), "stimulus": slice(1, 3)}
    assert torch.equal(trials.scored, trials.during("decision"))
    for row, length in enumerate(trials.lengths):
        delay = 100 * int(trials.periods["delay"][row].diff())
        own = neurogym.make(task.name, sigma=0.0, timing={"delay": delay}).unwrapped
        own.new_trial(**{name: each[row].item() for name, each in trials.conditions.items()})
        np.testing.assert_array_equal(trials.inputs[:length, row], own.ob)
        np.testing.assert_array_equal(trials.targets[:length, row], own.gt)


def test_an_environment_is_seeded_through_closures_and_left_as_it_was():
    environment = neurogym.make("DelayMatchCategory-v0")
    core = environment.unwrapped
    core.timing["sample"] = lambda: core.rng.uniform(100, 900) + np.random.uniform(0, 900)
    task, outside = neuro.NeuroGymTask(environment), np.random.get_state()[1].copy()
    trials, again = task.sample(30, seed=0), task.sample(30, seed=0)
    assert torch.equal(trials.inputs, again.inputs)
    assert len(trials.lengths.unique()) > 3
    assert core.num_tr == 0
    assert (np.random.get_state()[1] == outside).all()
    answers = trials.targets[trials.lengths - 1, torch.arange(30)]
    assert torch.equal(trials.conditions["ground_truth=match"], answers == 1)


def test_faults_are_named():
    with pytest.raises(RecurraError, match=r"no task 'GoNoGo'; try GoNogo-v0"):
        neuro.NeuroGymTask("GoNoGo")
    with pytest.raises(RecurraError, match="no condition 'coherence'"):
        neuro.NeuroGymTask("PerceptualDecisionMaking-v0").sample(2, coherence=1)
    with pytest.raises(RecurraError, match="ignores a given one"):
        neuro.NeuroGymTask("perceptualdecisionmaking.ibl20-v0").sample(2, coh=1)


@pytest.mark.parametrize(
    ("name", "least"), [("PerceptualDecisionMaking-v0", 0.8), ("DelayComparison-v0", 0.9)]
)
def test_a_circuit_under_dales_law_learns_the_task_unchanged(name, least):
    torch.manual_seed(0)
    task = neuro.NeuroGymTask(name)
    cell = cells.CTRNN(
        task.input_size, 64, dt=task.dt, excitatory_fraction=0.8, gain=0.1, self_excitation=0.9
    )
    network = Stack(Recurrent(cell), nn.Linear(64, task.output_size))
    neuro.train(network, task, updates=600, batch_size=16, quiet=True)
    assert neuro.score(network, task).accuracy > least
