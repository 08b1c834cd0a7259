import csv
import os

import numpy as np
import pytest

from recurra.data.spreadsheet import write_csv
from recurra.errors import RecurraError


def written(rows, path):
    write_csv(rows, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_nested_values_become_columns(tmp_path):
    rows = [
        {"label": "é", "probabilities": {"é": 0.75, "b": 0.25}},
        {"label": 'a,\n"b"', "tags": ["DET", "NOUN"], "value": float("nan")},
    ]
    assert written(rows, tmp_path / "out.csv") == [
        ["label", "probabilities.é", "probabilities.b", "tags", "value"],
        ["é", "0.75", "0.25", "", ""],
        ['a,\n"b"', "", "", "DET NOUN", ""],
    ]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t1", "\uff1d1+1"])
def test_formulas_stay_text_in_cells_and_headers(tmp_path, text):
    rows = [{text: text, "list": [text]}]
    assert written(rows, tmp_path / "out.csv") == [[f"'{text}", "list"], [f"'{text}"] * 2]


def test_negative_numbers_stay_numbers(tmp_path):
    rows = [{"value": -1.5e-7, "label": "-1"}]
    assert written(rows, tmp_path / "out.csv")[1] == ["-1.5e-07", "-1"]


def test_arrays_are_written_whole(tmp_path):
    rows = [{"value": np.float32(-0.5), "gap": np.float32("nan"), "steps": np.arange(2000)}]
    assert written(rows, tmp_path / "out.csv")[1] == ["-0.5", "", " ".join(map(str, range(2000)))]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(RecurraError, match=r"out.csv: No space left"):
        write_csv([{"a": 1}, {"a": 2}], path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", [".", "absent/out.csv"])
def test_a_place_that_cannot_take_a_file_is_named(tmp_path, name):
    with pytest.raises(RecurraError, match="Cannot write"):
        write_csv([{"a": 1}], tmp_path / name)
