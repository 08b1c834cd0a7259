"""Cells made plastic: their own equations, their constraints, gradients, and what is kept."""

import copy

import pytest
import torch
from engine_checks import Formula, assert_compiles_and_matches, sequence
from torch import nn

from recurra import Recurrent, Stack, check
from recurra.cells import CTRNN, GRU, LIF, Elman
from recurra.engine.tracing.snapshot import Snapshot
from recurra.neuro.plasticity import (
    STDP,
    Bias,
    Hebb,
    Intrinsic,
    Normalise,
    Oja,
    Plastic,
    Synapses,
    learned_cell,
)


def sparse_mask(units=40):
    """Three synapses onto each unit."""
    return torch.rand(units, units).argsort() < 3


def constrained(**options):
    return CTRNN(5, 40, mask=sparse_mask(), excitatory_fraction=0.8, **options)


CELLS = {
    "Elman": lambda: Elman(5, 11),
    "CTRNN": constrained,
    "LIF": lambda: LIF(5, 11, tau_synapse=3.0),
    "a user's": lambda: Formula(
        lambda cell, x, h: (cell.input(x) + h @ cell.recurrent.weight.T).sin()
    ),
}


@pytest.mark.parametrize("name", CELLS)
def test_a_step_is_the_cell_s_own_with_the_weights_learned_so_far(name):
    cell, x = CELLS[name]().double(), 2 * torch.randn(15, 2, 5, dtype=torch.float64)
    before = copy.deepcopy(cell.state_dict())
    plastic = Plastic(
        cell,
        Synapses("recurrent", Oja(0.02)),
        Synapses("input", Hebb(0.01)),
        Bias("input.bias", Intrinsic(0.05, 0.2)),
    )
    layer = Recurrent(plastic, backend="compiled")
    _, state = layer(x[:10])
    kept = learned_cell(plastic, state, row=1)
    assert type(kept) is type(cell)
    assert not any(
        torch.equal(kept.input.state_dict()[key], before[f"input.{key}"])
        for key in ("weight", "bias")
    )
    torch.testing.assert_close(cell.state_dict(), before, rtol=0, atol=0)

    expected, _ = Recurrent(kept, backend="reference")(x[10:], state.activity)
    torch.testing.assert_close(layer(x[10:], state)[0][0, 1], expected[0, 1])
    plastic.learning, layer.backend = False, "reference"
    outputs, later = layer(x[10:], state)
    torch.testing.assert_close(outputs[:, 1], expected[:, 1])
    torch.testing.assert_close(later.weights, state.weights, rtol=0, atol=0)


def test_spontaneous_activity_keeps_the_cell_s_mask_and_dale_s_law_exactly():
    cell = constrained(noise=0.5)
    plastic = Plastic(cell, Synapses("recurrent", STDP(0.02, 0.021), Normalise()))
    _, state = Recurrent(plastic)(torch.zeros(300, 3, 5))
    weights = plastic.weights(state)["recurrent"]
    assert not weights[:, cell.mask == 0].any()
    assert (weights * cell.signs >= 0).all()
    assert (weights - cell.connectivity).abs().max() > 0.05
    assert not torch.allclose(weights[0], weights[1])
    assert torch.equal(learned_cell(plastic, state, 2).connectivity, weights[2])


def test_only_chosen_synapses_learn_and_all_carry_current():
    cell, excitatory = LIF(5, 12).double(), torch.arange(12) < 9
    signs, x = 2 * excitatory - 1, 2 * torch.rand(30, 2, 5, dtype=torch.float64)
    between = excitatory & excitatory[:, None]
    plastic = Plastic(cell, Synapses("recurrent", STDP(0.01, 0.01), signs=signs, plastic=between))
    layer = Recurrent(plastic)
    _, state, traces = layer.record(x)
    weights = plastic.weights(state)["recurrent"]
    moved = weights != cell.recurrent.weight.abs() * signs
    assert moved[:, between].any()
    assert not moved[:, ~between].any()
    current = cell.input(x[0]) + torch.einsum("bij,bj->bi", weights, traces["spikes"][-1])
    torch.testing.assert_close(layer.record(x, state)[2]["current"][0], current)


@pytest.mark.parametrize("mask", [None, sparse_mask(16)], ids=["dense", "listed"])
def test_gradients_reach_the_first_weights_and_the_rules(mask):
    torch.manual_seed(0)
    rates = nn.Parameter(torch.randn(16, 16) / 10)
    site = Synapses("recurrent", Hebb(rates), Normalise(1, over="outgoing", order=2), mask=mask)
    plastic = Plastic(Elman(5, 16), site, differentiable=True).double()
    assert_compiles_and_matches(plastic, x := sequence())

    layer, direction = Recurrent(plastic), torch.randn_like(rates)
    (gradient,) = torch.autograd.grad(layer(x)[0].square().sum(), rates)
    losses, start = [], rates.detach().clone()
    for step in (1e-6, -1e-6):
        rates.data = start + step * direction
        losses.append(layer(x)[0].square().sum().item())
    slope = (losses[0] - losses[1]) / 2e-6
    assert (gradient * direction).sum().item() == pytest.approx(slope, rel=1e-5)


