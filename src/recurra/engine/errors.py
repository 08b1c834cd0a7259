"""How the engine says that a step cannot be compiled."""


class CompileError(RuntimeError):
    """A step cannot run as native code. The message names the operation and the line."""


class FallbackWarning(UserWarning):
    """A step runs on the reference loop, because it cannot be compiled."""
