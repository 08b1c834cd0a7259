"""These tests run on a CUDA card if there is one, and else in Triton's interpreter."""

import os
import re
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy import special

from recurra.engine import program, targets, vetting
from recurra.engine.gpu import functions, kernel, patches, rows, workspace

REQUIRE = vetting._require
HAS_CARD = torch.cuda.is_available()
if not HAS_CARD:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


@pytest.fixture(autouse=True)
def _on_gpu(monkeypatch):
    if not find_spec("triton"):
        pytest.skip("needs Triton")
    if HAS_CARD:
        with torch.device("cuda"):
            yield
        return
    monkeypatch.setitem(targets.EMITTERS, "cpu", "gpu")
    # The tests make the same comparison more closely, and the interpreter is slow.
    monkeypatch.setattr(vetting, "_require", lambda *_: None)
    _stand_in_for_the_card(monkeypatch)
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["persistent", "stepwise", "patches"])
def each_way(request, monkeypatch):
    """Small cells are made to run as large ones would."""
    if request.param != "persistent":
        monkeypatch.setattr(kernel, "ON_CHIP_BYTES", -1)
    if request.param == "patches":
        monkeypatch.setattr(rows, "LARGEST_ROW", 0)
        monkeypatch.setattr(patches, "_PATCH", 128)
    program._compile.cache_clear()
    yield
    program._compile.cache_clear()


@pytest.fixture
def vetted(monkeypatch):
    monkeypatch.setattr(vetting, "_require", REQUIRE)
    monkeypatch.setattr(vetting, "_passed", set())
    program._compile.cache_clear()
    yield
    program._compile.cache_clear()


@pytest.fixture
def card():
    if not HAS_CARD:
        pytest.skip("needs a CUDA card")


def _stand_in_for_the_card(monkeypatch):
    """The interpreter has no libdevice, and the CPU no product that widens its sums."""
    from triton.language import tensor
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import TensorHandle

    def lifted(function):
        def apply(*args):
            like = args[0] if len(args) == 1 else args[0] + args[1]  # of the broadcast shape
            values = function(*(arg.handle.data for arg in args))
            return tensor(TensorHandle(values, like.handle.dtype), like.type)

        return apply

    rounded = {"mul_rn": np.multiply, "div_rn": np.divide, "sqrt_rn": np.sqrt}
    for name in re.findall(r"libdevice\.(\w+)", " ".join(functions.FUNCTIONS.values())):
        function = rounded.get(name) or getattr(np, name, None) or getattr(special, name)
        monkeypatch.setattr(libdevice, name, lifted(function))

    def multiply(result, left, right, accumulate, plain=workspace.multiply):
        plain(result, left.to(result.dtype), right.to(result.dtype), accumulate)

    monkeypatch.setattr(workspace, "multiply", multiply)
