"""What docs/limits.md states is what the code has, and more is refused at once in little memory."""

import pkgutil
import re
import struct
import time
import zlib
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from mutations import memory_cap
from training_runs import RUNS, SMALL

import recurra
from recurra import EchoStateNetwork, Hopfield, LiquidStateMachine
from recurra.cli import main
from recurra.errors import RecurraError
from recurra.tasks.registry import TASKS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/limits.md").read_text("utf-8")
STATED = re.findall(r"\| ([\d,]+)[^|]*\| `([\w.]+:\w+)` \|", PAGE)


@contextmanager
def refused(message):
    began = time.process_time()
    with memory_cap(2**29), pytest.raises(RecurraError, match=message):
        yield
    assert time.process_time() - began < 5  # with room for first imports on a slow machine


def test_the_page_has_the_numbers_of_the_code():
    found = {name: pkgutil.resolve_name(f"recurra.{name}") for _, name in STATED}
    assert len(found) > 20
    assert {name: int(number.replace(",", "")) for number, name in STATED} == found


@pytest.mark.parametrize("task", TASKS)
def test_every_whole_number_option_is_limited_as_stated_before_data_is_read(task):
    needed = {"horizon": 1} if task == "forecast" else {}
    for option in fields(TASKS[task].options):
        values = option.metadata["values"]
        if values.kind is int and option.name != "seed":
            most = values.wording.split()[-1]
            assert re.search(rf"`--{option.name.replace('_', '-')}`[^|]*\|[^|]* {most} ", PAGE)
            with refused(most):
                too_many = int(most.replace(",", "")) + 4
                recurra.train(task, "no such file", **needed | {option.name: too_many})


def test_units_and_layers_are_limited_together(tmp_path, capsys):
    arguments = ["train", "lm", "x", "--out", str(tmp_path), "--units", "9000", "--layers", "9"]
    assert main(arguments) == 1
    assert "layers x units x units" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["lm", "notes"])
def test_generated_length(kind):
    with refused("--length"):
        recurra.load(ROOT / f"tests/tasks/saved_{kind}_version_1").generate(length=10**7 + 1)


X = np.sin(np.arange(30.0))[:, None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EchoStateNetwork(50_001).fit(X, X), "50,000"),
        (lambda: EchoStateNetwork(50_000, density=0.5).fit(X, X), "100,000,000"),
        (lambda: EchoStateNetwork(9).fit(X, X).generate(10**12), "100,000,000"),
        (lambda: LiquidStateMachine((99, 99, 99)).fit(X, X), "20,000"),
        (lambda: Hopfield().fit(np.ones((1, 20_001))), "20,000"),
    ],
)
def test_estimators(call, message):
    with refused(message):
        call()


@pytest.mark.parametrize(
    ("task", "name", "size", "message"),
    [
        ("lm", "book.txt", 33 * 10**9, "32 GB"),
        ("classify", "table.csv", 3 * 10**9, "2 GB"),
        ("classify", "series.ts", 3 * 10**9, "2 GB"),
        ("tag", "words.conllu", 3 * 10**9, "2 GB"),
        ("translate", "pairs.tsv", 3 * 10**9, "2 GB"),
        ("caption", "captions.json", 3 * 10**9, "2 GB"),
        ("lm", "notes.json", 3 * 10**9, "2 GB"),
    ],
)
def test_large_files(task, name, size, message, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size)  # a hole, which takes no room
    with refused(message):
        recurra.train(task, tmp_path / name)
    (tmp_path / name).unlink()


def png_header(side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND")


def test_small_data_that_would_unfold_past_the_limits(tmp_path):
    (tmp_path / "huge.png").write_bytes(png_header(100_000))
    with refused(r"huge\.png"):
        recurra.train("caption", ([tmp_path / "huge.png"], ["A cat."]))
    with refused(r"(?i)steps|gap"):
        recurra.train("forecast", {"t": [*range(50), 10**12], "y": range(51)}, horizon=2)
    with refused("1,000,000"):
        recurra.train("classify", (["A" * (10**6 + 1), "C"], ["a", "b"]), input="letters")
    with refused("2,?000"):
        recurra.train("translate", [("a " * 2000, "b")] * 2)
    with refused("60"):
        task, _, options = RUNS["transcribe"]
        recurra.train(task, ([np.ones(8000 * 61) / 2], ["a"]), **SMALL | options)
