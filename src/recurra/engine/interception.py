"""Watching the operations that PyTorch runs."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that does not spend a second importing torch.compile."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def bind_arguments(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """An ATen call's arguments by name, in the schema's order, with the defaults filled in."""
    named = {}
    for position, argument in enumerate(op._schema.arguments):
        if position < len(args):
            named[argument.name] = args[position]
        else:
            named[argument.name] = (kwargs or {}).get(argument.name, argument.default_value)
    return named
