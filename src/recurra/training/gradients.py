"""The gradient of a batch whose rows are spread over processes, by `DistributedDataParallel`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, distributed, nn

from recurra.training.normalization import SharedStatistics
from recurra.training.world import World

Losses = Iterator[tuple[Tensor, int]]


class Gradients:
    """Of one process alone."""

    def forward(self, losses: Losses) -> tuple[Tensor, int]:
        return next(losses)

    def backward(self, loss: Tensor) -> None:
        loss.backward()


class SummedGradients(Gradients):
    """Every process gets the gradient of the sum of all their losses.

    A task's loss is no one call of a module, so the module that PyTorch wraps is a stand-in with
    the same parameters. Sparse embeddings stay out of it: NCCL cannot add up their gradients.
    """

    def __init__(self, network: nn.Module, world: World, group: Any) -> None:
        self.world, self.statistics = world, SharedStatistics(network)
        trained = [each for each in network.parameters() if each.requires_grad]
        sparse = {
            module.weight
            for module in network.modules()
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse
        }
        self.sparse = [each for each in trained if each in sparse]
        stand_in = _StandIn([each for each in trained if each not in sparse])
        self.parallel = nn.parallel.DistributedDataParallel(
            stand_in, process_group=group, gradient_as_bucket_view=True
        )
        # The buckets are laid out anew after a first pass, which changes the order of the sums.
        # With that pass made here, a resumed run rounds as an unbroken one does.
        self.backward(self.forward(iter([(trained[0].new_zeros(()), 0)]))[0])
        network.zero_grad()

    def forward(self, losses: Losses) -> tuple[Tensor, int]:
        with self.statistics.shared() as zeros:
            loss, items = self.parallel(losses)
        return sum(zeros, loss), items

    def backward(self, loss: Tensor) -> None:
        (loss * self.world.size).backward()  # PyTorch takes the mean
        for weight in self.sparse:
            own = _no_rows(weight) if weight.grad is None else weight.grad.to_sparse(1).cpu()
            distributed.all_reduce(own, group=self.world.group)
            weight.grad = (own / self.world.size).to(weight.device)


class _StandIn(nn.Module):
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.held = nn.ParameterList(parameters)

    def forward(self, losses: Losses) -> tuple[Tensor, int]:
        loss, items = next(losses)
        return _Reaching.apply(loss.to(self.held[0].device), *self.held), items


class _Reaching(torch.autograd.Function):
    """The same loss, whose backward pass visits every parameter, as the exchange waits for each.

    A process may have no rows of a batch, and a cell may leave a parameter unused.
    """

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        ctx.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        return seed, *[None] * ctx.count


def _no_rows(weight: Tensor) -> Tensor:
    return torch.zeros(weight.shape, dtype=weight.dtype, layout=torch.sparse_coo).sparse_resize_(
        weight.shape, sparse_dim=1, dense_dim=1
    )
