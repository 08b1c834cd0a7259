"""Finds what each recurrent layer inside a module is given."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from recurra.analysis.arguments import CallOptions, plain_copy, require_layer
from recurra.analysis.dynamics import Driven
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers import Recurrent
from recurra.layers.layer import Layer


class Run(NamedTuple):
    """One call of one cell's layer. Analyse it as `analysis(run.layer, run.x, **run.options)`."""

    name: str
    """Its place in the module, as in `layer.record`: "1.backward" in a bidirectional stack."""
    layer: Recurrent
    x: Tree
    options: CallOptions


def named_layers(module: nn.Module) -> Iterator[tuple[str, Recurrent]]:
    """Each cell's layer in `module`, under the name that `layer.record` gives its place."""
    for path, part in module.named_modules():
        if isinstance(part, Recurrent):
            places = (x.removesuffix("_layer") for x in path.split(".") if x != "layers")
            yield ".".join(places), part


@contextmanager
def capture(module: nn.Module, notify: Callable[[Run], None] | None = None) -> Iterator[list[Run]]:
    """Collect the calls that this thread makes of any `Recurrent` in `module`, in order.

    If given, `notify` gets each run instead, and can raise to end the work early.
    """
    runs: list[Run] = []
    thread = threading.get_ident()

    def hook(name: str, layer: Recurrent, given: tuple[Any, ...], named: dict[str, Any]) -> None:
        if threading.get_ident() == thread:
            call = dict(zip(("x", "state"), given, strict=False)) | named
            call = {key: value for key, value in call.items() if value is not None}
            call = tree.map_tensors(Tensor.detach, call)
            (notify or runs.append)(Run(name, layer, call.pop("x"), call))

    with ExitStack() as hooks:
        for name, part in named_layers(module):
            hooks.enter_context(
                part.register_forward_pre_hook(partial(hook, name), with_kwargs=True)
            )
        yield runs


def driven_cells(layer: Layer, x: Tree, call: CallOptions) -> dict[str, Driven]:
    """Each cell of any layer, with the inputs that reach it."""
    require_layer(layer)
    if isinstance(layer, Recurrent):
        return {"": Driven(layer, x, **call)}
    layer = plain_copy(layer)
    with capture(layer) as runs:
        layer(x, **call)
    return {run.name: Driven(run.layer, run.x, **run.options) for run in runs}
