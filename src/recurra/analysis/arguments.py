"""What every analysis does with its arguments before it starts."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from recurra.engine.tree import Tree
from recurra.layers import Recurrent
from recurra.layers.arguments import checked_lengths
from recurra.layers.copying import frozen_copy
from recurra.layers.layer import Layer, Lengths

Values = Tensor | np.ndarray | Sequence[Any]


class CallOptions(TypedDict, total=False):
    """As in a call of the layer."""

    state: Tree
    lengths: Lengths
    context: Tree


def require_layer(layer: Any) -> None:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"expected a Recurrent, a Stack or a Bidirectional, got {type(layer).__name__}; "
            "a cell is analysed as Recurrent(cell)"
        )


def full_lengths(lengths: Lengths, steps: int, rows: int) -> Tensor:
    checked = checked_lengths([steps] * rows if lengths is None else lengths, steps, rows)
    if not checked.any():
        raise ValueError("there is no step to analyse: every sequence is empty")
    return checked.cpu()


def as_array(values: Values | float) -> np.ndarray:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype is torch.bfloat16 else values).numpy()


def plain_copy(layer: Layer) -> Layer:
    """A frozen copy in eval mode that compiles nothing."""
    copy = frozen_copy(layer).eval()
    for part in copy.modules():
        if isinstance(part, Recurrent):
            part.backend = "reference"
    return copy
