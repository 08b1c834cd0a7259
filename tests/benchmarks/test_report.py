import pytest

from benchmarks import report
from benchmarks.measure import Measurement
from benchmarks.suites import JAX, SUITES

TABLE = SUITES["stock"][0].select("tiny", None)
RATIO = TABLE.ratios[0].title


@pytest.fixture
def results():
    """The faster peer changes from case to case: the ratios are 2, 4 and 8."""
    seconds = [(1, 2, 9), (1, 9, 4), (2, 16, 20)]
    return {
        case: {column: [Measurement(row[index])] for index, column in enumerate(TABLE.columns)}
        for case, row in zip(TABLE.cases, seconds, strict=True)
    }


def test_ratios_are_against_the_faster_peer_case_by_case(results):
    record = report.record(TABLE, results, threads=2, peak=1e11)
    assert [row[RATIO] for row in record["cases"].values()] == [2, 4, 8]
    assert record["geometric mean"][RATIO] == pytest.approx(4)
    assert record["lowest"][RATIO] == 2


def test_a_failed_peer_leaves_no_ratio_and_no_mean(results):
    del results[TABLE.cases[1]][JAX]
    text = report.markdown(TABLE, results, threads=2, peak=1e11)
    assert text.count("failed") == 2
    assert "geometric mean" not in text
