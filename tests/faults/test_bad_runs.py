"""NaN and infinity in the data, divergence and seeds, in every task and estimator."""

import json
import math
import warnings
from copy import deepcopy

import numpy as np
import pytest
import torch
from training_runs import RUNS, SMALL, Killed, at_update, kill, result, texts, train

import recurra
from recurra import EchoStateNetwork, Hopfield, LiquidStateMachine
from recurra.errors import RecurraError
from recurra.tasks import registry

TASKS = ["running text", "notes", *sorted(registry.TASKS.keys() - {"lm"})]


def spoil(data, value):
    """Puts `value` in place of the first thing in `data` that is no container."""
    if isinstance(data, np.ndarray):
        data = data.astype(float)
        data.flat[0] = value
        return data
    if isinstance(data, dict):
        return data | {key: spoil(data[key], value) for key in list(data)[:1]}
    if isinstance(data, list | tuple):
        return type(data)([spoil(data[0], value), *data[1:]])
    return value


def spoil_targets(data, value):
    if isinstance(data, dict):
        return data | {"label": spoil(data["label"], value)}
    return (data[0], spoil(data[1], value)) if isinstance(data, tuple) else spoil(data[::-1], value)


def refused_or(action):
    with warnings.catch_warnings(action="ignore"):
        try:
            return action()
        except RecurraError as error:
            assert "diverged" not in str(error)  # noqa: PT017
            return None


@pytest.mark.parametrize("name", TASKS)
def test_nan_and_infinity_are_refused_or_reach_no_result(name):
    task, make, own = RUNS[name]
    options = SMALL | own | {"epochs": 1}
    model = recurra.train(task, make(11, 0), **options)
    for value in (math.nan, -math.inf):
        for data in (spoil(make(11, 1), value), spoil_targets(make(11, 1), value)):
            trained = refused_or(lambda data=data: recurra.train(task, data, **options))
            if trained:
                assert trained.outcome.ending == "finished"
                assert all(each.isfinite().all() for each in trained.network.parameters())
            for method in (model.evaluate, model.predict):
                answers = refused_or(lambda method=method, data=data: method(data))
                assert not any(word in json.dumps(answers) for word in (": NaN", "Infinity"))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_estimators_name_a_value_that_is_no_number(value):
    x = np.ones((30, 2))
    for estimator in (EchoStateNetwork(9), LiquidStateMachine()):
        for data in ((spoil(x, value), x), (x, spoil(x, value))):
            with pytest.raises(RecurraError, match=r"(?i)nan|inf"):
                estimator.fit(*data)
    with pytest.raises(RecurraError, match="row 0, unit 0"):
        Hopfield("modern").fit(spoil(x, value))


@pytest.mark.parametrize("name", TASKS)
def test_a_diverging_run_says_so_and_saves_nothing_broken(name, tmp_path):
    try:
        model = train(name, learning_rate=1e30, clip=0, out=tmp_path / "model")
    except RecurraError as error:
        assert "diverged" in str(error)  # noqa: PT017
        assert not (tmp_path / "model").exists()
    else:
        assert model.outcome.ending == "diverged"
        assert math.isfinite(recurra.load(tmp_path / "model").outcome.validation_loss)


@pytest.mark.parametrize("name", TASKS)
def test_one_seed_and_thread_count_give_one_result(name):
    torch.set_num_threads(2)
    first = result(train(name, seed=3, epochs=1))
    torch.manual_seed(99)
    assert result(train(name, seed=3, epochs=1)) == first
    assert result(train(name, seed=4, epochs=1))[0] != first[0]


WAVE = np.sin(np.arange(200.0) / 3)[:, None]


def interrupt(*given):
    raise KeyboardInterrupt


@pytest.mark.parametrize("make", [lambda: EchoStateNetwork(20), LiquidStateMachine])
@pytest.mark.parametrize("fault", ["setting", "validation", "interrupt"])
def test_a_refit_that_fails_leaves_the_earlier_fit(make, fault, monkeypatch):
    model = make().fit(WAVE[:-1] + 1, WAVE[1:])
    twin, wider = deepcopy(model), np.hstack([WAVE, WAVE])
    if fault == "setting":
        model.set_params(input_scaling=-1)
    if fault == "interrupt":
        monkeypatch.setattr(type(model), "_set_readout", interrupt)
    with pytest.raises((RecurraError, KeyboardInterrupt)):
        model.fit(wider, WAVE, valid=(WAVE, WAVE) if fault == "validation" else None)
    np.testing.assert_array_equal(*(each.predict(WAVE, resume=True) for each in (model, twin)))


def test_online_learning_that_fails_leaves_the_earlier_fit(monkeypatch):
    model = EchoStateNetwork(20, feedback_scaling=0.1).partial_fit(WAVE, WAVE)
    twin, learn = deepcopy(model), EchoStateNetwork._learn
    model.predict(WAVE)
    monkeypatch.setattr(EchoStateNetwork, "_learn", lambda *given: interrupt(learn(*given)))
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(WAVE, -WAVE)
    np.testing.assert_array_equal(*(each.predict(WAVE, resume=True) for each in (model, twin)))


def confidences(model, inputs):
    return np.array([max(each["probabilities"].values()) for each in model.predict(inputs)])


def test_a_small_data_set_of_noise_gives_no_confidence_and_a_rule_does(monkeypatch):
    random = np.random.default_rng(0)
    inputs, later = random.normal(size=(2, 200, 4, 6))
    options = SMALL | {"units": 16, "epochs": 25, "augment": 0, "dropout": 0, "learning_rate": 0.02}
    options |= {"bidirectional": False}
    noise, rule = random.integers(2, size=200), np.arange(200) % 2
    shifted = [each + 2 * rule[:, None, None] for each in (inputs, later)]
    sure = recurra.train("classify", (shifted[0], rule), **options)
    assert confidences(sure, shifted[1]).mean() > 0.9

    unsure = recurra.train("classify", (inputs, noise), **options)
    monkeypatch.setattr("recurra.tasks.options.labels.LEAST_FOR_TRIAL", math.inf)
    untried = recurra.train("classify", (inputs, noise), **options)
    assert confidences(unsure, later).mean() < 0.68 < 0.75 < confidences(untried, later).mean()
    labels = [[each["label"] for each in model.predict(later)] for model in (unsure, untried)]
    assert labels[0] == labels[1]


def test_a_run_with_a_trial_resumes_exactly(tmp_path):
    def run(**more):
        options = SMALL | {"bidirectional": False, "epochs": 6} | more
        return result(recurra.train("classify", texts(40, 0), **options))

    with at_update(0, kill) as updates:
        unbroken = run()
    assert len(updates) > unbroken[1].updates
    with pytest.raises(Killed), at_update(len(updates) - 1, kill):
        run(out=tmp_path, checkpoint_seconds=0)
    assert run(out=tmp_path, resume=True) == unbroken
