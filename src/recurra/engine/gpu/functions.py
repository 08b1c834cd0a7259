"""Each elementwise op and reduction in Triton. NaN and infinity come through."""

import math
from typing import NamedTuple

_FROM_LIBDEVICE = (
    *("trunc", "exp", "expm1", "log", "log1p", "tanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "erf", "erfc"),
)
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}

FUNCTIONS: dict[str, str] = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    # Rounded exactly and never fused, so that a value that is worked out again compares equal.
    "mul": "libdevice.mul_rn({0}, {1})",
    "div": "libdevice.div_rn({0}, {1})",
    "sqrt": "libdevice.sqrt_rn({0})",
    "neg": "{0} * -1",  # Triton's minus subtracts from zero, which loses the sign of a zero
    "max": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "min": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "where": "tl.where({0} != 0, {1}, {2})",
    "abs": "tl.abs({0})",
    "floor": "tl.floor({0})",
    "ceil": "tl.ceil({0})",
    "round": "libdevice.rint({0})",
    "sigmoid": "1 / (1 + libdevice.exp(-{0}))",
    **{name: f"({{0}} {sign} {{1}}).to({{0}}.dtype)" for name, sign in _COMPARISONS.items()},
    **{name: f"libdevice.{name}({{0}})" for name in _FROM_LIBDEVICE},
    **{name: f"libdevice.{name}({{0}}, {{1}})" for name in ("pow", "fmod", "atan2")},
}


class Reduction(NamedTuple):
    neutral: float
    along: str  # of a value and an axis


_NAN_IF_ANY = "tl.sum(tl.where({0} != {0}, {0}, 0), {1})"  # tl.max and tl.min skip NaN
REDUCTIONS = {
    "add": Reduction(0.0, "tl.sum({0}, {1})"),
    "max": Reduction(-math.inf, "tl.max({0}, {1}) + " + _NAN_IF_ANY),
    "min": Reduction(math.inf, "tl.min({0}, {1}) + " + _NAN_IF_ANY),
}
