"""Checks of the numbers that cells are made with."""

import math
from numbers import Integral

import numpy as np
import torch
from torch import Tensor


def require_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool) or size < 1:
            raise ValueError(f"{name} must be a positive integer, got {size!r}")


def per_unit(name: str, value: float | Tensor, units: int) -> Tensor:
    values = torch.as_tensor(value, dtype=torch.get_default_dtype()).detach()
    if values.shape not in ((), (units,)):
        raise ValueError(f"{name} must be one number or {units}, got shape {tuple(values.shape)}")
    return values.expand(units).clone()


def require_positive(name: str, value: float) -> float:
    if np.ndim(value) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")
    return value
