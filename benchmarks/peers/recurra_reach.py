"""The reaching experiment as it is published, from a new network to its end error."""

from functools import partial

from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.reach import EULER, whole_training
from recurra.experiments import EXPERIMENTS
from recurra.neuro import euler, runge_kutta


def worst_error(case: Case, updates: int) -> float:
    integrator = euler if case.cell == EULER else runge_kutta
    outcome = EXPERIMENTS["reach"].run(
        units=case.shape.units, updates=updates, integrator=integrator
    )
    trained, between, _ = outcome.measures.values()
    return max(trained.value, between.value)


def reach(case: Case) -> Variants:
    return whole_training(partial(worst_error, case))
