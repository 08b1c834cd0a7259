"""States that a constant input leaves where they are, or nearly so."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recurra.analysis.arguments import require_layer
from recurra.analysis.drawing import BLUE, GREY, ORANGE, RED, new_figure
from recurra.analysis.dynamics import Driven
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers import arguments
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The Jacobians in memory at once hold about this many numbers.
BLOCK = 2**21
# In rounding errors of the state: the speed at which the search ends, and that of a fixed point.
CONVERGED, FIXED = 2, 100
# The search also ends where a step gains less than this share of the speed, or none gains at all.
LEAST_GAIN, MOST_DAMPING = 1e-4, 1e6
STYLES = {"stable": (BLUE, "o"), "unstable": (RED, "X"), "slow": (ORANGE, "D")}


@dataclass(frozen=True, eq=False)
class FixedPoints:
    """Distinct points, slowest first."""

    points: np.ndarray
    """(points, size): flat states."""
    speeds: np.ndarray
    """How far one step moves each."""
    eigenvalues: np.ndarray
    """(points, size): of the step's Jacobian, by falling modulus."""
    fixed: np.ndarray
    """True where the speed is no more than rounding error. The others are slow points."""

    def __len__(self) -> int:
        return len(self.points)

    @property
    def stable(self) -> np.ndarray:
        """True for a fixed point whose eigenvalues all have a modulus below 1."""
        return self.fixed & (np.abs(self.eigenvalues) < 1).all(1)

    @property
    def kinds(self) -> np.ndarray:
        """Each point as "stable", "unstable" or "slow"."""
        return np.select([self.stable, self.fixed], ["stable", "unstable"], "slow")

    @property
    def summary(self) -> str:
        """What was found, in words."""
        if not len(self):
            return "The search found no fixed or slow point."
        counts = ", ".join(f"{(self.kinds == x).sum()} {x}" for x in STYLES if x in self.kinds)
        line = f"The search found {len(self)} point{'s' * (len(self) > 1)}: {counts}."
        if self.stable.any():
            largest = np.abs(self.eigenvalues[self.stable]).max()
            line += f" The largest eigenvalue at a stable one has modulus {largest:.4f}."
        return line

    def mark(self, axes: "Axes", places: np.ndarray) -> None:
        """Add the points to a chart, at their (points, 2) `places`, unless far outside it."""
        box = axes.dataLim
        near = (np.abs(places - box.get_points().mean(0)) <= 1.5 * max(*box.size, 1)).all(1)
        for kind, (colour, marker) in STYLES.items():
            if (chosen := near & (self.kinds == kind)).any():
                across, up = places[chosen].T
                axes.scatter(across, up, 90, colour, marker=marker, edgecolor="white", label=kind)
        if not near.all():
            axes.plot([], [], " ", label=f"points off the chart: {(~near).sum()}")
        style: dict[str, Any] = {"fontsize": "small", "frameon": False, "handletextpad": 0}
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, **style)

    def draw(self, axes: "Axes", kinds: Iterable[str] = STYLES) -> None:
        """Add the unit circle to a chart, and the eigenvalues at those kinds of point."""
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 121))
        axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
        for kind in kinds:
            values = self.eigenvalues[self.kinds == kind]
            axes.scatter(values.real, values.imag, 12, STYLES[kind][0], alpha=0.6, linewidth=0)
        axes.set(xlabel="eigenvalue, real part", ylabel="imaginary part", aspect="equal")

    def figure(self) -> "Figure":
        """The eigenvalues, in a chart for each kind of point."""
        kinds = [kind for kind in STYLES if kind in self.kinds] or ["stable"]
        figure, charts = new_figure(2.8, 2.9, len(kinds))
        for axes, kind in zip(charts, kinds, strict=True):
            self.draw(axes, [kind])
            axes.set_title(f"{(self.kinds == kind).sum()} {kind}", fontsize="medium")
        return figure


