"""Every task trains on a card, and its model scores the same on the CPU."""

import os
import subprocess
import sys

import pytest
import torch
from training_runs import LOOPBACK, RUNS, sentences, train, train_in_pieces

import recurra


@pytest.fixture(autouse=True)
def _as_users_run(card, _on_gpu):
    with torch.device("cpu"):
        yield


def numbers(scores):
    return {key: value for key, value in scores.items() if isinstance(value, float)}


@pytest.mark.parametrize("name", RUNS)
def test_a_task_trains_on_the_card(name, tmp_path):
    model = train(name, device="cuda", out=tmp_path / "model")
    assert all(parameter.is_cuda for parameter in model.network.parameters())
    task, make, _ = RUNS[name]
    data, options = make(30, 2), {"last": 0.2} if task == "forecast" else {}
    on_the_cpu = numbers(recurra.load(tmp_path / "model").evaluate(data, **options))
    assert on_the_cpu
    assert numbers(model.evaluate(data, **options)) == pytest.approx(on_the_cpu, rel=2e-2)
    if task == "lm":
        assert model.generate(length=5, seed=0) is not None
    elif task == "forecast":
        assert len(model.predict(data)) == 2


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    unbroken = train(device="cuda").network.state_dict()
    resumed, kills = train_in_pieces("running text", tmp_path / "model", device="cuda")
    assert kills > 3
    torch.testing.assert_close(resumed.network.state_dict(), unbroken)


def test_torchrun_takes_the_card(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(300, 0)))
    options = "--device cuda --cell lstm --units 16 --layers 1 --epochs 2"
    launch = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    command = f"-m torch.distributed.run {launch} -m recurra train lm {options}"
    files = [tmp_path / "text.txt", "--out", tmp_path / "model"]
    run = subprocess.run(
        [sys.executable, *command.split(), *files],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert "reference loop" not in run.stderr
    scores = recurra.load(tmp_path / "model").evaluate(tmp_path / "text.txt")
    assert scores["bits_per_char"] < 4
