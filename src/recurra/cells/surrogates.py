"""Spikes: a step function forward, and a smooth stand-in for its slope backward."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recurra.cells._checks import require_positive

SpikeFunction = Callable[[Tensor], Tensor]
"""From the voltage's excess over the threshold to spikes, with a gradient of its own."""


class Surrogate(nn.Module, ABC):
    """1 where the excess is above 0, and else 0. For your own, write `slope` in a subclass."""

    @abstractmethod
    def slope(self, excess: Tensor) -> Tensor:
        """What stands in for the derivative."""

    def forward(self, excess: Tensor) -> Tensor:
        return _Spike.apply(excess, self.slope)


class FastSigmoid(Surrogate):
    """slope = 1 / (1 + sharpness |excess|)^2, after Zenke and Ganguli (2018)."""

    def __init__(self, sharpness: float = 10.0) -> None:
        super().__init__()
        self.sharpness = require_positive("sharpness", sharpness)

    def slope(self, excess: Tensor) -> Tensor:
        return 1 / (1 + self.sharpness * excess.abs()) ** 2


class Arctan(Surrogate):
    """slope = s / (1 + (pi s excess)^2), s = sharpness / 2, after Fang et al. (2021)."""

    def __init__(self, sharpness: float = 2.0) -> None:
        super().__init__()
        self.sharpness = require_positive("sharpness", sharpness)

    def slope(self, excess: Tensor) -> Tensor:
        peak = self.sharpness / 2
        return peak / (1 + (math.pi * peak * excess) ** 2)


class Triangle(Surrogate):
    """slope = height max(0, 1 - |excess| / width), after Bellec et al. (2018)."""

    def __init__(self, height: float = 0.3, width: float = 1.0) -> None:
        super().__init__()
        self.height = require_positive("height", height)
        self.width = require_positive("width", width)

    def slope(self, excess: Tensor) -> Tensor:
        return (self.height - self.height / self.width * excess.abs()).relu()


SURROGATES: dict[str, Callable[[], Surrogate]] = {
    "fast-sigmoid": FastSigmoid,
    "arctan": Arctan,
    "triangle": Triangle,
}


def spike_function(surrogate: str | SpikeFunction) -> SpikeFunction:
    if isinstance(surrogate, str) and surrogate in SURROGATES:
        return SURROGATES[surrogate]()
    if isinstance(surrogate, str | type) or not callable(surrogate):
        raise ValueError(
            f"surrogate must be one of {', '.join(map(repr, SURROGATES))}, an object such as "
            f"FastSigmoid(25) or a spike function, got {surrogate!r}"
        )
    # A slope given in place of a spike function would run, and quietly never spike.
    trial = surrogate(torch.tensor([-0.5, 0.5], device="cpu"))
    if trial.tolist() != [0, 1]:
        raise ValueError(
            "surrogate must give 0 below the threshold and 1 above it; to give only a slope, "
            "write it in a subclass of recurra.spiking.Surrogate"
        )
    return surrogate


class _Spike(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(excess: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        excess, ctx.slope = inputs
        ctx.save_for_backward(excess)
        ctx.save_for_forward(excess)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.slope(*ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return tangent * ctx.slope(*ctx.saved_tensors)
