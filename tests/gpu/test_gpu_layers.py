"""What layers and rules offer, on the GPU's kernels."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from engine_checks import (
    Formula,
    assert_compiles_and_matches,
    assert_layer_matches,
    relative_error,
    results_and_gradients,
    sequence,
)
from torch.nn.utils.rnn import pack_padded_sequence

import recurra
from recurra import FallbackWarning, Recurrent, cells, learning
from recurra.engine import scanner, tree, vetting
from recurra.engine.gpu import functions, jit, replay
from recurra.engine.tracing.indexing import COMPOSITES

each_way = pytest.mark.usefixtures("each_way")


def assert_all_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert relative_error(ours, theirs) < tolerance


@each_way
def test_resets_recording_and_recurrent_dropout():
    layer = Recurrent(cells.LSTM(5, 6), backend="compiled", recurrent_dropout=0.3, batch_first=True)
    x, resets = sequence(2, 4), torch.tensor([[0, 0, 1, 0], [0, 1, 0, 0]]).bool()
    assert_layer_matches(layer.double(), x, resets=resets, lengths=[4, 3])
    traces = layer.eval().record(x, resets=resets)[2]
    layer.backend = "reference"
    torch.testing.assert_close(traces, layer.record(x, resets=resets)[2])


@each_way
def test_a_drop_in_on_packed_sequences():
    ours = recurra.nn.GRU(5, 6, bidirectional=True, backend="compiled").double()
    theirs = torch.nn.GRU(5, 6, bidirectional=True).double()
    theirs.load_state_dict(ours.state_dict())
    lengths = torch.tensor([2, 4, 1], device="cpu")
    x = pack_padded_sequence(sequence(4, 3).detach(), lengths, enforce_sorted=False)

    def run(layer):
        outputs, state = layer(x)
        loss = outputs.data.square().sum() + state.sum()
        return outputs.data, state, *torch.autograd.grad(loss, list(layer.parameters()))

    assert_all_close(run(ours), run(theirs), 1e-10)


@each_way
def test_bfloat16_autocast_rounds_only_the_factors():
    layer, x = Recurrent(cells.GRU(5, 16), backend="compiled"), sequence(4, 2, 5, torch.float32)
    exact = results_and_gradients(layer, x, lengths=[4, 2])
    with torch.autocast(x.device.type, torch.bfloat16):
        narrow = results_and_gradients(layer, x, lengths=[4, 2])
    assert {tensor.dtype for tensor in narrow} == {torch.float32}
    assert_all_close(narrow, exact, 2e-2)
    assert relative_error(narrow[0], exact[0]) > 1e-5


def test_a_drop_in_obeys_autocast():
    layer, x = recurra.nn.GRU(5, 8, backend="compiled"), torch.randn(2, 2, 5)
    exact = layer(x)[0]
    with torch.autocast(x.device.type, torch.bfloat16):
        assert 1e-5 < relative_error(layer(x)[0], exact) < 2e-2


@each_way
def test_a_stream_equals_a_run():
    layer, x = Recurrent(cells.LSTM(5, 6), backend="compiled").double(), sequence(3, 2)
    stream, state = layer.stream(), None
    for step, expected in zip(x, layer(x)[0], strict=True):
        output, state = stream(step, state)
        torch.testing.assert_close(output, expected)


def test_a_sparse_reservoir():
    with torch.device("cpu"):
        cell = cells.Reservoir(5, 40, density=0.1).double()
    cell.weight = cell.weight.to_sparse()
    assert_compiles_and_matches(cell.to(torch.get_default_device()), sequence(3, 2))


def test_a_token_outside_the_table_is_refused_by_name(card):
    class Embedding(cells.Elman):
        def __init__(self):
            super().__init__(4, 6)
            self.table = torch.nn.Embedding(3, 4)

        def forward(self, tokens, h):
            return super().forward(self.table(tokens), h)

    with pytest.raises(recurra.CompileError, match="index is out of range"):
        Recurrent(Embedding(), backend="compiled")(torch.tensor([[1, 3]]))


@pytest.mark.parametrize(
    ("rule", "cell"), [(learning.RTRL, cells.GRU), (learning.EProp, cells.AdaptiveLIF)]
)
def test_online_rules_equal_those_on_the_cpu(rule, cell, vetted, monkeypatch):
    layer, x, y = (
        Recurrent(cell(5, 3)).double(),
        3 * sequence(3, 2).detach(),
        sequence(3, 2, 3).detach(),
    )

    def gradients(layer, x, y):
        rule_, carry = rule(), None
        for _ in range(2):
            _, carry = rule_.backward(layer, x, y, lambda a, b: (a - b).square().sum(), carry)
        return [parameter.grad.cpu() for parameter in layer.parameters()]

    twin = copy.deepcopy(layer).cpu()
    found = gradients(layer, x, y)
    monkeypatch.undo()
    with torch.device("cpu"):
        assert_all_close(found, gradients(twin, x.cpu(), y.cpu()), 1e-10)


@pytest.mark.parametrize("broken", ["trial", "backward"])
def test_without_a_toolchain_the_loop_runs_with_a_warning(broken, monkeypatch, each_way):
    monkeypatch.setattr(vetting, "_require", lambda *_: None)  # which would build both passes
    working = jit._loaded

    def loaded(listing, device):
        return (
            "Failed to find C compiler"
            if broken != "trial" or listing.name == "trial"
            else working(listing, device)
        )

    layer, x = Recurrent(cells.Elman(5, 6)).double(), sequence(3, 2)
    expected = torch.autograd.grad(Recurrent(layer.cell, backend="reference")(x)[0].sum(), x)
    outputs = None if broken == "trial" else layer(x)[0]  # then only the backward pass fails
    monkeypatch.setattr(jit, "_loaded", loaded)
    with pytest.warns(FallbackWarning, match="reference loop.*C compiler"):
        found = torch.autograd.grad((layer(x)[0] if outputs is None else outputs).sum(), x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("op", "wrong"), [("tanh", "{0}"), ("mul", "{0} + {1}")])
def test_a_kernel_that_is_wrong_on_this_card_is_not_used(op, wrong, vetted, monkeypatch):
    """Only this cell's gradient multiplies."""
    monkeypatch.setitem(functions.FUNCTIONS, op, wrong)
    with pytest.warns(FallbackWarning, match="do not give the reference loop's results"):
        assert_layer_matches(Recurrent(cells.Elman(5, 6)).double(), sequence(3, 2))


