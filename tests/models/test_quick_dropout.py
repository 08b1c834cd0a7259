import pytest
import torch

from recurra.models.dropout import Dropout


@pytest.mark.parametrize("p", [0.01, 0.3, 0.9])
def test_elements_are_dropped_independently_and_the_mean_is_kept(p):
    x = torch.ones(401, 499, dtype=torch.float64).T.requires_grad_()
    y = Dropout(p)(x)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-3)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    # Four neighbours share a random number.
    lost = (y == 0).flatten()[:200_000].view(-1, 4).double()
    assert (lost.mean(0) - p).abs().max() < 5 * (p * (1 - p) / len(lost)) ** 0.5
    assert (lost.T.corrcoef() - torch.eye(4)).abs().max() < 5 / len(lost) ** 0.5


def test_it_follows_the_seed_and_does_nothing_in_evaluation():
    x, dropout = torch.randn(7, 9), Dropout(0.5)
    with torch.random.fork_rng(devices=[]):
        first = dropout(x)
    assert torch.equal(dropout(x), first)
    assert not torch.equal(dropout(x), first)
    assert dropout(x[:0]).shape == (0, 9)
    assert not Dropout(1.0)(x).any()
    assert torch.equal(dropout.eval()(x), x)
