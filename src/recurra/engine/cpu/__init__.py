"""The CPU target: plans become native code through LLVM, with no C compiler."""

from recurra.engine.cpu.batched import multiply, spaced_tensor
from recurra.engine.cpu.kernel import Kernel
from recurra.engine.cpu.memory import new_tensor

__all__ = ["Kernel", "multiply", "new_tensor", "spaced_tensor"]
