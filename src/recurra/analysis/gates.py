"""How often each gate is shut or wide open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.analysis.arguments import CallOptions
from recurra.analysis.drawing import BLUE, GREY, new_figure, plain
from recurra.analysis.dynamics import Driven
from recurra.analysis.runs import driven_cells
from recurra.cells import exposed_values
from recurra.engine.tree import Tree
from recurra.layers.arguments import valid_steps
from recurra.layers.layer import Layer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHUT, OPEN = 0.1, 0.9
# Steps are taken again in batches of this many, which bounds the memory.
BLOCK = 4096


@dataclass(frozen=True, eq=False)
class GateSaturation:
    """For each gate by name, each unit's share of the steps. Empty if the cell has no gate."""

    shut: dict[str, np.ndarray]
    """Below 0.1."""
    open: dict[str, np.ndarray]
    """Above 0.9."""

    @property
    def summary(self) -> str:
        """What was found, in words."""
        shares = [
            f"{name} {self.shut[name].mean():.0%} shut, {self.open[name].mean():.0%} open"
            for name in self.shut
        ]
        return f"Of all steps: {'; '.join(shares)}." if shares else "The cell has no gate."

    def figure(self) -> "Figure":
        """A dot for each unit (after Karpathy, Johnson and Fei-Fei, 2015)."""
        if not self.shut:
            raise ValueError("the cell has no gate to draw")
        figure, charts = new_figure(2.8, 2.9, len(self.shut), across=3)
        for axes, name in zip(charts, self.shut, strict=True):
            axes.plot([0, 100], [100, 0], color=GREY, linewidth=0.8, linestyle=":")
            shares = 100 * self.shut[name], 100 * self.open[name]
            axes.scatter(*shares, s=16, color=BLUE, alpha=0.5, linewidth=0)
            axes.set(xlabel="% of steps shut", ylabel="% of steps open", aspect="equal")
            axes.set_title(plain(name), fontsize="medium")
        return figure


def gate_saturation(
    layer: Layer, x: Tree, *, names: Sequence[str] | None = None, **call: Unpack[CallOptions]
) -> GateSaturation:
    """Count the steps at which each unit of each gate is saturated. Padding does not count.

    The gates are the exposed values in `names`, or else those with "gate" in their name. In a cell
    that has none of those, every sigmoid of the step is a gate.
    """
    saturation, known = GateSaturation({}, {}), set()
    for place, driven in driven_cells(layer, x, call).items():
        before = driven.states_before()
        steps = valid_steps(driven.lengths, driven.steps, batch_first=False).nonzero()
        for block in steps.split(BLOCK):
            exposed, gates = _gates(driven, before, *block.unbind(1))
            known |= set(exposed)
            if names is not None:
                gates = {name: exposed[name] for name in names if name in exposed}
            for name, values in gates.items():
                key = f"{place}.{name}" if place else name
                sides = (saturation.shut, values < SHUT), (saturation.open, values > OPEN)
                for shares, flags in sides:
                    shares[key] = shares.get(key, 0) + flags.sum(0).cpu().numpy().ravel() / len(
                        steps
                    )
    if missing := sorted(set(names or ()) - known):
        raise ValueError(f"no cell exposes {missing[0]!r}; the exposed values are {sorted(known)}")
    return saturation


def _gates(
    driven: Driven, before: Tensor, times: Tensor, rows: Tensor
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """What some steps expose, and their gates."""
    x, context = driven.inputs_at(times, rows)
    with exposed_values() as exposed, _Sigmoids() as sigmoids:
        driven.dynamics(x, before[times, rows], context)
    named = {name: value for name, value in exposed.items() if "gate" in name}
    name_of = {id(value): name for name, value in exposed.items()}
    # A sigmoid of parameters alone, such as a learned leak, has no row for each step.
    found = [value for value in sigmoids.results if value.ndim > 1 and len(value) == len(rows)]
    unnamed = {name_of.get(id(x), f"sigmoid_{count}"): x for count, x in enumerate(found, 1)}
    return exposed, named or unnamed


class _Sigmoids(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "hardsigmoid"):
            self.results.append(result)
        return result
