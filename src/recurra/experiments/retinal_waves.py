"""After Willshaw and von der Malsburg (1976), "How patterned neural connections can be set up by
self-organization".

Before the eyes open, waves of spontaneous activity cross the retina. Neighbours fire together, so a
covariance rule and competition sharpen a coarse map onto the next ring of cells. The same activity
with the cells shuffled in each frame has no neighbours to find.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from recurra.analysis.drawing import BLUE, GREY, restyle
from recurra.cells import Elman
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.neuro.plasticity import Covariance, Normalise, Plastic, Synapses

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Distances are in cells, and a wave moves by one a frame.
CELLS, MAP_WIDTH, WAVE_WIDTH, FRAMES_A_WAVE, WAVES_A_READING = 100, 15, 3, 100, 2
PLACES = torch.arange(CELLS)


def distances(centres: Tensor) -> Tensor:
    """Around the ring, from each centre to every cell."""
    return ((PLACES - centres[..., None] + CELLS / 2) % CELLS - CELLS / 2).abs()


def bumps(centres: Tensor, width: float) -> Tensor:
    return (-(distances(centres) / width).square() / 2).exp()


def draw_waves(count: int) -> Tensor:
    """(frames, 2, cells): waves from any place in either direction, and their shuffled frames."""
    starts, directions = CELLS * torch.rand(count, 1), 2 * torch.randint(2, (count, 1)) - 1
    frames = bumps((starts + directions * torch.arange(FRAMES_A_WAVE)).flatten(), WAVE_WIDTH)
    return torch.stack([frames, frames.gather(1, torch.rand_like(frames).argsort())], 1)


def widths(maps: Tensor) -> Tensor:
    """The weighted root mean square distance of a cell's inputs from its place, over all cells."""
    return ((maps * distances(PLACES).square()).sum(-1) / maps.sum(-1)).sqrt().mean(-1)


def target_ring() -> Elman:
    """Cells that add up their inputs, through a noisy and coarse map."""
    cell, coarse = Elman(CELLS, CELLS, "identity", bias=False), bumps(PLACES, MAP_WIDTH)
    nn.init.zeros_(cell.recurrent.weight)
    noisy = coarse * (0.5 + torch.rand_like(coarse))
    cell.input.weight = nn.Parameter(noisy / noisy.sum(1, keepdim=True))
    return cell


def run(*, waves: int = 300) -> Outcome:
    # With both means taken off, far synapses would grow in the silence between two waves.
    covariance = Covariance(0.01, window=1000, centre="pre")
    rules = covariance, Normalise(1, over="outgoing"), Normalise(1)
    plastic = Plastic(target_ring(), Synapses("input", *rules, signs=1))
    layer, state = Recurrent(plastic), plastic.initial_state(2)
    maps = [plastic.weights(state)["input"]]
    for _ in range(waves // WAVES_A_READING):
        _, state = layer(draw_waves(WAVES_A_READING), state)
        maps.append(plastic.weights(state)["input"])
    history = widths(torch.stack(maps))
    first, (refined, control) = history[0, 0].item(), history[-1].tolist()
    measures = {
        "map width at first, in cells": Measure(first),
        "after waves": Measure(refined),
        "after shuffled frames": Measure(control),
        "share of the width left by waves": Measure(refined / first, Target(most=0.5)),
        "share left by shuffled frames": Measure(control / first, Target(least=0.85)),
    }
    return Outcome(measures, partial(_draw, draw_waves(3), maps[0][0], maps[-1], history))


def _draw(frames: Tensor, first: Tensor, last: Tensor, history: Tensor, figure: "Figure") -> None:
    panels = figure.subplot_mosaic("abcf;ABCf", width_ratios=[3, 2, 2, 3.4])
    peak = last[0].max().item()
    (curve,) = restyle(panels["f"])
    for row, (label, colour, names) in enumerate(
        [("waves", BLUE, "abc"), ("shuffled", GREY, "ABC")]
    ):
        activity, *maps = (panels[name] for name in names)
        activity.imshow(frames[:, row].T.numpy(), cmap="binary", aspect="auto", origin="lower")
        activity.set(ylabel="retinal cell", xlabel="frame" if row else "")
        activity.set_title(f"Activity: {label}", size="medium")
        for axes, weights, title in zip(maps, (first, last[row]), ("before", "after"), strict=True):
            image = axes.imshow(
                weights.T.numpy(), cmap="magma", vmin=0, vmax=peak, aspect="auto", origin="lower"
            )
            axes.set(yticks=[], xlabel="target cell" if row else "")
            axes.set_title(f"Map {title}", size="medium")
        curve.plot(
            WAVES_A_READING * torch.arange(len(history)), history[:, row], c=colour, label=label
        )
    figure.colorbar(image, ax=[panels["c"], panels["C"]], label="weight", aspect=35, extend="max")
    curve.set(xlabel="waves", ylabel="map width (cells)", ylim=(0, 1.2 * history.max().item()))
    curve.legend(frameon=False, loc="lower right")
