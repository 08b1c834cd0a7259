import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers.layer_examples import assert_same, randn
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import recurra

INPUTS, UNITS = 3, 5
KINDS = [
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu", "bias": False}),
    ("GRU", {}),
    ("GRU", {"bias": False}),
    ("LSTM", {}),
    ("LSTM", {"proj_size": 2}),
    ("LSTM", {"proj_size": 2, "bias": False}),
]


def pair(kind="LSTM", **options):
    """Ours and PyTorch's, built from one seed."""
    modules = []
    for package in (recurra.nn, nn):
        torch.manual_seed(0)
        modules.append(getattr(package, kind)(INPUTS, UNITS, **options).double())
    return modules


def assert_same_call(ours, theirs, x, hx=None, sources=()):
    results = []
    for module in (ours, theirs):
        torch.manual_seed(1)
        output, state = module(x, hx)
        values = [output.data if isinstance(output, PackedSequence) else output]
        values += state if isinstance(state, tuple) else [state]
        loss = sum((value * torch.randn(value.shape)).sum() for value in values)
        gradients = torch.autograd.grad(loss, [*sources, *module.parameters()], retain_graph=True)
        results.append((output, state, gradients))
    assert [type(part) for part in results[0]] == [type(part) for part in results[1]]
    assert_same(*results)


@pytest.mark.parametrize(("kind", "options"), KINDS)
@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    form=st.sampled_from(["batched", "unbatched", "packed", "sorted"]),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    batch_first=st.booleans(),
    with_state=st.booleans(),
)
def test_every_input_form(kind, options, form, lengths, batch_first, with_state):
    ours, theirs = pair(kind, batch_first=batch_first, **options)
    check_form(ours, theirs, form, lengths, with_state)


@pytest.mark.parametrize("form", ["batched", "unbatched", "packed"])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("kind", "options"), [("GRU", {}), ("LSTM", {"proj_size": 2})])
def test_layers_directions_and_dropout(kind, options, batch_first, form):
    depth = {"num_layers": 3, "bidirectional": True, "dropout": 0.3, "batch_first": batch_first}
    ours, theirs = pair(kind, **depth, **options)
    check_form(ours, theirs, form, [2, 6, 1, 6], with_state=True)
    check_form(ours.eval(), theirs.eval(), form, [2, 6, 1, 6], with_state=False)


def check_form(ours, theirs, form, lengths, with_state):
    rows = () if form == "unbatched" else (len(lengths),)
    source = x = randn(*rows, 6, INPUTS) if ours.batch_first else randn(6, *rows, INPUTS)
    if form == "packed":
        x = pack_padded_sequence(x, lengths, ours.batch_first, enforce_sorted=False)
    elif form == "sorted":
        x = pack_padded_sequence(x, sorted(lengths, reverse=True), ours.batch_first)
    count = ours.num_layers * (1 + ours.bidirectional)
    sizes = [ours.proj_size or UNITS, UNITS] if ours.mode == "LSTM" else [UNITS]
    parts = tuple(randn(count, *rows, size) for size in sizes) if with_state else ()
    hx = parts[0] if len(parts) == 1 else parts or None
    assert_same_call(ours, theirs, x, hx, [source, *parts])


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_looks_like_pytorch(kind, options):
    ours, theirs = pair(kind, num_layers=2, bidirectional=True, **options)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    assert set(vars(theirs)) <= set(vars(ours))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(ours.all_weights, theirs.all_weights)


