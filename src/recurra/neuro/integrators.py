"""One step of ds/dt = slope(s), where s is a tensor or a tuple of them."""

from collections.abc import Callable

from recurra.engine.tree import Tree, map_tensors

Slope = Callable[[Tree], Tree]
Integrator = Callable[[Slope, Tree, float], Tree]


def euler(slope: Slope, state: Tree, dt: float) -> Tree:
    """s + dt slope(s). The error over a fixed time falls as dt."""
    return _moved(state, slope(state), dt)


def runge_kutta(slope: Slope, state: Tree, dt: float) -> Tree:
    """The classical method of four slopes. The error over a fixed time falls as dt^4."""
    first = slope(state)
    second = slope(_moved(state, first, dt / 2))
    third = slope(_moved(state, second, dt / 2))
    fourth = slope(_moved(state, third, dt))
    total = map_tensors(lambda a, b, c, d: a + 2 * (b + c) + d, first, second, third, fourth)
    return _moved(state, total, dt / 6)


def _moved(state: Tree, rate: Tree, time: float) -> Tree:
    return map_tensors(lambda part, change: part + time * change, state, rate)
