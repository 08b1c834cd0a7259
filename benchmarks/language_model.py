"""Recurra's defaults beside a tuned nn.LSTM script, each in its own process, one after the other.

    RECURRA_DATA=folder python benchmarks/language_model.py [--recurra-minutes 1] [--only char]
    python benchmarks/language_model.py --text FILE [--recurra-minutes 1]

The folder holds tinyshakespeare/input.txt, whose last 10% is scored, and
ewt_words/{train,dev,test}.txt. A UTF-8 `--text` takes the place of both, and is split as the first.
Other options go to `recurra train lm`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BASELINE = Path(__file__).with_name("lm_baseline.py")
HEADER = """\
| Data | Program | Minutes | Whole run, s | Tokens/s | Bits/char | Perplexity | Unknown | Drawn/s |
|---|---|---|---|---|---|---|---|---|"""
SAMPLING = """
import sys, recurra
sys.path.insert(0, sys.argv[1])
from lm_baseline import sampling_speed
model = recurra.load(sys.argv[2])
print(sampling_speed(lambda length: model.generate(length=length)))
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def characters(name, path, scratch):
    text = path.read_text(encoding="utf-8")
    cut = int(0.9 * len(text))
    train, test = scratch / "train.txt", scratch / "test.txt"
    train.write_text(text[:cut], encoding="utf-8")
    test.write_text(text[cut:], encoding="utf-8")
    return name, train, test, []


def shakespeare(data, scratch):
    return characters("Tiny Shakespeare", data / "tinyshakespeare/input.txt", scratch)


def ewt_words(data, scratch):
    folder = data / "ewt_words"
    return "EWT words", folder / "train.txt", folder / "test.txt", ["--valid", folder / "dev.txt"]


DATA_SETS = {"char": shakespeare, "word": ewt_words}


def data_sets(arguments, scratch):
    if arguments.text:
        yield "char", characters(arguments.text.name, arguments.text, scratch)
        return
    for level in [arguments.only] if arguments.only else DATA_SETS:
        yield level, DATA_SETS[level](Path(os.environ["RECURRA_DATA"]), scratch)


def run_baseline(train, test, options):
    return json.loads(python(BASELINE, train, test, *options))


def run_recurra(train, test, options):
    with tempfile.TemporaryDirectory() as folder:
        python("-m", "recurra", "train", "lm", train, "--out", folder, *options)
        scores = json.loads(python("-m", "recurra", "evaluate", folder, test, "--json"))
        outcome = json.loads(Path(folder, "recurra.json").read_bytes())["model"]["outcome"]
        if "char" in options:
            scores["samples_per_second"] = float(python("-c", SAMPLING, BASELINE.parent, folder))
    return scores | {"tokens_per_second": outcome["items"] / outcome["seconds"]}


def row(data_set, program, minutes, seconds, scores):
    bits = f"{scores['bits_per_char']:.3f}" if "bits_per_char" in scores else ""
    drawn = f"{scores['samples_per_second']:,.0f}" if "samples_per_second" in scores else ""
    return (
        f"| {data_set} | {program} | {minutes:g} | {seconds:.0f} "
        f"| {scores['tokens_per_second']:,.0f} | {bits} | {scores['perplexity']:.2f} "
        f"| {scores['unknown_tokens'] / scores['tokens']:.1%} | {drawn} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=2.0, help="for the baseline")
    parser.add_argument("--recurra-minutes", type=float, help="default: the same")
    parser.add_argument("--only", choices=DATA_SETS)
    parser.add_argument("--text", type=Path, help="any text, modelled by character")
    parser.add_argument("--seed", type=int, default=0)
    arguments, recurra_options = parser.parse_known_args()
    if not arguments.text and "RECURRA_DATA" not in os.environ:
        parser.error("set RECURRA_DATA to the folder that holds tinyshakespeare and ewt_words")
    programs = [
        ("nn.LSTM script", run_baseline, arguments.minutes, []),
        ("Recurra", run_recurra, arguments.recurra_minutes or arguments.minutes, recurra_options),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for level, (name, train, test, shared) in data_sets(arguments, Path(scratch)):
            shared += ["--level", level, "--seed", arguments.seed]
            for program, run, minutes, own in programs:
                began = time.monotonic()
                scores = run(train, test, [*shared, "--minutes", minutes, *own])
                rows.append(row(name, program, minutes, time.monotonic() - began, scores))
    print(HEADER, *rows, sep="\n")


if __name__ == "__main__":
    main()