def test_runs_on_the_engine_and_loads_pytorchs_weights(monkeypatch):
    theirs, x = nn.LSTM(INPUTS, UNITS), torch.randn(6, 2, INPUTS)
    expected = theirs(x)
    ours = recurra.nn.LSTM(INPUTS, UNITS, backend="compiled")
    ours.load_state_dict(theirs.state_dict())
    monkeypatch.delattr(nn.LSTM, "forward")
    output, (h, c) = ours(x)
    torch.testing.assert_close((output, (h, c)), expected)
    # Training scripts do both of these to PyTorch's results.
    output.view(-1, UNITS)
    h.detach_()


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    ("x", "h"),
    [
        (randn(INPUTS), None),
        (randn(1, 4, 2, INPUTS), None),
        (randn(4, 2, 7), None),
        (randn(0, 2, INPUTS), None),
        (randn(4, 2, INPUTS).float(), None),
        (randn(4, 2, INPUTS).long(), None),
        (randn(4, 2, INPUTS), randn(2, UNITS)),
        (randn(4, 2, INPUTS), randn(1, 1, UNITS)),
        (randn(4, 2, INPUTS), randn(1, 2, UNITS).float()),
        (randn(4, INPUTS), randn(1, 1, UNITS)),
    ],
)
def test_errors_are_pytorchs(kind, x, h):
    errors = []
    for module in pair(kind):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            module(x, (h, h) if kind == "LSTM" and h is not None else h)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_runs_on_its_own_weights(clone):
    (ours, theirs), x = pair(), randn(4, 2, INPUTS)
    ours(x)
    duplicate = clone(ours)
    nn.init.zeros_(ours.weight_hh_l0)
    assert_same_call(duplicate, theirs, x)


def test_changing_float_type_between_calls():
    x = randn(4, 2, INPUTS)
    ours, theirs = pair("GRU")
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        torch.testing.assert_close(ours.to(dtype)(x.to(dtype)), theirs.to(dtype)(x.to(dtype)))


def test_other_devices_and_empty_batches():
    ours = recurra.nn.GRU(INPUTS, UNITS, device="meta")
    assert ours(torch.empty(4, 2, INPUTS, device="meta"))[0].shape == (4, 2, UNITS)
    assert pair()[0](randn(4, 0, INPUTS))[0].shape == (4, 0, UNITS)


def test_autocast_keeps_full_precision():
    ours, x = recurra.nn.LSTM(INPUTS, UNITS), torch.randn(4, 2, INPUTS).bfloat16()
    with torch.autocast("cpu"):
        dense, packed = ours(x), ours(pack_padded_sequence(x, [4, 2]))
    assert_same(dense, ours(x.float()))
    assert_same(packed, ours(pack_padded_sequence(x.float(), [4, 2])))


def test_parametrizations_follow_training():
    modules, x = pair(), randn(4, 2, INPUTS)
    for module in modules:
        parametrizations.weight_norm(module, "weight_hh_l0")
    for _ in range(2):
        assert_same_call(*modules, x)
        for module in modules:
            module.parametrizations.weight_hh_l0.original0.data.mul_(2)
    assert_same_call(copy.deepcopy(modules[0]), modules[1], x)


def test_per_sample_gradients_and_jvp():
    (ours, theirs), x = pair(), randn(4, 3, INPUTS)

    def loss(parameters, sample):
        return torch.func.functional_call(ours, parameters, sample)[0].square().sum()

    parameters = dict(ours.named_parameters())
    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 1))(parameters, x)
    for row in range(3):
        expected = torch.autograd.grad(theirs(x[:, row])[0].square().sum(), theirs.all_weights[0])
        assert_same([gradient[row] for gradient in gradients.values()], expected)

    direction = torch.randn_like(x)
    _, tangent = torch.func.jvp(lambda x: ours(x)[0], (x,), (direction,))
    difference = theirs(x + 1e-6 * direction)[0] - theirs(x - 1e-6 * direction)[0]
    torch.testing.assert_close(tangent, difference / 2e-6)


def test_torch_func_over_a_packed_sequence():
    (ours, theirs), packed = pair("GRU"), pack_padded_sequence(randn(4, 2, INPUTS), [4, 2])
    gradient = torch.func.grad(lambda data: ours(packed._replace(data=data))[1].sum())(packed.data)
    assert_same(gradient, torch.autograd.grad(theirs(packed)[1].sum(), packed.data))


def test_torch_compile():
    (ours, theirs), x = pair(), randn(4, 2, INPUTS)
    assert_same_call(torch.compile(ours, backend="eager"), theirs, x, sources=[x])


class Tagger(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_keeps_the_length_dynamic():
    (ours, theirs), x = pair(bidirectional=True), randn(9, 2, INPUTS).detach()
    model = Tagger(ours)
    assert_same(torch.jit.trace(model, x[:4])(x), theirs(x)[0])
    assert_same(torch.jit.script(model)(x), theirs(x)[0])
