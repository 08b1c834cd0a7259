"""Steps that cannot be compiled take the reference loop, and say why."""

import itertools
import random
import warnings

import numpy as np
import pytest
import torch
from engine_checks import Formula, results_and_gradients, sequence
from torch import nn
from torch.utils.checkpoint import checkpoint

from recurra import CompileError, FallbackWarning, Recurrent, cells

LOG = []
OUTSIDE = torch.ones(19, dtype=torch.float64, requires_grad=True)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


class Averaged(Clipped):
    @staticmethod
    def backward(ctx, gradient):
        return gradient / len(gradient) ** 0.5


class Decayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(weight)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient, 0.1 * ctx.saved_tensors[0]


def counted(cell, z):
    cell.count += 1
    return z * cell.count


def logged(cell, z):
    LOG.append(z)
    return z


def long_chain(cell, z):
    for _ in range(400):
        z = z.sin()
    return z.roll(1, 1)


def hooked(cell, z):
    z.register_hook(lambda gradient: gradient * 2)
    return z


OBSTACLES = {
    "branch": (
        lambda c, z: z if z.sum(1)[0] > 0 else -z,
        "select at .*test_fallbacks.py:\\d+ mixes the rows",
    ),
    "tolist": (lambda c, z: z * z.tolist()[0][0], "tolist at .* reads values"),
    "numpy": (
        lambda c, z: z + torch.from_numpy(np.sin(z.detach().numpy())),
        "numpy at .* reads values",
    ),
    "batch mean": (lambda c, z: z - z.mean(0), "mixes the rows"),
    "batch norm": (
        lambda c, z: nn.functional.batch_norm(z, None, None, training=True),
        "mixes the rows|batch_norm",
    ),
    "rolled rows": (lambda c, z: z.roll(1, 0), "mixes the rows"),
    "reshaped across rows": (lambda c, z: z.view(19, -1).t(), "mixes the rows"),
    "row products": (lambda c, z: z @ z.t() @ z, "mixes the rows"),
    "row numbers": (lambda c, z: z * torch.arange(len(z))[:, None], "arange"),
    "batch size": (lambda c, z: z / len(z), "batch size"),
    "batch size in a literal": (lambda c, z: z / torch.tensor([len(z)]), "batch size"),
    "batch size in a list": (lambda c, z: z * c.gain.roll([len(z)], [0]), "batch size"),
    "parameter by batch size": (
        lambda c, z: z * (c.gain if len(z) == 3 else c.input.bias),
        "batch size",
    ),
    "batch size in a gradient": (lambda c, z: Averaged.apply(z), "batch size"),
    "nonlinear parameter gradient": (lambda c, z: z * Clipped.apply(c.gain), "not linear"),
    "decay in a gradient": (lambda c, z: Decayed.apply(z * c.gain, c.gain), "not linear"),
    "unknown operation": (
        lambda c, z: z.sort(1).values,
        "sort at .*:\\d+ is not a supported operation",
    ),
    "other precision": (lambda c, z: z.float().tanh().double(), "float32"),
    "long chain": (long_chain, "too long a chain"),
    "counter": (counted, "side effect"),
    "log": (logged, "side effect"),
    "buffer": (lambda c, z: z + c.total.add_(1), "outlives the step"),
    "hook": (hooked, "side effect"),
    "random": (lambda c, z: -z if random.random() < 0.3 else z, "random"),
    "numpy random": (lambda c, z: z * np.random.rand(), "rand"),
    "iterator": (lambda c, z: z * next(c.schedule), "count"),
    "shared noise": (lambda c, z: z + torch.randn(19), "batch as first axis"),
    "other noise": (lambda c, z: z + torch.poisson(z.abs().detach()), "poisson"),
    "unregistered parameter": (lambda c, z: z * OUTSIDE, "not a parameter"),
}


def run(name, backend):
    function = OBSTACLES[name][0]
    torch.manual_seed(0), random.seed(0), np.random.seed(0), LOG.clear()
    cell = Formula(lambda cell, x, h: function(cell, cell.drive(x, h)).tanh()).double()
    cell.count, cell.schedule = 0, itertools.count(1)
    cell.register_buffer("total", torch.zeros(()))
    layer, x = Recurrent(cell, backend=backend), sequence()
    return results_and_gradients(layer, x) + results_and_gradients(layer, x), len(LOG)