def fixed_points(
    layer: Layer,
    x: Tree,
    starts: Tree,
    *,
    context: Tree = None,
    settle: int = 0,
    slow: float = 0.01,
    apart: float = 0.01,
    iterations: int = 100,
) -> FixedPoints:
    """Minimise the speed |step(x, h) - h| from each start (Sussillo and Barak, 2013).

    The method is Levenberg and Marquardt's, for many starts at once. It finds unstable points as
    readily as stable ones. Each start and iteration costs the cube of the state's size.

    Args:
        x: The constant input, as one step of a batch of one; `context` is also one row.
        starts: A batch of states, as the layer returns them or flat.
        settle: Also start from where this many steps lead, which finds distant stable points.
        slow: Ends of the search with a greater speed are dropped.
        apart: Of points that are nearer than this times 1 + |h|, the slowest is kept.
    """
    step = _Step(layer, x, context)
    states = step.dynamics.flatten(starts).detach().to(step.device)
    if states.shape[1] != step.dynamics.size or not len(states):
        raise ValueError(
            f"starts must be a batch of states of {step.dynamics.size} numbers each, "
            f"got {arguments.describe(starts)}"
        )
    if not torch.equal(step.velocity(states).nan_to_num(), step.velocity(states).nan_to_num()):
        raise ValueError("the cell draws noise even in eval mode, so no state stays fixed")
    if settle > 0:
        settled = states
        for _ in range(settle):
            settled = settled + step.velocity(settled)
        states = torch.cat([states, settled])
    block = max(1, BLOCK // step.dynamics.size**2)
    states = torch.cat([_descend(step, some, iterations) for some in states.split(block)])

    speeds = step.velocity(states).norm(dim=1)
    fixed = speeds <= FIXED * _rounding(states)
    order = speeds.argsort()
    kept = _distinct(states, order[(fixed | (speeds <= slow))[order]], apart)
    eigenvalues = np.zeros((len(kept), step.dynamics.size), complex)
    for first in range(0, len(kept), block):
        jacobians = step.jacobians(states[kept[first : first + block]])
        eigenvalues[first : first + block] = torch.linalg.eigvals(jacobians.cpu().nan_to_num())
    eigenvalues = np.take_along_axis(eigenvalues, np.argsort(-np.abs(eigenvalues), 1), 1)
    points, pace, still = (each[kept].cpu().numpy() for each in (states, speeds, fixed))
    return FixedPoints(points, pace, eigenvalues, still)


class _Step:
    """The layer's step under a constant input."""

    def __init__(self, layer: Layer, x: Tree, context: Tree) -> None:
        require_layer(layer)
        if arguments.step_size(x) != 1:
            raise ValueError(f"x must be one step of one row, got {arguments.describe(x)}")
        self.driven = Driven(layer, tree.map_tensors(lambda part: part[None], x), context=context)
        self.dynamics, self.device = self.driven.dynamics, self.driven.start.device
        self.identity = torch.eye(self.dynamics.size, dtype=self.dynamics.dtype, device=self.device)

    def velocity(self, states: Tensor) -> Tensor:
        x, context = self._inputs(states)
        return self.dynamics(x, states, context)[0] - states

    def jacobians(self, states: Tensor) -> Tensor:
        x, context = self._inputs(states)
        return self.dynamics.pull_back(
            x, states, context, self.identity.expand(len(states), -1, -1)
        )

    def _inputs(self, states: Tensor) -> tuple[Tree, Tree]:
        first = torch.zeros(len(states), dtype=torch.long)
        return self.driven.inputs_at(first, first)


def _descend(step: _Step, starts: Tensor, iterations: int) -> Tensor:
    """Only the starts that are still on their way take part in an iteration."""
    ends, active = starts.clone(), torch.arange(len(starts), device=starts.device)
    damping = torch.full_like(starts[:, 0], 0.01)
    for _ in range(iterations):
        states = ends[active]
        velocity = step.velocity(states)
        speed = velocity.norm(dim=1)
        slopes = step.jacobians(states) - step.identity
        curvature, downhill = slopes.mT @ slopes, -(velocity[:, None] @ slopes).mT
        # Damping in proportion to the speed fades near a fixed point, leaving Newton's method.
        curvature.diagonal(dim1=1, dim2=2).add_((damping * speed)[:, None])
        factor, failed = torch.linalg.cholesky_ex(curvature)
        trial = states + torch.cholesky_solve(downhill, factor)[..., 0]
        new_speed = step.velocity(trial).norm(dim=1)

        better = (new_speed < speed) & (failed == 0)
        ends[active[better]] = trial[better]
        damping = torch.where(better, damping / 3, damping * 10)
        stalled = torch.where(better, new_speed > (1 - LEAST_GAIN) * speed, damping > MOST_DAMPING)
        best = torch.where(better, new_speed, speed)
        going = ~stalled & (best > CONVERGED * _rounding(states))
        active, damping = active[going], damping[going]
        if not len(active):
            break
    return ends


def _rounding(states: Tensor) -> Tensor:
    return torch.finfo(states.dtype).eps * (1 + states.norm(dim=1))


def _distinct(states: Tensor, order: Tensor, apart: float) -> list[int]:
    kept = []
    while len(order):
        kept.append(int(order[0]))
        point, order = states[order[0]], order[1:]
        order = order[(states[order] - point).norm(dim=1) > apart * (1 + point.norm())]
    return kept
