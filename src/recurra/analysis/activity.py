"""What single units do along one sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np

from recurra.analysis.arguments import CallOptions, full_lengths, plain_copy, require_layer
from recurra.analysis.drawing import new_figure, plain, whole_ticks
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.extras import require
from recurra.layers import arguments
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOUR_MAP = "RdBu_r"
# Under text, only this much of the colour map is used, so that black letters stay legible.
TEXT_SHADE = 0.65
LINE_WIDTH, LETTER_INCHES, FONT_SIZE = 90, 0.085, 10
MOST_UNITS = 32


@dataclass(frozen=True, eq=False)
class UnitActivity:
    """Each unit's value along one sequence."""

    values: np.ndarray
    """(time, units)"""
    tokens: Sequence[str] | None = None
    """The text of each step, with any space that follows it."""

    def slowest(self, count: int = 1) -> list[int]:
        """The units that vary widely yet change little from step to step, as a memory does."""
        centred = self.values - self.values.mean(0)
        covariance = (centred[1:] * centred[:-1]).sum(0)
        spread = np.sqrt((centred**2).sum(0))
        score = covariance / np.maximum(spread, np.finfo(spread.dtype).tiny)
        return np.argsort(-score, kind="stable")[:count].tolist()

    def colours(self, unit: int) -> list[str]:
        """A background for each step's text, as "#rrggbb", scaled to the unit's largest value."""
        colours = require("matplotlib", "Drawing").colormaps[COLOUR_MAP]
        values = self.values[:, unit]
        shades = 0.5 + 0.5 * TEXT_SHADE * values / (np.abs(values).max() or 1)
        return ["#" + bytes(colour[:3]).hex() for colour in colours(shades, bytes=True)]

    def figure(self, unit: int | None = None) -> "Figure":
        """One unit coloured over the tokens; with no tokens, it or the slowest ones against time.

        Red is positive and blue negative.
        """
        if self.tokens is None:
            return self._over_time(self.slowest(MOST_UNITS) if unit is None else [unit])
        return self._over_text(self.tokens, self.slowest()[0] if unit is None else unit)

    def _over_time(self, units: list[int]) -> "Figure":
        figure, (axes,) = new_figure(8.4, 1 + 0.11 * max(len(units), 6))
        values = self.values[:, units].T
        limit = np.abs(values).max() or 1
        style = {"cmap": COLOUR_MAP, "aspect": "auto", "interpolation": "none"}
        image = axes.imshow(values, vmin=-limit, vmax=limit, **style)  # type: ignore[arg-type]
        axes.set_yticks(range(len(units)), map(str, units), fontsize="x-small")
        axes.set(xlabel="step", ylabel="unit")
        whole_ticks(axes)
        figure.colorbar(image, label="activity", pad=0.02)
        return figure

    def _over_text(self, tokens: Sequence[str], unit: int) -> "Figure":
        lines = _wrap(tokens)
        figure, (axes,) = new_figure(LINE_WIDTH * LETTER_INCHES, 0.4 + 0.22 * len(lines))
        colours, font = self.colours(unit), {"family": "monospace", "size": FONT_SIZE}
        for row, line in enumerate(lines):
            boxes = [(column, len(text)) for column, text, _ in line]
            axes.broken_barh(boxes, (row - 0.5, 1), color=[colours[step] for *_, step in line])
            for column, text, _ in line:
                axes.text(column, row, plain(text), font, va="center_baseline", in_layout=False)
        axes.set(xlim=(0, LINE_WIDTH), ylim=(len(lines) - 0.5, -0.5))
        axes.set_title(f"Unit {unit}", loc="left", fontsize="medium")
        axes.set_axis_off()
        return figure


def unit_activity(
    layer: Layer,
    x: Tree,
    tokens: Sequence[str] | None = None,
    *,
    trace: str | None = None,
    row: int = 0,
    **call: Unpack[CallOptions],
) -> UnitActivity:
    """The outputs along one `row` of the batch, or the exposed value named `trace`.

    `tokens` has a string for each of that row's steps; for characters, it is the text itself.
    """
    require_layer(layer)
    steps, rows = arguments.sequence_size(x, layer.batch_first)
    length = int(full_lengths(call.get("lengths"), steps, rows)[row])
    if not length:
        raise ValueError(f"there is no step to analyse: row {row} is empty")
    if tokens is not None and len(tokens) != length:
        raise ValueError(f"row {row} has {length} steps, but there are {len(tokens)} tokens")
    outputs, _, traces = plain_copy(layer).record(x, **call)
    if trace is not None and trace not in traces:
        raise ValueError(f"no cell exposes {trace!r}; the exposed values are {sorted(traces)}")
    parts = [
        part.detach().select(0 if layer.batch_first else 1, row)[:length].reshape(length, -1)
        for part in tree.leaves(outputs if trace is None else traces[trace])
    ]
    return UnitActivity(np.concatenate([part.cpu().double().numpy() for part in parts], 1), tokens)


def _wrap(tokens: Sequence[str]) -> list[list[tuple[int, str, int]]]:
    """Lines of (column, text, step)."""
    lines: list[list[tuple[int, str, int]]] = [[]]
    column = 0
    for step, token in enumerate(tokens):
        text = "".join(x if x.isprintable() else " " for x in token[:LINE_WIDTH])
        if column + len(text) > LINE_WIDTH:
            lines.append([])
            column = 0
        lines[-1].append((column, text, step))
        column = LINE_WIDTH if "\n" in token else column + len(text)
    return lines
