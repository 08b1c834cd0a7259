"""Watching the operations that PyTorch runs, and keeping torch.compile from watching ours."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Function = TypeVar("Function", bound=Callable[..., Any])


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that does not spend a second importing torch.compile."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def outside_compiler(function: Function) -> Function:
    """`function`, hidden from torch.compile, which would unroll time.

    Use it at the call: as a decorator, `disable` would import the compiler for every user.
    """
    return torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function


def bind_arguments(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """An ATen call's arguments by name, in the schema's order, with the defaults filled in."""
    named = {}
    for position, argument in enumerate(op._schema.arguments):
        if position < len(args):
            named[argument.name] = args[position]
        else:
            named[argument.name] = (kwargs or {}).get(argument.name, argument.default_value)
    return named
