import torch
from torch import nn
from torch.nn import functional

from recurra.models.losses import ReadoutLoss


def test_it_equals_pytorch_s_cross_entropy():
    readout, features = nn.Linear(7, 45).double(), 30 * torch.randn(5, 3, 7).double()
    sources = [features.requires_grad_(), *readout.parameters()]
    targets = torch.randint(45, (5, 3))
    targets[1, 0] = -100
    found = ReadoutLoss(readout)(features, targets, torch.tensor([5, 0, 2]))
    scored = targets.clone()
    scored[:, 1] = scored[2:, 2] = -100
    expected = functional.cross_entropy(readout(features).transpose(1, 2), scored, reduction="none")
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), sources) for y in (found, expected)))
