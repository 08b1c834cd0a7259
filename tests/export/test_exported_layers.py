"""ONNX Runtime gives a layer's results, at sizes that neither the example nor the exporter used."""

import random

import numpy as np
import pytest
import torch
from engine.test_operations import ELEMENTWISE, WITH_PARAMETERS, Attending, Plastic
from engine_checks import Formula
from onnx_checks import Served, carried
from random_cells import RandomCell
from torch import nn
from torch.nn.utils import parametrizations

import recurra
from recurra import Bidirectional, RecurraError, Recurrent, Stack, cells
from recurra.engine import tree
from recurra.engine.cpu.functions import FUNCTIONS as ENGINE_FUNCTIONS
from recurra.export import operations, to_onnx
from recurra.export.trees import named
from recurra.models.stacking import BUILT_IN_CELLS

RECURRENCES = {"RNN", "GRU", "LSTM", "Scan"}
NOISY = {"noise", "choices"}
LENGTHS = torch.tensor([7, 0, 11, 1, 4, 11])


@pytest.fixture
def export(tmp_path):
    return lambda layer, *args, **options: Served(
        *to_onnx(layer, tmp_path / "layer.onnx", *args, **options)
    )


def assert_matches(served, layer, x, **options):
    """From a state that is not the initial one."""
    layer.eval()
    for part in layer.modules():
        part.backend = "reference"
    with torch.no_grad():
        _, state = layer(x, **options)
        outputs, final = layer(x, state, **options)
    inputs = dict(pair for name in options for pair in named(options[name], name))
    if "context" in options:
        inputs["start"] = np.zeros(len(tree.leaves(state)[0]), bool)
    found = served(**dict(named(x, "input")), **dict(named(state, "state")), **inputs)
    expected = [each.numpy() for each in tree.leaves((outputs, final))]
    for (name, each), wanted in zip(found.items(), expected, strict=True):
        np.testing.assert_allclose(each, wanted, 1e-4, 1e-4, err_msg=name, strict=True)


class Passing(nn.Module):
    def initial_state(self, batch_size):
        return torch.zeros(batch_size, 1)

    def forward(self, x, state):
        return x, x


