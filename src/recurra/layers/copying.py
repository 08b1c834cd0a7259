"""Copies of modules that later training cannot change."""

import copy
from typing import TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def independent_copy(module: Module) -> Module:
    # deepcopy refuses computed tensors, which pruning and weight_norm leave on a module.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in (*vars(part).values(), *part.buffers(recurse=False))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)


def frozen_copy(module: Module) -> Module:
    return independent_copy(module).requires_grad_(False)
