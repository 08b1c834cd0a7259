"""Memory that is reused from call to call.

malloc hands large blocks back to the system, and faulting them in again can cost more than the
kernel that fills them.
"""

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


def borrow_workspace(size: int) -> Block:
    """In whole huge pages if it is large, which keeps weights from colliding in the cache."""
    return _borrow(round_up(size, _HUGE_PAGE if size > _SMALLEST_POOLED else _SMALLEST_POOLED))


def new_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Uninitialised floats. A large tensor goes back to the pool when its last view is freed."""
    count, width = prod(shape), dtype.itemsize
    if count * width < _SMALLEST_POOLED:
        return torch.empty(*shape or [()], dtype=dtype, device="cpu")
    block = _borrow(count * width)
    # Through a memoryview, so that NumPy's views keep the lease alive and not just the block.
    lease = np.frombuffer(block.array.data, f"f{width}", count)
    weakref.finalize(lease, give_back, block).atexit = False
    return torch.from_numpy(lease.reshape(shape))


def give_back(block: Block) -> None:
    size = len(block.array)
    if size + sum([each * len(blocks) for each, blocks in list(_idle.items())]) > _MOST_IDLE_BYTES:
        _idle.clear()
    if size <= _MOST_IDLE_BYTES:
        _idle[size].append(block)


def release_idle() -> None:
    """Hand the pool back to the system, as before measuring what a call needs."""
    _idle.clear()


def _borrow(size: int) -> Block:
    size = round_up(size, 1 << (size.bit_length() - 3))  # four sizes to each power of two
    try:
        return _idle[size].pop()
    except IndexError:
        alignment = CACHE_LINE if size % _HUGE_PAGE else _HUGE_PAGE
        array = np.empty(size + alignment, np.uint8)  # NumPy asks for huge pages from 4 MB on
        start = -array.ctypes.data % alignment
        return Block(array[start : start + size], array.ctypes.data + start)
