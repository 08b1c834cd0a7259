"""Runs an unchanged cell on weights that differ from row to row."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from recurra.engine.replica import replicate, tensor_slots

_PRODUCTS = frozenset({"matmul", "__matmul__", "mm"})


def locate(cell: nn.Module, path: str) -> tuple[nn.Module, str]:
    """The module that a dotted path ends in, and the attribute's name there."""
    parent, _, name = path.rpartition(".")
    return cell.get_submodule(parent), name


def is_computed(owner: nn.Module, name: str) -> bool:
    return hasattr(type(owner), name)


def substituted(cell: nn.Module, values: Mapping[str, Any]) -> nn.Module:
    """A shallow copy of the cell in which these attributes, properties too, have these values."""
    replica = replicate(cell, [table[name] for table, name in tensor_slots(cell)])
    for path, value in values.items():
        owner, name = locate(replica, path)
        if is_computed(owner, name):  # a property would win over the instance's attribute
            owner.__class__ = type(type(owner).__name__, (type(owner),), {name: None})
        object.__setattr__(owner, name, value)
    return replica


class StandIn:
    """Takes the place of a [post, pre] matrix in `linear(x, matrix)` and `x @ matrix.T`.

    Any other use is refused: the cell would go on with the weights that it started with.
    """

    def __init__(
        self, path: str, multiply: Callable[[Tensor], Tensor], transposed: bool = False
    ) -> None:
        self.path, self.multiply, self.transposed = path, multiply, transposed

    def t(self) -> "StandIn":
        return StandIn(self.path, self.multiply, not self.transposed)

    T = mT = property(t)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = [*args, *(kwargs or {}).values()]
        match operands:
            case [Tensor() as x, StandIn(transposed=False) as matrix, *rest] if (
                func is functional.linear
            ):
                product = matrix.multiply(x)
                return product if not rest or rest[0] is None else product + rest[0]
            case [Tensor() as x, StandIn(transposed=True) as matrix] if func.__name__ in _PRODUCTS:
                return matrix.multiply(x)
        nested = [x for each in operands for x in (each if type(each) in (list, tuple) else [each])]
        raise next(x for x in nested if isinstance(x, StandIn)).misuse(func.__name__)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else self.misuse(name)

    def _refuse(self, *_: Any) -> Tensor:
        raise self.misuse("arithmetic or indexing")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __neg__ = __pow__ = __matmul__ = __getitem__ = _refuse

    def misuse(self, what: str) -> ValueError:
        return ValueError(
            f"the plastic matrix {self.path!r} can be used only as linear(x, W) or x @ W.T, and "
            f"the cell uses it in {what}; compute the matrix in a property and name that"
        )
