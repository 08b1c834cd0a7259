"""Whole commands are timed, and imports are most of a short one."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.scaling import files

SAVED = Path(__file__).parents[1] / "tasks"
HEAVY = {"matplotlib", "pandas", "scipy", "sklearn", "sympy", "torch._dynamo", "triton"}
RUN_IN_TURN = """
import gc, json, sys
from recurra.cli import main

for arguments in json.loads(sys.argv[1]):
    assert main(arguments) == 0 and gc.isenabled() and gc.get_freeze_count()
    print("imported", json.dumps(list(sys.modules)))
"""


def test_commands_import_only_what_they_use(tmp_path):
    def predict(model, write):
        (folder := tmp_path / model).mkdir(parents=True)
        return ["predict", SAVED / f"saved_{model}", write(folder, 2)]

    def sales(folder, _):
        rows = [f"2024-01-{day:02},{day % 2},{day if day < 29 else ''}" for day in range(1, 31)]
        (folder / "sales.csv").write_text("\n".join(["date,offer,sales", *rows]))
        return folder / "sales.csv"

    reviews = files.reviews(tmp_path, 8)
    commands = [
        ["generate", SAVED / "saved_lm_version_1", "--length", 5],
        predict("lm_version_1", files.text),
        predict("notes_version_1", files.notes),
        predict("many_to_one_version_1/text", files.text),
        predict("tag_version_1", files.text),
        predict("translate_version_1", files.text),
        predict("caption_version_1", lambda *given: files.pictures(*given).parent),
        predict("transcribe_version_1", lambda *given: files.recordings(*given).with_name("0.wav")),
        ["train", "classify", reviews, "--out", tmp_path / "model", "--epochs", 1, "--units", 4],
        ["evaluate", tmp_path / "model", reviews],
        predict("forecast_version_1", sales),
    ]
    script = [sys.executable, "-c", RUN_IN_TURN, json.dumps([[*map(str, x)] for x in commands])]
    run = subprocess.run(script, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    lines = [line.partition(" ") for line in run.stdout.splitlines()]
    found = [HEAVY.intersection(json.loads(rest)) for word, _, rest in lines if word == "imported"]
    assert found == [set()] * (len(commands) - 1) + [{"pandas"}]


def test_checking_a_cell_imports_nothing_heavy():
    script = (
        "import sys, torch, recurra\n"
        "recurra.check(recurra.cells.Elman(2, 3), torch.ones(8, 3, 2))\n"
        "print(*sys.modules)"
    )
    assert not HEAVY & {*subprocess.check_output([sys.executable, "-c", script], text=True).split()}
