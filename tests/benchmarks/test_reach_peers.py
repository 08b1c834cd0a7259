"""The PyTorch loop trains the same network on the same reaches."""

import pytest

from benchmarks.peers import recurra_reach, torch_reach
from benchmarks.suites import SUITES


@pytest.mark.parametrize("case", SUITES["reach"][0].cases, ids=lambda case: case.cell)
def test_both_end_as_far_from_the_targets(case):
    untrained, found = (recurra_reach.worst_error(case, updates) for updates in (0, 5))
    assert abs(found - untrained) > 0.1
    assert torch_reach.worst_error(case, 5) == pytest.approx(found, rel=1e-3)
