"""What the figures share. They use no pyplot, so they need no display and keep no global state."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from recurra.errors import RecurraError
from recurra.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#8a8f98"
COLOURS = [BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#000000", GREY]


def blank_figure(width: float, height: float) -> "Figure":
    """In inches."""
    return require("matplotlib.figure", "Drawing").Figure((width, height), layout="constrained")


def new_figure(
    width: float, height: float, charts: int = 1, across: int = 4
) -> tuple["Figure", list["Axes"]]:
    """`width` and `height` are those of one chart, in inches."""
    across = min(charts, across)
    down = -(-charts // across)
    figure = blank_figure(width * across, height * down)
    figure.set_layout_engine("constrained", wspace=0.06)
    for place in range(charts):
        restyle(figure.add_subplot(down, across, place + 1))
    return figure, figure.axes


def restyle(*charts: "Axes") -> tuple["Axes", ...]:
    """Give charts the shared colours and a light frame, and return them."""
    for axes in charts:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["bottom", "left"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize="small")
    return charts


def require_destination(figure: "Figure", path: str | os.PathLike[str]) -> str:
    """The format that the name asks for. Can be called before minutes are spent on a figure."""
    path = Path(path)
    kind = path.suffix[1:].lower() or "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise RecurraError(f"Cannot write the plot {path}: end its name with .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise RecurraError(f"Cannot write the plot {path}: there is no folder {path.parent}.")
    return kind


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    kind = require_destination(figure, path)
    try:
        figure.savefig(path, format=kind, dpi=150)
    except (OSError, ValueError) as error:
        raise RecurraError(f"Cannot write the plot {path}: {error}") from error


def plain(text: str) -> str:
    """Keeps Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def whole_ticks(axes: "Axes") -> None:
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
