"""The CPU target: plans become native code through LLVM, with no C compiler."""

from recurra.engine.cpu.kernel import Kernel

__all__ = ["Kernel"]