def shaken(module):
    """So that a misplaced bias or a default state shows."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", BUILT_IN_CELLS)
def test_built_in_cells_with_and_without_padding(name, reverse, export):
    layer = shaken(Recurrent(BUILT_IN_CELLS[name](5, 8), reverse=reverse))
    x = torch.randn(11, 6, 5)
    served = export(layer, x[:4, :2])
    standard = {"elman": "RNN", "gru": "GRU", "lstm": "LSTM"}.get(name.split("-")[0], "Scan")
    assert RECURRENCES.intersection(served.operators) == {standard}
    assert_matches(served, layer, x)
    served = export(layer, x[:4, :2], lengths=True)
    x[torch.arange(11)[:, None] >= LENGTHS] = torch.nan
    assert_matches(served, layer, x, lengths=LENGTHS)


def test_a_nearly_closed_gate_keeps_its_relative_precision(export):
    served = export(Stack(nn.Sigmoid(), Recurrent(Passing())), torch.randn(4, 2, 1), state=False)
    x = torch.linspace(-80, 100, 37).view(-1, 1, 1)
    np.testing.assert_allclose(served(input=x)["output"], x.sigmoid(), 1e-5)


def test_a_bidirectional_layer_exported_at_length_4_runs_at_1_and_9(export):
    layer = Bidirectional(cells.LSTM(3, 4), cells.GRU(3, 5), backend="reference")
    served = export(layer, torch.zeros(4, 1, 3), state=False)
    for steps in (1, 9):
        x = torch.randn(steps, 2, 3)
        np.testing.assert_allclose(served(input=x)["output"], layer(x)[0].detach(), atol=1e-5)


@pytest.mark.parametrize(("reset_after", "expected"), [(True, [0, 1]), (False, [0, 0])])
def test_each_form_of_the_gru_keeps_its_reset(reset_after, expected, export):
    """h = [1, 0], r = [0, 1] and a swap matrix, with the update gate wholly open."""
    cell = cells.GRU(1, 2, reset_after=reset_after).requires_grad_(False)
    for parameter in cell.parameters():
        parameter.zero_()
    update = -30 if reset_after else 30
    cell.input.bias[:4] = torch.tensor([-30, 30, update, update])
    (cell.recurrent if reset_after else cell.candidate).weight[-2:] = 1 - torch.eye(2)
    served = export(Recurrent(cell), torch.zeros(1, 1, 1))
    found = served(input=torch.zeros(1, 1, 1), state=torch.tensor([[1.0, 0.0]]))["output"]
    assert "GRU" in served.operators
    np.testing.assert_allclose(np.arctanh(found[0, 0]), expected, atol=1e-5)


class Halved(cells.GRU):
    def forward(self, x, h):
        return super().forward(x, h / 2)


class Started(cells.GRU):
    def initial_state(self, batch_size):
        return torch.linspace(-1, 1, 8).expand(batch_size, 8)


def hooked():
    cell = cells.LSTM(5, 8)
    cell.recurrent.register_forward_hook(lambda module, inputs, result: result.abs())
    return cell


def normalised():
    cell = cells.Elman(5, 8, bias=False)
    parametrizations.weight_norm(cell.recurrent)
    return cell


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (lambda: Halved(5, 8), "Scan"),
        (hooked, "Scan"),
        (lambda: cells.LSTM(5, 8, layer_norm=True), "Scan"),
        (lambda: cells.Elman(5, 8, "softplus"), "Scan"),
        (lambda: cells.Elman(5, 8, "sigmoid"), "RNN"),
        (lambda: cells.GRU(5, 8, bias=False), "GRU"),
        (lambda: Started(5, 8), "GRU"),
        (normalised, "RNN"),
    ],
)
def test_a_standard_operator_is_used_only_where_it_is_exact(make, operator, export):
    layer, x = shaken(Recurrent(make())), torch.randn(11, 6, 5)
    served = export(layer, x)
    assert RECURRENCES.intersection(served.operators) == {operator}
    assert_matches(served, layer, x)


@pytest.mark.parametrize("name", sorted({*ELEMENTWISE, *WITH_PARAMETERS} - NOISY))
def test_each_operation(name, export):
    def step(cell, x, h):
        if name in ELEMENTWISE:
            return ELEMENTWISE[name](cell.drive(x, h.tanh()))
        return WITH_PARAMETERS[name](cell, x, h).tanh()

    layer, x = Recurrent(Formula(step)), torch.randn(1, 2, 5)
    assert_matches(export(layer, x), layer, x)


def test_the_table_has_every_operation_of_the_engine():
    assert {*operations.FUNCTIONS, *operations.TESTS, "where"} == {*ENGINE_FUNCTIONS}


def test_the_functions_that_onnx_lacks_keep_their_edges(export):
    def step(cell, x, h):
        a, b = x[:, :1], x[:, 1:]
        return torch.cat([a.expm1(), a.log1p(), a.trunc(), a.atan2(b.clamp(-9, 9))], 1)

    edges = torch.tensor([0.0, -0.0, 1e-9, -1e-9, -1, 2.5, -2.5, 200, torch.inf, torch.nan])
    x, layer = torch.cartesian_prod(edges, edges)[None], Recurrent(Formula(step, units=4))
    served = export(layer, torch.rand(2, 2, 2), state=False)
    np.testing.assert_allclose(served(input=x)["output"][0], step(None, x[0], None), rtol=1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_random_cells(seed, export):
    chance = random.Random(seed)
    cell = RandomCell(chance)
    layer, x = Recurrent(cell, reverse=chance.random() < 0.5), torch.randn(2, 4, cell.inputs)
    try:
        served, refusal = export(layer, x, lengths=True), ""
    except RecurraError as error:
        refusal = str(error)
    if refusal:
        assert "draws random numbers" in refusal
    else:
        assert_matches(served, layer, x, lengths=torch.tensor([2, 0, 1, 2]))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("resets", [False, True])
def test_a_stack_from_tokens_to_logits(batch_first, resets, export):
    options = {"batch_first": batch_first, "learn_initial_state": True, "recurrent_dropout": 0.5}
    layer = Stack(
        nn.Embedding(9, 5),
        Bidirectional(cells.LSTM(5, 4), cells.CTRNN(5, 3), **options),
        nn.LayerNorm(7),
        Recurrent(cells.GRU(7, 6), **options),
        nn.Sequential(nn.Linear(6, 9), nn.LogSoftmax(-1)),
        dropout=0.5,
    )
    tokens, call = torch.randint(9, (11, 6)), {"lengths": LENGTHS}
    served = export(shaken(layer), tokens[:3], lengths=True, resets=resets)
    assert layer.training
    tokens[torch.arange(11)[:, None] >= LENGTHS] = -100
    if resets:
        call["resets"] = torch.rand((6, 11) if batch_first else (11, 6)) < 0.3
    assert_matches(served, layer, tokens.T if batch_first else tokens, **call)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_stack_that_convolves_each_frame(export):
    frames = nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same", groups=2),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 3, 2, stride=(1, 2), padding=(1, 0), bias=False),
        nn.AvgPool2d(2, padding=1),
        nn.Flatten(),
    )
    layer, x = shaken(Stack(frames, Recurrent(cells.GRU(18, 4)))), torch.randn(11, 6, 2, 8, 8)
    assert_matches(export(layer, x[:2], lengths=True), layer, x, lengths=LENGTHS)


@pytest.mark.parametrize("token", [-1, 9])
def test_a_token_outside_the_table_is_an_error(token, export):
    layer = Stack(nn.Embedding(9, 5), Recurrent(cells.GRU(5, 4)))
    served = export(layer, torch.tensor([[3]]), state=False)
    with pytest.raises(Exception, match="out of data bounds"):
        served(input=[[token]])


def test_chunks_from_the_stored_state_equal_one_run(export):
    first = Recurrent(cells.LSTM(5, 8), learn_initial_state=True, backend="reference")
    layer = shaken(Stack(first, Recurrent(cells.Jordan(8, 4), backend="reference")))
    served, x = export(layer, torch.zeros(2, 4, 5)), torch.randn(30, 2, 5)
    state, pieces = served.start(2), []
    assert list(state) == ["state.0.hidden", "state.0.cell", "state.1"]
    for chunk in x.split([1, 2, 3, 24]):
        results = served(input=chunk, **state)
        pieces.append(results["output"])
        state = carried(results)
    np.testing.assert_allclose(np.concatenate(pieces), layer(x)[0].detach(), atol=1e-5)


class Recalling(nn.Module):
    """Starts from its context, and takes and gives several things."""

    def __init__(self):
        super().__init__()
        self.first, self.cell = nn.Linear(3, 4), nn.GRUCell(5, 4)

    def initial_state(self, batch_size, context):
        return self.first(context).tanh(), torch.zeros(batch_size, dtype=torch.int64)

    def forward(self, x, state, context):
        (features, skip), (h, count) = x, state
        h = torch.where(skip[:, None], h, self.cell(features, h) * self.first(context))
        return {"hidden": h, "late": count > 2}, (h, count + 1)


def test_contexts_and_trees_of_any_type(export):
    layer, context = Recurrent(Recalling(), backend="reference"), torch.randn(6, 3)
    x = torch.randn(11, 6, 5), torch.rand(11, 6) < 0.3
    served = export(layer, x, context=context, lengths=True)
    assert_matches(served, layer, x, context=context, lengths=LENGTHS)
    inputs = dict(named(x, "input")) | served.start(6)
    found = served(**inputs, context=context, lengths=LENGTHS, start=np.ones(6, bool))
    expected = layer(x, context=context, lengths=LENGTHS)[0]["hidden"]
    np.testing.assert_allclose(found["output.hidden"], expected.detach(), atol=1e-5)


def test_attention_and_plastic_weights(export):
    layer, x = Recurrent(Attending()), torch.randn(11, 6, 5)
    context = torch.randn(6, 7, 6), torch.arange(7) < torch.randint(1, 8, (6, 1))
    assert_matches(export(layer, x, context=context), layer, x, context=context)
    layer = Recurrent(Plastic())
    assert_matches(export(layer, x, lengths=True), layer, x, lengths=LENGTHS)


def test_a_large_sparse_matrix_stays_small(export, tmp_path):
    layer, x = Recurrent(cells.Reservoir(5, 700, density=0.004, sparse=True)), torch.randn(6, 2, 5)
    assert_matches(export(layer, x), layer, x)
    assert (tmp_path / "layer.onnx").stat().st_size < 700**2


def test_float64_keeps_its_precision(export):
    layer = Recurrent(cells.LSTM(5, 8), backend="reference").double()
    x = torch.randn(20, 2, 5, dtype=torch.float64)
    found = export(layer, x, state=False)(input=x)["output"]
    np.testing.assert_allclose(found, layer(x)[0].detach(), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RNN", {"nonlinearity": "relu", "bias": False}),
        ("GRU", {"bidirectional": True, "batch_first": True}),
        ("LSTM", {"bidirectional": True, "dropout": 0.5}),
        ("LSTM", {"proj_size": 3}),
    ],
)
def test_drop_ins_give_what_torch_gives(name, options, export):
    ours, theirs = (getattr(home, name)(5, 8, 2, **options) for home in (recurra.nn, nn))
    theirs.eval().load_state_dict(ours.state_dict())
    x = torch.randn(7, 7, 5)
    served = export(ours, x[:2, :2], lengths=True)
    first = served(input=x, lengths=[7] * 7, **served.start(7))
    second = served(input=x, lengths=[7] * 7, **carried(first))
    expected = tree.leaves(theirs(x, theirs(x)[1]))
    for found, wanted in zip(second.values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach(), atol=1e-5)


class Doubled(Recurrent):
    def forward(self, *args, **options):
        outputs, state = super().forward(*args, **options)
        return 2 * outputs, state


def branching(cell, x, h):
    return h if x.sum() > 0 else cell.drive(x, h)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recurrent(Formula(branching)), r"export Formula: .*test_exported_layers.py:\d+"),
        (lambda: Recurrent(Formula(lambda c, x, h: h + torch.randn_like(h))), "Formula.*random"),
        (lambda: Stack(nn.Softmax(0), Recurrent(cells.GRU(5, 2))), r"Softmax: \w+ mixes the rows"),
        (lambda: Doubled(cells.GRU(5, 2)), "Doubled: a hook or a subclass"),
        (lambda: Recurrent(cells.GRU(5, 2)).bfloat16(), "Recurrent in torch.bfloat16"),
        (lambda: cells.GRU(5, 2), "GRU: it is not a layer"),
        (recurra.Hopfield, "export Hopfield"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_cannot_be_exported_is_refused_by_name(make, message, export, tmp_path):
    with pytest.raises(RecurraError, match=message):
        export(make(), torch.randn(3, 2, 5))
    assert not list(tmp_path.iterdir())


def test_a_graph_that_is_wrong_does_not_replace_the_file(export, tmp_path, monkeypatch):
    (tmp_path / "layer.onnx").write_text("earlier")
    monkeypatch.setitem(operations.FUNCTIONS, "tanh", operations.FUNCTIONS["sin"])
    with pytest.raises(RecurraError, match="disagree on 'output'"):
        export(Recurrent(cells.Jordan(5, 8)), torch.zeros(1, 1, 5))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
