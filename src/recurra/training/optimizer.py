"""AdamW, lazily for sparse embeddings, and Muon or Shampoo for the cells' matrices.

This calls PyTorch's fused AdamW kernel itself: `torch.optim` would first import the compiler stack,
which takes longer than training a small model.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recurra.layers import Recurrent
from recurra.training.schedule import Recipe
from recurra.training.shampoo import MOST_COLUMNS, Shampoo

EPSILON = 1e-8
# Muon (Jordan et al., 2024): a quintic iteration that takes singular values close to 1.
MUON_MOMENTUM = 0.9
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Updates are scaled to AdamW's usual size, so one learning rate serves all (Liu et al., 2025).
UPDATE_SIZE = 0.2
# A thinner matrix has too few directions to balance.
LEAST_RANK = 16


class _Slot(NamedTuple):
    """A parameter, or some of its rows, with its gradient and AdamW's two running means."""

    value: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor


class Optimizer:
    """Clips, applies and clears the gradients of a network.

    Only the rows that a batch used are updated in an `nn.Embedding(..., sparse=True)`.
    """

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        self.means = {each: torch.zeros_like(each) for each in self.parameters}
        self.squares = {each: torch.zeros_like(each) for each in self.parameters}
        matrices = _cell_matrices(network)
        self.orthogonalized = matrices if recipe.optimizer == "muon" else set()
        self.whitened = {
            each: Shampoo(each)
            for each in self.parameters
            if recipe.optimizer == "shampoo" and each in matrices and each.shape[1] <= MOST_COLUMNS
        }
        self.steps = torch.zeros((), device=self.parameters[0].device)
        self.updates = 0
        """The same count, which can be read without waiting for the device."""
        network.zero_grad()

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        state = {"steps": self.steps}
        for number, shampoo in enumerate(self.whitened.values()):
            state |= {f"{name} {number}": value for name, value in shampoo.state().items()}
        return state | {
            f"{name} {number}": values[each]
            for name, values in moments.items()
            for number, each in enumerate(self.parameters)
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, value in self.state().items():
            value.copy_(state[name])
        self.updates = int(self.steps)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        slots, rows = {}, {}
        for parameter in self.parameters:
            gradient, parameter.grad = parameter.grad, None
            if gradient is None:
                continue
            parts: list[Tensor] = [parameter, self.means[parameter], self.squares[parameter]]
            if gradient.is_sparse:
                rows[parameter], gradient = _sum_by_row(gradient)
                parts = [part.index_select(0, rows[parameter]) for part in parts]
            slots[parameter] = _Slot(parts[0], gradient, *parts[1:])

        self.steps += 1
        self.updates += 1
        if self.recipe.clip:
            _clip([slot.gradient for slot in slots.values()], self.recipe.clip)
        for matrix in [each for each in slots if each in self.orthogonalized]:
            self._muon(slots.pop(matrix), rate)
        for matrix in [each for each in slots if each in self.whitened]:
            slot = slots.pop(matrix)
            direction = self.whitened[matrix].direction(slot.gradient, slot.mean, self.updates)
            self._descend(matrix, direction, rate, 1.0)
        # Decay would pull gate biases, gains and time constants away from where they belong.
        decays = [self.recipe.weight_decay * (slot.value.ndim > 1) for slot in slots.values()]
        for decay in set(decays):
            pairs = zip(slots.values(), decays, strict=True)
            self._adamw([slot for slot, own in pairs if own == decay], rate, decay)

        for parameter, used in rows.items():
            parameter.index_copy_(0, used, slots[parameter].value)
            self.means[parameter].index_copy_(0, used, slots[parameter].mean)
            self.squares[parameter].index_copy_(0, used, slots[parameter].square)

    def _adamw(self, slots: Sequence[_Slot], rate: float, decay: float) -> None:
        values, gradients, means, squares = map(list, zip(*slots, strict=True))
        torch._fused_adamw_(
            values,
            gradients,
            means,
            squares,
            [],
            [self.steps] * len(slots),
            lr=rate,
            beta1=self.recipe.betas[0],
            beta2=self.recipe.betas[1],
            weight_decay=decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def _muon(self, slot: _Slot, rate: float) -> None:
        slot.mean.lerp_(slot.gradient, 1 - MUON_MOMENTUM)
        update = orthogonalize(slot.gradient.lerp_(slot.mean, MUON_MOMENTUM))
        self._descend(slot.value, update, rate, max(update.shape) ** 0.5)

    def _descend(self, matrix: Tensor, direction: Tensor, rate: float, scale: float) -> None:
        """`scale` brings the root mean square of `direction` to 1."""
        matrix.mul_(1 - rate * self.recipe.weight_decay)
        matrix.sub_(direction.mul_(rate * UPDATE_SIZE * scale))


def orthogonalize(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values all brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    first, second, third = QUINTIC
    matrix = matrix / (matrix.norm() + EPSILON)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=second, alpha=third)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=first)
    return matrix


def _cell_matrices(network: nn.Module) -> set[Tensor]:
    return {
        parameter
        for layer in network.modules()
        if isinstance(layer, Recurrent)
        for module in layer.modules()
        if not isinstance(module, nn.Embedding)
        for parameter in module.parameters(recurse=False)
        if parameter.ndim == 2 and min(parameter.shape) >= LEAST_RANK
    }


def _sum_by_row(gradient: Tensor) -> tuple[Tensor, Tensor]:
    rows, places = gradient._indices()[0].unique(return_inverse=True)
    values = gradient._values()
    return rows, values.new_zeros(len(rows), *values.shape[1:]).index_add_(0, places, values)


def _clip(gradients: list[Tensor], limit: float) -> None:
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    # Looking at the norm on an accelerator would wait for it.
    if not norm.is_cpu or norm > limit:
        torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
