"""Which emitter serves which device."""

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from recurra.engine.call import Operands, Timeline
from recurra.engine.cpu import Kernel as CpuKernel
from recurra.engine.cpu import new_tensor
from recurra.engine.planning.plan import Plan

EMITTERS = {"cpu": "cpu", "cuda": "gpu"}
"""By the type of device."""


class Kernel(Protocol):
    def prepare(self, timeline: Timeline) -> tuple[Any, Tensor | None]:
        """Arrange the rows and allocate the tape, for a forward pass and its backward pass."""

    def __call__(
        self, rows: Any, operands: Operands, tape: Tensor | None, keys: Tensor | None = None, /
    ) -> None:
        """Fill the outputs, finals and sums."""

    def freeze(
        self, timeline: Timeline, operands: Operands
    ) -> Callable[[Sequence[Tensor], Tensor | None], None]:
        """Run once, and return a function that runs again on the same weights.

        It takes new dense tensors for the MOVING operands, and the keys of its noise.
        """


class Target(NamedTuple):
    emitter: str
    device: torch.device
    dtype: torch.dtype
    factor_type: torch.dtype  # what matrix products may round their factors to

    @classmethod
    def of(cls, device: torch.device, dtype: torch.dtype, autocast: torch.dtype | None) -> "Target":
        emitter = EMITTERS[device.type]
        if emitter == "cpu":
            return cls(emitter, device, dtype, dtype)
        _gpu().require_toolchain(device)
        narrows = autocast is torch.bfloat16 and dtype is torch.float32
        return cls(emitter, device, dtype, torch.bfloat16 if narrows else dtype)

    def compile(self, plan: Plan) -> Kernel:
        if self.emitter == "cpu":
            return CpuKernel(plan, self.dtype)
        return _gpu().Kernel(plan, self.dtype, self.device, self.factor_type)

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        if self.emitter == "cpu":
            return new_tensor(shape, self.dtype)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        """One row of zeros, repeated. Kernels only read it."""
        # On a GPU, a kept row could be read on another stream before it has been filled.
        make = _kept_zeros if self.emitter == "cpu" else _zeros
        return make(shape, self.dtype, self.device)


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(shape[1:], dtype=dtype, device=device).expand(shape)


_kept_zeros = functools.lru_cache(maxsize=64)(_zeros)


def _gpu() -> Any:
    return import_module("recurra.engine.gpu")
