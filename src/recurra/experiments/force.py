"""Sussillo and Abbott (2009), "Generating coherent patterns of activity from chaotic neural
networks".

Recursive least squares keeps the output of a chaotic network close to its target from the start,
while that output is fed back. When learning stops, the network carries on alone.
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.analysis.drawing import BLUE, GREY, ORANGE, restyle
from recurra.cells import expose
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.models.reservoirs.loops import Estimate, RecursiveLeastSquares

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Times are in units of tau.
STEP, PERIOD, DENSITY, GAIN = 0.1, 120, 0.1, 1.5
AMPLITUDES = 1.3 / 1.5 * torch.tensor([1, 1 / 2, 1 / 6, 1 / 3])
UNITS_DRAWN = 5


class Chaotic(nn.Module):
    """dv/dt = -v + W tanh(v) + u z, with the output z = w tanh(v). One call is two Euler steps.

    With a target as input it then updates w; in evaluation mode w stays.
    """

    weight: Tensor
    feedback: Tensor

    def __init__(self, units: int) -> None:
        super().__init__()
        weight = torch.randn(units, units) * (torch.rand(units, units) < DENSITY)
        self.register_buffer("weight", (weight * GAIN / math.sqrt(DENSITY * units)).to_sparse())
        self.register_buffer("feedback", torch.rand(units) * 2 - 1)
        self.rule = RecursiveLeastSquares(units, 1)

    def initial_state(self, batch_size: int) -> tuple[Tensor, Estimate]:
        return torch.randn(batch_size, len(self.feedback)) / 2, self.rule.initial_state(batch_size)

    def forward(
        self, target: Tensor, state: tuple[Tensor, Estimate]
    ) -> tuple[Tensor, tuple[Tensor, Estimate]]:
        v, estimate = state
        for _ in range(2):
            rates = v.tanh()
            drive = functional.linear(rates, self.weight) + self.feedback * estimate.predict(rates)
            v = v + STEP * (drive - v)
        expose("rates", v[:, :UNITS_DRAWN].tanh())
        if not self.training:
            return estimate.predict(v.tanh()), (v, estimate)
        output, estimate = self.rule((v.tanh(), target), estimate)
        return output, (v, estimate)


def run(*, units: int = 1000, periods: int = 12) -> Outcome:
    calls = round(PERIOD / (2 * STEP))
    angles = 2 * math.pi * torch.arange(1, calls + 1) / calls
    wave = ((angles[:, None] * torch.arange(1, 5)).sin() @ AMPLITUDES).view(-1, 1, 1)
    layer = Recurrent(Chaotic(units))
    taught, state, learning = layer.record(wave.repeat(periods, 1, 1))
    free, _, after = layer.eval().record(torch.zeros(3 * calls, 1, 1), state)
    untaught, _, before = layer.record(torch.zeros(2 * calls, 1, 1))
    error = Measure((free[:calls] - wave).abs().mean().item(), Target(most=0.03))
    phases = {
        "before learning": (untaught, before["rates"]),
        "learning starts": (taught[:calls], learning["rates"][:calls]),
        "after learning, running free": (free, after["rates"]),
    }
    draw = partial(_draw, wave.flatten(), phases)
    return Outcome({"MAE over the first free period": error}, draw)


def _draw(wave: Tensor, phases: dict[str, tuple[Tensor, Tensor]], figure: "Figure") -> None:
    widths = [len(output) for output, _ in phases.values()]
    grid = figure.subplots(2, len(phases), sharex="col", sharey="row", width_ratios=widths)
    restyle(*grid.flat)
    levels = -2.4 * torch.arange(UNITS_DRAWN)
    for (top, bottom), (title, (output, rates)) in zip(grid.T, phases.items(), strict=True):
        times = 2 * STEP * torch.arange(len(output))
        target = wave.repeat(len(output) // len(wave))
        top.plot(times, target, color=ORANGE, linewidth=4, alpha=0.5, label="target")
        top.plot(times, output.flatten(), color=BLUE, linewidth=1.2, label="output")
        top.set_title(title, fontsize="medium")
        bottom.plot(times, rates[:, 0] + levels, color=GREY, linewidth=1)
        bottom.set(xlabel="time (tau)", xlim=(0, times[-1].item()))
    grid[0, 0].set_ylabel("output")
    grid[1, 0].set(ylabel="rate of unit", yticks=levels, yticklabels=range(UNITS_DRAWN))
    figure.legend(handles=top.lines, loc="outside lower center", ncols=2, frameon=False)
