"""Sussillo and Barak (2013), "Opening the black box".

A network learns to hold the sign of the last pulse in each of three channels. A search for fixed
points then shows how: each of the eight memories is an attractor, and saddles lie between them.
"""

from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from recurra import cells
from recurra.analysis import FixedPoints, fixed_points, state_trajectories
from recurra.analysis.drawing import BLUE, GREY, ORANGE, restyle
from recurra.analysis.fixed import STYLES
from recurra.experiments.fitting import adam
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent, Stack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BITS, STEPS, PULSE_CHANCE, START_NOISE = 3, 64, 0.1, 0.5


def draw_pulses(rows: int) -> tuple[Tensor, Tensor]:
    """The pulses and the last sign of each channel, (time, rows, bits). All pulse at step 0."""
    signs = 2.0 * torch.randint(2, (STEPS, rows, BITS)) - 1
    pulsed = torch.rand_like(signs) < PULSE_CHANCE
    pulsed[0] = True
    latest = (pulsed * torch.arange(STEPS)[:, None, None]).cummax(0).values
    return signs * pulsed, signs.gather(0, latest)


def run(*, units: int = 32, updates: int = 2000, starts: int = 1024) -> Outcome:
    layer, readout = Recurrent(cells.Elman(BITS, units)), nn.Linear(units, BITS)
    network = Stack(layer, readout)
    descend = adam(network, 0.01, clip=1.0)
    for _ in range(updates):
        pulses, held = draw_pulses(32)
        descend((network(pulses)[0] - held).square().mean())

    pulses, held = draw_pulses(256)
    outputs = network.requires_grad_(False)(pulses)[0]
    visited = state_trajectories(layer, pulses).sample(starts, noise=START_NOISE)
    found = fixed_points(layer.double(), torch.zeros(1, BITS).double(), visited)
    places = readout.double()(torch.from_numpy(found.points)).numpy()
    memories = np.unique(places[found.stable] > 0, axis=0)
    every = Target(least=2**BITS, most=2**BITS)
    measures = {
        "MSE": Measure((outputs - held).square().mean().item(), Target(most=0.01)),
        "stable points": Measure(found.stable.sum(), every),
        "different memories among them": Measure(len(memories), every),
        "unstable points": Measure((found.kinds == "unstable").sum()),
        "fixed points of h = tanh(2h)": Measure(_known_points(), Target(least=27, most=27)),
    }
    return Outcome(measures, partial(_draw, pulses, outputs, found, places))


def _known_points() -> int:
    """A check of the search: each of three separate units rests at 0 or at plus or minus 0.9575."""
    cell = cells.Elman(1, BITS, bias=False).double()
    cell.recurrent.weight.detach().copy_(2 * torch.eye(BITS))
    starts = 2 * torch.rand(1024, BITS) - 1
    return int(fixed_points(Recurrent(cell), torch.zeros(1, 1).double(), starts).fixed.sum())


def _draw(
    pulses: Tensor, outputs: Tensor, found: FixedPoints, places: np.ndarray, figure: "Figure"
) -> None:
    figure.set_size_inches(11, 3.8)
    grid = figure.add_gridspec(1, 3, width_ratios=[4, 4, 3])
    trial, spectrum = restyle(figure.add_subplot(grid[0]), figure.add_subplot(grid[2]))
    levels = -3 * np.arange(BITS)
    for bit, level in enumerate(levels):
        shown = trial.bar(
            range(STEPS), pulses[:, 0, bit].numpy(), 1, level, color=ORANGE, align="edge"
        )
        (held,) = trial.plot(outputs[:, 0, bit].numpy() + level, color=BLUE, drawstyle="steps-post")
    trial.set_yticks(levels, [f"bit {bit + 1}" for bit in range(BITS)])
    trial.set(xlabel="step")
    style: dict[str, Any] = {"loc": "lower center", "ncols": 3, "frameon": False}
    trial.legend([shown, held], ["pulses", "output"], bbox_to_anchor=(0.5, 1), **style)

    cube: Any = figure.add_subplot(grid[1], projection="3d", computed_zorder=False)
    corners = np.array(list(product((-1, 1), repeat=BITS)))
    for first, second in product(corners, corners):
        if np.abs(first - second).sum() == 2:
            cube.plot(*np.array([first, second]).T, color=GREY, linewidth=0.6)
    for kind, (colour, marker) in STYLES.items():
        if len(chosen := places[found.kinds == kind]):
            size, label = 90 if kind == "stable" else 30, f"{len(chosen)} {kind}"
            cube.scatter(*chosen.T, s=size, c=colour, marker=marker, label=label, depthshade=False)
    for bit, axis in enumerate((cube.xaxis, cube.yaxis, cube.zaxis), 1):
        axis.set_ticks([])
        axis.set_label_text(f"output {bit}, from -1 to 1")
        axis.pane.set_visible(False)
        axis.labelpad = -12
    cube.grid(False)
    cube.view_init(18, -58)
    cube.set_box_aspect((1, 1, 1), zoom=1.05)
    cube.legend(bbox_to_anchor=(0.5, 0.95), handletextpad=0, **style)
    found.draw(spectrum, ["unstable", "stable"])
