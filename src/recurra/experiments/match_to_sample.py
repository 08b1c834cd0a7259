"""Masse et al. (2019), "Circuit mechanisms for the maintenance and manipulation of information in
working memory".

A direction of motion is shown, and after a delay a second one. A rate network under Dale's law
must say whether the two match. Nothing but its activity can carry the first across the delay.
"""

import math

import torch
from torch import Tensor, nn

from recurra import neuro
from recurra.cells import CTRNN
from recurra.layers import Recurrent, Stack

# Times are in milliseconds.
DT, TAU, REACTION = 50, 100, 50
PERIODS = {"fixation": 500, "sample": 500, "delay": 1000, "test": 500}
DIRECTIONS, TUNED, PEAK, CONCENTRATION, INPUT_NOISE = 8, 24, 4.0, 2.0, 0.2
EXCITATORY, NOISE = 0.8, 0.1
# From random weights alone the sample fades before the test, and no gradient leads anywhere.
SELF_EXCITATION, GAIN = 0.9, 0.1


def tuned(direction: Tensor) -> Tensor:
    """The (batch, 24) rates of inputs with von Mises tuning curves."""
    turns = direction[:, None] / DIRECTIONS - torch.arange(TUNED) / TUNED
    return PEAK * (CONCENTRATION * ((2 * math.pi * turns).cos() - 1)).exp()


def _write(script: neuro.Script) -> None:
    script["probe"] = (script["direction"] + script["turn"] * ~script["match"]) % DIRECTIONS
    script.show("motion", tuned(script["direction"]), "sample")
    script.show("motion", tuned(script["probe"]), "test")
    script.expect("hold", ["fixation", "sample", "delay"], scored=False)
    answer = torch.where(script["match"], 1, 2)
    script.expect(answer, script.during("test", after=REACTION), weight=2)


TASK = neuro.TrialTask(
    _write,
    dt=DT,
    periods=PERIODS,
    inputs={"motion": TUNED},
    conditions={
        "direction": range(DIRECTIONS),
        "match": [False, True],
        "turn": range(1, DIRECTIONS),
    },
    choices=["hold", "match", "non-match"],
    noise=INPUT_NOISE,
)


def circuit(units: int = 100) -> Stack:
    cell = CTRNN(
        TUNED,
        units,
        dt=DT,
        tau=TAU,
        noise=NOISE,
        gain=GAIN,
        self_excitation=SELF_EXCITATION,
        excitatory_fraction=EXCITATORY,
    )
    return Stack(Recurrent(cell), nn.Linear(units, TASK.output_size))
