"""Serial order. Jordan (1986), "Serial order: a parallel distributed processing approach".

A constant plan picks one of four sequences of actions, and all that changes from step to step is
the context s = decay * s + y. With no decay memory the context is just the last action, which
cannot tell what follows the A in AAAB or ABAC.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from recurra import cells
from recurra.analysis.drawing import ORANGE
from recurra.experiments.fitting import adam
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACTIONS = "ABCD"
SEQUENCES = ["ABCD", "DCBA", "AAAB", "ABAC"]


def run(*, units: int = 16, updates: int = 1000) -> Outcome:
    """A sequence is exact if rounding the free-running outputs gives its one-hot actions."""
    codes = torch.tensor([[ACTIONS.index(each) for each in text] for text in SEQUENCES])
    actions = functional.one_hot(codes.T).float()
    outputs = {decay: _learn_and_perform(actions, decay, units, updates) for decay in (0.5, 0.0)}
    exact = {decay: (each.round() == actions).all(2).all(0) for decay, each in outputs.items()}

    def count(sequences: Tensor, expected: int) -> Measure:
        return Measure(int(sequences.sum()), Target(least=expected, most=expected))

    measures = {
        "decay 0.5, exact of all four": count(exact[0.5], 4),
        "decay 0, exact of ABCD and DCBA": count(exact[0.0][:2], 2),
        "decay 0, exact of AAAB and ABAC": count(exact[0.0][2:], 0),
    }
    return Outcome(measures, partial(_draw, outputs, exact, codes))


def _learn_and_perform(actions: Tensor, decay: float, units: int, updates: int) -> Tensor:
    """The free-running outputs, (steps, plans, actions) like `actions`."""
    steps, count, size = actions.shape
    cell = cells.Jordan(count, units, size, decay=decay, output_nonlinearity="sigmoid")
    plans = torch.eye(count).expand(steps, -1, -1)
    # Teacher forcing: the context comes from the right actions, so all steps train at once.
    contexts = torch.zeros_like(actions)
    for step in range(1, steps):
        contexts[step] = decay * contexts[step - 1] + actions[step - 1]
    descend = adam(cell, 0.03)
    for _ in range(updates):
        descend(functional.binary_cross_entropy(cell(plans, contexts)[0], actions))
    with torch.no_grad():
        return Recurrent(cell)(plans)[0]


def _draw(
    outputs: dict[float, Tensor], exact: dict[float, Tensor], codes: Tensor, figure: "Figure"
) -> None:
    grid = figure.subplots(len(outputs), len(SEQUENCES), sharex=True, sharey=True)
    figure.set_layout_engine("constrained", wspace=0.08)
    steps, places = range(1, codes.shape[1] + 1), range(len(ACTIONS))
    for row, (decay, performed) in zip(grid, outputs.items(), strict=True):
        row[0].set_ylabel(f"context decay {decay:g}\naction")
        for plan, (axes, text) in enumerate(zip(row, SEQUENCES, strict=True)):
            image = axes.pcolormesh(
                steps, places, performed[:, plan].T, vmin=0, vmax=1, cmap="Blues", edgecolor="white"
            )
            (wanted,) = axes.plot(steps, codes[plan], "o", color=ORANGE, label="target")
            verdict = "exact" if exact[decay][plan] else "fails"
            axes.set_title(f"plan {text}: {verdict}", fontsize="medium")
            axes.set(xticks=steps, yticks=places, yticklabels=list(ACTIONS), yinverted=True)
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
    for axes in grid[-1]:
        axes.set_xlabel("step")
    figure.colorbar(image, ax=grid, label="output, running free", pad=0.02)
    figure.legend(handles=[wanted], loc="lower right", frameon=False, handletextpad=0)
