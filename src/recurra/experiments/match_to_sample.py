"""Masse et al. (2019), "Circuit mechanisms for the maintenance and manipulation of information in
working memory".

A direction of motion is shown, and after a delay a second one. A rate network under Dale's law
must say whether the two match. Nothing but its activity can carry the first across the delay.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from recurra import analysis, neuro
from recurra.analysis.drawing import BLUE, GREY, ORANGE, restyle
from recurra.cells import CTRNN
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent, Stack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Times are in milliseconds.
DT, TAU, REACTION = 50, 100, 50
PERIODS = {"fixation": 500, "sample": 500, "delay": 1000, "test": 500}
DIRECTIONS, TUNED, PEAK, CONCENTRATION, INPUT_NOISE = 8, 24, 4.0, 2.0, 0.2
EXCITATORY, NOISE = 0.8, 0.1
# From random weights alone the sample fades before the test, and no gradient leads anywhere.
SELF_EXCITATION, GAIN = 0.9, 0.1
# The step at which every unit is put back to rest: halfway through a period.
ERASURES = {"erased in the delay": 30, "erased in fixation": 5}
WATCH_EVERY, WATCHED = 25, 256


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


def run(*, units: int = 100, updates: int = 3000, trials: int = 1024) -> Outcome:
    network, curve = circuit(units), {}
    layer, readout = cast(Recurrent, network[0]), network[1]
    cell = cast(CTRNN, layer.cell)
    cell.noise_in_eval = True

    def watch(update: int) -> None:
        if update % WATCH_EVERY == 0:
            curve[update] = neuro.score(network, TASK, WATCHED)

    neuro.train(network, TASK, updates=updates, watch=watch, quiet=True)
    watch(updates)
    batch = TASK.sample(trials)
    with torch.no_grad():
        rates = {"intact": layer(batch.inputs)[0]}
        for name, step in ERASURES.items():
            rates[name] = analysis.lesion(layer, batch.inputs, steps=step)[0]
        outputs = {name: readout(each) for name, each in rates.items()}

    # A circuit that has lost the sample takes the test for it, and goes on holding. So it is made
    # to pick one of the two answers.
    forced = {
        name: batch.correct(each.index_fill(2, torch.tensor(0), -math.inf)).mean().item()
        for name, each in outputs.items()
    }
    signs = torch.where(torch.arange(units) < round(EXCITATORY * units), 1, -1)
    broken = int((cell.connectivity * signs < 0).sum())
    erased, control = ERASURES
    measures = {
        "accuracy": Measure(batch.correct(outputs["intact"]).mean().item(), Target(least=0.95)),
        f"forced choice, {erased}": Measure(forced[erased], Target(least=0.45, most=0.55)),
        f"forced choice, {control}": Measure(forced[control]),
        "weights that break Dale's law": Measure(broken, Target(least=0, most=0)),
    }
    return Outcome(measures, partial(_draw, curve, forced, layer, batch, rates))


def _draw(
    curve: dict[int, neuro.Score],
    forced: dict[str, float],
    layer: nn.Module,
    batch: neuro.Trials,
    rates: dict[str, Tensor],
    figure: "Figure",
) -> None:
    charts = figure.subplot_mosaic("luw;emw", width_ratios=[2, 3.4, 3.3])
    learning, unit, erasing, memory = restyle(*(charts[name] for name in "luem"))
    learning.plot(list(curve), [each.accuracy or 0 for each in curve.values()])
    learning.set(xlabel="updates", ylabel="accuracy", ylim=(0, 1.03))
    names = "intact", "erased\nin delay", "erased in\nfixation"
    erasing.bar(names, list(forced.values()), 0.6, color=[BLUE, ORANGE, GREY])
    erasing.tick_params(axis="x", labelsize="x-small")
    erasing.set(ylabel="forced choice\ncorrect", ylim=(0, 1.03))
    for axes in learning, erasing:
        axes.axhline(0.5, color="black", linewidth=0.8, linestyle=":")

    direction = batch.conditions["direction"]
    means = torch.stack([rates["intact"][:, direction == n].mean(1) for n in range(DIRECTIONS)])
    tuning = means[:, batch.during("delay")[:, 0]].mean(1)
    unit.plot(batch.times, means[..., tuning.std(0).argmax()].T, linewidth=1.2)
    for name in list(rates)[:2]:
        analysis.decode(rates[name], direction, dt=DT).draw(memory, name.split()[0])
    for period, span in batch.periods.items():
        start, stop = (DT * span[0] - DT / 2).tolist()
        place = unit.get_xaxis_transform()
        unit.text((start + stop) / 2, 1.03, period, ha="center", size="small", transform=place)
        for axes in (unit, memory) if period in ("sample", "test") else ():
            axes.axvspan(start, stop, color="0.93", zorder=0)
    limits = 0, batch.times[-1].item()
    unit.set(xticklabels=[], ylabel="one unit's rate,\nby sample direction", xlim=limits)
    memory.set(ylabel="sample decoded\nfrom all rates", xlim=limits)
    memory.legend(frameon=False, fontsize="x-small", loc=(0.21, 0.35), handlelength=1)

    analysis.sorted_weights(layer, by=tuning.argmax(0)).draw(charts["w"])
    charts["w"].set_title("units by type, then by preferred direction", size="small")
