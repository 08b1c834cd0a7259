import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import distributed
from training_jobs import EXACT, gradients, of_three, of_two
from training_runs import LOOPBACK, in_processes, sentences, train

import recurra
from recurra.errors import EchoedError, RecurraError
from recurra.saving import CHECKPOINT, read_model
from recurra.training.world import fresh_part

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

# Runs the command line, but the second process is killed once, in its fifth update.
FRAIL_WORKER = """
import os, runpy, signal
from training_runs import at_update

doomed = (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == ("1", "0")
with at_update(5 if doomed else None, lambda: signal.raise_signal(signal.SIGKILL)):
    runpy.run_module("recurra")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def one():
    return {name: gradients(name) for name in EXACT} | {"one row": gradients("rtrl", batch_size=1)}


@pytest.fixture(scope="module")
def two(folder, one):
    """For each job, the answers of both ranks. They find the kernels that `one` compiled."""
    first, second = in_processes(2, folder, of_two, folder)
    assert isinstance(first, dict), first
    return {name: (first[name], second[name]) for name in first}


def assert_same_training(ranks, expected, alone):
    for updates, outcome in ranks:
        assert (outcome.updates, outcome.items) == (alone.updates, alone.items)
        assert outcome.training_loss == pytest.approx(alone.training_loss, rel=1e-5)
        assert outcome.validation_loss == pytest.approx(alone.validation_loss, rel=1e-5)
        for ours, theirs in zip(updates, expected, strict=True):
            floor = 1e-6 * max(np.linalg.norm(gradient) for gradient, _ in theirs)
            for (gradient, rows), (wanted, wanted_rows) in zip(ours, theirs, strict=True):
                assert np.linalg.norm(gradient - wanted) <= 1e-4 * np.linalg.norm(wanted) + floor
                assert rows == wanted_rows


@pytest.mark.parametrize("name", [*EXACT, "one row"])
def test_two_processes_have_the_gradients_and_validation_of_one(one, two, name):
    assert_same_training(two[name], *one[name])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["running text", "tag"])
@pytest.mark.parametrize(("count", "device"), [(1, "cuda"), (2, "cuda:0")], ids=["nccl", "gloo"])
def test_processes_on_a_card_have_the_gradients_of_one(tmp_path, name, count, device):
    job = partial(gradients, name, device=device)
    assert_same_training(in_processes(count, tmp_path, job), *job())


@pytest.mark.parametrize("job", ["ordinary", "clips in parts", "minutes", "SIGINT"])
def test_all_processes_end_with_one_model(two, job):
    first, second = two[job]
    assert first == second


def test_a_signal_to_one_process_stops_all_at_one_update(two, folder):
    outcome = recurra.load(folder / "SIGINT").outcome
    assert (outcome.ending, outcome.updates) == ("interrupted", 5)
    assert [each.code for each in two["SIGTERM"]] == [143, 143]
    assert read_model(folder / "SIGTERM" / CHECKPOINT)[0]["clock"]["updates"] == 5


def test_a_run_goes_on_with_another_number_of_processes(two, folder, capsys):
    model = train(out=folder / "SIGINT", resume=True, quiet=False)
    assert "Resuming at update 5" in capsys.readouterr().err
    assert model.outcome.items == train().outcome.items


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("diverged", "diverged"),
        ("other data", "Process 1: All processes need the same data"),
        ("missing file", "Process 1: Cannot read"),
        ("refused rule", "EProp needs"),
        ("refused with no rows", "EProp needs"),
    ],
)
def test_the_first_process_reports_a_failure_of_any(two, job, message):
    first, second = two[job]
    assert (type(first), type(second)) == (RecurraError, EchoedError)
    assert message in str(first)


def test_three_processes_resume_exactly_with_no_shared_folder(tmp_path):
    answers = in_processes(3, tmp_path, of_three, tmp_path)
    for unbroken, resumed in answers[0].values():
        assert resumed == unbroken
    assert answers[0] == answers[1] == answers[2]
    assert [path.name for path in tmp_path.glob("machine *")] == ["machine 0"]


def test_a_restarted_job_meets_apart_from_what_the_last_one_left(tmp_path):
    def meet(rank):
        part = fresh_part(distributed.FileStore(str(tmp_path / "store"), -1), rank, 3)
        return part.add("present", 1)

    # A process that died before it was answered.
    store = distributed.FileStore(str(tmp_path / "store"), -1)
    store.add("recurra/tickets", 1)
    for order in [0, 1, 2], [2, 1, 0]:
        with ThreadPoolExecutor(3) as pool:
            assert sorted(pool.map(meet, order)) == [1, 2, 3]


def test_torchrun_resumes_the_job_of_a_killed_worker(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(11, 0)))
    (tmp_path / "worker.py").write_text(FRAIL_WORKER)
    launch = "--nproc-per-node 2 --max-restarts 1 --local-addr 127.0.0.1 --rdzv-backend c10d"
    command = f"{launch} --rdzv-endpoint 127.0.0.1:0 worker.py train lm text.txt --out model"
    options = "--cell elman --units 8 --embedding-size 8 --bptt 16 --batch-size 5 --epochs 3"
    arguments = f"{command} {options} --dropout 0.2 --resume --checkpoint-seconds 0".split()
    job = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *arguments],
        cwd=tmp_path,
        env=os.environ | LOOPBACK | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("Resuming at update 4,") == job.stderr.count("Saved in") == 1
    assert "Traceback" not in job.stderr
    assert recurra.load(tmp_path / "model").outcome.epochs == 3
