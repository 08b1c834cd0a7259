"""Good files, damaged at random, are read or refused with a RecurraError. Nothing else happens."""

import json
import random
import re
import traceback
import warnings
from contextlib import suppress
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import EFFORT, ODD_VALUES, edited, memory_cap
from PIL import Image

from recurra import cells
from recurra.data.conll import read_words
from recurra.data.events import read_events
from recurra.data.tables import TableFormat, read_table
from recurra.errors import RecurraError
from recurra.explain.problem import read_problem
from recurra.tasks.registry import TASKS

PIECES = [
    *"\n\r\t ,;:|\"'()[]{}@#>-+._/\\?%$eTZW0\x00\ufeff\u00a0\u2028\u00b2\u0663\u00e9",
    *("", "\n\n", "nan", "inf", "-inf", "1e999", "1e308", "-1e99", "1e-320", "9" * 20, "9" * 5000),
    *("null", "true", "NaN", "[]", "{}", '""', "\\ud800", "\\u0000", "[" * 2000, "x" * 300),
    *("0000", "9999", "0001-01-01", "9999-12-31", "2024-02-30", "31/12/99", "2024-W53", "Q5"),
    *("24:00", " 12:60 pm", "+25:00", "-05:00", " UTC", " EST", "Feb", "1.234,5", "(3)", "1-2"),
    *("@data", "@timeStamps true", "@dimensions 0", "-DOCSTART-", "# global.columns = ID"),
]
piece = st.sampled_from(PIECES) | st.text(max_size=2)
KINDS = "insert", "replace", "replace", "replace all", "cut", "drop line", "repeat line"
edits = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 9999), piece), max_size=4)


def damaged(text, changes):
    for kind, place, new in changes:
        parts = text.splitlines(True) if "line" in kind else re.findall(r"\w+|\W", text)
        if not parts:
            break
        at = place * 7919 % len(parts)
        if kind == "replace all":
            parts = [new if each == parts[at] and len(new) < 50 else each for each in parts]
        elif kind == "cut":
            del parts[at:]
        else:
            old = parts[at]
            parts[at] = {"insert": new + old, "replace": new, "repeat line": old * 2}.get(kind, "")
        text = "".join(parts)
    return text


def fuzz(inputs, read, examples=25):
    """Reports the shortest input for each place that fails."""
    faults = {}

    @settings(max_examples=examples * EFFORT)
    @given(inputs)
    def attempt(value):
        try:
            with memory_cap(), warnings.catch_warnings(action="ignore"), suppress(RecurraError):
                read(value)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [each for each in frames if "recurra" in each.filename][-1:] or frames[-1:]
            place = f"{frame[0].filename.rpartition('recurra')[2]}:{frame[0].lineno}"
            faults.setdefault(place, []).append(f"{error!r:.120} from {value!r:.300}")

    attempt()
    assert not faults, "\n".join(f"{at} {min(each, key=len)}" for at, each in faults.items())


def prepare(task, data, **options):
    """All that comes before the first update."""
    entry = TASKS[task]
    options = entry.options.resolve(entry.implied_options(data) | {"units": 2} | options)
    return entry.model_class(options).prepare(data, None, options, cells.Elman)


def rows(header, row, count=12):
    return "\n".join([header, *(row(n) for n in range(1, count + 1))]) + "\n"


def conllu(n):
    words = ["1-2\tgo'n\t_\t_", "1\tgo\tgo\tVERB", "2\t'n\t_\tADP", "2.1\tx\t_\t_"]
    return f"# sent_id = {n}\n" + "".join(word + "\t_\t_\t0\troot\t_\t_\n" for word in words)


