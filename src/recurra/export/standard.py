"""ONNX's own RNN, GRU and LSTM operators, for the cells whose equations they have exactly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recurra import cells
from recurra.engine.tree import Tree
from recurra.export.builder import Value
from recurra.export.padding import Padding, select
from recurra.export.trees import leaves, map_values

_ACTIVATIONS: dict[Any, str] = {torch.tanh: "Tanh", torch.relu: "Relu", torch.sigmoid: "Sigmoid"}
# ONNX's order of the gates, from PyTorch's: (i, o, f, g) from (i, f, g, o), and (z, r, c).
_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


class Standard(NamedTuple):
    kind: str
    weights: Sequence[Tensor | None]
    """W, U and the bias of each, with the gates in PyTorch's order."""
    attributes: dict[str, Any]

    def run(
        self, x: Value, state: Tree, padding: Padding | None, reverse: bool
    ) -> tuple[Value, Tree]:
        initial = leaves(state)
        units, order = initial[0].row[0], _ORDERS[self.kind]
        zeros = torch.zeros(len(order) * units, device="cpu")
        gates = (zeros if each is None else each for each in self.weights)
        w, u, *biases = (each.unflatten(0, (-1, units))[order].flatten(0, 1) for each in gates)
        # Runtimes disagree about empty rows, and about the first state of a short reversed row.
        lengths = padding.lengths.at_least(1) if padding else None

        def turned(sequence: Value) -> Value:
            return padding.turned(sequence) if reverse and padding else sequence

        operands = turned(x), w[None], u[None], torch.cat(biases)[None]
        outputs, *finals = x.graph.add_several(
            self.kind,
            [*operands, lengths and lengths.to(np.int32), *(each.unsqueeze(0) for each in initial)],
            1 + len(initial),
            hidden_size=units,
            direction="reverse" if reverse and not padding else "forward",
            **self.attributes,
        )
        outputs, rest = turned(outputs.squeeze(1).shaped(units)), iter(finals)
        final = map_values(lambda _: next(rest).squeeze(0).shaped(units), state)
        if padding is None:
            return outputs, final
        stepped = padding.lengths > 0
        return padding.clear(outputs), map_values(lambda *x: select(stepped, *x), final, state)


def fits_operators(x: Tree) -> bool:
    """ONNX Runtime has them only in float32."""
    return isinstance(x, Value) and len(x.row) == 1 and x.dtype == np.float32


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the module runs `kind.forward`, and nothing else."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    return not hooked and getattr(module.forward, "__func__", None) is kind.forward


def standard_cell(cell: Any) -> Standard | None:
    linears = [getattr(cell, name, None) for name in ("input", "recurrent")]
    linears += [cell.candidate] if hasattr(cell, "candidate") else []
    if not all(isinstance(each, nn.Linear) and is_plain(each, nn.Linear) for each in linears):
        return None
    weights = [cell.input.weight, cell.recurrent.weight, cell.input.bias, cell.recurrent.bias]
    if is_plain(cell, cells.Elman) and cell.activation in _ACTIVATIONS:
        return Standard("RNN", weights, {"activations": [_ACTIVATIONS[cell.activation]]})
    if is_plain(cell, cells.LSTM) and not cell.layer_norm:
        return Standard("LSTM", weights, {})
    if not is_plain(cell, cells.GRU):
        return None
    if cell.reset_after:
        return Standard("GRU", weights, {"linear_before_reset": 1})
    if cell.recurrent.bias is not None or cell.candidate.bias is not None:
        return None
    weights[1] = torch.cat([cell.recurrent.weight, cell.candidate.weight])
    # ONNX's gate is the share that is kept: 1 - sigmoid(a) = sigmoid(-a).
    signs = weights[0].new_tensor([1, -1, 1]).repeat_interleave(len(cell.candidate.weight))
    return Standard("GRU", [x if x is None else (x.t() * signs).t() for x in weights], {})


def standard_torch(mode: str, weights: Sequence[Tensor]) -> Standard:
    """For one layer and direction of a `torch.nn.RNNBase` with no projection."""
    kind, _, activation = mode.partition("_")
    attributes: dict[str, Any] = {"activations": [activation.title()]} if activation else {}
    if kind == "GRU":
        attributes["linear_before_reset"] = 1
    return Standard(kind, [*weights, None, None][:4], attributes)
