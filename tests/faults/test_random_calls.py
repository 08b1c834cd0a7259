"""A slice of the campaign in tests/random_calls.py."""

import pytest
import torch
from random_calls import check_cell


@pytest.mark.parametrize("seed", range(4))
def test_calls_match_the_reference_loop_or_are_refused_as_it_refuses_them(seed):
    torch.set_num_threads(1 + seed % 2)
    assert check_cell(seed)["matched"] >= 10
