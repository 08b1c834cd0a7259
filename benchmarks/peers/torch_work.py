"""The work around a PyTorch layer, shared so that Recurra and PyTorch differ only in the layer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from benchmarks import data
from benchmarks.cases import Case
from benchmarks.peers import Variants


def load(layer: nn.Module, case: Case) -> Tensor:
    """Give the layer the weights that every peer has, and return the inputs."""
    with torch.no_grad():
        for name, parameter in layer.named_parameters():
            values = data.weight(name.removeprefix("cell."), parameter.shape, case.shape.units)
            parameter.copy_(torch.from_numpy(values))
    layer.to(case.device)
    return torch.tensor(data.inputs(case.shape), device=case.device)


def differentiate(layer: nn.Module, forward: Callable[[], Tensor], *sizes: int) -> Variants:
    """Return the loss and the weights' gradients, for outputs of these sizes."""
    parameters = list(layer.parameters())
    coefficients = torch.tensor(data.loss_coefficients(*sizes)).flatten().to(parameters[0].device)

    def run() -> tuple[Tensor, tuple[Tensor, ...]]:
        loss = forward().flatten().dot(coefficients)
        gradients = torch.autograd.grad(loss, parameters)
        if loss.is_cuda:
            torch.cuda.synchronize()
        return loss.detach(), gradients

    return {"": run}


def train(layer: nn.Module, case: Case, **options: Tensor) -> Variants:
    x = load(layer, case)
    return differentiate(layer, lambda: layer(x, **options)[0], *x.shape[:2], case.shape.units)


def ragged(kind: type[nn.Module], case: Case) -> Variants:
    """Packing is not timed: a data loader can do it."""
    layer = kind(case.shape.inputs, case.shape.units, num_layers=2, bidirectional=True)
    lengths = torch.from_numpy(data.sentence_lengths(case.shape))
    x = pack_padded_sequence(load(layer, case), lengths, enforce_sorted=False)
    return differentiate(layer, lambda: layer(x)[0].data, len(x.data), 2 * case.shape.units)


def infer(layer: nn.Module, case: Case) -> Variants:
    x = load(layer.eval(), case)

    def run() -> Tensor:
        with torch.inference_mode():
            return layer(x)[0]

    return {"": run}
