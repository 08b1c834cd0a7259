import errno
import json
import os
import random
import shutil
import signal
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch
from training_runs import (
    RUNS,
    Killed,
    at_update,
    kill,
    result,
    sentences,
    train,
    train_in_pieces,
)

import recurra
from recurra.errors import NotSavedError, RecurraError
from recurra.saving import CHECKPOINT, MANIFEST, read_model, remove_leftovers, write_model
from recurra.training.fingerprint import Fingerprint

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def unbroken():
    return result(train())


@pytest.fixture
def usual_signals():
    """A test run in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert signal.signal(signal.SIGINT, before) == signal.default_int_handler


def break_off(out, name="running text", update=4, **options):
    with pytest.raises(Killed), at_update(update, kill):
        train(name, out=out, checkpoint_seconds=0, **options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def no_space(descriptor):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_equals_an_unbroken_one(name, out):
    expected = result(train(name, epochs=2))
    model, kills = train_in_pieces(name, out, epochs=2)
    assert kills == (model.outcome.updates - 1) // 2 > 1
    assert result(model) == result(recurra.load(out)) == expected
    assert len(list(out.iterdir())) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_a_card_resumes_with_its_noise_and_leaves_the_caller_s(name, out):
    before = torch.cuda.get_rng_state()
    expected = train(name, device="cuda").outcome.training_loss
    model, _ = train_in_pieces(name, out, device="cuda")
    # Some of PyTorch's kernels add in no fixed order.
    assert model.outcome.training_loss == pytest.approx(expected, rel=1e-4)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert recurra.load(out).device.type == "cpu"


def test_a_checkpoint_is_json_and_safetensors(out):
    break_off(out)
    manifest = json.loads((out / CHECKPOINT / MANIFEST).read_text())
    assert manifest["model"]["clock"]["updates"] == 3
    assert safetensors.torch.load_file(out / CHECKPOINT / manifest["weights"])
    assert len(files(out)) == 2


def test_minutes_count_all_parts_of_a_run_and_not_the_pause(out, monkeypatch):
    def rates_from(start, number=None, **options):
        with at_update(number, kill) as rates:
            monkeypatch.setattr(time, "monotonic", lambda: start + len(rates))
            try:
                assert 30 <= train(epochs=None, minutes=0.5, **options).outcome.seconds <= 31
            except Killed:
                rates.pop()
        return rates

    whole = rates_from(0)
    first = rates_from(0, 17, out=out)
    assert len(first) == 16
    # The last checkpoint was ten seconds in.
    assert rates_from(5000, out=out, resume=True)[:15] == whole[10:25]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"units": 12}, "it had --units 16"),
        ({"epochs": None, "minutes": 1}, "it had no --minutes, --epochs 3"),
        ({"name": "tag"}, "another task"),
    ],
)
def test_other_options_are_refused_by_name(out, change, message):
    break_off(out)
    before = files(out)
    with pytest.raises(RecurraError, match=message):
        train(out=out, resume=True, **change)
    assert files(out) == before


@pytest.mark.parametrize("name", [each for each in RUNS if "rule" not in RUNS[each][2]])
def test_other_data_is_refused(name, out):
    break_off(out, name, update=2)
    with pytest.raises(RecurraError, match="other training data"):
        train(name, out=out, resume=True, data_seed=5)
    if name != "forecast":
        with pytest.raises(RecurraError, match="it had other validation data"):
            train(name, out=out, resume=True, valid_seed=5)


def test_a_fingerprint_sees_one_value_or_swap_but_not_rounding():
    values = np.random.default_rng(0).normal(size=(1000, 100)).astype(np.float32)
    values[3, 3] = np.nan
    changed = values.copy()
    changed[500, 50] += 1
    known = Fingerprint.of(values)
    assert known.matches(Fingerprint.of(np.nextafter(values, np.float32(9))))
    for other in changed, values[::-1], values.reshape(100, 1000):
        assert not known.matches(Fingerprint.of(other))
    assert not Fingerprint.of([np.arange(5)]).matches(Fingerprint.of([np.arange(5)[::-1]]))


def test_an_unfinished_run_is_replaced_only_when_asked(out):
    break_off(out)
    with pytest.raises(RecurraError, match=r"unfinished run.*--resume"):
        train(out=out, seed=1)
    with pytest.raises(RecurraError, match=r"no model.*unfinished run.*--resume"):
        recurra.load(out)
    assert result(train(out=out, seed=1, overwrite=True)) == result(train(seed=1))
    assert not (out / CHECKPOINT).exists()


def test_a_damaged_checkpoint_is_refused(out):
    break_off(out)
    (weights,) = (out / CHECKPOINT).glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(RecurraError, match=r"damaged.*--overwrite"):
        train(out=out, resume=True)


def test_resuming_a_finished_run_changes_nothing(out, unbroken):
    train(out=out)
    before = files(out)
    with at_update(1, kill):
        assert result(train(out=out, resume=True)) == unbroken
    with pytest.raises(RecurraError, match=r"--seed 0.*--overwrite"):
        train(out=out, resume=True, seed=1)
    assert files(out) == before
    assert train(out=out, resume=True, overwrite=True, seed=1).options.seed == 1


def test_a_repeated_run_goes_on_beside_the_model_that_it_will_replace(out, unbroken):
    train(out=out)
    break_off(out, overwrite=True)
    with at_update(None, None) as rates:
        assert result(train(out=out, resume=True)) == unbroken
    assert len(rates) == unbroken[1].updates - 3


@needs_posix
def test_an_interrupted_model_with_no_checkpoint_is_kept(out, unbroken, usual_signals):
    with at_update(4, lambda: signal.raise_signal(signal.SIGINT)):
        train(out=out)
    shutil.rmtree(out / CHECKPOINT)
    before = files(out)
    with pytest.raises(RecurraError, match=r"checkpoint is gone.*--overwrite"):
        train(out=out, resume=True)
    assert files(out) == before
    assert result(train(out=out, resume=True, overwrite=True)) == unbroken


def test_resuming_needs_a_folder():
    with pytest.raises(RecurraError, match="give `out`"):
        train(resume=True)


@needs_posix
def test_ctrl_c_leaves_a_model_and_a_run_to_resume(out, unbroken, usual_signals):
    with at_update(4, lambda: signal.raise_signal(signal.SIGINT)):
        train(out=out)
    outcome = recurra.load(out).outcome
    assert (outcome.ending, outcome.updates) == ("interrupted", 5)
    with at_update(None, None) as rates:
        train(out=out, resume=True)
    assert result(recurra.load(out)) == unbroken
    assert len(rates) == unbroken[1].updates - 5


@needs_posix
def test_sigterm_leaves_a_checkpoint_and_the_old_model(out, unbroken, usual_signals):
    old = result(train(out=out, seed=1))
    terminate = at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    with terminate, pytest.raises(SystemExit, match="143"):
        train(out=out, overwrite=True)
    assert result(recurra.load(out)) == old
    assert read_model(out / CHECKPOINT)[0]["clock"]["updates"] == 5
    assert result(train(out=out, overwrite=True, resume=True)) == unbroken


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True, "seed": 1}])
def test_a_second_run_is_kept_out_of_a_folder_in_use(out, unbroken, options):
    def second_run():
        with pytest.raises(RecurraError, match="Another run is training"):
            train(out=out, **options)

    with at_update(1, second_run):
        train(out=out)
    assert result(recurra.load(out)) == unbroken


def test_a_full_disk_stops_neither_training_nor_resuming(out, unbroken, monkeypatch, capsys):
    with (
        at_update(4, lambda: monkeypatch.setattr(os, "fsync", no_space)),
        pytest.raises(NotSavedError, match="No space") as caught,
    ):
        train(out=out, checkpoint_seconds=0)
    assert result(caught.value.model) == unbroken
    assert capsys.readouterr().err.count("No checkpoint was written") == 1
    monkeypatch.undo()
    with at_update(None, None) as rates:
        assert result(train(out=out, resume=True)) == unbroken
    assert len(rates) == unbroken[1].updates - 3


def test_a_run_that_fails_early_leaves_no_folder(tmp_path):
    with pytest.raises(RecurraError, match="diverged"):
        recurra.train("lm", sentences(9, 0), out=tmp_path / "a/b", units=8, learning_rate=1e9)
    assert not list(tmp_path.iterdir())


@needs_posix
def test_a_hundred_kills_while_saving_each_leave_a_whole_save(tmp_path):
    """Models and checkpoints are written by this one function."""

    def save(number):
        weights = {"weight": torch.full((20_000,), number)}
        write_model(tmp_path, {"number": number}, weights, overwrite=True)

    began = time.monotonic()
    save(0)
    usual, chance, latest = time.monotonic() - began, random.Random(0), 0
    for _ in range(100):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                for number in range(latest + 1, latest + 10_000):
                    save(number)
                    os.write(writer, b".")
            finally:
                os._exit(1)
        os.close(writer)
        assert os.read(reader, 1)
        time.sleep(chance.uniform(0, 2 * min(usual, 0.02)))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        completed = latest + 1 + len(os.read(reader, 10_000))
        os.close(reader)
        saved, weights = read_model(tmp_path)
        latest = saved["number"]
        assert latest in (completed, completed + 1)
        assert weights["weight"].eq(latest).all()
    assert len(files(tmp_path)) > 2, "no kill fell within a save"
    remove_leftovers(tmp_path)
    assert len(files(tmp_path)) == 2
    assert read_model(tmp_path)[0] == saved
