"""Checks of an estimator's settings and state."""

from numbers import Integral
from typing import Any

from sklearn.exceptions import NotFittedError

from recurra.errors import RecurraError


class UnfittedError(RecurraError, NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


def require_fitted(estimator: object, attribute: str, call: str = "fit(X, y)") -> None:
    if not hasattr(estimator, attribute):
        raise UnfittedError(f"This {type(estimator).__name__} is not fitted. Call {call} first.")


def require_count(name: str, value: Any, least: int = 0, *, optional: bool = False) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not ((optional and value is None) or (is_whole and least <= int(value) < 2**63)):
        wanted = f"{'None or ' * optional}a whole number from {least} up"
        raise RecurraError(f"{name} must be {wanted}, not {value!r}.")
