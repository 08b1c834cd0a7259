"""Compares the compiled path with the reference loop: outputs, states and every gradient."""

import torch
from torch import nn

from recurra import Recurrent
from recurra.engine import tree

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}


class Formula(nn.Module):
    """A cell whose next state is `step(cell, x, h)`, with some parameters to draw on."""

    def __init__(self, step, inputs=5, units=19):
        super().__init__()
        self.step, self.units = step, units
        self.input, self.recurrent = nn.Linear(inputs, units), nn.Linear(units, units)
        self.gain = nn.Parameter(torch.rand(units) + 0.5)

    def initial_state(self, batch_size):
        return torch.full((batch_size, self.units), 0.1)

    def drive(self, x, h):
        return self.input(x) + self.recurrent(h)

    def forward(self, x, h):
        h = self.step(self, x, h)
        return h, h


def relative_error(found, expected):
    found, expected = found.detach().double(), expected.detach().double()
    return float((found - expected).norm() / expected.norm().clamp_min(1e-30))


def results_and_gradients(layer, x, method=None, **options):
    torch.manual_seed(1)
    results = tree.leaves((method or layer)(x, **options))
    given = tree.leaves((x, options.get("state"), options.get("context")))
    sources = [tensor for tensor in (*given, *layer.parameters()) if tensor.requires_grad]
    floats = [each for each in results if each.is_floating_point()]
    # Drawn for all, since a result that is constant may require a gradient on one path only.
    terms = [(r * torch.randn(r.shape, dtype=r.dtype)).sum() for r in floats]
    terms = [term for term in terms if term.requires_grad]
    if not terms:
        return [*results, *map(torch.zeros_like, sources)]
    return [*results, *torch.autograd.grad(sum(terms), sources, materialize_grads=True)]


def assert_layer_matches(layer, x, **options):
    """Run a layer as it is, then on the reference loop."""
    found, backend = results_and_gradients(layer, x, **options), layer.backend
    layer.backend = "reference"
    expected = results_and_gradients(layer, x, **options)
    layer.backend = backend
    assert_close(found, expected, next(layer.parameters(), torch.zeros(())).dtype)


def assert_close(found, expected, precision, least_share=1e-4):
    # A gradient that cancels to nothing has no relative error to speak of.
    floor = least_share * max(
        (float(each.detach().double().norm()) for each in expected), default=0
    )
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), position
        scale = max(float(theirs.detach().double().norm()), floor)
        error = float((ours.detach().double() - theirs.detach().double()).norm())
        assert error <= TOLERANCE[precision] * scale, f"tensor {position}: {error / scale:.1e}"


def assert_compiles_and_matches(cell, x=None, *, reverse=False, **options):
    x = sequence() if x is None else x
    assert_layer_matches(Recurrent(cell, reverse=reverse, backend="compiled"), x, **options)


def sequence(steps=6, batch_size=3, inputs=5, dtype=torch.float64):
    return torch.randn(steps, batch_size, inputs, dtype=dtype, requires_grad=True)
