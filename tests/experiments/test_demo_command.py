import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from recurra.cli import main
from recurra.experiments import EXPERIMENTS, Measure, Outcome, Target, demonstrate
from recurra.experiments.report import summarise


def last_row(values, target):
    table = summarise([Outcome({"error": Measure(value, target)}, print) for value in values])
    return re.split(r"  +", table.splitlines()[-1])[1:]


def test_no_name_lists_the_experiments_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "recurra", "demo"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line.split()[0] for line in result.stdout.splitlines()] == list(EXPERIMENTS)
    assert "torch" not in result.stderr


def test_the_manual_covers_every_experiment():
    manual = (Path(__file__).parents[2] / "docs/experiments.md").read_text()
    assert set(EXPERIMENTS) <= set(re.findall(r"^#+ `([\w-]+)`", manual, re.MULTILINE))


def test_several_seeds_give_the_median_the_range_and_the_count():
    assert last_row([9, 1, 2], Target(most=2)) == ["2", "1 to 9", "<= 2", "2 of 3 seeds"]
    assert last_row([0.5], Target(least=1, most=2)) == ["0.5", "1 to 2", "no"]
    assert last_row([1234], None) == ["1,234"]


def test_a_seed_that_diverged_shows():
    row = last_row([1, math.nan, 1], Target(least=0))
    assert row == ["nan", "nan to nan", ">= 0", "2 of 3 seeds"]


def test_a_seed_repeats_and_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (demonstrate("elman-xor", seed=seed, passes=3) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_the_command_prints_its_table_and_draws(tmp_path, capsys):
    plot = tmp_path / "reber.SVG"
    assert main(["demo", "reber", "--seed", "3", "--seeds", "2", "--plot", str(plot)]) == 0
    output = capsys.readouterr()
    assert "<= 40,000  2 of 2 seeds" in output.out
    assert re.findall(r"seed (\d)", output.err) == ["3", "4"]
    assert "(seed 3)" in plot.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["addition"], "There are: adding, "),
        (["--seeds", "5"], "--seeds needs a NAME"),
        (["adding", "--seeds", "0"], "--seeds must be a whole number from 1"),
        (["adding", "--seed", "-1"], "--seed must be"),
        (["adding", "--plot", "figure.txt"], ".png, .svg or .pdf"),
        (["adding", "--plot", "missing/figure.png"], "there is no folder missing"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message, capsys):
    assert main(["demo", *arguments]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "Running" not in error
