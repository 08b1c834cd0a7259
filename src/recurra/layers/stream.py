"""Single steps on frozen weights, at the lowest latency."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers import arguments

Advance = Callable[[Tree, Tree], tuple[Tree, Tree] | None]
Module = TypeVar("Module", bound=nn.Module)


class Stream(ABC):
    """`stream(x, state=None) -> (output, state)`, without gradients. The caller keeps the state."""

    @abstractmethod
    def __call__(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]: ...

    def step(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]:
        return self(x, state)


class CellStream(Stream):
    """Keeps a frozen function for each shape of input that it has met."""

    def __init__(
        self, start: Callable[[Tree], Tree], freeze: Callable[[Tree, Tree], Advance]
    ) -> None:
        self._start, self._freeze = start, freeze
        self._frozen: dict[Hashable, Advance] = {}
        self._latest: Advance = _unprepared

    def __call__(self, x: Tree, state: Tree = None) -> tuple[Tree, Tree]:
        if state is None:
            state = self._start(x)
        return self._latest(x, state) or self._switch(x, state)

    step = __call__

    def _switch(self, x: Tree, state: Tree) -> tuple[Tree, Tree]:
        arguments.require_rows("state", state, arguments.step_size(x))
        tensors, structure = tree.flatten((x, state))
        key = structure, *((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors)
        if key not in self._frozen:
            self._frozen[key] = self._freeze(x, state)
        advance = self._latest = self._frozen[key]
        result = advance(x, state)
        assert result is not None, "a frozen step accepts its own example"
        return result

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


def frozen_copy(module: Module) -> Module:
    # deepcopy refuses computed tensors, which pruning and weight_norm leave on a module.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in (*vars(part).values(), *part.buffers(recurse=False))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    duplicate = copy.deepcopy(module, computed).requires_grad_(False)
    duplicate.zero_grad()
    return duplicate
