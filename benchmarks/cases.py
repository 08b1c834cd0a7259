"""One piece of work, described without any peer's library."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Rows of the input and recurrent matrices for each unit.
STOCK_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CUSTOM_GATES = {
    "layer-norm LSTM": 4,
    "Dale CTRNN": 1,
    "two-product GRU": 3,
    "peephole LSTM": 4,
    "zoneout LSTM": 4,
    "recurrent LIF": 1,
}
GATES = STOCK_GATES | CUSTOM_GATES

Rule = Literal["rtrl", "eprop", "uoro", "truncated"]
ReservoirWork = Literal["reservoir_run", "reservoir_fit"]
Recall = Literal["recall", "tuned_recall"]
Organisation = Literal["organise", "tuned_organise"]
Trials = Literal["match_to_sample", "tuned_match_to_sample"]
Work = Literal[
    "train",
    "ragged",
    "infer",
    "stream",
    "bound_stream",
    "pitfall",
    "spiking",
    "reach",
    ReservoirWork,
    Recall,
    Trials,
    Organisation,
    Rule,
]
Feature = Literal[
    "recurrent dropout", "lengths [1000, 999]", "short rows", "resets", "last step", "always fused"
]


class Shape(NamedTuple):
    steps: int
    batch: int
    inputs: int
    units: int


@dataclass(frozen=True)
class Case:
    work: Work
    cell: str
    shape: Shape
    size: str = ""
    feature: Feature | None = None
    device: str = "cpu"

    @property
    def name(self) -> str:
        words = self.feature and f"{self.feature}:", self.cell, self.size, str(tuple(self.shape))
        return " ".join(filter(None, words))

    @property
    def operations(self) -> int:
        """Multiplications and additions in the matrix products that one dense layer must do."""
        steps, batch, inputs, units = self.shape
        # Training adds both weight gradients and the state's gradient, but not the input's.
        width = 2 * inputs + 3 * units if self.work == "train" else inputs + units
        return 2 * steps * batch * GATES[self.cell] * units * width

    @property
    def output_megabytes(self) -> float:
        return 4 * self.shape.steps * self.shape.batch * self.shape.units / 1e6
