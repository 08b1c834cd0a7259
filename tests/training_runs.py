"""A tiny run of every task, and ways to break one off or to share it between processes."""

import multiprocessing
import os
import pickle
import random
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import numpy as np
import torch

import recurra
from recurra.training.optimizer import Optimizer

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
WORDS = ["one", "two", "three", "four", "five", "six"]


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, 7))) for _ in range(count)]


def pieces(count, seed):
    draw = np.random.default_rng(seed)
    return [draw.integers(60, 70, (draw.integers(2, 9), 2)).tolist() for _ in range(count)]


def texts(count, seed):
    return {"text": sentences(count, seed), "label": [WORDS[at % 2] for at in range(count)]}


def series(count, seed):
    draw = np.random.default_rng(seed)
    inputs = [draw.normal(size=(draw.integers(2, 9), 2)) for _ in range(count)]
    return inputs, [float(each.sum()) for each in inputs]


def tagged(count, seed):
    lines = [each.split() for each in sentences(count, seed)]
    return [(words, [word[0] for word in words]) for words in lines]


def pairs(count, seed):
    return list(zip(sentences(count, seed), sentences(count, seed + 100), strict=True))


def pictures(count, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    return pixels, sentences(count, seed)


def clips(count, seed):
    draw = np.random.default_rng(seed)
    frames = [
        draw.integers(256, size=(n, 8, 8), dtype=np.uint8) for n in draw.integers(2, 6, count)
    ]
    return frames, [WORDS[at % 2] for at in range(count)]


def sounds(count, seed):
    draw = np.random.default_rng(seed)
    recordings = [draw.normal(0, 0.1, draw.integers(2000, 4000)) for _ in range(count)]
    return recordings, [str(each) for each in draw.choice(WORDS, count)]


def wave(count, seed):
    values = np.sin(np.arange(20 * count)) + np.random.default_rng(seed).normal(size=20 * count)
    values[7::11] = np.nan
    return values


TEXT = {"embedding_size": 8, "bptt": 16}
RUNS = {
    "running text": ("lm", sentences, TEXT | {"cell": "lstm", "optimizer": "muon", "units": 16}),
    "shampoo": ("lm", sentences, TEXT | {"cell": "gru", "units": 16}),
    "lines": ("lm", sentences, TEXT | {"sequences": "lines"}),
    "rtrl": ("lm", sentences, TEXT | {"rule": "rtrl"}),
    "eprop on lines": ("lm", sentences, TEXT | {"rule": "eprop", "sequences": "lines"}),
    "uoro": ("lm", sentences, TEXT | {"rule": "uoro"}),
    "notes": ("lm", pieces, {"embedding_size": 8}),
    "classify": ("classify", texts, {"bidirectional": False}),
    "clips": ("classify", clips, {"input": "video", "bidirectional": False}),
    "regress": ("regress", series, {"bidirectional": False}),
    "tag": ("tag", tagged, {"embedding_size": 4, "letter_units": 4, "bidirectional": False}),
    "translate": ("translate", pairs, {"embedding_size": 8}),
    "caption": ("caption", pictures, {"embedding_size": 8}),
    "transcribe": ("transcribe", sounds, {"sample_rate": 8000, "bidirectional": False}),
    "forecast": ("forecast", wave, {"horizon": 2, "context": 8, "lags": 4}),
}
SMALL = {"cell": "elman", "units": 8, "layers": 1, "dropout": 0.2, "epochs": 3, "quiet": True}


def train(name="running text", data_seed=0, valid_seed=1, **options):
    """Eleven examples in batches of five leave uneven shares, and a last batch of one."""
    task, make, own = RUNS[name]
    valid = None if task == "forecast" else make(3, valid_seed)
    options = SMALL | {"batch_size": 5, "valid": valid} | own | options
    return recurra.train(task, make(11, data_seed), **options)


def result(model):
    """All that must not depend on a break in the run."""
    weights = {name: value.tolist() for name, value in model.network.state_dict().items()}
    curve = [[epochs, *losses] for epochs, _, *losses in model.outcome.curve]
    return weights, replace(model.outcome, seconds=0, curve=curve, fingerprints=None)


class Killed(BaseException):
    pass


def kill():
    raise Killed


@contextmanager
def at_update(number, event):
    """Calls `event` during that update from now. Gives the list of all their learning rates."""
    step, rates = Optimizer.step, []

    def watched(optimizer, rate):
        rates.append(rate)
        if len(rates) == number:
            event()
        step(optimizer, rate)

    with mock.patch.object(Optimizer, "step", watched):
        yield rates


def train_in_pieces(name, out, **options):
    """Killed in every third update. Returns the model and the number of kills."""
    for kills in range(100):
        with suppress(Killed), at_update(3, kill):
            return train(name, out=out, resume=True, checkpoint_seconds=0, **options), kills
    raise AssertionError("the run does not advance")


def context():
    """Its processes start quickly, with the imports done."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["recurra.tasks.lifecycle", "pandas", "torch._dynamo"])
    return forks


def in_processes(count, folder, function, *arguments):
    """Each rank's `function(*arguments)`, or its exception. They meet through a file."""
    workers = [
        context().Process(target=_work, args=(rank, count, folder, function, arguments))
        for rank in range(count)
    ]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(600)
    finally:
        for worker in workers:
            worker.kill()
    return [pickle.loads((folder / f"result {rank}").read_bytes()) for rank in range(count)]


def _work(rank, count, folder, function, arguments):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", (folder / "meeting").as_uri(), timedelta(seconds=300), count, rank
    )
    answer = attempt(function, *arguments)
    (folder / f"result {rank}").write_bytes(pickle.dumps(answer))


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except (Exception, SystemExit) as error:
        return error
