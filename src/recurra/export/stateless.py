"""A stack's stateless modules. The engine has no sliding windows, so ONNX's own serve for those."""

from typing import Any

import numpy as np
import torch
from torch import nn

from recurra.engine.tree import Tree
from recurra.export.builder import Value
from recurra.export.rows import rowwise
from recurra.export.standard import is_plain

_WINDOWS = {
    "Conv": (nn.Conv1d, nn.Conv2d, nn.Conv3d),
    "MaxPool": (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d),
    "AveragePool": (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d),
}


def run_stateless(module: Any, x: Tree) -> Tree:
    """Apply the module to each step of (time, batch, ...) values."""
    if is_plain(module, nn.Sequential) and any(map(_window, module.modules())):
        for part in module:
            x = run_stateless(part, x)
        return x
    kind = _window(module)
    return _slide(kind, module, x) if kind else rowwise(module, x)


def _window(module: Any) -> str | None:
    """The operator, unless an option is set that it lacks."""
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return None
    if any(getattr(module, x, None) for x in ("ceil_mode", "return_indices", "divisor_override")):
        return None
    found = (kind for kind, classes in _WINDOWS.items() for x in classes if is_plain(module, x))
    return next(found, None)


def _slide(kind: str, module: Any, x: Value) -> Value:
    def option(name: str) -> list[int]:
        value = getattr(module, name)
        return [value] * (len(x.row) - 1) if isinstance(value, int) else list(value)

    attributes: dict[str, Any] = {
        "kernel_shape": option("kernel_size"),
        "strides": option("stride"),
    }
    weights = []
    if kind == "AveragePool":
        attributes["count_include_pad"] = int(module.count_include_pad)
    else:
        attributes["dilations"] = option("dilation")
    if kind == "Conv":
        weights, pads = [module.weight, module.bias], module._reversed_padding_repeated_twice
        attributes |= {"group": module.groups, "pads": [*pads[-2::-2], *pads[::-2]]}
    else:
        attributes["pads"] = option("padding") * 2
    example = torch.from_numpy(np.zeros((1, *x.row), x.dtype))
    y = x.reshape(-1, *x.row).op(kind, *weights, **attributes)
    return y.shaped(*module(example).shape[1:]).unflatten(x.sizes(0, 2))
