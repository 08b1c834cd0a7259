import pytest
import torch
from layers.layer_examples import INPUTS, UNITS, Conditioned, Decay, MinimalGated

from recurra import cells, check


def failures(report):
    return [comparison.name for comparison in report.comparisons if not comparison.passed]


@pytest.mark.parametrize("shape", [(6, 4, INPUTS), (1, 1, INPUTS), (2, INPUTS)])
def test_a_sound_cell_passes_compiled(shape):
    report = check(MinimalGated(), torch.randn(shape))
    assert report, report
    assert report.path == "compiled"
    assert str(report).startswith("MinimalGated runs compiled")
    assert str(report).count("passed") == 3


def test_a_noisy_cell_passes_and_nothing_is_disturbed():
    cell, x = cells.CTRNN(INPUTS, UNITS, noise=0.5), torch.randn(6, 4, INPUTS)
    generator = torch.get_rng_state()
    with torch.no_grad():
        report = check(cell, x)
    assert report, report
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(parameter.grad is None for parameter in cell.parameters())


def test_context_and_batch_first():
    x, context = torch.randn(2, 6, INPUTS), torch.randn(2, UNITS)
    assert check(Conditioned(), x, context=context, batch_first=True)


def test_a_cell_that_cannot_compile_passes_with_the_reason():
    class Branching(Decay):
        def forward(self, x, h):
            return super().forward(x if x.abs().max() < 1e9 else -x, h)

    report = check(Branching(), torch.randn(6, 4, 1))
    assert report
    assert report.path == "reference"
    assert "test_check.py" in report.reason


def test_mixing_rows_fails():
    class Centred(Decay):
        def forward(self, x, h):
            return super().forward(x - x.mean(0), h)

    report = check(Centred(), torch.randn(6, 4, 1))
    assert failures(report) == ["padded = alone"]
    assert "mixes rows" in str(report)


def test_state_kept_on_the_module_fails():
    class Counting(Decay):
        steps = 0

        def forward(self, x, h):
            self.steps += 1
            return super().forward(x * self.steps, h)

    cell = Counting()
    assert "chunked = whole" in failures(check(cell, torch.randn(6, 4, 1)))
    assert cell.steps == 0


def test_nan_fails():
    report = check(Decay(), torch.full((6, 4, 1), torch.nan))
    assert not report
    assert "NaN" in str(report)