@pytest.mark.parametrize("name", OBSTACLES)
def test_the_result_is_the_reference_loop_s_with_one_warning(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = run(name, "auto")
    assert [warning.category for warning in caught] == [FallbackWarning]
    torch.testing.assert_close(found, run(name, "reference"), rtol=0, atol=0)
    with pytest.raises(CompileError, match=OBSTACLES[name][1]):
        run(name, "compiled")


def test_integers_too_large_for_a_float_stay_exact():
    class Counter(nn.Module):
        def initial_state(self, batch_size):
            return torch.full((batch_size,), 2**24 - 3)

        def forward(self, x, count):
            return x, count + 1

    layer = Recurrent(Counter())
    assert layer(torch.zeros(2, 1, 1))[1].item() == 2**24 - 1
    with pytest.warns(FallbackWarning, match="too large"):
        assert layer(torch.zeros(8, 1, 1))[1].item() == 2**24 + 5


def test_parameters_that_only_a_plain_list_holds_get_their_gradients():
    cell = Formula(lambda cell, x, h: cell.held[0](h)).requires_grad_(False)
    cell.held = [nn.Linear(19, 19)]
    with pytest.warns(FallbackWarning, match="not a parameter"):
        Recurrent(cell)(torch.zeros(2, 3, 5))[0].sum().backward()
    assert cell.held[0].weight.grad is not None


def test_a_lazy_module_compiles_once_it_is_initialised():
    cell = Formula(lambda cell, x, h: cell.drive(x, h).tanh())
    cell.input = nn.LazyLinear(19)
    layer, x = Recurrent(cell.double()), sequence()
    with pytest.warns(FallbackWarning, match="lazy"):
        expected = layer(x)
    layer.backend = "compiled"
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_a_scripted_module_says_so():
    cell = Formula(lambda cell, x, h: cell.drive(x, h))
    cell.input = torch.jit.script(cell.input)
    with pytest.warns(FallbackWarning, match="TorchScript"):
        Recurrent(cell)(sequence(dtype=torch.float32))


def test_half_precision_says_so():
    with pytest.warns(FallbackWarning, match="bfloat16"):
        Recurrent(cells.GRU(5, 3).bfloat16())(sequence(dtype=torch.bfloat16))


def noisy_layers():
    cell = cells.CTRNN(5, 7, noise=0.3, nonlinearity="tanh").double()
    return [Recurrent(cell, backend=backend) for backend in ("compiled", "reference")]


def test_a_gradient_penalty_across_two_calls_repeats_the_noise():
    x, found = sequence(), []
    for layer in noisy_layers():
        torch.manual_seed(1)
        outputs, _ = layer(x, layer(x)[1])
        parameters = list(layer.parameters())
        first = torch.autograd.grad(outputs.square().sum(), [x, *parameters], create_graph=True)
        found.append(torch.autograd.grad(sum(g.square().sum() for g in first), parameters))
    torch.testing.assert_close(*found)


def test_a_vectorised_jacobian():
    layer, x = Recurrent(cells.GRU(5, 3).double()), sequence(3, 2)
    found, expected = (
        torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=vectorize)
        for vectorize in (True, False)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_repeats_the_noise(reentrant):
    (compiled, reference), x, found = noisy_layers(), sequence(), []
    for run_layer in (
        lambda: checkpoint(lambda x: compiled(x)[0], x, use_reentrant=reentrant),
        lambda: reference(x)[0],
    ):
        torch.manual_seed(1)
        x.grad = None
        run_layer().square().sum().backward()
        found.append(x.grad)
    torch.testing.assert_close(*found)


def test_a_refusal_at_one_batch_size_leaves_the_others_compiled():
    cell = Formula(lambda cell, x, h: cell.drive(x, h)[:, None].squeeze().view(-1, 19)).double()
    layer = Recurrent(cell, backend="compiled")
    with pytest.raises(CompileError, match="batch size"):
        layer(sequence(batch_size=1))
    assert layer(sequence(batch_size=3))[0].shape == (6, 3, 19)


def test_a_kernel_that_gives_up_hands_its_noise_to_the_loop():
    def step(cell, x, h):
        return torch.randn_like(h) + (cell.drive(x, h).detach() * 1e17).long() * 0

    cell, x = Formula(step).double(), sequence()
    expected = results_and_gradients(Recurrent(cell, backend="reference"), x)
    with pytest.warns(FallbackWarning, match="too large"):
        torch.testing.assert_close(results_and_gradients(Recurrent(cell), x), expected)


def test_a_step_that_raises_only_when_traced_is_traced_once(monkeypatch):
    cell = Formula(lambda cell, x, h: cell.drive(x, h) * cell.row_mask).double()
    cell.row_mask = torch.ones(3, 19)
    layer, x = Recurrent(cell), sequence(batch_size=3)
    with pytest.warns(FallbackWarning, match="when traced"):
        expected = layer(x)
    monkeypatch.setattr("recurra.engine.scanner.trace_step", None)
    torch.testing.assert_close(layer(x), expected)
