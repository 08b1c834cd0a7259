"""Traces a step, plans it and runs it as native code. Knows no cell by name."""

from recurra.engine.call import Call, Step, Timeline
from recurra.engine.errors import CompileError, FallbackWarning
from recurra.engine.scanner import Backend, Scanner

__all__ = ["Backend", "Call", "CompileError", "FallbackWarning", "Scanner", "Step", "Timeline"]
