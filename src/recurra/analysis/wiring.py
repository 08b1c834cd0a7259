"""A recurrent weight matrix, with the units of each type brought together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from recurra.analysis.activity import COLOUR_MAP
from recurra.analysis.arguments import Values, as_array
from recurra.analysis.drawing import new_figure, plain
from recurra.layers import Recurrent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The colours end at this percentile of the synapses' sizes, so a few giants do not hide the rest.
SATURATION = 98
MOST_TYPES = 100


@dataclass(frozen=True, eq=False)
class SortedWeights:
    """A weight matrix whose units are in order of their `types`."""

    matrix: np.ndarray
    """(units, units), indexed [to, from], in the new order."""
    order: np.ndarray
    """(units,): the unit at each place."""
    types: list[str]
    counts: np.ndarray
    """The number of units of each type."""

    @property
    def means(self) -> np.ndarray:
        """(types, types): the mean weight [to, from], with absent synapses as zeros."""
        return self._block_means(self.matrix)

    @property
    def densities(self) -> np.ndarray:
        """(types, types): the share of pairs that have a synapse."""
        return self._block_means((self.matrix != 0).astype(float))

    def draw(self, axes: "Axes") -> None:
        """Fill a chart with the matrix. Red excites and blue inhibits."""
        sizes = np.abs(self.matrix[self.matrix != 0])
        limit = float(np.percentile(sizes, SATURATION)) if len(sizes) else 1.0
        image = axes.imshow(self.matrix, COLOUR_MAP, vmin=-limit, vmax=limit)
        ends = self.counts.cumsum() - 0.5
        for edge in ends[:-1]:
            axes.axhline(edge, color="black", linewidth=0.6)
            axes.axvline(edge, color="black", linewidth=0.6)
        middles, names = ends - self.counts / 2, list(map(plain, self.types))
        axes.set_xticks(middles, names)
        axes.set_yticks(middles, names, rotation=90, va="center")
        axes.set(xlabel="from", ylabel="to")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.figure.colorbar(image, label="weight", extend="both", pad=0.02, shrink=0.8)

    def figure(self) -> "Figure":
        """The matrix as a picture."""
        figure, (axes,) = new_figure(4.8, 4)
        self.draw(axes)
        return figure

    def _block_means(self, values: np.ndarray) -> np.ndarray:
        starts = self.counts.cumsum() - self.counts
        sums = np.add.reduceat(np.add.reduceat(values, starts, 0), starts, 1)
        return sums / np.outer(self.counts, self.counts)


def sorted_weights(
    source: nn.Module | Values, types: Values | None = None, *, by: Values | None = None
) -> SortedWeights:
    """Sort a matrix's rows and columns by cell type, and within a type by `by`.

    Args:
        source: A square matrix indexed [to, from]; or a cell that has one as `connectivity` or as
            the linear map `recurrent`; or a layer that holds one such cell.
        types: (units,) names or numbers. By default a unit is "excitatory", "inhibitory", "mixed"
            or "silent", by the signs of its outgoing weights.
        by: (units,) keys, such as each unit's preferred stimulus or the time of its peak.
    """
    matrix = as_array(_matrix_of(source) if isinstance(source, nn.Module) else source).astype(float)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(
            f"the weights must be (units, units), got {matrix.shape}; for a gated cell, pass the "
            "block of one gate"
        )
    if not np.isfinite(matrix).all():
        raise ValueError("the weights hold values that are NaN or infinite")
    if types is None:
        signs = (matrix > 0).any(0) + 2 * (matrix < 0).any(0)
        types = np.array(["silent", "excitatory", "inhibitory", "mixed"])[signs]
    labels, keys = as_array(types), np.arange(len(matrix)) if by is None else as_array(by)
    for name, values in (("types", labels), ("by", keys)):
        if values.shape != (len(matrix),):
            raise ValueError(f"{name} must be ({len(matrix)},), one for each unit: {values.shape}")
    names, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) > MOST_TYPES:
        raise ValueError(f"there are over {MOST_TYPES} types; to sort by a number, pass it as `by`")
    order = np.lexsort((keys, numbers))
    return SortedWeights(matrix[np.ix_(order, order)], order, list(map(str, names)), counts)


def _matrix_of(module: nn.Module) -> Values:
    cells = [part.cell for part in module.modules() if isinstance(part, Recurrent)]
    cell = cells[0] if len(cells) == 1 else module
    found = getattr(cell, "connectivity", getattr(getattr(cell, "recurrent", None), "weight", None))
    if found is None:
        raise ValueError(
            f"{type(cell).__name__} has no `connectivity` or `recurrent.weight`; pass one of its "
            "cells, or the matrix itself"
        )
    return found
