"""Batch normalisation of pictures over the rows of all processes.

PyTorch's `SyncBatchNorm` runs only on accelerators, and needs every process to make every call.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from recurra.models.images import ImageEncoder
from recurra.training.world import World


class SharedStatistics:
    """For the `ImageEncoder` of a network, if it has one."""

    def __init__(self, network: nn.Module) -> None:
        found = (each for each in network.modules() if isinstance(each, ImageEncoder))
        self.encoder = next(found, None)
        # A group of its own, since gradients are being added up at the same time.
        self.world = World(self.encoder and distributed.new_group(backend="gloo"))

    @contextmanager
    def shared(self) -> Iterator[list[Tensor]]:
        """Every process must enter this around its forward pass, and add the list to its loss.

        One with no rows, or fewer calls than another, ends by joining in with empty batches.
        """
        zeros: list[Tensor] = []
        if self.encoder is None or not self.encoder.training:
            yield zeros
            return
        layers: Any = self.encoder.layers
        with ExitStack() as undo:
            undo.enter_context(self.encoder.register_forward_pre_hook(self._announce))
            for norm in layers:
                if isinstance(norm, nn.BatchNorm2d):
                    vars(norm)["forward"] = partial(_normalize, norm, self.world)
                    undo.callback(delattr, norm, "forward")
            try:
                yield zeros
            finally:
                while self.world.sum([0])[0]:
                    empty = layers[0].weight.new_zeros(0, layers[0].in_channels, 1, 1)
                    zeros.append(layers(empty).sum())

    def _announce(self, encoder: nn.Module, arguments: Any) -> None:
        self.world.sum([1])


def _normalize(norm: Any, world: World, x: Tensor) -> Tensor:
    """`nn.BatchNorm2d` in training, on this process's part of (n, channels, height, width)."""
    sums = [each.sum((0, 2, 3), dtype=torch.float64) for each in (x, x.square())]
    own = torch.stack([*sums, torch.full_like(sums[0], x[:, 0].numel())])
    total, squares, count = _Sum.apply(own, world)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean.to(x), norm.momentum)
        norm.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).to(x), norm.momentum)
        norm.num_batches_tracked += 1
    gain = norm.weight * (variance + norm.eps).rsqrt()
    gain, shift = (each.to(x)[:, None, None] for each in (gain, norm.bias - gain * mean))
    return torch.addcmul(shift, x, gain)


class _Sum(torch.autograd.Function):
    """Over the processes. So is its gradient."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, world: World) -> Tensor:
        ctx.world = world
        return own.new_tensor(world.sum(own.flatten().tolist())).view_as(own)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(seed, ctx.world), None
