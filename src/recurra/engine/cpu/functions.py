"""Each elementwise op on vectors, to a few units in the last place. NaN and infinity come through.

The series are Taylor's, cut where the float type can no longer tell.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from llvmlite import ir

from recurra.engine.cpu.code import INT32, Value, Variable

# ln 2 and pi / 2 in pieces with trailing zeros, whose small multiples are exact.
_LN2 = 0.693359375, -2.1219444005469057e-4
_HALF_PI = 1.5703125, 4.837512969970703e-4, 7.549790126404332e-08, -1.7151244994428829e-15


class _Format(NamedTuple):
    integer: ir.IntType
    fraction_bits: int
    bias: int

    def terms(self, size: Callable[[int], float]) -> range:
        """The terms of a series that matter, given the relative size of each."""
        return range(next(n for n in count(1) if size(n) < 2.0 ** -(self.fraction_bits + 1)))


def _format(x: Value) -> _Format:
    if isinstance(x.element, ir.FloatType):
        return _Format(ir.IntType(32), 23, 127)
    return _Format(ir.IntType(64), 52, 1023)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result.fma(x, coefficient)
    return result


def _reduce(x: Value, period: Sequence[float]) -> tuple[Value, Value]:
    """x = n period + rest, with n in the low bits of the integer that comes first."""
    form = _format(x)
    shifter = 1.5 * 2.0**form.fraction_bits  # adding this rounds to an integer
    shifted = x.fma(1 / sum(period), shifter)
    multiple = shifted - shifter
    for piece in period:
        x = multiple.fma(-piece, x)
    return shifted.convert("bitcast", form.integer), x


def _power_of_two(exponent: Value, like: Value) -> Value:
    form = _format(like)
    return ((exponent + form.bias) << form.fraction_bits).convert("bitcast", like.element)


def _exponential(x: Value) -> tuple[Value, Value]:
    """(n, p) with exp(x) = 2^n (1 + p), for moderate x."""
    exponent, rest = _reduce(x, _LN2)
    terms = _format(x).terms(lambda n: 0.347**n / math.factorial(n + 1))
    series = _polynomial(rest, [1 / math.factorial(n + 1) for n in terms[1:]])
    return exponent, (rest * rest).fma(series, rest)


def _largest_argument(x: Value) -> float:
    return (_format(x).bias + 0.4) * math.log(2)


def _exp(x: Value) -> Value:
    limit = 1.2 * _largest_argument(x)
    bits, excess = _exponential(x.at_most(limit).at_least(-limit))
    unused = bits.element.width - 16
    exponent = (bits << unused) >> unused
    # Two factors, so that the product overflows and underflows by itself.
    first, second = _power_of_two(exponent >> 1, x), _power_of_two(exponent - (exponent >> 1), x)
    return excess.fma(first, first) * second


def _bounded_expm1(x: Value) -> Value:
    exponent, excess = _exponential(x)
    scale = _power_of_two(exponent, x)
    return excess.fma(scale, scale - 1)


def _expm1(x: Value) -> Value:
    return (x > 40).choose(_exp(x), _bounded_expm1(x.at_most(40).at_least(-40)))


def _sigmoid(x: Value) -> Value:
    # At the upper limit the quotient is subnormal, and so zero.
    exponent, excess = _exponential((-x).at_most(_largest_argument(x)).at_least(-40))
    scale = _power_of_two(exponent, x)
    return 1 / excess.fma(scale, scale + 1)


def _tanh(x: Value) -> Value:
    grown = _bounded_expm1((x + x).at_most(40).at_least(-40))
    return grown / (grown + 2)


def _log(x: Value) -> Value:
    form = _format(x)
    bits = x.convert("bitcast", form.integer)
    exponent = (
        bits - x.like(math.sqrt(0.5)).convert("bitcast", form.integer)
    ) >> form.fraction_bits
    mantissa = (bits - (exponent << form.fraction_bits)).convert("bitcast", x.element)
    ratio = (mantissa - 1) / (mantissa + 1)
    terms = form.terms(lambda n: 0.0295**n / (2 * n + 1))
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in terms])
    result = exponent.convert("sitofp", x.element).fma(math.log(2), series)
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def _log1p(x: Value) -> Value:
    rounded = x + 1  # the quotient below undoes this rounding
    return (rounded.equals(1) | x.equals(math.inf)).choose(x, _log(rounded) * (x / (rounded - 1)))


def _wave(name: str, quarter_turns: int) -> Callable[[Value], Value]:
    def wave(x: Value) -> Value:
        turns, rest = _reduce(x, _HALF_PI)
        square, turns = rest * rest, turns + quarter_turns
        terms = _format(x).terms(lambda n: 0.62**n / math.factorial(2 * n))
        cosine, sine = (
            _polynomial(square, [(-1) ** n / math.factorial(2 * n + odd) for n in terms])
            for odd in (0, 1)
        )
        magnitude = (turns & 1).equals(0).choose(sine * rest, cosine)
        result = Variable(x.code, (turns & 2).equals(0).choose(magnitude, -magnitude))
        with x.code.when((x.intrinsic("fabs") > 8000).any(), likely=False):
            result.value = _from_c_library(name)(x)
        return result.value

    return wave


def _from_c_library(name: str) -> Callable[..., Value]:
    """One lane at a time: right, and several times slower than the functions above."""

    def call(*args: Value) -> Value:
        x, code = args[0], args[0].code
        symbol = f"{name}f" if isinstance(x.element, ir.FloatType) else name
        result = Variable(code, x)
        for lane in code.loop(0, x.lanes):
            index = lane.convert("trunc", INT32).ir
            value = code.call(
                symbol, [code.builder.extract_element(a.ir, index) for a in args], x.element
            )
            result.value = x.wrap(code.builder.insert_element(result.value.ir, value.ir, index))
        return result.value

    return call


def _truth(test: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: test(x, y).convert("uitofp", x.element)


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


_C_FUNCTIONS = "pow", "fmod", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "erf", "erfc"
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: -x,
    "max": lambda x, y: y.differs(y).choose(y, x.at_least(y)),
    "min": lambda x, y: y.differs(y).choose(y, x.at_most(y)),
    "lt": _truth(lambda x, y: x < y),
    "le": _truth(lambda x, y: x <= y),
    "eq": _truth(lambda x, y: x.equals(y)),
    "ne": _truth(lambda x, y: x.differs(y)),
    "where": lambda condition, yes, no: condition.differs(0).choose(yes, no),
    "abs": _intrinsic("fabs"),
    "round": _intrinsic("rint"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc")},
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "sin": _wave("sin", 0),
    "cos": _wave("cos", 1),
    **{name: _from_c_library(name) for name in _C_FUNCTIONS},
}
