"""Match-to-sample through the public functions, from a new network to its accuracy."""

import torch

from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.trials import whole_training
from recurra import neuro
from recurra.experiments.match_to_sample import TASK, circuit


def match_to_sample(case: Case) -> Variants:
    def train(updates: int) -> float:
        torch.manual_seed(0)
        network = circuit(case.shape.units)
        neuro.train(network, TASK, updates=updates, batch_size=case.shape.batch, quiet=True)
        return neuro.score(network, TASK).accuracy

    return {"": whole_training(train)}
