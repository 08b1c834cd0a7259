import copy

import pytest
import torch
from torch import nn

from recurra import Recurrent, cells
from recurra.training.optimizer import Optimizer, orthogonalize
from recurra.training.schedule import Recipe
from recurra.training.shampoo import DAMPING, Shampoo


def recipe(**changes):
    usual = {"betas": (0.8, 0.95), "weight_decay": 0.0, "clip": 0.0}
    schedule = {"seconds": None, "updates": 1, "learning_rate": 1, "warm_up": 1, "cool_down": 1}
    return Recipe(seed=0, **schedule, **usual | changes)


def test_equals_adamw_with_clipping_and_no_decay_of_biases():
    ours = nn.Linear(4, 3).double()
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours, recipe(weight_decay=0.3, clip=0.5))
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    peer = torch.optim.AdamW(groups, 0.05, (0.8, 0.95), weight_decay=0.3)
    for x in torch.randn(10, 5, 4, dtype=torch.float64):
        for network in ours, theirs:
            network(x).square().mean().backward()
        optimizer.step(0.05)
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_sparse_embedding_equals_sparse_adam():
    ours = nn.Embedding(20, 3, sparse=True).double()
    theirs, unused = copy.deepcopy(ours), ours.weight[10:].clone()
    optimizer = Optimizer(ours, recipe())
    peer = torch.optim.SparseAdam(theirs.parameters(), 0.05, (0.8, 0.95))
    for tokens in torch.randint(10, (12, 6)):
        for network in ours, theirs:
            network(tokens).sin().sum().backward()
        optimizer.step(0.05)
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight, atol=1e-5, rtol=0)
    assert ours.weight[10:].equal(unused)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, dtype=torch.float64)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalize(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag())
    assert ((values.diag() > 0.6) & (values.diag() < 1.25)).all()


@pytest.mark.parametrize("name", ["muon", "shampoo"])
def test_only_the_cells_matrices_leave_adamw(name):
    network = nn.ModuleList([Recurrent(cells.Elman(3, 32)), nn.Linear(32, 32)])
    before = copy.deepcopy(network)
    optimizer = Optimizer(network, recipe(optimizer=name))
    network[1](network[0](torch.randn(50, 8, 3))[0]).square().sum().backward()
    optimizer.step(0.01)
    for (name, new), old in zip(network.named_parameters(), before.parameters(), strict=True):
        # Adam's first step moves every weight by the learning rate.
        is_adam = torch.allclose((new - old).abs(), torch.tensor(0.01), atol=1e-4)
        assert is_adam == (name != "0.cell.recurrent.weight"), name


def test_shampoo_starts_from_the_damped_polar_factor_with_even_rows():
    gradient = torch.randn(50, 20, dtype=torch.float64) * torch.logspace(-1, 1, 20)
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    polar = left * values / (values**2 + DAMPING * (values**2).mean()).sqrt() @ right
    direction = Shampoo(gradient).direction(gradient.clone(), torch.zeros_like(gradient), 1)
    torch.testing.assert_close(direction, polar / polar.square().mean(1, keepdim=True).sqrt())


def test_shampoo_in_float32_or_less_points_as_in_float64():
    directions = []
    gradients = torch.randn(45, 512, 128) @ torch.randn(128, 128)
    for each in gradients.double(), gradients:
        shampoo, mean = Shampoo(each[0]), torch.zeros_like(each[0])
        steps = [shampoo.direction(one, mean, step) for step, one in enumerate(each, 1)]
        directions.append(torch.stack(steps))
    assert (directions[0] - directions[1]).norm() < 0.03 * directions[0].norm()


def test_shampoo_stands_still_on_zeros_and_passes_nan_on():
    zeros = torch.zeros(20, 16)
    assert Shampoo(zeros).direction(zeros.clone(), zeros.clone(), 1).equal(zeros)
    assert Shampoo(zeros).direction(zeros / 0, zeros.clone(), 1).isnan().all()


def test_a_restored_shampoo_goes_on_exactly():
    inputs = torch.randn(50, 3, 4, 16)
    ours = Recurrent(cells.Elman(16, 16), backend="reference")
    theirs = copy.deepcopy(ours)

    def run(network, batches, state=None):
        optimizer = Optimizer(network, recipe(optimizer="shampoo"))
        if state:
            optimizer.restore(state)
        for x in batches:
            network(x)[0].square().sum().backward()
            optimizer.step(0.01)
        return optimizer.state()

    run(theirs, inputs)
    run(ours, inputs[37:], run(ours, inputs[:37]))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
