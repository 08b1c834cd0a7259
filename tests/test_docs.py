"""The examples that a new user meets first run as written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "result"), [("README.md", "outputs"), ("docs/writing-a-cell.md", "spikes")]
)
def test_the_examples_run_compiled(page, result):
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(example, names)
    assert names[result].requires_grad
