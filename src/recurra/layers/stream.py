"""Single steps on frozen weights, at the lowest latency."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from recurra.engine import Call, Scanner, Timeline, tree
from recurra.engine.frozen import Advance
from recurra.engine.interception import outside_compiler
from recurra.engine.tree import Tree
from recurra.layers import arguments, precision
from recurra.layers.copying import frozen_copy
from recurra.layers.steps import cell_step

if TYPE_CHECKING:
    from recurra.layers.recurrent import Recurrent


class Stream(ABC):
    """`stream(x, state=None) -> (output, state)`, without gradients. The caller keeps the state."""

    @abstractmethod
    def __call__(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]: ...

    def step(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]:
        return self(x, state)


class CellStream(Stream):
    """Keeps a frozen function for each shape of input that it has met."""

    def __init__(self, layer: "Recurrent", context: Tree) -> None:
        self._layer = frozen_copy(layer)
        self._dtype = precision.parameter_type(layer.cell)
        context = tree.map_tensors(lambda tensor: tensor.detach().clone(), context)
        self._context = precision.widened(context, self._dtype)
        self._scanner = Scanner()
        self._frozen: dict[Hashable, Advance] = {}
        self._latest: Advance = _unprepared

    def __call__(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]:
        if state is None:
            state = self._start(x)
        return self._latest(x, state) or outside_compiler(self._switch)(x, state)

    step = __call__

    def _start(self, x: Tree) -> Tree:
        batch_size = self._batch_size(x)
        if device := precision.autocast_device(x):
            with torch.autocast(device, enabled=False):
                return self._start(precision.widened(x, self._dtype))
        return self._layer.start(x, batch_size, self._context)

    def _switch(self, x: Tree, state: Tree) -> tuple[Tree, Tree]:
        """Whatever the latest frozen function does not take, so that it need check nothing else."""
        batch_size = self._batch_size(x)
        if device := precision.autocast_device(x):
            with torch.autocast(device, enabled=False):
                return self(*precision.widened((x, state), self._dtype))
        arguments.require_rows("state", state, batch_size)
        key = tree.outline((x, state))
        try:
            advance = self._frozen.get(key) or self._freeze(x, state, batch_size)
            result = advance(x, state)
        except (RuntimeError, ValueError, TypeError) as error:
            arguments.explain_misfit(error, self._layer.cell, x, state, lambda: self._start(x))
            raise
        assert result is not None, "a frozen step accepts its own example"
        self._latest = self._frozen[key] = advance
        return result

    def _freeze(self, x: Tree, state: Tree, batch_size: int) -> Advance:
        inputs, timeline = tree.map_tensors(lambda t: t[None], x), Timeline(1, batch_size)
        call = Call(cell_step, self._layer.cell, inputs, state, timeline, self._context)
        return self._scanner.freeze(call, self._layer.backend)

    def _batch_size(self, x: Tree) -> int:
        batch_size = arguments.step_size(x)
        if self._context is not None:
            arguments.require_context(self._layer.cell, self._context, batch_size)
        return batch_size

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_frozen": {}, "_latest": _unprepared}


def _unprepared(x: Tree, state: Tree) -> None:
    return None


class StackStream(Stream):
    """Streams and stateless modules, one after another."""

    def __init__(self, parts: Sequence[Stream | nn.Module]) -> None:
        self._parts = [(part, isinstance(part, Stream)) for part in parts]
        self._depth = sum(recurrent for _, recurrent in self._parts)

    def __call__(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]:
        given = arguments.require_parts(state, self._depth, "recurrent layer")
        states: list[Tree] = []
        for part, recurrent in self._parts:
            if recurrent:
                x, part_state = part(x, given[len(states)])
                states.append(part_state)
            else:
                with torch.no_grad():
                    x = part(x)
        return x, tuple(states)

    step = __call__
