"""The CUDA target: plans become Triton kernels and library matrix products."""

from recurra.engine.gpu.jit import require_toolchain
from recurra.engine.gpu.kernel import Kernel

__all__ = ["Kernel", "require_toolchain"]
