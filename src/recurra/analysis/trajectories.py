"""The paths of the state, seen along the directions in which it varies most."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import torch
from torch import Tensor

from recurra.analysis.arguments import CallOptions
from recurra.analysis.drawing import GREY, new_figure
from recurra.analysis.fixed import FixedPoints
from recurra.analysis.runs import driven_cells
from recurra.engine.tree import Tree
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EXPLAINED = 0.9
# More paths are drawn until they hold this many steps.
STEPS_DRAWN = 300


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The states along some sequences, and their principal components."""

    states: list[np.ndarray]
    """For each sequence, (time, size): the whole flat state after each step."""
    mean: np.ndarray
    components: np.ndarray
    """(components, size): orthonormal principal directions."""
    explained: np.ndarray
    """Each component's share of the variance, falling."""

    @property
    def dimensions(self) -> int:
        """How many components hold 90% of the variance."""
        shares = np.cumsum(self.explained)
        return int(np.searchsorted(shares, EXPLAINED)) + 1 if shares[-1] else 0

    @property
    def summary(self) -> str:
        """What was found, in words."""
        if not self.dimensions:
            return "The state never changes."
        return (
            f"{self.dimensions} of the state's {len(self.mean)} dimensions hold {EXPLAINED:.0%} of "
            f"its variance; the picture shows {self.explained[:2].sum():.0%}."
        )

    def project(self, states: np.ndarray, count: int = 2) -> np.ndarray:
        """(..., size) states as their first `count` principal coordinates."""
        return (states - self.mean) @ self.components[:count].T

    def sample(self, count: int, *, noise: float = 0.0, seed: int = 0) -> Tensor:
        """(count, size) visited states plus Gaussian `noise`, as starts for `fixed_points`."""
        random, visited = np.random.default_rng(seed), np.concatenate(self.states)
        chosen = random.choice(visited, count, replace=count > len(visited))
        return torch.from_numpy(chosen + noise * random.standard_normal(chosen.shape))

    def figure(self, points: FixedPoints | None = None) -> "Figure":
        """The first paths, darker with time, the variance held, and any `points`' eigenvalues."""
        figure, (axes, scree, *rest) = new_figure(3.2, 3.3, 3 if points else 2)
        self._draw_paths(axes)
        if points:
            points.draw(rest[0])
            points.mark(axes, self._plane(points.points))
        shares = 100 * np.cumsum([0, *self.explained])[: max(10, 2 * self.dimensions) + 1]
        scree.plot(shares, marker=".", markersize=4)
        scree.axhline(100 * EXPLAINED, color=GREY, linewidth=0.8, linestyle=":")
        scree.set(xlabel="components", ylabel="% of variance held", ylim=(0, 102))
        scree.locator_params(axis="x", integer=True)
        return figure

    def _draw_paths(self, axes: "Axes") -> None:
        count = 1 + np.searchsorted(np.cumsum(list(map(len, self.states))), STEPS_DRAWN)
        paths = [self._plane(states) for states in self.states[:count]]
        for path in paths:
            axes.plot(*path.T, color=GREY, linewidth=0.5, alpha=0.35, zorder=1)
        times = np.concatenate([np.arange(len(path)) for path in paths])
        across, up = np.concatenate(paths).T
        dots = axes.scatter(across, up, s=12, c=times, cmap="viridis_r", linewidth=0)
        scale = axes.figure.colorbar(dots, pad=0.02, aspect=30).ax
        scale.set_title("step", fontsize="small")
        scale.tick_params(labelsize="small")
        axes.set(xlabel="principal component 1", ylabel="principal component 2")

    def _plane(self, states: np.ndarray) -> np.ndarray:
        """A state of one number lies on a line."""
        plane = self.project(states)
        return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))


def state_trajectories(layer: Layer, x: Tree, **call: Unpack[CallOptions]) -> Trajectories:
    """The states along each sequence, and their principal components. Padding is left out."""
    cells = list(driven_cells(layer, x, call).values())
    joined = torch.cat([driven.reorder(driven.run()[0]) for driven in cells], -1).cpu().double()
    states = [joined[:length, row] for row, length in enumerate(cells[0].lengths.tolist())]
    visited = torch.cat(states)
    if not visited.isfinite().all():
        raise ValueError("the state is NaN or infinite at some steps, so it has no components")
    mean = visited.mean(0)
    centred = (visited - mean) * torch.cat([driven.dynamics.continuous() for driven in cells])
    if len(centred) < len(mean):
        _, spreads, components = torch.linalg.svd(centred, full_matrices=False)
        variances = spreads**2
    else:
        variances, columns = torch.linalg.eigh(centred.T @ centred)
        variances, components = variances.flip(0).clamp(min=0), columns.T.flip(0)
    explained = (variances / variances.sum()).nan_to_num()
    paths = [each.numpy() for each in states]
    return Trajectories(paths, mean.numpy(), components.numpy(), explained.numpy())
