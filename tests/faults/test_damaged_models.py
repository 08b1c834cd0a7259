"""Every kind of saved model, cut short, edited, or edited with its checksum renewed."""

import json
import random
import shutil
import sys
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from mutations import EFFORT, edited, memory_cap, resave
from training_runs import Killed, at_update, kill, train

import recurra
from recurra.cli import main
from recurra.errors import RecurraError
from recurra.saving import MANIFEST, read_model
from recurra.tasks.destination import CHECKPOINT
from recurra.tasks.inputs import ENCODERS
from recurra.tasks.options.language import DEFAULTS_BY_LEVEL
from recurra.tasks.registry import TASKS

FIXTURES = {
    path.parent.name.removeprefix("saved_").removesuffix("_version_1"): path.parent
    for path in sorted(Path(__file__).parents[1].rglob(MANIFEST))
}
WAVES = np.sin(np.arange(1152.0).reshape(2, -1) ** [[1.2], [1.7]])
DAYS = np.arange(40)
SALES = {"date": np.datetime64("2025-01-01") + DAYS, "offer": DAYS % 3 // 2, "sales": DAYS % 7}
TEXTS, LABELS = ["it's a day.", "GATTA"], ["1", "2"]


@cache
def saved(name):
    return read_model(FIXTURES[name])[0]


def load(name, folder):
    return getattr(recurra, saved(name).get("estimator", ""), recurra).load(folder)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Inputs and targets that suit each model of a task."""
    folder = tmp_path_factory.mktemp("media")
    soundfile.write(folder / "a.wav", WAVES[0], 8000)
    (folder / "a.bin").write_bytes(bytes([1, 1, 0, 0, 0, 2, 5, 128, 90, 0]))
    steps = np.array([[[1.0, "a"], [2.0, "b"]]] * 2, object)
    return {
        "text": (TEXTS, LABELS),
        "letters": (TEXTS, LABELS),
        "series": (steps, [1.0, 2.0]),
        "audio": ([folder / "a.wav"] * 2, LABELS),
        "events": ([folder / "a.bin"] * 2, ["left", "right"]),
        "image": (WAVES[:, :64].reshape(2, 8, 8, 1), LABELS),
        "video": (WAVES.reshape(2, 9, 8, 8), LABELS),
        "translate": (["Go.", "Thanks.", "Go."], ["Va !", "Merci.", "Va."]),
        "caption": (np.zeros((2, 8, 8), np.uint8), TEXTS),
        "transcribe": (list(WAVES), ["a", "b"]),
    }


def use(name, model, labelled):
    """All that reads what the model has saved."""
    match saved(name).get("estimator") or name:
        case "Hopfield":
            return model.energy(model.recall(np.eye(8)))
        case "EchoStateNetwork":
            model.generate(2), model.predict(WAVES[0, :9, None], resume=True)
            return model.score(WAVES[0, :, None], WAVES[1])
        case "LiquidStateMachine":
            return model.score(WAVES[:, :8].reshape(2, 4, 2), ["left", "right"])
        case "forecast":
            return model.evaluate(SALES), model.predict(SALES, future={"offer": [0, 1]})
        case "notes":
            return model.evaluate([[[60], [62]]]), model.generate(length=2)
        case "tag":
            return model.evaluate([(["I", "book", "zoos"], ["PRON", "VERB", "X"])])
        case _ if model.task == "lm":
            return model.evaluate(TEXTS), model.generate("a", length=2)
    return model.evaluate(labelled[name])


def test_each_kind_of_model_has_a_fixture():
    models = [saved(name) for name in FIXTURES]
    options = [each.get("options", {}) for each in models]
    estimators = {"EchoStateNetwork", "LiquidStateMachine", "Hopfield"}
    assert {each.get("task") or each["estimator"] for each in models} == {*TASKS, *estimators}
    assert {each.get("input") for each in options} >= {*ENCODERS}
    assert {each.get("level") for each in options} >= {*DEFAULTS_BY_LEVEL}


@pytest.mark.parametrize("name", FIXTURES)
def test_a_cut_edited_or_newer_file_is_refused(name, tmp_path):
    chance = random.Random(name)
    shutil.copytree(FIXTURES[name], tmp_path, dirs_exist_ok=True)
    manifest, (weights,) = tmp_path / MANIFEST, tmp_path.glob("*.safetensors")
    text, numbers = manifest.read_bytes().rstrip(), weights.read_bytes()
    document, at = json.loads(text), chance.randrange(len(numbers))
    damages = [
        (manifest, text[: chance.randrange(len(text))], "damaged"),
        (manifest, b"[" * 100_000, "damaged"),
        (manifest, json.dumps(document | {"version": 2}).encode(), "Install a newer"),
        (manifest, json.dumps(document | {"model": document["model"] | {"": 1}}).encode(), "edit"),
        (weights, numbers[:at], "cut short"),
        (weights, numbers[:at] + bytes([numbers[at] ^ 1]) + numbers[at + 1 :], "edited"),
    ]
    for path, content, message in damages:
        path.write_bytes(content)
        with pytest.raises(RecurraError, match=message):
            load(name, tmp_path)
        manifest.write_bytes(text), weights.write_bytes(numbers)


@pytest.mark.parametrize("name", FIXTURES)
def test_an_edit_with_a_renewed_checksum_is_refused_or_harmless(name, labelled, tmp_path):
    use(name, load(name, FIXTURES[name]), labelled)
    chance, faults = random.Random(name), []
    for _ in range(8 * EFFORT):
        model, change = edited(saved(name), chance)
        resave(FIXTURES[name], tmp_path, lambda _, weights, model=model: (model, weights))
        try:
            with memory_cap(), warnings.catch_warnings(action="ignore"):
                use(name, load(name, tmp_path), labelled)
        except Exception as error:
            if not isinstance(error, RecurraError) or "allocate" in str(error):
                faults.append(f"{change}: {error!r:.150}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", FIXTURES)
def test_weights_of_another_shape_are_refused(name, tmp_path):
    def edit(model, weights):
        largest = max(weights, key=lambda key: weights[key].numel())
        return model, weights | {largest: torch.cat([weights[largest]] * 2)}

    resave(FIXTURES[name], tmp_path, edit)
    with pytest.raises(RecurraError):
        load(name, tmp_path)


@pytest.mark.parametrize("ended", [False, True])
def test_a_run_with_an_edited_checkpoint_is_refused_or_resumed(ended, tmp_path):
    options = {"name": "tag", "epochs": 2, "resume": True}
    with suppress(Killed), at_update(0 if ended else 6, kill):
        train(out=tmp_path / "whole", checkpoint_seconds=0, **options)
    chance, part = random.Random(0), "" if ended else CHECKPOINT

    def edit(model, weights):
        # Most of a manifest is options, which are only compared.
        rest = {key: model.pop(key) for key in model.keys() & {"options", "description"}}
        return rest | edited(model, chance)[0], weights

    refusals = 0
    for attempt in range(10 * EFFORT):
        resave(tmp_path / "whole" / part, tmp_path / str(attempt) / part, edit)
        try:
            with memory_cap():
                train(out=tmp_path / str(attempt), **options)
        except RecurraError:
            refusals += 1
    assert refusals


@pytest.mark.parametrize("model", [[], "lm", None])
def test_a_manifest_of_no_model(model, tmp_path):
    resave(FIXTURES["lm"], tmp_path, lambda _, weights: (model, weights))
    with pytest.raises(RecurraError, match="damaged"):
        recurra.load(tmp_path)


def with_options(**options):
    return lambda model, weights: (model | {"options": model["options"] | options}, weights)


@pytest.mark.parametrize("cell", ["lstm", "ctrnn", "esn", "lif"])
@pytest.mark.parametrize("sizes", [{"units": 16_000}, {"units": 1600, "layers": 100}])
def test_a_manifest_cannot_ask_for_more_than_its_weights_hold(cell, sizes, tmp_path):
    resave(FIXTURES["lm"], tmp_path, with_options(cell=cell, **sizes))
    with memory_cap(2**28), pytest.raises(RecurraError, match="far larger than the weights"):
        recurra.load(tmp_path)


def test_a_manifest_runs_no_code(tmp_path, monkeypatch, capsys):
    (tmp_path / "planted.py").write_text("class Cell: pass")
    monkeypatch.syspath_prepend(tmp_path)
    resave(FIXTURES["lm"], tmp_path / "model", with_options(cell="planted:Cell"))
    for command in ["generate"], ["predict", "x"], ["export", str(tmp_path / "x.onnx")]:
        assert main([command[0], str(tmp_path / "model"), *command[1:]]) == 1
        assert "--trust-code" in capsys.readouterr().err
    assert "planted" not in sys.modules


def test_weights_that_are_no_numbers_are_refused(tmp_path):
    resave(FIXTURES["lm"], tmp_path, lambda model, held: (model, {k: held[k] / 0 for k in held}))
    with pytest.raises(RecurraError, match="NaN"):
        recurra.load(tmp_path)
