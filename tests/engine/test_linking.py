"""Kernels load wherever the rest of the process has left room."""

import subprocess
import sys

import pytest

# Fills every gap in the address space but for one page above 4 GB of reserved addresses.
SCRIPT = """
import ctypes, mmap, torch, recurra

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
libc.mmap.argtypes = [ctypes.c_size_t] * 6
libc.munmap.argtypes = [ctypes.c_size_t] * 2

def reserve(size):
    return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

for units in range(4, 7):
    with torch.no_grad():
        cell, x = recurra.cells.Elman(3, units), torch.randn(5, 2, 3)
        got, _ = recurra.Recurrent(cell, backend="compiled")(x)
        assert torch.allclose(got, recurra.Recurrent(cell, backend="reference")(x)[0], atol=1e-5)
    start = reserve(4 << 30)
    while reserve(mmap.PAGESIZE) > start:
        pass
    libc.munmap(start + (4 << 30) - mmap.PAGESIZE, mmap.PAGESIZE)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="arranges Linux's address space")
def test_a_kernel_loads_when_free_pages_lie_gigabytes_apart():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
