"""The activation functions that cells take by name."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def _identity(value: Tensor) -> Tensor:
    return value


NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "identity": _identity,
}


def nonlinearity_named(name: str) -> Callable[[Tensor], Tensor]:
    if name not in NONLINEARITIES:
        raise ValueError(f"unknown nonlinearity {name!r}; choose from {', '.join(NONLINEARITIES)}")
    return NONLINEARITIES[name]
