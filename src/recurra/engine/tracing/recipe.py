"""The parameter-only part of a step, replayed by PyTorch once a call rather than once a step."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from recurra.engine.errors import CompileError
from recurra.engine.tracing.recorder import Operation, Value, map_arguments

Known = dict[Any, Tensor]


class Recipe:
    """Those of `operations` that lead from the `given` values to the `wanted` ones."""

    def __init__(
        self, operations: Sequence[Operation], given: Iterable[Any], wanted: Iterable[Any]
    ) -> None:
        known = set(given)
        makers: dict[Value | None, Operation] = {}
        for operation in operations:
            for result in operation.results:
                makers.setdefault(result, operation)
        needed = {value for value in wanted if isinstance(value, Value)}
        self.operations: list[Operation] = []
        for operation in reversed(operations):
            results = [result for result in operation.results if result]
            if not results:  # a check, such as that a matrix could be inverted
                matters = True
            elif operation.mutates:
                matters = any(value.root is results[0].root for value in needed)
            else:
                fresh = needed.intersection(results) - known
                matters = any(makers[result] is operation for result in fresh)
            if matters:
                self.operations.insert(0, operation)
                needed.update(operation.operands)
        known.update(result for operation in self.operations for result in operation.results)
        if not needed <= known:
            raise CompileError("the step uses a view of a parameter that PyTorch did not report")

    def run(self, known: Known) -> None:
        """Add the wanted values to `known`."""
        find = known.__getitem__
        for operation in self.operations:
            args = [
                find(x) if type(x) is Value else map_arguments(x, Value, find)
                for x in operation.args
            ]
            kwargs = {key: map_arguments(x, Value, find) for key, x in operation.kwargs.items()}
            result = operation.op._op(*args, **kwargs)
            if isinstance(result, Tensor):
                known[operation.results[0]] = result
            elif result is not None:
                known.update(zip(operation.results, result, strict=True))
