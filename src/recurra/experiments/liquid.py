"""Maass, Natschlaeger and Markram (2002), "Real-time computing without stable states".

A linear readout of a random spiking circuit names the template that its input was made from,
stretched in time and jittered. Given the recordings, it then names spoken digits.
"""

import math
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from recurra.analysis.drawing import BLUE, GREY, RED, restyle
from recurra.data.audio import HOP_SECONDS, log_mel, read_audio
from recurra.data.labelled import Layout, read_examples
from recurra.data.tables import TableFormat
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.models.reservoirs.estimator import ReservoirEstimator
from recurra.models.reservoirs.liquid import LiquidStateMachine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Times are in ms, which is also the step.
TEMPLATES, TRAINS, RATE, DURATION = 10, 40, 0.004, 500
LEAST_WARP, MOST_WARP, JITTER, FILTER_TIME = 1 / 3, 3, 32, 30
# A band drives its input as LOUDEST_RATE spikes a ms would, and not at all 60 dB lower.
SAMPLE_RATE, LOUDEST_RATE, LOG_RANGE = 8000, 0.02, 14

Examples = tuple[list[Tensor], np.ndarray]


class Filter(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size

    def initial_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, self.hidden_size)

    def forward(self, x: Tensor, trace: Tensor) -> tuple[Tensor, Tensor]:
        trace = math.exp(-1 / FILTER_TIME) * trace + x
        return trace, trace


class InputsAlone(ReservoirEstimator):
    """The control: the liquid's filter and readout, with no circuit before them."""

    def __init__(self, pooling: str) -> None:
        self.pooling, self.ridge, self.seed = pooling, "auto", 0

    def _make_cell(self, inputs: int, outputs: int) -> Filter:
        return Filter(inputs)


def draw_template() -> tuple[Tensor, Tensor]:
    """The time and the train of each spike."""
    count = int(torch.poisson(torch.tensor(TRAINS * RATE * DURATION)))
    return DURATION * torch.rand(count), torch.randint(TRAINS, (count,))


def draw_variation(times: Tensor, trains: Tensor) -> Tensor:
    """(steps, trains) spike counts. Spikes that the jitter moves past either end are lost."""
    warp = LEAST_WARP + (MOST_WARP - LEAST_WARP) * torch.rand(()).item()
    spikes = torch.zeros(round(warp * DURATION), TRAINS)
    steps = (warp * times + JITTER * torch.randn_like(times)).floor().long()
    kept = (steps >= 0) & (steps < len(spikes))
    return spikes.index_put_((steps[kept], trains[kept]), torch.ones(()), accumulate=True)


def draw_examples(templates: list[tuple[Tensor, Tensor]], count: int) -> Examples:
    labels = np.arange(count) % len(templates)
    return [draw_variation(*templates[label]) for label in labels], labels


def read_digits(listing: Path) -> Examples:
    """Each mel band's loudness, against the recording's loudest, as a steady input current."""
    data = read_examples(listing, Layout(numeric=False, kind="audio"), TableFormat())
    sounds = []
    for path in data.inputs:
        bands = torch.from_numpy(log_mel(read_audio(path, SAMPLE_RATE), SAMPLE_RATE))
        rates = LOUDEST_RATE * (1 + (bands - bands.max()) / LOG_RANGE).relu()
        sounds.append(rates.repeat_interleave(round(1000 * HOP_SECONDS), 0))
    return sounds, np.array(data.require_targets())


def run(
    *, training: int = 1000, test: int = 500, data: str | os.PathLike[str] | None = None
) -> Outcome:
    """`data` is a folder whose train.csv and test.csv list sound files and their labels.

    Without it, that is fsdd under RECURRA_DATA, if there is one.
    """
    if data is None and (root := os.environ.get("RECURRA_DATA")) and Path(root, "fsdd").is_dir():
        data = Path(root, "fsdd")
    templates = [draw_template() for _ in range(TEMPLATES)]
    shown, unseen = draw_examples(templates, training), draw_examples(templates, test)
    tasks: dict[str, tuple[str, Examples, Examples, Target | None]]
    tasks = {"templates": ("last", shown, unseen, Target(least=0.9))}
    if data is not None:
        heard, unheard = (read_digits(Path(data, name)) for name in ("train.csv", "test.csv"))
        tasks["spoken digits"] = "mean", heard, unheard, None

    measures, accuracies, liquids = {}, {}, []
    for name, (pooling, fitted, scored, target) in tasks.items():
        liquids.append(LiquidStateMachine(pooling=pooling, seed=None).fit(*fitted))
        own = liquids[-1].score(*scored)
        control = InputsAlone(pooling).fit(*fitted).score(*scored)
        accuracies[name] = own, control
        measures[f"{name}, accuracy"] = Measure(own, target)
        measures[f"{name}, on the inputs alone"] = Measure(control)
    alike = sorted(unseen[0][::TEMPLATES], key=len)
    pair = alike[len(alike) // 8], alike[len(alike) // 2]
    return Outcome(measures, partial(_draw, liquids[0].reservoir_, pair, accuracies))


def _draw(
    cell: Any,
    pair: tuple[Tensor, ...],
    accuracies: dict[str, tuple[float, float]],
    figure: "Figure",
) -> None:
    """`pair` holds two variations of one template."""
    rasters, side = cast(Any, figure.subfigures(1, 2, width_ratios=[3, 1]))
    layout = {"width_ratios": list(map(len, pair)), "height_ratios": [1, 2.5]}
    grid = rasters.subplots(2, 2, sharex="col", sharey="row", **layout)
    *_, scores = restyle(*grid.flat, side.subplots())
    kinds = ("excitatory", ~cell.inhibitory, BLUE), ("inhibitory", cell.inhibitory, RED)
    for (top, bottom), inputs in zip(grid.T, pair, strict=True):
        top.plot(*inputs.nonzero().T, "k|", markersize=3)
        top.set_title(f"template 0, stretched {len(inputs) / DURATION:.1f}x", fontsize="medium")
        spikes = Recurrent(cell).record(inputs[:, None])[2]["spikes"][:, 0]
        for label, chosen, colour in kinds:
            bottom.plot(*(spikes * chosen).nonzero().T, "|", ms=1.5, color=colour, label=label)
        bottom.set(xlabel="time (ms)", xlim=(0, len(inputs)))
    grid[0, 0].set_ylabel("input train")
    grid[1, 0].set_ylabel("neuron of the liquid")
    style = {"loc": "outside lower center", "ncols": 2, "frameon": False}
    rasters.legend(handles=bottom.lines, markerscale=6, handletextpad=0, **style)

    places, (own, control) = np.arange(len(accuracies)), np.array([*accuracies.values()]).T
    for bars in (
        scores.bar(places - 0.2, own, 0.4, color=BLUE, label="liquid"),
        scores.bar(places + 0.2, control, 0.4, color=GREY, label="inputs alone"),
    ):
        scores.bar_label(bars, fmt="%.2f", fontsize="small")
    scores.set(xticks=places, xticklabels=list(accuracies), xlabel="task", ylabel="test accuracy")
    side.legend(handlelength=1, columnspacing=1, **style)
