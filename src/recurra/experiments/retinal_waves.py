"""After Willshaw and von der Malsburg (1976), "How patterned neural connections can be set up by
self-organization".

Before the eyes open, waves of spontaneous activity cross the retina. Neighbours fire together, so a
covariance rule and competition sharpen a coarse map onto the next ring of cells. The same activity
with the cells shuffled in each frame has no neighbours to find. There, competition alone slowly
picks a few scattered synapses from among those that began strongest.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.analysis.drawing import BLUE, GREY, restyle
from recurra.cells import Elman
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.neuro.plasticity import Covariance, Normalise, Plastic, Synapses

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Distances are in cells, and a wave moves by one a frame.
CELLS, MAP_WIDTH, WAVE_WIDTH, FRAMES_A_WAVE, WAVES_A_READING = 100, 15, 3, 100, 2
EARLY_WAVES = 20
# With the target for the share of the width that each leaves.
CONDITIONS = {"waves": Target(most=0.5), "shuffled": Target(least=0.85)}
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


def cores(maps: Tensor) -> Tensor:
    """The distance that holds half of the weight. Far, weak synapses sway it less than `widths`."""
    rings = functional.one_hot(distances(PLACES).long()).flatten(0, 1).to(maps)
    shares = maps.flatten(-2) @ rings / maps.sum((-2, -1))[..., None]
    # Each ring counts for as much of its thickness as lies before the half.
    before = shares.cumsum(-1) - shares
    return ((0.5 - before) / shares).clamp(0, 1).sum(-1) - 0.5


def smoothness(weights: Tensor) -> float:
    """The correlation between the weights from neighbouring retinal cells."""
    return torch.stack([weights.flatten(), weights.roll(1, -1).flatten()]).corrcoef()[0, 1].item()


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
    history = torch.stack(maps)
    width, core, early = widths(history), cores(history), min(EARLY_WAVES, waves) // WAVES_A_READING
    measures = {
        "map width at first, in cells": Measure(width[0, 0].item()),
        "core at first, in cells": Measure(core[0, 0].item()),
    }
    for row, (name, target) in enumerate(CONDITIONS.items()):
        width_left, core_left = (each[:, row] / each[0, row] for each in (width, core))
        measures |= {
            f"{name}: share of the width left": Measure(width_left[-1].item(), target),
            f"{name}: share of the core left early on": Measure(core_left[early].item()),
            f"{name}: share of the core left": Measure(core_left[-1].item()),
            f"{name}: likeness of neighbours' weights": Measure(smoothness(history[-1, row])),
        }
    return Outcome(measures, partial(_draw, draw_waves(3), history, early))


def _draw(frames: Tensor, history: Tensor, early: int, figure: "Figure") -> None:
    figure.set_size_inches(11, 4.4)
    panels = figure.subplots(2, 5, width_ratios=[2.2, 2, 2, 2, 3])
    width, core = restyle(*panels[:, -1])
    waves = WAVES_A_READING * torch.arange(len(history))
    # On a linear scale the weak synapses, which decide the width, could not be seen.
    colours: dict[str, Any] = {"cmap": "magma", "norm": "log", "vmin": 1e-3, "vmax": 0.3}
    for row, (name, colour) in enumerate(zip(CONDITIONS, (BLUE, GREY), strict=True)):
        activity, *maps, _ = panels[row]
        activity.imshow(frames[:, row].T.numpy(), cmap="binary", aspect="auto", origin="lower")
        activity.set(ylabel="retinal cell", xlabel="frame" if row else "")
        activity.set_title(f"Activity: {name}", size="medium")
        for axes, reading in zip(maps, (0, early, -1), strict=True):
            weights = history[reading, row].T.clamp(min=colours["vmin"]).numpy()
            image = axes.imshow(weights, aspect="auto", origin="lower", **colours)
            axes.set(yticks=[], xlabel="target cell" if row else "")
            title = f"After {waves[reading]} waves" if reading else "Map at first"
            axes.set_title(title, size="medium")
        width.plot(waves, widths(history[:, row]), color=colour, label=name)
        core.plot(waves, cores(history[:, row]), color=colour)
    figure.colorbar(image, ax=panels[:, 3], label="weight", aspect=35, extend="both")
    width.set(ylabel="width (cells)", ylim=0)
    width.set_title("Root mean square distance", size="medium")
    width.legend(frameon=False, loc="lower right", ncols=2, fontsize="small")
    core.set(xlabel="waves", ylabel="core (cells)", ylim=0)
    core.set_title("Distance holding half the weight", size="medium")
