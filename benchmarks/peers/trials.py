"""What the match-to-sample peers share: as many updates, and the accuracy they must end with."""

from collections.abc import Callable

from benchmarks.peers import Run

UPDATES, ACCURACY = 400, 0.95


def whole_training(train: Callable[[int], float]) -> Run:
    def run() -> float:
        if not (accuracy := train(UPDATES)) >= ACCURACY:
            raise RuntimeError(f"training ended at an accuracy of {accuracy:.3f}")
        return accuracy

    return run
