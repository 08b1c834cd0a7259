"""Centre-out reaching. A GRU's torques are trained through the arm that they move.

The network is told where the target is, and senses the joints' angles and speeds 50 ms late. It
pays for not resting on the target at the end, and for changes of torque. In training the arm is
pushed at random, so that feedback is worth using.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from recurra import cells
from recurra.analysis.drawing import COLOURS, GREY, restyle
from recurra.experiments.fitting import adam
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.neuro.closed_loop import ClosedLoop
from recurra.neuro.integrators import Integrator, runge_kutta
from recurra.neuro.plants import TwoLinkArm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DISTANCE, TRAINED, TESTED = 0.1, 8, 64  # m, and numbers of directions
DELAY, STEPS, ARRIVAL, PUSH_STEPS = 5, 80, 60, 5  # in steps of 10 ms
PUSH, TEST_PUSH_STEP = 1.0, 15  # N m
# The cost of a miss, of speed after arrival and of a change of torque, each for its square.
WEIGHTS = 100.0, 3.0, 1.0
# Adam's rate, and its share of the updates.
SCHEDULE = (1e-2, 0.5), (3e-3, 0.3), (5e-4, 0.2)


class _Reaches(NamedTuple):
    """Each is (steps, directions, 2). Positions are from the start."""

    position: Tensor
    velocity: Tensor
    torque: Tensor

    @property
    def errors(self) -> Tensor:
        """At the last step, in cm."""
        targets = DISTANCE * _directions(self.position.shape[1])
        return 100 * (self.position[-1] - targets).norm(dim=1)


def run(*, units: int = 32, updates: int = 1500, integrator: Integrator = runge_kutta) -> Outcome:
    controller = cells.GRU(2 + 4, units, reset_after=True)
    arm, readout = TwoLinkArm(integrator=integrator), nn.Linear(units, 2, bias=False)
    nn.init.zeros_(readout.weight)
    layer = Recurrent(ClosedLoop(controller, arm, readout=readout, delay=DELAY))
    start = arm.hand(arm.initial_state(1)).position

    def reach(directions: Tensor, pushes: Tensor) -> _Reaches:
        (hand, torque), _ = layer((directions.expand(STEPS, -1, -1), pushes))
        return _Reaches(hand.position - start, hand.velocity, torque)

    directions, misses = _directions(TRAINED).repeat(2, 1), []
    for rate, share in SCHEDULE:
        descend = adam(layer, rate, clip=0.1)
        for _ in range(round(share * updates)):
            onsets = torch.randint(ARRIVAL // 2, (len(directions),))
            reaches = reach(directions, _pushes(onsets, PUSH * torch.randn(len(onsets), 2)))
            miss = reaches.position[ARRIVAL:] - DISTANCE * directions
            changes = reaches.torque.diff(dim=0, prepend=torch.zeros(1, len(directions), 2))
            costs = torch.stack(
                [x.square().mean() for x in (miss, reaches.velocity[ARRIVAL:], changes)]
            )
            descend(costs @ torch.tensor(WEIGHTS))
            misses.append(100 * float(miss[-1].detach().norm(dim=1).mean()))

    push = _pushes(torch.full((TESTED,), TEST_PUSH_STEP), torch.tensor([0, -PUSH]))
    with torch.no_grad():
        free, pushed = (reach(_directions(TESTED), each) for each in (0 * push, push))
    is_trained, within = torch.arange(TESTED) % (TESTED // TRAINED) == 0, Target(most=1)
    measures = {
        f"worst end error {name} (cm)": Measure(float(errors.max()), within)
        for name, errors in {
            "in the trained directions": free.errors[is_trained],
            "between them": free.errors[~is_trained],
            "after a push": pushed.errors,
        }.items()
    }
    return Outcome(measures, partial(_draw, arm, free, pushed, misses))


def _directions(count: int) -> Tensor:
    """(count, 2) unit vectors, anticlockwise from the right."""
    angles = torch.arange(count) * 2 * math.pi / count
    return torch.stack([angles.cos(), angles.sin()], 1)


def _pushes(onsets: Tensor, torques: Tensor) -> Tensor:
    """(steps, rows, 2): each row's torque, for a moment from its onset."""
    since = torch.arange(STEPS)[:, None] - onsets
    return ((since >= 0) & (since < PUSH_STEPS))[..., None] * torques


