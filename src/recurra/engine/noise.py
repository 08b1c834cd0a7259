"""Counter-based noise, so that one seed gives the same draws on every back end.

Each step that draws takes one key from PyTorch's generator. A number is then a hash of that key,
the draw's place in the step, the batch row and the element, and needs no memory.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from recurra.engine.interception import DispatchMode, bind_arguments

aten = torch.ops.aten
Word = TypeVar("Word", bound=Any)
"""Wrapping 32-bit integers: an int32 tensor, or a vector in generated code."""

FRACTION_BITS = 23
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def threefry(key: tuple[Word, Word], counter: tuple[Word, Word]) -> tuple[Word, Word]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    keys = (*key, key[0] ^ key[1] ^ 0x1BD11BDA)
    left, right = counter[0] + keys[0], counter[1] + keys[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = ((right << bits) | ((right >> (32 - bits)) & ((1 << bits) - 1))) ^ left
        left, right = left + keys[block % 3], right + keys[(block + 1) % 3] + block
    return left, right


def random_odd_numbers(key: tuple[Word, Word], site: int, row: Word, element: Word) -> list[Word]:
    """Two independent odd numbers below 2^24: as fractions, exact in float32 and never 0 or 1."""
    words = threefry((key[0], key[1] + site), (row, element))
    return [((word & ((1 << FRACTION_BITS) - 1)) << 1) | 1 for word in words]


def draw_keys(steps: int) -> Tensor:
    """A (steps, 2) key for each step; the same whether drawn at once or in pieces."""
    return torch.randint(-(2**31), 2**31, (steps, 2), dtype=torch.int32, device="cpu")


def uniform_pair(key: Tensor, site: int, rows: Tensor, like: Tensor) -> list[Tensor]:
    """Two uniform tensors shaped as `like`, whose first axis holds the batch's `rows`."""
    if like.shape[:1] != rows.shape or not len(rows):
        rows = rows.new_zeros(1)
    elements = torch.arange(like.numel() // len(rows), dtype=torch.int32, device=like.device)
    first, second = key.to(like.device)
    numbers = random_odd_numbers((first, second), site, rows.to(elements)[:, None], elements)
    scale = 2.0 ** -(FRACTION_BITS + 1)
    return [number.to(like.dtype).view(like.shape) * scale for number in numbers]


def _normal(u: Tensor, v: Tensor, mean: Any = 0.0, std: Any = 1.0, **_: Any) -> Tensor:
    return (-2 * u.log()).sqrt() * (2 * math.pi * v).cos() * std + mean


def _uniform(u: Tensor, v: Tensor, to: float = 1.0, **named: Any) -> Tensor:
    low = named.get("from", 0.0)
    return u * (to - low) + low


def _bernoulli(u: Tensor, v: Tensor, p: Any = None, **named: Any) -> Tensor:
    return u < (named["self"] if p is None else p)


def _exponential(u: Tensor, v: Tensor, lambd: float = 1.0, **_: Any) -> Tensor:
    return u.log() / -lambd


DISTRIBUTIONS: dict[Any, Callable[..., Tensor]] = {
    aten.rand: _uniform,
    aten.rand_like: _uniform,
    aten.uniform_: _uniform,
    aten.randn: _normal,
    aten.randn_like: _normal,
    aten.normal: _normal,
    aten.normal_: _normal,
    aten.bernoulli: _bernoulli,
    aten.bernoulli_: _bernoulli,
    aten.exponential_: _exponential,
}


class CounterNoise(DispatchMode):
    """Rewrites one step's random operations as arithmetic on uniform numbers from `source`."""

    def __init__(self, source: Callable[[int, Tensor], list[Tensor]]) -> None:
        super().__init__()
        self.source = source
        self.draws = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is aten.native_dropout.default and args[2] is not False:
            return self._dropout(*args[:2])
        distribution = DISTRIBUTIONS.get(op.overloadpacket)
        named = bind_arguments(op, args, kwargs) if distribution else {}
        if distribution is None or named.get("generator") is not None or "out" in named:
            return op(*args, **(kwargs or {}))
        result = named["self"] if op._schema.is_mutable else _empty_result(named)
        if result.is_complex():
            return op(*args, **(kwargs or {}))
        precision = torch.promote_types(result.dtype, torch.float32)
        like = torch.empty(result.shape, dtype=precision, device=result.device)
        self.draws += 1
        return result.copy_(distribution(*self.source(self.draws - 1, like), **named))

    def _dropout(self, x: Tensor, probability: float) -> tuple[Tensor, Tensor]:
        """On a GPU dropout is one operation. It draws here as it does on the CPU."""
        draw = torch.empty_like(x), 1 - probability
        kept = self.__torch_dispatch__(aten.bernoulli_.float, (), draw)
        return x * (kept / (1 - probability or 1)), kept != 0


def _empty_result(named: dict[str, Any]) -> Tensor:
    options = {name: named.get(name) for name in ("dtype", "device")}
    tensors = [value for value in named.values() if isinstance(value, Tensor)]
    if not tensors:
        return torch.empty(named["size"], **options)
    return tensors[0].new_empty(torch.broadcast_tensors(*tensors)[0].shape, **options)