def test_a_backward_pass_that_leaves_outputs_out_is_checked_too(vetted, monkeypatch):
    layer, x = Recurrent(cells.Elman(5, 6)).double(), sequence(3, 2)
    expected = torch.autograd.grad(Recurrent(layer.cell, backend="reference")(x)[1].sum(), x)
    state = layer(x)[1]
    monkeypatch.setitem(functions.FUNCTIONS, "mul", "{0} + {1}")
    with pytest.warns(FallbackWarning, match="gradient of Elman.*do not give the reference"):
        torch.testing.assert_close(torch.autograd.grad(state.sum(), x), expected)


def test_an_online_rule_s_wrong_kernel_is_refused(vetted, monkeypatch):
    layer, x = Recurrent(cells.Elman(5, 3)).double(), sequence(3, 2).detach()
    monkeypatch.setattr(scanner, "vet", lambda *_: None)  # so that the ordinary passes get by
    monkeypatch.setitem(functions.FUNCTIONS, "mul", "{0} + {1}")
    with pytest.raises(recurra.CompileError, match="do not give the reference"):
        learning.RTRL().backward(layer, x, x[..., :3], lambda a, b: (a - b).square().sum())


def test_a_launch_that_fails_on_this_card_is_a_fallback(vetted, monkeypatch):
    def fail(*_):
        raise RuntimeError("Triton Error [CUDA]: invalid argument")

    monkeypatch.setattr(jit, "_loaded", lambda *_: fail)
    with pytest.warns(FallbackWarning, match="RuntimeError: Triton Error"):
        assert_layer_matches(Recurrent(cells.Elman(5, 6)).double(), sequence(3, 2))


def test_the_first_use_sees_a_state_through_resets(vetted, monkeypatch):
    """Only a state that was carried on is large enough for the fault to show."""
    monkeypatch.setitem(functions.FUNCTIONS, "abs", "tl.minimum({0}, 0.5)")
    layer = Recurrent(Formula(lambda cell, x, h: h.abs() + 1))
    with torch.no_grad(), pytest.warns(FallbackWarning, match="do not give"):
        layer(torch.zeros(3, 4, 5), resets=torch.zeros(3, 4).bool())


def test_a_spike_that_rounding_tips_is_no_fault(vetted):
    """The threshold lies between a rounded and an exact product of the first trial's inputs."""
    x = torch.rand(3, 1, 1, generator=torch.Generator().manual_seed(0), device="cpu")[0].item()
    cell = Formula(lambda cell, x, h: (cell.input(x) > cell.gain).float(), inputs=1, units=1)
    with torch.no_grad():
        cell.input.weight.fill_(1), cell.input.bias.zero_()
        cell.gain.fill_((x + torch.tensor(x).bfloat16().item()) / 2)
        with torch.autocast(cell.gain.device.type, torch.bfloat16):
            Recurrent(cell, backend="compiled")(torch.zeros(3, 1, 1))
    assert len(vetting._passed) == 1


