"""Memory that is reused from call to call, because fresh pages cost more than a small kernel."""

import weakref
from collections import defaultdict
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recurra.engine.cpu.host import CACHE_LINE, round_up

_MOST_IDLE_BYTES = 512 << 20
_SMALLEST_POOLED = 256 << 10
_HUGE_PAGE = 2 << 20


class Block(NamedTuple):
    array: NDArray[np.uint8]
    address: int


_idle: defaultdict[int, list[Block]] = defaultdict(list)  # no lock: pop and append are atomic


def borrow(size: int) -> Block:
    size = round_up(size or 1, max(1 << 16, (1 << size.bit_length()) >> 3))
    try:
        return _idle[size].pop()
    except IndexError:
        # NumPy asks for huge pages from 4 MB on; they keep weights from colliding in the cache.
        is_large = size >= _HUGE_PAGE // 4
        alignment = _HUGE_PAGE if is_large else CACHE_LINE
        array = np.empty(round_up(size, alignment) + alignment, np.uint8)
        start = -array.ctypes.data % alignment
        return Block(array[start : start + size], array.ctypes.data + start)


def give_back(block: Block) -> None:
    size = len(block.array)
    if size >= _HUGE_PAGE:
        held = sum(each * len(blocks) for each, blocks in list(_idle.items()))
        if held + size > _MOST_IDLE_BYTES:
            _idle.clear()
    if size <= _MOST_IDLE_BYTES:
        _idle[size].append(block)


def borrow_tensor(size: int) -> Tensor:
    """Bytes that go back to the pool when the last tensor on them is freed."""
    return torch.from_numpy(_lease(size))


def new_sequence(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Uninitialised. malloc would hand a large one back to the system, to be faulted in again."""
    size = prod(shape) * dtype.itemsize
    if size < _SMALLEST_POOLED:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(_lease(size).view(f"f{dtype.itemsize}").reshape(shape))


def _lease(size: int) -> NDArray[np.uint8]:
    block = borrow(size)
    # Through a memoryview, so that NumPy's views of the lease keep it alive and not the block.
    lease = np.frombuffer(block.array.data, np.uint8, size)
    weakref.finalize(lease, give_back, block).atexit = False
    return lease
