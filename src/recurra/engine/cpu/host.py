"""The processor that code is generated for, and PyTorch's thread pool."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

import torch
from llvmlite import binding as llvm

CACHE_LINE = 64
LEVEL_2_CACHE = 1 << 20  # blocking is not sensitive enough to need the true size


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


class Target(NamedTuple):
    """A processor and a float type."""

    host: Host
    float_bytes: int

    @property
    def lanes(self) -> int:
        return self.host.vector_bytes // self.float_bytes

    @property
    def tile_vectors(self) -> int:
        """The width of a product's register tile, which has up to six rows."""
        return self.host.vector_registers // 8

    @property
    def panel(self) -> int:
        """How many of a weight's columns are packed together."""
        return self.lanes * self.tile_vectors


@functools.cache
def this_host() -> Host:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def parallel_for_address() -> int:
    """PyTorch's parallel loop from its stable C interface, or 0 where that is missing."""
    for path in (Path(torch.__file__).parent / "lib").glob("*torch_cpu.*"):
        if path.suffix in (".so", ".dylib", ".dll"):
            function = getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None)
            return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0
    return 0


def thread_count() -> int:
    return torch.get_num_threads() if parallel_for_address() else 1


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