def _draw(
    arm: TwoLinkArm, free: _Reaches, pushed: _Reaches, misses: list[float], figure: "Figure"
) -> None:
    figure.set_size_inches(11, 5.8)
    figure.set_layout_engine("constrained", wspace=0.05, hspace=0.06)
    charts = figure.subplot_mosaic("ABC;ADE", width_ratios=[1.25, 1, 1])
    paths, speeds, torques, errors, learning = restyle(*charts.values())
    titles = "Hand paths", "Speed", "Response to a push at the elbow", "End error", "Learning"
    for (letter, axes), title in zip(charts.items(), titles, strict=True):
        axes.set_title(f"{letter}   {title}", loc="left", fontsize="medium")
    _draw_paths(arm, free, paths)

    trained = slice(None, None, TESTED // TRAINED)
    times = 1000 * arm.dt * torch.arange(STEPS + 1)
    speeds.plot(times[1:], 100 * free.velocity[:, trained].norm(dim=2))
    speeds.set(xlabel="time (ms)", ylabel="hand speed (cm/s)", ylim=0)

    torques.plot(times[:-1], (pushed.torque - free.torque)[:, trained, 1])
    torques.axvspan(
        *times[[TEST_PUSH_STEP, TEST_PUSH_STEP + PUSH_STEPS]], color="0.9", label="push"
    )
    felt = float(times[TEST_PUSH_STEP + DELAY])
    torques.axvline(felt, color=GREY, linestyle=":", label="first felt")
    torques.set(xlabel="time (ms)", ylabel="added elbow torque (N m)")
    torques.legend(frameon=False, fontsize="small")

    degrees = torch.arange(TESTED) * 360 / TESTED
    errors.plot(degrees, pushed.errors, color=GREY, label="after the push")
    errors.plot(degrees, free.errors, color="black", label="free")
    errors.scatter(degrees[trained], free.errors[trained], 20, COLOURS, zorder=3)
    errors.set(xlabel="direction (degrees)", ylabel="distance from target (cm)", ylim=(0, 1.1))
    errors.set_xticks(range(0, 361, 90))
    errors.legend(frameon=False, fontsize="small", loc="center right")

    learning.semilogy(misses, color="black", linewidth=0.6)
    learning.set(xlabel="update", ylabel="mean end error, pushed (cm)")
    learning.yaxis.set_major_formatter("{x:g}")
    for axes in (errors, learning):
        axes.axhline(1, color=GREY, linestyle="--", linewidth=0.8)


def _draw_paths(arm: TwoLinkArm, free: _Reaches, axes: "Axes") -> None:
    rest = arm.initial_state(1)
    joints = 100 * torch.cat([torch.zeros(1, 2), arm.elbow(rest), arm.hand(rest).position])
    axes.plot(*joints.T, "o-", color="0.88", linewidth=9, markersize=12, zorder=0)
    x, y = (joints[2] + 100 * free.position).unbind(2)
    every = TESTED // TRAINED
    between = axes.plot(x[:, every // 2 :: every], y[:, every // 2 :: every], "k--", linewidth=0.7)
    trained = axes.plot(x[:, ::every], y[:, ::every], linewidth=1.8)
    targets = (joints[2] + 100 * DISTANCE * _directions(2 * TRAINED)).T
    marks = axes.scatter(targets[0], targets[1], 90, facecolors="none", edgecolors=GREY)
    for name, joint in zip(("shoulder", "elbow"), joints.tolist(), strict=False):
        axes.annotate(name, joint, (-14, -3), textcoords="offset points", ha="right", size="small")
    labels = "trained", "never trained", "target"
    axes.legend([trained[0], between[0], marks], labels, frameon=False, fontsize="small")
    axes.set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal")
    axes.margins(0.08)
