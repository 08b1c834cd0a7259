"""One site of one cell: its wiring, its product and its update."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.engine.tree import Tree
from recurra.layers.arguments import describe
from recurra.neuro.plasticity.local import Local, exposed_named
from recurra.neuro.plasticity.sites import Site
from recurra.neuro.plasticity.substitution import StandIn
from recurra.neuro.plasticity.wiring import wiring_for


class Projection(nn.Module):
    """Its weights are (batch, slots, post), as the wiring has them, and sizes under Dale's law."""

    one: Tensor
    plastic: Tensor
    fixed: Tensor
    signs: Tensor | None

    def __init__(self, cell: nn.Module, site: Site) -> None:
        super().__init__()
        self.name, self.path, self.constant = site.name, site.path_in(cell), site.constant
        self.fetch = attrgetter(self.path)
        self.pre, self.post, self.rules = site.pre, site.post, nn.ModuleList(site.rules)
        for name, value in zip(("plastic", "fixed", "signs"), site.constraints(cell), strict=True):
            self.register_buffer(name, value)
        self.register_buffer("one", self._original(cell).new_ones(()), persistent=False)
        self._wire()
        self.register_load_state_dict_post_hook(Projection._wire)

    def _wire(self, _: Any = None) -> None:
        """Derive all that follows from the buffers; a loaded model brings its own masks."""
        self.wiring = wiring_for(self.plastic, self.one.dtype)
        self.has_fixed = bool(self.fixed.any())
        self.inhibits = self.signs is not None and bool((self.signs < 0).any())

    def initial_state(self, cell: nn.Module, batch_size: int) -> tuple[Tensor, Tree]:
        matrix, (units, inputs) = self._original(cell), self.plastic.shape
        weight = self.wiring.pack(matrix if self.signs is None else matrix.abs())
        weight = self.wiring.masked(weight).repeat(batch_size, 1, 1)
        pre = self.wiring.spread(weight.new_zeros(batch_size, inputs))
        post = weight.new_zeros(batch_size, 1, units)
        local = Local(pre, post, weight, self._step_length(cell), self.wiring, {})
        return weight, tuple(rule.initial_state(local) for rule in self.rules)  # type: ignore[operator]

    def stand_in(self, cell: nn.Module, weight: Tensor, heard: list[Tensor]) -> StandIn | Tensor:
        """What the cell gets for its attribute. Presynaptic activity is appended to `heard`."""
        if self.constant is not None:
            heard.append(torch.full_like(weight[:, :, :1], self.constant))
            return weight[:, 0]

        def multiply(x: Tensor) -> Tensor:
            pre = self._spread(f"what {self.name!r} multiplies", x)
            heard.append(pre)
            current = (self._signed(pre) * weight).sum(1)
            return current + functional.linear(x, self._fixed(cell)) if self.has_fixed else current

        return StandIn(self.path, multiply)

    def update(
        self,
        cell: nn.Module,
        weight: Tensor,
        traces: Tree,
        heard: list[Tensor],
        exposed: Mapping[str, Tensor],
    ) -> tuple[Tensor, Tree]:
        if not heard:
            raise ValueError(f"the cell's step never multiplies by {self.path!r}")
        pre, post = heard[-1], exposed_named(exposed, self.post)
        if self.pre is not None:
            pre = self._spread(f"pre={self.pre!r}", exposed_named(exposed, self.pre))
        self._require_units(f"post={self.post!r}", post, 0)
        post = post.to(weight.dtype).unsqueeze(1)
        local = Local(pre, post, weight, self._step_length(cell), self.wiring, exposed)
        following = []
        for rule, trace in zip(self.rules, traces, strict=True):
            weight, trace = rule(local, trace)
            if not rule.only_scales:
                weight = self.wiring.masked(weight if self.signs is None else weight.clamp(min=0))
            local = local._replace(weight=weight)
            following.append(trace)
        return weight, tuple(following)

    def read(self, cell: nn.Module, weight: Tensor) -> Tensor:
        """The weights as the cell would hold them, after a batch axis."""
        if self.constant is not None:
            return weight[:, 0]
        return self.wiring.unpack(self._signed(weight)) + self._fixed(cell)

    def _step_length(self, cell: nn.Module) -> float:
        """That of the innermost module on the way to the weights that has one."""
        names = self.path.split(".")
        owners = [cell.get_submodule(".".join(names[:depth])) for depth in range(len(names))]
        lengths = [owner.dt for owner in reversed(owners) if hasattr(owner, "dt")]
        return next((dt for dt in lengths if isinstance(dt, int | float)), 1.0)

    def _original(self, cell: nn.Module) -> Tensor:
        found = self.fetch(cell)
        return found if self.constant is None else found[:, None]

    def _fixed(self, cell: nn.Module) -> Tensor:
        matrix = self._original(cell)
        return (matrix if self.signs is None else matrix.abs() * self.signs) * self.fixed

    def _signed(self, values: Tensor) -> Tensor:
        if self.signs is None or not self.inhibits:
            return values
        return values * self.wiring.pack(self.signs[None])

    def _spread(self, what: str, activity: Tensor) -> Tensor:
        self._require_units(what, activity, 1)
        return self.wiring.spread(activity.to(self.one.dtype))

    def _require_units(self, what: str, activity: Any, axis: int) -> None:
        units = self.plastic.shape[axis]
        if not isinstance(activity, Tensor) or activity.shape[1:] != (units,):
            raise ValueError(
                f"for the plasticity of {self.name!r}, {what} must be (batch, {units}), "
                f"got {describe(activity)}"
            )
