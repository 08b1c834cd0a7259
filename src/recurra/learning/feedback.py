"""Fixed random weights for errors to come back through (Lillicrap et al., 2016)."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers.dropout import PRODUCTS, PRODUCTS_WITH_ADDEND


class RandomFeedback:
    """Normal weights, of variance 1 over the number of outputs."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._drawn: dict[Any, Tensor] = {}

    def in_step(self, number: int, like: Tensor, outputs: int) -> Tensor:
        return self._weights(f"step {number}", like, outputs)

    def in_loss(self, outputs: Tree, targets: Tree) -> TorchFunctionMode:
        """Within this, every product of a weight and something from `outputs` has them."""
        return _Readouts(outputs, targets, self._weights)

    def _weights(self, place: str, like: Tensor, outputs: int) -> Tensor:
        key = place, like.shape, like.dtype, like.device
        if key not in self._drawn:
            generator = torch.Generator().manual_seed(zlib.crc32(f"{self.seed} {place}".encode()))
            weights = torch.randn(
                like.shape, generator=generator, dtype=torch.float32, device="cpu"
            )
            self._drawn[key] = (weights / outputs**0.5).to(like.device, like.dtype)
        return self._drawn[key]


class _Readouts(TorchFunctionMode):
    def __init__(
        self, outputs: Tree, targets: Tree, weights: Callable[[str, Tensor, int], Tensor]
    ) -> None:
        super().__init__()
        self.weights, self.products = weights, 0
        # The tensors are held so that their ids stay their own.
        self.activities = {id(tensor): tensor for tensor in tree.leaves(outputs)}
        self.data = {id(tensor): tensor for tensor in tree.leaves(targets)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands, structure = tree.flatten((args, kwargs or {}))
        active = [x for x in operands if id(x) in self.activities]

        def apply(tensors: list[Tensor]) -> Any:
            new_args, new_kwargs = tree.unflatten(structure, tensors)
            return func(*new_args, **new_kwargs)

        name = func.__name__.strip("_") if hasattr(func, "__name__") else ""
        is_product = name in PRODUCTS | PRODUCTS_WITH_ADDEND
        if is_product and len(active) == 1 and any(self._is_weight(x, active[0]) for x in operands):
            self.products += 1
            forth = apply([x.detach() if x is active[0] else x for x in operands])
            back = apply([self._stand_in(x, active[0], forth) for x in operands])
            result = forth + (back - back.detach())
        else:
            result = func(*args, **(kwargs or {}))
        if active:
            self.activities.update({id(tensor): tensor for tensor in tree.leaves(result)})
        elif any(id(x) in self.data for x in operands):
            self.data.update({id(tensor): tensor for tensor in tree.leaves(result)})
        return result

    def _is_weight(self, operand: Tensor, activity: Tensor) -> bool:
        """Unlike a target or a mask. A trained weight stays one, even if a target picks it."""
        is_data = id(operand) in self.data or operand.ndim > 2
        return operand is not activity and (operand.requires_grad or not is_data)

    def _stand_in(self, operand: Tensor, activity: Tensor, result: Tensor) -> Tensor:
        if not self._is_weight(operand, activity):
            return operand
        # Whichever way round it stands, a k x m weight takes n x k numbers to n x m.
        outputs = max(math.isqrt(operand.numel() * result.numel() // max(activity.numel(), 1)), 1)
        return self.weights(f"loss {self.products}", operand, outputs)
