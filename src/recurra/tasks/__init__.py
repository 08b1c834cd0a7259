"""A task joins a reader, a network, a loss and a metric. `train` and `load` serve them all."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recurra.tasks.lifecycle import load, train

__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    # On first use, because the command line reads this package's options without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from recurra.tasks import lifecycle

    return getattr(lifecycle, name)
