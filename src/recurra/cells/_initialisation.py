"""Building a cell's first weights."""

import torch
from torch import Tensor, nn


def input_linear(input_size: int, output_size: int, *, bias: bool) -> nn.Linear:
    """PyTorch's usual weights, with a zero bias."""
    linear = nn.Linear(input_size, output_size, bias=bias)
    if bias:
        nn.init.zeros_(linear.bias)
    return linear


def recurrent_linear(hidden_size: int, *, gates: int = 1, bias: bool = False) -> nn.Linear:
    """One orthogonal matrix for each gate (Saxe, McClelland and Ganguli, 2014)."""
    linear = input_linear(hidden_size, gates * hidden_size, bias=bias)
    for block in linear.weight.detach().chunk(gates):
        nn.init.orthogonal_(block)
    return linear


def chrono_bias(hidden_size: int, longest_dependency: float, *, bias: bool) -> Tensor:
    """log U(1, T - 1): biases for a gate that keeps its memory for 2 to T steps.

    Tallec and Ollivier (2018), "Can recurrent neural networks warp time?".
    """
    if not bias:
        raise ValueError("chrono initialisation sets the gates' biases, so it needs bias=True")
    if not longest_dependency >= 2:
        raise ValueError(
            "chrono is the longest dependency in steps and must be at least 2, "
            f"got {longest_dependency!r}"
        )
    return torch.empty(hidden_size).uniform_(1, longest_dependency - 1).log()
