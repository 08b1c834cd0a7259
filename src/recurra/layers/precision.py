"""Which float type and device a layer works in."""

from itertools import chain

import torch
from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.tree import Tree

HALF_TYPES = (torch.float16, torch.bfloat16)


def parameter_type(module: nn.Module) -> torch.dtype:
    tensors = chain(module.parameters(), module.buffers())
    return next((t.dtype for t in tensors if t.is_floating_point()), torch.get_default_dtype())


def placement(x: Tree, cell: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The input's device and float type; for tokens, the parameters' float type."""
    tensors = [x] if isinstance(x, Tensor) else tree.leaves(x)
    for tensor in tensors:
        if tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return tensors[0].device, parameter_type(cell)


def placed(values: Tree, device: torch.device, dtype: torch.dtype) -> Tree:
    """Move tensors to `device` and floats to `dtype`."""
    for tensor in tree.leaves(values):
        if tensor.dtype is not dtype or tensor.device != device:
            return tree.map_tensors(lambda value: _moved(value, device, dtype), values)
    return values


def _moved(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    # A blocking copy would wait for all that the GPU has yet to do.
    is_upload = device.type == "cuda" and tensor.is_cpu and not tensor.is_pinned()
    return tensor.to(device, dtype if tensor.is_floating_point() else None, non_blocking=is_upload)


def autocast_device(x: Tree) -> str | None:
    """The type of the input's device, if autocast is on for it."""
    if not torch._C._is_any_autocast_enabled():
        return None
    device = tree.leaves(x)[0].device.type
    enabled = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return device if enabled else None


def widened(values: Tree, dtype: torch.dtype) -> Tree:
    """Undo autocast's narrowing, whose rounding would pile up in a recurrence."""
    return tree.map_tensors(lambda t: t.to(dtype) if t.dtype in HALF_TYPES else t, values)