def test_by_default_nothing_is_kept_for_a_gradient():
    plastic = Plastic(Elman(5, 11), Synapses("recurrent", Oja(0.01)))
    layer = Recurrent(plastic)
    outputs, state = layer(sequence(dtype=torch.float32))
    assert not any(each.requires_grad for each in (outputs, *state.weights))
    ((entry,),) = layer._scanner._entries.values()
    assert not entry.program.forward_pass.plan.saved
    assert entry.is_lasting


def test_it_is_a_cell_like_any_other():
    plastic, x = Plastic(Elman(5, 11), Synapses("recurrent", Oja(0.01))), torch.randn(6, 3, 5)
    assert check(plastic, x)
    layer = Stack(Recurrent(plastic), nn.Linear(11, 2))
    stream, state = layer.stream(), None
    for step, expected in zip(x, layer(x)[0], strict=True):
        output, state = stream(step, state)
        torch.testing.assert_close(output, expected)


def test_in_a_stack_the_context_reaches_only_the_cell_that_takes_it():
    class Biased(Elman):
        def initial_state(self, batch_size, context):
            return context

        def forward(self, x, h, context):
            return super().forward(x, h + context)

    cells, x, context = (Biased(5, 7), Elman(7, 3)), torch.randn(4, 2, 5), torch.randn(2, 7)
    wrapped = [Plastic(cell, Synapses("recurrent", Hebb(0.0))) for cell in cells]
    found, expected = (
        Stack(*(Recurrent(cell, backend="reference") for cell in each))(x, context=context)[0]
        for each in (wrapped, cells)
    )
    torch.testing.assert_close(found, expected)


def test_a_cell_that_uses_getattr_is_not_taken_for_impure():
    cell = Formula(lambda cell, x, h: getattr(torch, cell.name)(cell.drive(x, h)))
    cell.name = "tanh"
    assert Snapshot(Plastic(cell, Synapses("recurrent", Oja(0.01)))).impurity is None


def test_a_loaded_model_brings_its_own_mask():
    saved, other = (Plastic(constrained(), Synapses("recurrent", Oja(0.05))) for _ in range(2))
    other.load_state_dict(saved.state_dict())
    x = torch.randn(5, 2, 5)
    found, expected = (Recurrent(each, backend="reference")(x) for each in (other, saved))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["compiled", "reference"])
def test_listed_synapses_learn_in_inference_mode(backend):
    plastic, x = Plastic(constrained(), Synapses("recurrent", Oja(0.05))), torch.randn(5, 2, 5)
    with torch.inference_mode():
        found = Recurrent(plastic, backend=backend)(x)
    torch.testing.assert_close(found, Recurrent(plastic, backend="reference")(x))


def using(step):
    return Formula(lambda cell, x, h: step(cell.recurrent.weight, h))


@pytest.mark.parametrize(
    ("cell", "site", "message"),
    [
        (Elman(5, 7), lambda: Synapses("lateral"), "no dense matrix named 'lateral'.*input.weight"),
        (Elman(5, 7), lambda: Bias("recurrent"), "no dense vector"),
        (Elman(5, 7), lambda: Synapses("input", mask=torch.ones(5, 7)), r"broadcast to \(7, 5\)"),
        (Elman(5, 7), lambda: Synapses("input", signs=torch.zeros(5)), "only -1 and 1"),
        (Elman(5, 7), lambda: Synapses("input", Hebb(torch.ones(5, 7))), r"\(7, 5\)"),
        (Elman(5, 7), lambda: Synapses("input", lambda x, y: x * y), "needs 'x'.*preactivation"),
        (Elman(5, 7), lambda: Synapses("input", pre="output"), r"must be \(batch, 5\)"),
        (GRU(5, 7, reset_after=True), lambda: Synapses("input"), r"post='output' must be"),
        (constrained(), lambda: Synapses("recurrent", signs=1), "signs of its own"),
        (constrained(), lambda: Synapses("weight"), "uses it in abs"),
        (using(lambda w, h: h @ w), lambda: Synapses("recurrent"), "uses it in .*matmul"),
        (using(lambda w, h: h @ (2 * w).T), lambda: Synapses("recurrent"), "arithmetic"),
        (using(lambda w, h: h), lambda: Synapses("recurrent"), "never multiplies"),
    ],
)
def test_what_cannot_be_done_is_refused(cell, site, message):
    with pytest.raises(ValueError, match=message):
        Recurrent(Plastic(cell, site()))(torch.randn(3, 2, 5))


def test_one_tensor_has_one_site():
    with pytest.raises(ValueError, match="two sites"):
        Plastic(Elman(5, 7), Synapses("input"), Synapses("input.weight"))


def test_weights_that_a_property_cannot_take_back_are_not_kept_wrongly():
    class Doubled(Elman):
        matrix = property(lambda self: 2 * self.recurrent.weight)

    plastic = Plastic(Doubled(5, 7), Synapses("matrix"))
    state = plastic.initial_state(1)
    with pytest.raises(ValueError, match=r"weights\(state\)"):
        learned_cell(plastic, state._replace(weights=(state.weights[0] + 1,)))
