"""Says which of a cell's weights learn, by which rules, and under which constraints."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recurra.neuro.plasticity.local import Formula, LocalRule
from recurra.neuro.plasticity.substitution import is_computed, locate

RuleOrFormula = LocalRule | Callable[..., Tensor]


class Site:
    """What `Synapses`, `Bias` and `Threshold` share."""

    constant: float | None = None
    """The presynaptic activity, where there is no presynaptic unit."""
    pre: str | None = None

    def __init__(self, name: str, *rules: RuleOrFormula, post: str = "output") -> None:
        if not isinstance(name, str):
            raise TypeError(f"the first argument names an attribute of the cell, got {name!r}")
        self.name, self.post = name, post
        self.rules = [rule if isinstance(rule, LocalRule) else Formula(rule) for rule in rules]

    def path_in(self, cell: nn.Module) -> str:
        """The dotted path of the tensor that `name` stands for."""
        path, axes = self.name, 2 if self.constant is None else 1
        if path == "recurrent" and not hasattr(cell, path) and hasattr(cell, "connectivity"):
            path = "connectivity"
        if isinstance(_find(cell, path), nn.Linear):
            path += ".weight" if axes == 2 else ".bias"
        found = _find(cell, path)
        if not (isinstance(found, Tensor) and found.ndim == axes and found.layout == torch.strided):
            known = [*cell.named_parameters(), *cell.named_buffers()]
            fitting = [repr(name) for name, tensor in known if tensor.ndim == axes]
            raise ValueError(
                f"{type(cell).__name__} has no dense {'matrix' if axes == 2 else 'vector'} named "
                f"{self.name!r}; it has {', '.join(fitting) or 'none'}"
            )
        return path

    def constraints(self, cell: nn.Module) -> tuple[Tensor, Tensor, Tensor | None]:
        """The synapses that learn and those that are fixed, each [post, pre], and the signs."""
        plastic = torch.ones_like(_find(cell, self.path_in(cell)), dtype=torch.bool)[:, None]
        return plastic, ~plastic, None


class Synapses(Site):
    """A weight matrix that learns.

    Args:
        name: The cell's [post, pre] matrix, or the `nn.Linear` or property that holds it. The
            library's cells have "input" and "recurrent".
        rules: Applied in order after each step.
        mask: [post, pre]; where it is zero there is no synapse, ever.
        signs: Dale's law: 1 or -1, or one of them for each presynaptic unit. A weight starts with
            the size that it has in the cell, and rules change that size, which stops at zero.
        plastic: Broadcasts to [post, pre]; the synapses where it is zero stay as they start.
        pre: "output" or a name that the cell exposes. By default, what the matrix multiplies.
        post: "output" or a name that the cell exposes.

    If the matrix is a property, as in `CTRNN`, its module's `mask` and `signs` hold too.
    """

    def __init__(
        self,
        name: str,
        *rules: RuleOrFormula,
        mask: Tensor | None = None,
        signs: Tensor | int | None = None,
        plastic: Tensor | None = None,
        pre: str | None = None,
        post: str = "output",
    ) -> None:
        super().__init__(name, *rules, post=post)
        self.mask, self.signs, self.plastic, self.pre = mask, signs, plastic, pre

    def constraints(self, cell: nn.Module) -> tuple[Tensor, Tensor, Tensor | None]:
        owner, name = locate(cell, self.path_in(cell))
        matrix = getattr(owner, name)
        own_mask, own_signs = (
            getattr(owner, each, None) if is_computed(owner, name) else None
            for each in ("mask", "signs")
        )
        present = _flags("mask", self.mask, matrix) & _flags("the cell's mask", own_mask, matrix)
        learns = _flags("plastic", self.plastic, matrix)
        if own_signs is not None and self.signs is not None:
            raise ValueError(f"{type(owner).__name__} has signs of its own, so give no others")
        given = own_signs if self.signs is None else self.signs
        signs = None if given is None else _fitted("signs", given, matrix[0], (-1, 1))
        return present & learns, present & ~learns, signs


class Bias(Site):
    """A vector with an entry for each unit, or an `nn.Linear`'s bias, that learns.

    Rules see it as the weight from a unit that is always 1. `post` is as in `Synapses`.
    """

    constant = 1.0


class Threshold(Site):
    """Like `Bias`, for a vector that the cell subtracts: the weight from a unit that is -1."""

    constant = -1.0


def _find(cell: nn.Module, path: str) -> Any:
    try:
        return getattr(*locate(cell, path))
    except AttributeError:
        return None


def _flags(name: str, values: Tensor | None, matrix: Tensor) -> Tensor:
    return _fitted(name, 1 if values is None else values, matrix, (0, 1)) != 0


def _fitted(name: str, values: Tensor | int, like: Tensor, allowed: tuple[int, int]) -> Tensor:
    found = torch.as_tensor(values).detach().to(like)
    if not ((found == allowed[0]) | (found == allowed[1])).all():
        raise ValueError(f"{name} must hold only {allowed[0]} and {allowed[1]}")
    try:
        return found.expand_as(like).clone()
    except RuntimeError:
        wanted, got = tuple(like.shape), tuple(found.shape)
        raise ValueError(f"{name} must broadcast to {wanted}, got {got}") from None
