"""Write a recurrent cell's step once, in plain PyTorch, and train it as fused native code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recurra import analysis, cells, export, learning, neuro, nn, spiking
    from recurra.cells import expose
    from recurra.engine import CompileError, FallbackWarning
    from recurra.errors import RecurraError
    from recurra.layers import Bidirectional, Recurrent, Stack, check
    from recurra.models.hopfield import Hopfield
    from recurra.models.reservoirs.echo_state import EchoStateNetwork
    from recurra.models.reservoirs.liquid import LiquidStateMachine
    from recurra.tasks import load, train

__all__ = [
    "Bidirectional",
    "CompileError",
    "EchoStateNetwork",
    "FallbackWarning",
    "Hopfield",
    "LiquidStateMachine",
    "RecurraError",
    "Recurrent",
    "Stack",
    "analysis",
    "cells",
    "check",
    "export",
    "expose",
    "learning",
    "load",
    "neuro",
    "nn",
    "spiking",
    "train",
]

# Names are imported on first use, so that `recurra --help` does not wait for torch.
_HOMES = {
    "analysis": [],
    "cells": ["expose"],
    "engine": ["CompileError", "FallbackWarning"],
    "errors": ["RecurraError"],
    "export": [],
    "layers": ["Bidirectional", "Recurrent", "Stack", "check"],
    "learning": [],
    "models.hopfield": ["Hopfield"],
    "models.reservoirs.echo_state": ["EchoStateNetwork"],
    "models.reservoirs.liquid": ["LiquidStateMachine"],
    "neuro": [],
    "nn": [],
    "spiking": [],
    "tasks": ["load", "train"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name == home or name in names:
            module = import_module(f"recurra.{home}")
            globals()[name] = module if name == home else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'recurra' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