COCO = {
    "images": [{"id": 1, "file_name": "a.png"}, {"id": "b", "file_name": "a.png"}],
    "annotations": [{"image_id": 1, "caption": "A cat."}, {"image_id": "b", "caption": "No."}],
}
NOTES = {"train": [[[60, 64], [], [62]], [[21]]], "valid": [[[108], [60]]], "title": "x"}
TS = "@problemName x\n@dimensions 2\n@equalLength false\n@classLabel true a b\n@data"
STAMPED = "@timeStamps true\n@targetLabel true\n@data"
FORECAST = {"horizon": 2}
FILES = {
    "plain.ts": ("classify", rows(TS, lambda n: f"1,{n},?:2.5,-1:{'ab'[n % 2]}", 4), {}),
    "stamped.ts": ("regress", rows(STAMPED, lambda n: f"(2024-01-02 03:04,1),(5,?):{n}", 3), {}),
    "dna.fasta": ("classify", rows(";x", lambda n: f">s{n} class={n % 2}\nGAT\nTACA", 4), {}),
    "texts.csv": ("classify", rows("id,text,label", lambda n: f'{n},"so, ""a"" b",{n % 2}', 5), {}),
    "texts.jsonl": ("regress", rows("", lambda n: json.dumps({"text": "a b", "y": n}), 4), {}),
    "events.tsv": (
        "classify",
        rows(
            "session\ttime\tpage\tspent\tlabel",
            lambda n: f"s{n // 3}\t2024-03-{n:02} 10:00\t{'ab'[n % 2]}\t${n}.50\t{n // 3 % 2}",
        ),
        {},
    ),
    "days.csv": ("forecast", rows("date;value", lambda n: f"{n}.02.2024;{n % 5},5"), FORECAST),
    "shops.csv": (
        "forecast",
        rows("id,year,month,kind,y", lambda n: f"s{n % 2},2020,{(n + 1) // 2},{'ab'[n % 2]},{n}"),
        FORECAST,
    ),
    "steps.txt": ("forecast", rows("t y", lambda n: f"{n / 4} {n * n}.0"), FORECAST),
    "hours.csv": (
        "forecast",
        rows("time,y", lambda n: f"2024-03-31T{n:02}:00+01:00,{n}"),
        FORECAST,
    ),
    "words.conllu": ("tag", rows("# newdoc", conllu, 2), {}),
    "words.conll": ("tag", rows("-DOCSTART- O\n", lambda n: "EU NNP B-ORG\nsays VBZ O\n", 3), {}),
    "words.csv": ("tag", rows("sentence,word,tag", lambda n: f"{n // 3},w{n},O", 6), {}),
    "words.jsonl": ("tag", '{"tokens": ["a", "b"], "tags": ["X", 1], "id": 3}\n' * 2, {}),
    "pairs.tsv": ("translate", "Go.\tVa !\nHi, you.\tSalut.\nNo.\tNon.\n", {}),
    "pairs.jsonl": ("translate", '{"source": "Go.", "target": "Va !"}\n' * 2, {}),
    "captions.json": ("caption", json.dumps(COCO), {}),
    "captions.csv": ("caption", "image,caption\na.png,A cat.\na.png,No cat.\n", {}),
    "notes.json": ("lm", json.dumps(NOTES), {}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzed") / "data"
    folder.mkdir()
    Image.new("L", (8, 8)).save(folder / "a.png")
    return folder


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("name", FILES)
def test_the_file_of_a_task(name, folder):
    task, text, options = FILES[name]
    prepare(task, written(folder / name, text), **options)

    def read(changes):
        path = written(folder / name, damaged(text, changes))
        with suppress(RecurraError):
            prepare(task, path, **options)
        if task == "tag":
            read_words(path, None, {"O"})

    fuzz(edits, read, 12)


@pytest.mark.parametrize("name", [name for name in FILES if ".json" in name] + ["problem"])
def test_json_of_another_structure(name, folder):
    task, text, _ = FILES.get(name, (None, read_problem(cell="lstm").template(), None))
    by_line = name.endswith(".jsonl")
    document = list(map(json.loads, text.strip().split("\n"))) if by_line else json.loads(text)

    def read(changed):
        content = "\n".join(map(json.dumps, changed)) if by_line else json.dumps(changed)
        path = written(folder / name, content)
        return prepare(task, path) if task else read_problem(path)

    fuzz(st.integers().map(lambda seed: edited(document, random.Random(seed))[0]), read, 12)


@pytest.mark.parametrize("name", ["pairs.jsonl", "captions.json"])
def test_half_a_character_is_named(name, folder):
    task, text, _ = FILES[name]
    with pytest.raises(RecurraError, match="half a character"):
        prepare(task, written(folder / name, text.replace('."', '\\ud800"')))


CELLS = [
    *("1,234.5", "1.234,5", "($12)", "5%", "-1e3", "12 000 EUR", "18:30", "6:30:01.5 pm"),
    *("2024-01-31", "31/01/24 18.30.00", "Jan 5th, 2024 at 3:00 PM", "2024Q1", "2024-W05"),
    *("5-Jan-24", "202401", "20240131T1830", "2024-01-31T00:00:00+01:00", "1700000000", "1/2024"),
]


@pytest.mark.parametrize("name", ["date", "timestamp", "year"])
def test_numbers_and_dates(name):
    def read(column):
        first, changes, others = column
        texts = [damaged(first, changes), *(damaged(first, each) for each in others)]
        table = read_table({name: texts, "hour": ["1"] * len(texts)}, TableFormat())
        for method in table.kind, table.numbers, table.times:
            with suppress(RecurraError):
                method(name)

    fuzz(st.tuples(st.sampled_from(CELLS), edits, st.lists(edits, max_size=2)), read, 60)


@pytest.mark.parametrize("name", ["events.bin", "table.csv", "arrays.npz", "table.parquet"])
def test_any_bytes(name, folder):
    path = folder / name
    np.savez(folder / "good.npz", X=np.eye(4)[..., None], y=[0, 1, 0, 1])
    good = (folder / "good.npz").read_bytes() if ".npz" in name else b"text,label\na b,1\nc,0\n"

    def read(change):
        at, content = change
        path.write_bytes(good[:at] + content + good[at + len(content) :])
        return read_events(path) if ".bin" in name else prepare("classify", path)

    fuzz(st.tuples(st.integers(0, len(good)), st.binary(max_size=12)), read, 12)


WORDS = ["none", "y", "date", "1", "0", "15min", "2 days", "month", "tab", '"a,b"', "y,y", "upos"]


@pytest.mark.parametrize(
    "name", ["shops.csv", "hours.csv", "events.tsv", "words.conll", "pairs.tsv"]
)
def test_options(name, folder):
    task, text, options = FILES[name]
    path = written(folder / name, text)
    words = st.builds(damaged, st.sampled_from(WORDS + re.findall(r"\w+", text)[:5]), edits)
    known = {each.name: each.metadata["values"].kind for each in fields(TASKS[task].options)}
    texts = [name for name in known if known[name] is str and name not in ("cell", "device")]
    chosen = st.dictionaries(st.sampled_from(texts), words, max_size=2) | st.dictionaries(
        st.sampled_from(list(known)), st.sampled_from(ODD_VALUES[:6] + ODD_VALUES[7:]), max_size=1
    )
    fuzz(chosen, lambda given: prepare(task, path, **options | given))
