"""The Python calls. Each row builds its input for a size, and returns the work to time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import torch

import recurra

Work = Callable[[], object]
BATCH, INPUTS, UNITS = 6, 5, 44


class Call(NamedTuple):
    name: str
    unit: str
    small: int
    usual: int
    prepare: Callable[[int], Work]


def _layer(units: int = UNITS) -> Any:
    return recurra.Recurrent(recurra.cells.GRU(INPUTS, units, reset_after=True))


def _inputs(steps: int) -> torch.Tensor:
    return torch.randn(steps, BATCH, INPUTS)


def _by_steps(name: str, usual: int, work: Callable[[Any, torch.Tensor], object]) -> Call:
    return Call(name, "steps", 20, usual, lambda steps: partial(work, _layer(), _inputs(steps)))


def _rule(name: str, usual: int, *arguments: int) -> Call:
    def work(layer: Any, x: torch.Tensor) -> None:
        rule = getattr(recurra.learning, name)(*arguments)
        rule.backward(layer, x, x[..., :1], lambda y, targets: (y - targets).square().sum())

    return _by_steps(name, usual, work)


def _analysis(name: str, usual: int, **options: Any) -> Call:
    return _by_steps(name, usual, lambda *given: getattr(recurra.analysis, name)(*given, **options))


def _step_through(step: Callable[..., Any], x: torch.Tensor) -> None:
    state = None
    with torch.no_grad():
        for each in x:
            _, state = step(each, state)


def _drop_in(steps: int) -> Work:
    lstm, x = recurra.nn.LSTM(INPUTS, UNITS, 2, bidirectional=True), _inputs(steps)
    return lambda: lstm(x)[0].sum().backward()


def _fixed_points(starts: int) -> Work:
    states = torch.randn(starts, UNITS)
    return partial(recurra.analysis.fixed_points, _layer(), torch.zeros(1, INPUTS), states)


def _decode(trials: int) -> Work:
    return partial(recurra.analysis.decode, torch.randn(40, trials, UNITS), np.arange(trials) % 2)


def _psychometric_curve(trials: int) -> Work:
    stimulus = torch.randn(trials)
    return partial(recurra.analysis.psychometric_curve, stimulus, stimulus > torch.randn(trials))


def _sorted_weights(count: int) -> Work:
    units = round(count**0.5)
    return partial(recurra.analysis.sorted_weights, torch.randn(units, units), by=torch.rand(units))


def _echo_state(steps: int) -> Work:
    wave = np.sin(np.arange(steps + 1) / 4)
    return lambda: recurra.EchoStateNetwork(300).fit(wave[:-1], wave[1:]).predict(wave)


def _liquid(count: int) -> Work:
    trains, labels = [*np.random.default_rng(0).poisson(0.01, (count, 300, 20))], np.arange(count)
    return lambda: recurra.LiquidStateMachine().fit(trains, labels % 3).predict(trains)


def _hopfield(count: int) -> Work:
    random = np.random.default_rng(0)
    patterns = random.integers(2, size=(15, 300))
    cues = patterns[np.arange(count) % 15] ^ (random.random((count, 300)) < 0.1)
    return lambda: recurra.Hopfield().fit(patterns).recall(cues)


def _trials(updates: int) -> Work:
    def write(script: Any) -> None:
        script.show("motion", script["coherence"], during="stimulus")
        script.expect(script["coherence"] > 0, during="answer")

    task = recurra.neuro.TrialTask(
        write,
        dt=20,
        periods={"stimulus": 600, "answer": 200},
        conditions={"coherence": [-0.4, 0.4]},
        inputs={"motion": 1},
        choices=["left", "right"],
    )
    cell = recurra.cells.CTRNN(1, UNITS, dt=task.dt, excitatory_fraction=0.8)
    network = recurra.Stack(recurra.Recurrent(cell), torch.nn.Linear(UNITS, 2))
    return partial(recurra.neuro.train, network, task, updates=updates, quiet=True)


def _closed_loop(steps: int) -> Work:
    arm, readout = recurra.neuro.TwoLinkArm(), torch.nn.Linear(UNITS, 2)
    loop = recurra.neuro.ClosedLoop(recurra.cells.GRU(INPUTS + 4, UNITS), arm, readout=readout)
    return partial(torch.no_grad()(recurra.Recurrent(loop)), _inputs(steps))


def _plastic(steps: int) -> Work:
    plasticity = recurra.neuro.plasticity
    synapses = plasticity.Synapses("recurrent", plasticity.Oja(0.001))
    cell = plasticity.Plastic(recurra.cells.Elman(INPUTS, UNITS), synapses)
    return partial(torch.no_grad()(recurra.Recurrent(cell)), _inputs(steps))


def _units(weights: int) -> int:
    """Of a gated layer with about so many weights."""
    return round((weights / 3) ** 0.5)


def _to_onnx(weights: int) -> Work:
    path = Path(mkdtemp(), "layer.onnx")
    return partial(recurra.export.to_onnx, _layer(_units(weights)), path, _inputs(4))


def _load(weights: int) -> Work:
    folder, text = mkdtemp(), Path(mkdtemp(), "text.txt")
    text.write_text("to be or not " * 20)
    recurra.train("lm", text, out=folder, cell="gru", units=_units(weights), epochs=1, quiet=True)
    return partial(recurra.load, folder)


CALLS = [
    _by_steps("layer, backward", 4300, lambda layer, x: layer(x)[0].sum().backward()),
    Call("nn.LSTM, backward", "steps", 20, 1100, _drop_in),
    _by_steps("record", 4300, lambda layer, x: layer.record(x)),
    _by_steps("step", 700, lambda layer, x: _step_through(layer.step, x)),
    _by_steps("stream", 3000, lambda layer, x: _step_through(layer.stream(), x)),
    _by_steps("check", 300, lambda layer, x: recurra.check(layer.cell, x)),
    _rule("BPTT", 4300),
    _rule("TruncatedBPTT", 3000, 35),
    _rule("RTRL", 430),
    _rule("EProp", 3000),
    _rule("UORO", 700),
    _analysis("gradient_flow", 700),
    _analysis("gate_saturation", 3000),
    _analysis("unit_activity", 3000),
    _analysis("state_trajectories", 3000),
    _analysis("lyapunov_exponents", 300),
    _analysis("lesion", 4300, units=slice(0, 9)),
    _analysis("perturb", 4300, amount=0.5),
    Call("fixed_points", "starts", 5, 70, _fixed_points),
    Call("decode", "trials", 20, 300, _decode),
    Call("psychometric_curve", "trials", 50, 3000, _psychometric_curve),
    Call("sorted_weights", "weights", 100, 300_000, _sorted_weights),
    Call("EchoStateNetwork", "steps", 200, 4300, _echo_state),
    Call("LiquidStateMachine", "trials", 9, 70, _liquid),
    Call("Hopfield", "cues", 5, 700, _hopfield),
    Call("neuro.train", "updates", 2, 50, _trials),
    Call("ClosedLoop", "steps", 20, 4300, _closed_loop),
    Call("Plastic", "steps", 20, 4300, _plastic),
    Call("to_onnx", "weights", 3000, 700_000, _to_onnx),
    Call("load", "weights", 3000, 300_000, _load),
]
