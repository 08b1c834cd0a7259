import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.scaling.__main__ import growth


def test_growth_sees_through_a_fixed_cost():
    assert growth(1, 1 + 0.5, 1 + 5) == "10x"
    assert growth(1, 1 + 0.5, 1 + 50) == "100x"
    assert growth(1, 0.98, 3) == "≥8x"
    assert growth(1, 0.98, 1.1) == "flat"


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")
def test_a_command_and_a_call_are_measured():
    command = [sys.executable, "-m", "benchmarks.scaling", "explain", "sorted_weights"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in run.stdout.splitlines()]
    explain, weights = rows[-2:]
    assert [explain[0], weights[0]] == ["recurra explain", "sorted_weights"]
    # The sorted copy of three million weights.
    assert 12 <= float(weights[8]) < 200
