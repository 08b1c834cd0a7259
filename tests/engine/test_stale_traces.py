"""Whatever a step reads may change between calls; the result must stay the reference loop's."""

import dataclasses
import enum
import functools
import os
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from engine_checks import Formula, assert_layer_matches, results_and_gradients, sequence
from torch import nn

from recurra import Recurrent
from recurra.engine import scanner

GAIN = 0.5
SETTINGS = {"gains": [0.5]}
TABLE = torch.tensor(0.5, dtype=torch.float64)
config = types.ModuleType("config")


def global_gain():
    return GAIN


class Surrogate(torch.autograd.Function):
    slope = 0.5

    @staticmethod
    def forward(ctx, x):
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * Surrogate.slope


@dataclasses.dataclass
class Options:
    gain: float = 0.5


@dataclasses.dataclass(slots=True)
class SlottedOptions:
    gain: float = 0.5


class OpenOptions(SlottedOptions):
    pass


class Table(dict):
    gain = 0.5


class Gain:
    def __init__(self):
        self.value = GAIN


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.tensor(0.5)


def scaled(read):
    return Formula(lambda cell, x, h: (cell.drive(x, h) * read(cell)).tanh()).double()


def assert_follows(cell, change):
    layer, x = Recurrent(cell, backend="compiled"), sequence()
    before = results_and_gradients(layer, x)
    change(cell)
    assert_layer_matches(layer, x)
    after = results_and_gradients(layer, x)
    assert len(before) != len(after) or not all(map(torch.equal, before, after))