def test_a_step_s_new_tensors_follow_its_device():
    cell = Formula(lambda cell, x, h: cell.drive(x, h) * (h.new_ones(19) + cell.gain)).double()
    x, state = sequence(2, 2), cell.initial_state(2).double()
    with torch.device("meta"):
        found = Recurrent(cell, backend="compiled")(x, state)
    torch.testing.assert_close(found, Recurrent(cell, backend="reference")(x, state))


def test_indices_and_assigned_numbers_may_be_on_the_cpu():
    x = torch.empty(3, 5, device="meta")
    index, number = torch.tensor([2, 0], device="cpu"), torch.tensor(0.5, device="cpu")
    assert COMPOSITES["index"](x, [None, index]).shape == (3, 2)
    assert COMPOSITES["index_put"](x, [None, index], number, False).is_meta


def test_tracing_tokens_that_start_at_one_spares_the_card(card):
    cell = Formula(lambda cell, tokens, h: cell.drive(cell.table(tokens - 1), h))
    cell.table = torch.nn.Embedding(3, 5)
    with pytest.warns(FallbackWarning, match="IndexError"):
        assert Recurrent(cell)(torch.tensor([[1, 3]]))[0].isfinite().all()


@pytest.mark.parametrize("cell", [cells.AdaptiveLIF, partial(cells.CTRNN, noise=0.1)])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_first_use_leaves_no_mark(cell, mode, vetted):
    layer, x = Recurrent(cell(5, 6)), torch.randn(3, 2, 5)
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        with mode():
            runs.append((layer(x)[0].detach(), torch.rand(1)))
    assert len(vetting._passed) == 1
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in layer.parameters())


@each_way
def test_replays_follow_new_weights_lengths_and_inputs(card):
    layer = Recurrent(cells.LSTM(5, 40), backend="compiled").double()
    for steps in (150, 150, 149, 150, 3, 149, 149):
        for parameter in layer.parameters():
            parameter.data = parameter.data * 0.9
        lengths = [steps, *torch.randint(steps, (4,)).tolist()]
        assert_layer_matches(layer, sequence(steps, 5), lengths=lengths)


def test_a_graph_outlives_those_captured_beside_it(card):
    layer = Recurrent(cells.GRU(640, 640), backend="compiled")
    x = sequence(8, 512, 640, torch.float32)
    *_, expected = (results_and_gradients(layer, x) for _ in range(3))
    graph = replay._capture(lambda: x[0].detach() @ x[0].detach().T)
    del graph
    torch.cuda.empty_cache()
    torch.testing.assert_close(results_and_gradients(layer, x), expected)


@pytest.mark.parametrize(("units", "batch_size"), [(128, 300), (64, 20_000), (700, 9), (5000, 2)])
def test_large_sizes(card, units, batch_size):
    assert_compiles_and_matches(cells.GRU(5, units), sequence(9, batch_size, 5, torch.float32))


@each_way
def test_threads_and_streams(card):
    layer = Recurrent(cells.GRU(5, 40), backend="compiled")
    inputs = [sequence(40, 3, 5, torch.float32) for _ in range(24)]

    def run(x):
        with torch.cuda.stream(streams[id(x) // 64 % 2]):
            outputs = layer(x)[0]
            found = outputs, *torch.autograd.grad(outputs.square().sum(), [x, *layer.parameters()])
            torch.cuda.current_stream().synchronize()
        return found

    streams = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, inputs))
    torch.testing.assert_close(together, list(map(run, inputs)))


@each_way
def test_inside_the_caller_s_own_graph(card):
    """Long enough for a block to come round again."""
    layer, x = Recurrent(cells.LSTM(5, 40), backend="compiled"), torch.randn(201, 3, 5)
    state = layer.start(x, 3)

    def run():
        outputs = layer(x, state)[0]
        return outputs.detach(), *torch.autograd.grad(outputs.sum(), list(layer.parameters()))

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, run())


def test_products_obey_the_tf32_setting(card):
    layer, x = Recurrent(cells.GRU(256, 512), backend="compiled"), torch.randn(8, 64, 256)
    exact = copy.deepcopy(layer).double()(x.double())[0]
    errors = {}
    try:
        for setting in ("high", "highest"):
            torch.set_float32_matmul_precision(setting)
            errors[setting] = max(relative_error(layer(x)[0], exact) for _ in range(3))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert errors["highest"] < 5e-6 < errors["high"] < 5e-3


def test_one_seed_gives_the_cpu_s_noise(card):
    layer, x = Recurrent(cells.CTRNN(5, 9, noise=0.3), backend="compiled"), torch.randn(6, 3, 5)
    twin = copy.deepcopy(layer).cpu()
    torch.manual_seed(1)
    found = tree.map_tensors(torch.Tensor.cpu, layer(x))
    torch.manual_seed(1)
    with torch.device("cpu"):
        torch.testing.assert_close(found, twin(x.cpu()))
