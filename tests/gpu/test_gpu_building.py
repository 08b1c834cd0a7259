"""What the interpreter accepts must also compile."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from recurra.models.stacking import BUILT_IN_CELLS


@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_built_in_cell_compiles(capability, tmp_path):
    folder = Path(__file__).parent
    paths = os.pathsep.join([str(folder.parent), *sys.path])
    settings = {"TRITON_INTERPRET": "0", "TRITON_HOME": str(tmp_path), "PYTHONPATH": paths}
    command = [sys.executable, folder / "build_for_cards.py", capability]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    counts = dict(line.split("\t") for line in result.stdout.splitlines())
    assert all(int(counts[name]) >= 4 for name in BUILT_IN_CELLS)
