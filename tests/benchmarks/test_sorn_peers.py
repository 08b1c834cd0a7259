"""Every implementation of SORN fires the same spikes and learns the same weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.cases import Case, Shape
from benchmarks.peers import prepare


@pytest.fixture
def doubles():
    """In float32, rounding would soon move a spike, and the runs would part."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("work", ["organise", "tuned_organise"])
def test_numpy_organises_as_recurra_does(work, doubles):
    case = Case("organise", "SORN", Shape(1000, 1, 6, 200))
    found = prepare("recurra", case)[""]()
    assert 0.05 < found[0].mean() < 0.2
    for ours, theirs in zip(found, prepare("numpy", replace(case, work=work))[""](), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)
