"""Stand-ins for torch functions that look at their arguments in C++, before any dispatch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decompositions
from torch.nn import functional

from recurra.engine.tracing import indexing, matrices


def _lstm_cell(
    x: Tensor, state: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Any:
    """A GPU would run a fused operation, with a gradient that has no decomposition."""
    if x.is_cpu:
        return torch.lstm_cell(x, state, w_ih, w_hh, b_ih, b_hh)
    drive, (h, c) = functional.linear(x, w_ih, b_ih), state
    return decompositions.lstm_cell(drive, h, c, w_hh, b_hh, None, 1)


def _gru_cell(
    x: Tensor, h: Tensor, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Any:
    if x.is_cpu:
        return torch.gru_cell(x, h, w_ih, w_hh, b_ih, b_hh)
    return decompositions.gru_cell_data(x, h, w_ih, b_ih, w_hh, b_hh)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    "one_hot": indexing.one_hot,
    "_sparse_mm": torch.mm,
    "linalg_solve": matrices.solve,
    **dict.fromkeys(["linalg_inv", "inverse"], matrices.inverse),
    **dict.fromkeys(["linalg_det", "det"], matrices.determinant),
}
