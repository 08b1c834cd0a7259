"""Pictures of forecasts. They use no pyplot, so they need no display and suit any thread."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.analysis.drawing import BLUE, new_figure, save_figure
from recurra.data.series.panel import Panel
from recurra.data.series.rows import SeriesFormat
from recurra.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CHARTS = 12
# A chart shows this many horizons, and this many steps at least.
HORIZONS_SHOWN, STEPS_SHOWN = 8, 100
DATA_COLOUR, FORECAST_COLOUR = "#444444", BLUE


def plot_forecasts(
    path: str | os.PathLike[str],
    format: SeriesFormat,
    panel: Panel,
    origins: np.ndarray,
    forecasts: np.ndarray,
    coverage: float,
) -> None:
    """A chart for each of the first series and targets, with its latest forecasts end to end.

    `forecasts` is (3, origins, horizon, targets): the lower bound, the median and the upper bound.
    """
    horizon, targets = forecasts.shape[2], format.columns.targets
    shown = max(STEPS_SHOWN, HORIZONS_SHOWN * horizon)
    every = np.unique(panel.series[origins])
    charts = [(x, column) for x in every[:MOST_CHARTS] for column in range(len(targets))]
    figure, axes = _empty_charts(min(len(charts), MOST_CHARTS), len(every) * len(targets))
    for chart, (series, column) in zip(axes, charts, strict=False):
        own = np.flatnonzero(panel.series[origins] == series)
        last = origins[own[-1]]
        rows = np.arange(max(panel.starts[series], last - shown), last + 1 + horizon)
        times = format.clock.times(panel.steps[rows])
        if format.clock.unit != "number":
            times = times.astype("datetime64[us]")
        drawn = np.full((3, len(rows)), np.nan)
        for at in own[((last - origins[own]) % horizon == 0) & (origins[own] >= rows[0])]:
            drawn[:, origins[at] + 1 - rows[0] :][:, :horizon] = forecasts[:, at, :, column]
        name = ", ".join([*format.label(panel.keys[series]).values(), targets[column]])
        _draw(chart, name, times, panel.targets[rows, column], drawn, coverage)
    entries = axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)


def _draw(
    chart: Any, name: str, times: np.ndarray, data: np.ndarray, drawn: np.ndarray, coverage: float
) -> None:
    lower, median, upper = drawn
    line = {"linewidth": 1.2, "marker": ".", "markersize": 2}
    chart.plot(times, data, color=DATA_COLOUR, label="data", **line)
    chart.plot(times, median, color=FORECAST_COLOUR, label="forecast", **line)
    band = {"color": FORECAST_COLOUR, "alpha": 0.25, "label": f"{coverage:.0%} interval"}
    if (~np.isnan(median)).sum() == 1:
        chart.vlines(times, lower, upper, linewidth=5, **band)
    else:
        chart.fill_between(times, lower, upper, linewidth=0, **band)
    chart.set_title(name, loc="left", fontsize="medium", parse_math=False)
    if times.dtype.kind == "M":
        concise = require("matplotlib.dates", "--plot").ConciseDateFormatter
        chart.xaxis.set_major_formatter(concise(chart.xaxis.get_major_locator()))


def _empty_charts(count: int, out_of: int) -> tuple["Figure", list["Axes"]]:
    across = 1 + (count > 4)
    figure, axes = new_figure(4 + 6 / across, 2.2 + across / count, count, across)
    if out_of > count:
        figure.suptitle(f"The first {count} of {out_of:,}")
    return figure, axes
