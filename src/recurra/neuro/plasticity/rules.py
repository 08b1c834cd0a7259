"""The classic local rules. A `learning_rate`, eta, is per step, and may be any `Setting`."""

import math
from typing import Literal

import torch
from torch import Tensor

from recurra.cells._checks import require_positive
from recurra.engine.tree import Tree
from recurra.neuro.plasticity.local import Local, LocalRule, Setting

Pair = tuple[Tensor, Tensor]


class Hebb(LocalRule):
    """w += eta post pre - decay w. Hebb (1949). With no decay, weights grow without bound."""

    learning_rate: Setting
    decay: Setting

    def __init__(self, learning_rate: Setting, decay: Setting = 0.0) -> None:
        super().__init__()
        self.hold(learning_rate=learning_rate, decay=decay)

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        kept = (1 - local.each(self.decay)) * local.weight
        return kept + local.each(self.learning_rate) * local.post * local.pre, traces


class Oja(LocalRule):
    """w += eta post (pre - post w). Oja (1982).

    A linear unit's weights tend to the unit vector along its input's first principal component.
    """

    learning_rate: Setting

    def __init__(self, learning_rate: Setting) -> None:
        super().__init__()
        self.hold(learning_rate=learning_rate)

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        unexplained = local.pre - local.post * local.weight
        return local.weight + local.each(self.learning_rate) * local.post * unexplained, traces


class Covariance(LocalRule):
    """`w += eta (post - <post>) (pre - <pre>)`. Sejnowski (1977).

    Args:
        learning_rate: The change for a covariance of 1.
        window: A mean is that of all steps so far, this one included, until there are so many.
            From then on each step has a weight of 1 / `window` in it.
        centre: Whose mean is subtracted. On average the three agree, but only with "both" does a
            synapse grow while both of its units are silent.
    """

    learning_rate: Setting
    window: float

    def __init__(
        self,
        learning_rate: Setting,
        window: float = 100.0,
        *,
        centre: Literal["both", "pre", "post"] = "both",
    ) -> None:
        super().__init__()
        if not window > 1:
            raise ValueError(f"window must be more than one step, got {window!r}")
        if centre not in ("both", "pre", "post"):
            raise ValueError(f"centre must be 'both', 'pre' or 'post', got {centre!r}")
        self.hold(learning_rate=learning_rate, window=window)
        self.centre = centre

    def initial_state(self, local: Local) -> Tree:
        return local.pre, local.post, local.post.new_zeros(len(local.post), 1, 1)

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        pre_mean, post_mean, steps = traces
        steps = (steps + 1).clamp(max=self.window)
        share = 1 / steps
        pre_mean = pre_mean + share * (local.pre - pre_mean)
        post_mean = post_mean + share * (local.post - post_mean)
        pre = local.pre if self.centre == "post" else local.pre - pre_mean
        post = local.post if self.centre == "pre" else local.post - post_mean
        change = local.each(self.learning_rate) * post * pre
        return local.weight + change, (pre_mean, post_mean, steps)


class STDP(LocalRule):
    """Spike-timing-dependent plasticity, summed over all pairs. Song, Miller and Abbott (2000).

    For a postsynaptic spike that comes t after a presynaptic one arrives,

        w += potentiation exp(-t / tau_potentiation)    if t >= 0
        w -= depression exp(t / tau_depression)         if t < 0

    Times are in the unit of `dt`, the length of a step. By default that is the cell's `dt`, or 1.
    """

    potentiation: Setting
    depression: Setting

    def __init__(
        self,
        potentiation: Setting,
        depression: Setting,
        *,
        tau_potentiation: float = 20.0,
        tau_depression: float = 20.0,
        dt: float | None = None,
    ) -> None:
        super().__init__()
        self.hold(potentiation=potentiation, depression=depression)
        self.dt = None if dt is None else require_positive("dt", dt)
        self.tau_potentiation = require_positive("tau_potentiation", tau_potentiation)
        self.tau_depression = require_positive("tau_depression", tau_depression)

    def initial_state(self, local: Local) -> Pair:
        return local.pre, local.post

    def forward(self, local: Local, traces: Pair) -> tuple[Tensor, Pair]:
        dt = self.dt or local.dt
        arrived = math.exp(-dt / self.tau_potentiation) * traces[0] + local.pre
        fired = math.exp(-dt / self.tau_depression) * traces[1]
        gain = local.each(self.potentiation) * local.post * arrived
        loss = local.each(self.depression) * fired * local.pre
        return local.weight + gain - loss, (arrived, fired + local.post)


class Intrinsic(LocalRule):
    """Moves a `Bias` or a `Threshold` until the mean of `post` is `target`. Lazar et al. (2009).

        bias += eta (target - post),    threshold -= eta (target - post)

    For a spiking cell, `target` is in spikes a step.
    """

    learning_rate: Setting
    target: Setting

    def __init__(self, learning_rate: Setting, target: Setting) -> None:
        super().__init__()
        self.hold(learning_rate=learning_rate, target=target)

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        shortfall = local.each(self.target) - local.post
        return local.weight + local.each(self.learning_rate) * shortfall * local.pre, traces


class Normalise(LocalRule):
    """Rescales each unit's plastic synapses: w *= total / |w|. Von der Malsburg (1973).

    Args:
        total: The norm to keep. With None, each unit keeps the one that it starts with.
        over: The synapses onto a unit, or those from it.
        order: |w| is the sum of their sizes if 1, and their Euclidean length if 2.

    A unit whose weights are all zero stays so.
    """

    only_scales = True

    def __init__(
        self,
        total: float | None = None,
        *,
        over: Literal["incoming", "outgoing"] = "incoming",
        order: Literal[1, 2] = 1,
    ) -> None:
        super().__init__()
        if over not in ("incoming", "outgoing"):
            raise ValueError(f"over must be 'incoming' or 'outgoing', got {over!r}")
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, got {order!r}")
        self.total = None if total is None else require_positive("total", total)
        self.over, self.order = over, order

    def initial_state(self, local: Local) -> Tree:
        return self._norm(local, 0) if self.total is None else ()

    def forward(self, local: Local, first: Tree) -> tuple[Tensor, Tree]:
        total = first if self.total is None else self.total
        return local.weight * (total / self._norm(local, 1)), first

    def _norm(self, local: Local, if_empty: float) -> Tensor:
        add = local.incoming if self.over == "incoming" else local.outgoing
        sums = add(local.weight.abs() if self.order == 1 else local.weight.square())
        # The root of zero has no derivative, so it is never taken.
        safe = torch.where(sums == 0, 1, sums)
        return torch.where(sums == 0, if_empty, safe if self.order == 1 else safe.sqrt())


class Clip(LocalRule):
    """Keeps each weight from `least` to `most`."""

    def __init__(self, least: float = -math.inf, most: float = math.inf) -> None:
        super().__init__()
        if not least <= most:
            raise ValueError(f"least must not be above most, got {least!r} and {most!r}")
        self.least, self.most = least, most

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        return local.weight.clamp(self.least, self.most), traces
