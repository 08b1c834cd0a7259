"""What the reaching peers share: as many updates, and the end error that they must come under."""

from collections.abc import Callable

from benchmarks.peers import Variants

UPDATES, CENTIMETRES = 120, 1.0
RUNGE_KUTTA, EULER = "GRU and arm, Runge-Kutta", "GRU and arm, Euler"


def whole_training(worst_error: Callable[[int], float]) -> Variants:
    def run() -> float:
        if not (error := worst_error(UPDATES)) < CENTIMETRES:
            raise RuntimeError(f"training ended {error:.2f} cm from a target")
        return error

    return {"": run}
