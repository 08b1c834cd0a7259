"""The plastic phase of SORN as the demo runs it, giving (activity, weights, thresholds)."""

import recurra
from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.sorn import problem
from recurra.experiments.sorn import self_organising


def organise(case: Case) -> Variants:
    network, letters = problem(case)
    layer = recurra.Recurrent(self_organising(network), backend="compiled")

    def run():
        activity, state = layer(letters)
        return activity[:, 0], *(rows[0] for rows in layer.cell.weights(state).values())

    return {"": run}
