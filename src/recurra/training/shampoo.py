"""Shampoo (Gupta, Koren and Singer, 2018), on the input side of a matrix only."""

import torch
from torch import Tensor

from recurra.engine.cpu.host import this_host

MOMENTUM = 0.9
# The Gram matrix takes in every fourth gradient, and its root is renewed more seldom still.
GRAM_SPACING, ROOT_SPACING = 4, 40
GRAM_RATE, ROW_RATE = 0.1, 0.05
DAMPING = 0.03
"""Added to the eigenvalues, as a share of their mean."""
MOST_COLUMNS = 4096
_LEAST_FOR_BFLOAT16 = 1 << 16
_TINY = 1e-30


class Shampoo:
    """Turns the (outputs, inputs) gradients G of one matrix into directions to step in.

        D = M (mean of G^T G + damping)^(-1/2)

    M is Nesterov's momentum. Each row of D is then divided by its running root mean square, and
    the whole is scaled to a root mean square of 1. A recurrent layer's inputs are strongly
    correlated, and this undoes that for about one matrix product a step, where Muon takes fifteen.
    """

    def __init__(self, matrix: Tensor) -> None:
        rows, columns = matrix.shape
        self.gram, self.root = (matrix.new_zeros(columns, columns) for _ in range(2))
        self.row_squares = matrix.new_zeros(rows, 1)

    def state(self) -> dict[str, Tensor]:
        return {"gram": self.gram, "root": self.root, "row squares": self.row_squares}

    def direction(self, gradient: Tensor, mean: Tensor, step: int) -> Tensor:
        """`mean` is the momentum, and is updated. `step` counts from 1. Overwrites `gradient`."""
        early, kind = step < ROOT_SPACING, _product_type(gradient)
        if early or step % GRAM_SPACING == 0:
            rounded = gradient.to(kind)
            self.gram.lerp_((rounded.T @ rounded).to(gradient.dtype), GRAM_RATE)
        if step.bit_count() == 1 if early else step % ROOT_SPACING == 0:
            self.root.copy_(_inverse_root(self.gram))
        mean.lerp_(gradient, 1 - MOMENTUM)
        whitened = gradient.lerp_(mean, MOMENTUM).to(kind) @ self.root.to(kind)
        direction = gradient.copy_(whitened)
        squares = direction.norm(dim=1, keepdim=True).square_()
        scales = (self.row_squares.lerp_(squares, ROW_RATE) + _TINY).rsqrt_()
        mean_square = (squares * scales.square()).sum() / direction.numel()
        return direction.mul_(scales * (mean_square + _TINY).rsqrt())


def _inverse_root(gram: Tensor) -> Tensor:
    """Up to a factor. Not every device has `eigh`, and it refuses a diverged run's numbers."""
    values, vectors = torch.linalg.eigh((gram / gram.diagonal().mean()).nan_to_num(0, 0, 0).cpu())
    return (vectors * (values.clamp(min=0) + DAMPING).rsqrt()) @ vectors.T


def _product_type(matrix: Tensor) -> torch.dtype:
    """A direction need not be exact, and processors with bfloat16 find it four times as fast."""
    large = (
        matrix.is_cpu and matrix.dtype is torch.float32 and matrix.numel() >= _LEAST_FOR_BFLOAT16
    )
    return torch.bfloat16 if large and "+avx512bf16" in this_host().features else matrix.dtype
