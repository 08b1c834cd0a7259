"""A task joins a reader, a network, a loss and a metric. `train` and `load` serve them all."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recurra.tasks.lifecycle import train
    from recurra.tasks.loading import load

__all__ = ["load", "train"]
_HOMES = {"load": "loading", "train": "lifecycle"}


def __getattr__(name: str) -> Any:
    # On first use, because the command line reads this package's options without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
