"""What each process of a job runs in the tests of distributed training."""

import signal
import time
from contextlib import nullcontext
from unittest import mock

import torch
from torch import distributed, nn
from training_runs import RUNS, at_update, attempt, result, train, train_in_pieces

from recurra.models.images import ImageEncoder
from recurra.tasks import many_to_one
from recurra.training.optimizer import Optimizer

# UORO's estimate is noise by design.
EXACT = [name for name in RUNS if name != "uoro"]


def gradients(name, **options):
    """Every update's gradients under plain descent and no noise, and how the run ended."""
    seen = []

    def descend(optimizer, rate):
        seen.append([_described(each) for each in optimizer.parameters])
        for each in optimizer.parameters:
            if each.grad is not None:
                each.data -= 0.01 * each.grad
                each.grad = None

    # Eval mode turns augmentation off. The online rules need training mode, and have none.
    def set_mode(network, mode=True):
        for each in network.modules():
            each.training = mode and isinstance(each, ImageEncoder | nn.BatchNorm2d)
        return network

    calm = mock.patch.object(nn.Module, "train", set_mode)
    options |= {"transpose": 0} if name == "notes" else {}
    is_online = "rule" in RUNS[name][2]
    with nullcontext() if is_online else calm, mock.patch.object(Optimizer, "step", descend):
        outcome = train(name, dropout=0, epochs=1, **options).outcome
    return seen, outcome


def _described(parameter):
    """The gradient, and for a sparse one the rows that the optimiser will touch."""
    gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    rows = gradient.coalesce().indices()[0].tolist() if gradient.is_sparse else None
    return gradient.to_dense().cpu().numpy().copy(), rows


def of_two(folder):
    """Several jobs, which share the cost of starting the processes."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rank = distributed.get_rank()
    answers = {name: attempt(gradients, name) for name in EXACT}
    answers["one row"] = attempt(gradients, "rtrl", batch_size=1)
    with mock.patch.object(many_to_one, "_parts", lambda inputs, _: ([x] for x in inputs)):
        answers["clips in parts"] = result(train("clips"))
    answers["refused with no rows"] = attempt(
        train, "clips", rule="eprop", cell="gru", batch_size=1
    )
    answers["ordinary"] = [result(train(name)) for name in ("caption", "forecast")]

    for number in signal.SIGINT, signal.SIGTERM:
        with at_update(4 if rank else None, lambda number=number: signal.raise_signal(number)):
            ended = attempt(lambda number=number: result(train(out=folder / number.name)))
        answers[number.name] = ended

    def own_time(monotonic=time.monotonic):
        return monotonic() * (1 + 9 * rank)

    with mock.patch.object(time, "monotonic", own_time):
        answers["minutes"] = result(train(epochs=None, minutes=0.005))
    answers["diverged"] = attempt(train, learning_rate=1e9)
    answers["other data"] = attempt(train, data_seed=5 * rank)
    answers["missing file"] = attempt(train, valid=folder / "missing.txt" if rank else None)
    answers["refused rule"] = attempt(train, "eprop on lines", cell="gru")
    return answers


def of_three(folder):
    """Only the first process can see its folder. With three, the order of a sum matters."""
    folder = folder / f"machine {distributed.get_rank()}"
    return {
        name: [
            result(train(name, epochs=2)),
            result(train_in_pieces(name, folder / name, epochs=2)[0]),
        ]
        for name in ("rtrl", "tag")
    }
