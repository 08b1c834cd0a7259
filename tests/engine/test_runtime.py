"""Threads, processes, memory, other processors and the disk cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from engine_checks import Formula, assert_compiles_and_matches, assert_layer_matches, sequence
from llvmlite import binding as llvm
from torch.utils.data import DataLoader

from recurra import Recurrent, cells
from recurra.engine import Call, Scanner, Timeline, cache, program
from recurra.engine.cpu import driver, host, jit, kernel, layout, products
from recurra.layers.steps import cell_step


def gradients(layer, x):
    return torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))


def test_calls_from_several_python_threads():
    layer = Recurrent(cells.LSTM(5, 41))
    inputs = [torch.randn(20 + n, 1 + n % 9, 5) for n in range(32)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: gradients(layer, x), inputs))
    torch.testing.assert_close(found, [gradients(layer, x) for x in inputs], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    layer, inputs = Recurrent(cells.GRU(5, 41)), [torch.randn(300, 16, 5) for _ in range(4)]
    layer(inputs[0])  # the parent's thread pool is running

    def encode(batch):
        return layer(batch[0])[0].detach()

    loader = DataLoader(
        inputs, collate_fn=encode, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    torch.testing.assert_close(list(loader), [encode([x]) for x in inputs])


def test_results_and_tapes_are_not_reused_while_alive():
    cell = cells.LSTM(5, 41).double()
    inputs, found = [sequence(100, 32) for _ in range(3)], []
    for backend in ("compiled", "reference"):
        layer = Recurrent(cell, backend=backend)
        outputs = [layer(x)[0][-1] for x in inputs]  # views, of a size that is pooled
        loss = sum(output.square().sum() for output in outputs)
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        gradients(layer, inputs[0] + 1)
        found.append((outputs, first, torch.autograd.grad(loss, inputs)))
    torch.testing.assert_close(*found)


def test_an_output_may_be_changed_in_place():
    layer, x = Recurrent(cells.Elman(5, 41).double()), sequence(100, 32)
    found, expected = (
        torch.autograd.grad(f(layer(x)[0]).sum(), x) for f in (torch.relu_, torch.relu)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_threads_share_a_large_product(batch_size):
    assert_compiles_and_matches(cells.GRU(5, 420), sequence(4, batch_size, dtype=torch.float32))


def test_without_pytorch_s_parallel_loop(monkeypatch):
    monkeypatch.setattr(host, "parallel_for_address", lambda: 0)
    assert host.thread_count() == 1
    assert_compiles_and_matches(cells.LSTM(5, 41).double(), sequence(30, 16))


def test_new_lengths_batch_sizes_and_constants_compile_nothing(monkeypatch):
    cell = Formula(lambda cell, x, h: (cell.drive(x, h) / cell.temperature).tanh()).double()
    cell.temperature = 2.0
    layer = Recurrent(cell, backend="compiled")
    assert_layer_matches(layer, sequence())
    monkeypatch.setattr(jit, "load", None)
    cell.temperature = 1.7
    for steps, batch_size in ((1, 1), (50, 11), (7, 19), (3, 300)):
        assert_layer_matches(layer, sequence(steps, batch_size))


@pytest.mark.parametrize("name", ["Elman", "LSTM", "GRU", "CTRNN"])
def test_an_unchanged_cell_is_not_traced_again(name, monkeypatch):
    layer = Recurrent(getattr(cells, name)(5, 4, **({"noise": 0.1} if name == "CTRNN" else {})))
    x = sequence(dtype=torch.float32)
    expected = [layer.train(mode)(x)[0].shape for mode in (True, False)]
    monkeypatch.setattr("recurra.engine.scanner.trace_step", None)
    assert [layer.train(mode)(x)[0].shape for mode in (True, False)] == expected


@pytest.mark.parametrize(
    ("state_rows", "timeline"),
    [
        (2, Timeline(6, 3)),
        (3, Timeline(7, 3)),
        (3, Timeline(6, 3, (7, 1, 1))),
        (3, Timeline(6, 3, (1, 1))),
    ],
)
def test_sizes_that_disagree_never_reach_a_kernel(state_rows, timeline):
    call = Call(
        cell_step, cells.GRU(5, 4), torch.zeros(6, 3, 5), torch.zeros(state_rows, 4), timeline
    )
    with pytest.raises(ValueError, match="must"):
        Scanner()(call, "compiled")


X86 = host.this_host().is_x86


@pytest.mark.skipif(not X86, reason="runs code for older x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors(cpu, features, monkeypatch):
    if features and "+avx2" not in host.this_host().features:
        pytest.skip("this processor has no AVX2")
    monkeypatch.setattr(
        kernel, "this_host", lambda: host.Host(host.this_host().triple, cpu, features)
    )
    monkeypatch.setattr(program, "_compile", program._compile.__wrapped__)
    for dtype in (torch.float32, torch.float64):
        assert_compiles_and_matches(
            cells.LSTM(5, 37, layer_norm=True).to(dtype), sequence(9, 15, dtype=dtype)
        )
    assert_compiles_and_matches(cells.CTRNN(5, 37, noise=0.1).double(), sequence(9, 1))


def test_code_for_arm_is_well_formed():
    layer = Recurrent(cells.LSTM(5, 37, layer_norm=True))
    layer(sequence(dtype=torch.float32))
    ((entry,),) = layer._scanner._entries.values()
    target = host.Target(host.Host("aarch64-unknown-linux-gnu", "generic", "+neon"), 4)
    plans = entry.program.forward_pass.plan, entry.program.backward_pass(()).plan
    for module in (
        products.emit_products(target),
        *(driver.emit_kernel(layout.Layout(p, target)) for p in plans),
    ):
        llvm.parse_assembly(str(module.ir)).verify()
        assert "<4 x float>" in str(module.ir)
        assert "x86" not in str(module.ir)


SCRIPT = """
import sys, torch, recurra
from recurra.engine.cpu import jit
compiled, original = [], jit.compile_module
jit.compile_module = lambda module: compiled.append(module) or original(module)
torch.manual_seed(0)
layer = recurra.Recurrent(recurra.cells.LSTM(3, 9, layer_norm=True), backend="compiled")
layer(torch.randn(4, 2, 3))[0].square().sum().backward()
slow_imports = {"sympy", "torch._dynamo", "triton"} & set(sys.modules)
print(len(compiled), slow_imports or "light", layer.cell.input.weight.grad.sum().item())
"""


def test_a_new_process_needs_no_compiler_and_loads_from_the_cache(tmp_path):
    def run():
        environment = {**os.environ, "PATH": "", "RECURRA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=environment, text=True
        ).split()

    count, imports, answer = run()
    assert (count, imports) == ("3", "light")
    assert run() == ["0", "light", answer]
    for path in (tmp_path / "cache").iterdir():
        assert not path.stat().st_mode & 0o077
        path.write_bytes(path.read_bytes()[:-100])
    assert run() == ["3", "light", answer]


def test_a_cache_that_others_can_write_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("RECURRA_CACHE_DIR", str(tmp_path))
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    assert cache.read("another key") is None
    tmp_path.chmod(0o777)
    assert cache.read("key") is None


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RECURRA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert_compiles_and_matches(cells.Elman(5, 23).double())
