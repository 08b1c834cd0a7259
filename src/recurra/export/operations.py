"""Each elementwise op of the engine's graph, in ONNX operators."""

import math
from collections.abc import Callable

from recurra.export.builder import Value


def _operator(kind: str) -> Callable[..., Value]:
    return lambda x, *others: x.op(kind, *others)


def _log1p(x: Value) -> Value:
    rounded = x + 1  # the quotient below undoes this rounding
    is_exact = rounded.equals(1) | x.equals(math.inf)
    return x.where(is_exact, rounded.op("Log") * (x / (rounded - 1)))


def _atan2(y: Value, x: Value) -> Value:
    angle = (y / x).op("Atan").where(~(x.equals(0) & y.equals(0)), 0)
    # 1 / x has the sign of a zero too.
    half_turn = y.like(-math.pi).where(y + 1 / y < 0, math.pi)
    return (angle + half_turn).where(x + 1 / x < 0, angle)


_SAME_NAME = "add sub mul div neg max min abs round sqrt floor ceil exp log pow erf tanh"
_WAVES = "sin cos tan asin acos atan sinh cosh"
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _operator(name.title()) for name in f"{_SAME_NAME} {_WAVES}".split()},
    # ONNX Runtime's own is good only to 1e-7, so that a nearly closed gate would be far off.
    "sigmoid": lambda x: (x.op("Neg").op("Exp") + 1).op("Reciprocal"),
    "trunc": lambda x: x.op("Ceil").where(x < 0, x.op("Floor")),
    "fmod": lambda x, y: x.op("Mod", y, fmod=1),
    "expm1": lambda x: (x * 0.5).op("Tanh") * (x.op("Exp") + 1),  # exact near 0
    "erfc": lambda x: 1 - x.op("Erf"),
    "log1p": _log1p,
    "atan2": _atan2,
}
TESTS: dict[str, Callable[[Value, Value], Value]] = {
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "eq": lambda x, y: x.equals(y),
    "ne": lambda x, y: ~x.equals(y),
}
"""These give flags, which the engine's graph holds as floats."""
REDUCTIONS = {"add": "Sum", "max": "Max", "min": "Min"}
