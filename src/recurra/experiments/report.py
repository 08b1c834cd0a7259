"""Running an experiment on some seeds, and saying how it did."""

import os
import statistics
from collections.abc import Sequence
from math import isnan, nan
from typing import Any

from recurra.experiments.outcome import Measure, Outcome
from recurra.experiments.registry import EXPERIMENTS, experiment_named
from recurra.tasks.options import COUNT, SEED
from recurra.text_grid import grid


def catalogue() -> str:
    """The experiments, one a line."""
    return "\n".join(grid([(name, each.summary) for name, each in EXPERIMENTS.items()]))


def demonstrate(
    name: str,
    *,
    seed: int = 0,
    seeds: int = 1,
    plot: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **changes: Any,
) -> str:
    """Run `seeds` seeds from `seed` up, and set each measure beside its target.

    `plot` names a file for the first seed's figure. `changes` go to `Experiment.run`.
    """
    experiment = experiment_named(name)
    chosen = range(SEED.convert("seed", seed), seed + COUNT.convert("seeds", seeds))

    from recurra.analysis.drawing import blank_figure, require_destination, save_figure
    from recurra.training.progress import Progress

    if plot is not None:
        figure = blank_figure(10, 4)
        require_destination(figure, plot)
    progress, outcomes = Progress(quiet=quiet), []
    for each in chosen:
        progress.say(f"Running {name} with seed {each}")
        outcomes.append(experiment.run(each, **changes))
        if plot is not None and each == seed:
            figure.suptitle(f"{experiment.summary} (seed {seed})")
            outcomes[0].draw(figure)
            save_figure(figure, plot)
    return f"{experiment.summary}.\n\n{summarise(outcomes)}"


def summarise(outcomes: Sequence[Outcome]) -> str:
    """A table with a row for each measure."""
    several = len(outcomes) > 1
    rows = [["measure", *(["median", "range"] if several else ["value"]), "target", "met"]]
    for name in outcomes[0].measures:
        rows.append([name, *_columns([outcome.measures[name] for outcome in outcomes])])
    return "\n".join(grid(rows))


def _columns(measures: Sequence[Measure]) -> list[str]:
    values, target = [measure.value for measure in measures], measures[0].target
    met = sum(target is not None and value in target for value in values)
    if len(values) == 1:
        figures, verdict = [_number(values[0])], "yes" if met else "no"
    else:
        # NaN has no place in an order, so a seed that diverged would otherwise go unseen.
        order = [nan] if any(map(isnan, values)) else sorted(values)
        figures = [
            _number(statistics.median(order)),
            f"{_number(order[0])} to {_number(order[-1])}",
        ]
        verdict = f"{met} of {len(values)} seeds"
    return [*figures, "", ""] if target is None else [*figures, str(target), verdict]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