HELD = {
    "number": (lambda: 0.5, lambda held: held, lambda cell: setattr(cell, "held", 0.7)),
    "to one": (lambda: 0.5, lambda held: held, lambda cell: setattr(cell, "held", 1)),
    "list": (lambda: [0.5], lambda held: held[-1], lambda cell: cell.held.append(0.7)),
    "long list": (
        lambda: [0.5] * 999,
        lambda held: held[7],
        lambda cell: cell.held.__setitem__(7, 2),
    ),
    "dict": (dict, lambda held: held.get("a", 0.5), lambda cell: cell.held.update(a=0.7)),
    "set": (set, lambda held: 0.5 + ("a" in held), lambda cell: cell.held.add("a")),
    "object": (Options, lambda held: held.gain, lambda cell: setattr(cell.held, "gain", 0.7)),
    "slots": (SlottedOptions, lambda held: held.gain, lambda cell: setattr(cell.held, "gain", 0.7)),
    "inherited slots": (
        OpenOptions,
        lambda held: held.gain,
        lambda cell: setattr(cell.held, "gain", 0.7),
    ),
    "dict's attribute": (
        Table,
        lambda held: held.gain,
        lambda cell: setattr(cell.held, "gain", 0.7),
    ),
    "as a tuple": (
        Options,
        lambda held: dataclasses.astuple(held)[0],
        lambda cell: setattr(cell.held, "gain", 0.7),
    ),
    "namespace": (
        lambda: types.SimpleNamespace(gain=0.5),
        lambda held: held.gain,
        lambda cell: setattr(cell.held, "gain", 0.7),
    ),
    "by name": (
        Options,
        lambda held: getattr(held, "".join("gain")),
        lambda cell: setattr(cell.held, "gain", 2),
    ),
    "array": (
        lambda: np.array([0.5]),
        lambda held: float(held[0]),
        lambda cell: cell.held.fill(0.7),
    ),
    "array as tensor": (lambda: np.array([0.5]), torch.tensor, lambda cell: cell.held.fill(0.7)),
    "tensor": (lambda: torch.tensor(0.5), lambda held: held, lambda cell: cell.held.fill_(0.7)),
    "tensor's value": (lambda: torch.tensor(0.5), float, lambda cell: cell.held.data.fill_(0.7)),
    "tensor's list": (
        lambda: torch.ones(2),
        lambda held: held.tolist()[0],
        lambda cell: cell.held.fill_(2),
    ),
    "tensor in a literal": (
        lambda: torch.tensor(0.5),
        lambda held: torch.tensor([held]),
        lambda cell: cell.held.fill_(2),
    ),
    "tensor in an old literal": (
        lambda: torch.tensor(0.5),
        lambda held: torch.Tensor([held]),
        lambda cell: cell.held.fill_(2),
    ),
    "places to split at": (
        lambda: torch.tensor([1]),
        lambda held: torch.ones(3).tensor_split(held)[0].sum(),
        lambda cell: cell.held.fill_(2),
    ),
    "unregistered module": (
        lambda: [Holder()],
        lambda held: held[0].gain,
        lambda cell: setattr(cell.held[0], "gain", torch.tensor(0.7)),
    ),
    "tensor's shape": (
        lambda: torch.ones(2),
        len,
        lambda cell: setattr(cell, "held", torch.ones(3)),
    ),
    "submodule": (
        nn.LeakyReLU,
        lambda held: held(torch.tensor(-9.0)),
        lambda cell: setattr(cell.held, "negative_slope", 0.2),
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_what_the_cell_holds(name):
    make, read, change = HELD[name]
    cell = scaled(lambda cell: read(cell.held))
    cell.held = make()
    assert_follows(cell, change)


def test_what_lies_outside_the_cell(monkeypatch):
    this, gain = sys.modules[__name__], 0.5

    def change_closure(_):
        nonlocal gain
        gain = 0.7

    config.gain = 0.5
    assert_follows(scaled(lambda _: global_gain()), lambda _: monkeypatch.setattr(this, "GAIN", 2))
    assert_follows(scaled(lambda _: Gain().value), lambda _: monkeypatch.setattr(this, "GAIN", 3))
    assert_follows(scaled(lambda _: SETTINGS["gains"][0]), lambda _: SETTINGS["gains"].insert(0, 2))
    assert_follows(scaled(lambda _: config.gain), lambda _: setattr(config, "gain", 0.7))
    assert_follows(
        scaled(lambda _: Options.gain), lambda _: monkeypatch.setattr(Options, "gain", 2)
    )
    assert_follows(scaled(lambda _: TABLE), lambda _: TABLE.mul_(2))
    assert_follows(scaled(lambda _: gain), change_closure)
    assert_follows(
        scaled(lambda _: float(os.environ.get("TEST_GAIN", "0.5"))),
        lambda _: monkeypatch.setenv("TEST_GAIN", "0.7"),
    )


def test_a_relative_import_within_the_step(monkeypatch):
    monkeypatch.setitem(sys.modules, "project.config", config)
    config.gain, scope = 0.5, {"__name__": "project.cell", "__package__": "project"}
    exec("def read(_):\n    from .config import gain\n    return gain", scope)
    assert_follows(scaled(scope["read"]), lambda _: setattr(config, "gain", 0.7))


def test_a_cell_with_a_parametrization_of_its_own(monkeypatch):
    class Gained(Formula):
        def forward(self, x, h):
            return super().forward(x * GAIN, h)

    cell = Gained(lambda cell, x, h: (cell.drive(x, h) * cell.gain).tanh()).double()
    nn.utils.parametrize.register_parametrization(cell, "gain", nn.ReLU())
    assert_follows(cell, lambda _: monkeypatch.setattr(sys.modules[__name__], "GAIN", 2))


WAYS_BACK = {
    "closure": lambda cell: lambda: cell.gain,
    "partial": lambda cell: functools.partial(getattr, cell, "gain"),
    "method": lambda cell: functools.partial(cell.get_parameter, "gain"),
}


@pytest.mark.parametrize("name", WAYS_BACK)
def test_a_function_that_leads_back_to_the_cell(name):
    cell = scaled(lambda cell: cell.held[0]())
    cell.held = [WAYS_BACK[name](cell)]
    assert_follows(cell, CHANGES["parameter"])


def test_a_buffer_that_is_reached_from_outside_the_cell():
    cell = scaled(lambda _: outside.cell.mask)
    outside, cell.mask = types.SimpleNamespace(cell=cell), torch.ones(19)
    assert_follows(cell, lambda cell: setattr(cell, "mask", torch.rand(19)))


def test_ordinary_python_is_traced_once(monkeypatch):
    class Kind(enum.Enum):
        PLAIN = 1

    @dataclasses.dataclass(frozen=True)
    class Settings:
        kind: Kind = Kind.PLAIN
        gains: list = dataclasses.field(default_factory=lambda: [0.5])

    def read(cell):
        if cell.held.kind is not Kind.PLAIN:
            warnings.warn("an unusual kind", stacklevel=1)
        return Settings().gains[0]

    cell = scaled(read)
    cell.held = Settings()
    layer = Recurrent(cell, backend="compiled")
    layer(sequence())
    monkeypatch.delattr(scanner, "trace_step")
    layer(sequence())


def test_an_inverse_is_traced_once_and_checked_on_each_call(monkeypatch):
    cell = scaled(lambda cell: cell.recurrent.weight.inverse()[0].tanh())
    layer = Recurrent(cell, backend="compiled")
    assert_layer_matches(layer, sequence())
    monkeypatch.delattr(scanner, "trace_step")
    cell.recurrent.weight.data.zero_()
    with pytest.raises(torch.linalg.LinAlgError):
        layer(sequence())


def test_what_only_a_custom_backward_reads(monkeypatch):
    cell = Formula(lambda cell, x, h: Surrogate.apply(cell.drive(x, h))).double()
    assert_follows(cell, lambda _: monkeypatch.setattr(Surrogate, "slope", 0.7))


CHANGES = {
    "mode": lambda cell: cell.eval(),
    "mode of a submodule": lambda cell: cell.dropout.eval(),
    "buffer": lambda cell: cell.register_buffer("mask", torch.rand(19).double()),
    "parameter": lambda cell: setattr(cell, "gain", nn.Parameter(torch.rand(19).double())),
    "bias removed": lambda cell: setattr(cell.recurrent, "bias", None),
    "submodule": lambda cell: setattr(cell, "dropout", nn.Softsign()),
    "requires_grad": lambda cell: cell.recurrent.requires_grad_(False),
    "data in place": lambda cell: cell.recurrent.weight.data.mul_(2),
    "data replaced": lambda cell: setattr(
        cell.recurrent.weight, "data", torch.rand(19, 19).double().t()
    ),
    "hook": lambda cell: cell.input.register_forward_hook(lambda _, __, output: output * 2),
    "pre-hook": lambda cell: cell.register_forward_pre_hook(lambda _, args: (args[0] * 2, args[1])),
    "gradient hook": lambda cell: cell.gain.register_hook(lambda gradient: gradient * 2),
    "parametrization": lambda cell: nn.utils.parametrize.register_parametrization(
        cell.recurrent, "weight", nn.ReLU()
    ),
    "method of the instance": lambda cell: setattr(cell, "drive", lambda x, h: x.sum(1, True) + h),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_the_module(name):
    cell = Formula(lambda cell, x, h: cell.dropout(cell.drive(x, h) * cell.gain * cell.mask).tanh())
    cell.dropout = nn.Dropout()
    cell.register_buffer("mask", torch.ones(19))
    assert_follows(cell.double(), CHANGES[name])


def test_edited_source(monkeypatch):
    def other_drive(self, x, h):
        return self.input(x) - self.recurrent(h)

    cell = scaled(lambda _: 0.5)
    assert_follows(
        cell, lambda _: monkeypatch.setattr(Formula.drive, "__code__", other_drive.__code__)
    )
    assert_follows(
        cell, lambda _: monkeypatch.setattr(Formula, "drive", lambda self, x, h: self.input(x) * h)
    )


def test_float_type():
    layer = Recurrent(scaled(lambda _: 0.5), backend="compiled")
    for dtype in (torch.float64, torch.float32, torch.float64):
        assert_layer_matches(layer.to(dtype), sequence(dtype=dtype))


def test_a_fused_optimiser_s_steps():
    layer, x = Recurrent(scaled(lambda _: 0.5), backend="compiled"), sequence()
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1, fused=True)
    layer(x)[0].sum().backward()
    optimizer.step()
    assert_layer_matches(layer, x)


def test_changing_a_weight_before_the_backward_pass_is_an_error():
    cell = scaled(lambda _: 0.5)
    loss = Recurrent(cell)(sequence())[0].sum()
    with torch.no_grad():
        cell.recurrent.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_branch_on_the_batch_size():
    layer = Recurrent(
        Formula(lambda cell, x, h: cell.drive(x, h).tanh() * (2 if len(x) == 4 else 3)).double()
    )
    assert_layer_matches(layer, sequence(batch_size=3))
    with pytest.warns(UserWarning, match="batch size"):
        assert_layer_matches(layer, sequence(batch_size=4))
