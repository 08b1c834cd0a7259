"""Files as people save them give the clean file's cells, or a message."""

import csv
import io
import json
import random
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest

from recurra.data.tables import TableFormat, read_table
from recurra.errors import RecurraError
from recurra.tasks.options.tables import TableOptions

HEADER = "date,shop,sales\n"
BODY = "2024-01-01,Café,1.5\n2024-01-02,NA,2.5\n2024-01-03,007,3.5\n2024-01-04,null,4.5\n"
CLEAN = HEADER + BODY
CELLS = {
    "date": ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"],
    "shop": ["Café", "NA", "007", "null"],
    "sales": ["1.5", "2.5", "3.5", "4.5"],
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **format):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, TableFormat(**format))

    return read


def cells(table):
    return {column: table.texts(column) for column in table.columns}


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",NA,", ', "NA" ,'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "empty rows": HEADER + ",,\n\n" + BODY + ",,\n  \n",
    "title": "Sales by day\n" + CLEAN,
    "padded title": "Sales by day,,\n,,\n" + CLEAN,
    "comments": "# Made on Monday, by hand, twice\n# Source: tills\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "groups": "Details,,Figures\n" + CLEAN,
    "a group over each column": "When,Details,Values\n" + CLEAN,
    "markdown": "".join(
        f"| {line.replace(',', ' | ')} |\n" for line in (HEADER + "---,---,---\n" + BODY).split()
    ),
    "units": HEADER + "UTC,,EUR\n" + BODY,
    "total": CLEAN + "Total,,12\n",
    "footer": CLEAN + "\nSales in Lyon, France, 2024-2025\n",
    "source": CLEAN + "Source: the tills\n",
    "repeated header": CLEAN.replace("2024-01-03", "\ufeff" + HEADER + "2024-01-03"),
    "code fence": "```csv\n" + CLEAN + "```\n",
    "nul": CLEAN.replace("NA", "NA\0"),
    "json lines": pd.DataFrame(CELLS).to_json(orient="records", lines=True),
    "json array": pd.DataFrame(CELLS).to_json(orient="records", indent=1),
    "json columns": json.dumps(CELLS, indent=1),
    "wrapped json": json.dumps({"rows": pd.DataFrame(CELLS).to_dict("records")}, indent=1),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_cells(read, way):
    assert cells(read(SAVED_AS[way])) == CELLS


@pytest.mark.parametrize(
    "source",
    [CELLS, pd.DataFrame(CELLS), pd.DataFrame(CELLS).to_dict("records")],
    ids=["dict", "frame", "records"],
)
def test_tables_in_memory(source):
    table = read_table(source)
    assert cells(table) == CELLS
    assert table.where(1) == "The data, row 2"


def test_parquet_keeps_its_types_and_index(tmp_path):
    pytest.importorskip("pyarrow")
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
    frame = pd.DataFrame({"count": [1, None, -200], "level": [1.234, 2.345, 3.0]}, index=days)
    frame.to_parquet(tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet", TableFormat(missing="-200"))
    assert table.texts("count") == ["1", "", ""]
    assert table.numbers("level").tolist() == [1.234, 2.345, 3.0]
    assert table.kind("date") == "time"
    np.testing.assert_array_equal(table.times("date"), days.tz_localize(None))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("hello, you\t1\nwell, no\t0\n", {"1": ["hello, you", "well, no"], "2": ["1", "0"]}),
        ("Lee,Al\tUK\nRoy,Jo\tFR\n", {"1": ["Lee,Al", "Roy,Jo"], "2": ["UK", "FR"]}),
        ("Sales by month\nsales\n3\n4\n5\n", {"sales": ["3", "4", "5"]}),
        ("Said,Mood\n" + "it is so,up\n" * 20, {"Said": ["it is so"] * 20, "Mood": ["up"] * 20}),
        ('"Go\t1\nno\t0\nyes"\t1\n', {"1": ['"Go', "no", 'yes"'], "2": ["1", "0", "1"]}),
        ('"Hi."\tSalut.\n"A" b.\tc\n', {"1": ['"Hi."', '"A" b.'], "2": ["Salut.", "c"]}),
        ("a\x85b\t1\nc\u2028d\t0\n", {"1": ["a\x85b", "c\u2028d"], "2": ["1", "0"]}),
        ("cat\tchat\ndog\tchien\n", {"1": ["cat", "dog"], "2": ["chat", "chien"]}),
        ("no label\nfine\t1\nbad\t0\n", {"1": ["no label", "fine", "bad"], "2": ["", "1", "0"]}),
        ("text,label\nfine,1\nno label\n", {"text": ["fine", "no label"], "label": ["1", ""]}),
        ("word,label\na,1\nb,1\ntotal,0\n", {"word": ["a", "b", "total"], "label": list("110")}),
        ("shop,n\na,2\nb,3\nTotal,5\n", {"shop": ["a", "b"], "n": ["2", "3"]}),
        ("v,w\n<1,<1\n2,3\n4,5\n6,7\n", {"v": ["<1", *"246"], "w": ["<1", *"357"]}),
        ("Lee,English\nRoy,French\n", {"1": ["Lee", "Roy"], "2": ["English", "French"]}),
        ("great video,up\nbad one,down\n", {"1": ["great video", "bad one"], "2": ["up", "down"]}),
        ("Hi,Salut\nI am it,Je le suis\n", {"1": ["Hi", "I am it"], "2": ["Salut", "Je le suis"]}),
        (
            "city,land\nRome,Italy\nOslo,Norway\n",
            {"city": ["Rome", "Oslo"], "land": ["Italy", "Norway"]},
        ),
        ("surname,from\nRossi,Italy\n", {"surname": ["Rossi"], "from": ["Italy"]}),
        ("audio file,class name\na,b\n", {"audio file": ["a"], "class name": ["b"]}),
        ("English,French\ncat,chat\n", {"English": ["cat"], "French": ["chat"]}),
        ("  1.5  -2.5 \n 10.5   3.0\n", {"1": ["1.5", "10.5"], "2": ["-2.5", "3.0"]}),
        ("3 1 4\n1 5 9\n", {"1": ["3 1 4", "1 5 9"]}),
        ("3\n4\n5\n", {"1": ["3", "4", "5"]}),
        ('level\n3\n""\n5\n', {"level": ["3", "", "5"]}),
        ("level\n1,5\n2,25\n3,5\n", {"level": ["1,5", "2,25", "3,5"]}),
        ("great film\nawful\n", {"1": ["great film", "awful"]}),
        ("good, but long\n", {"1": ["good, but long"]}),
        ('"Fine" it is, yes\nno, no, no\n', {"1": ['"Fine" it is, yes', "no, no, no"]}),
        ("text\nwell, good review\nno, bad\n", {"text": ["well, good review", "no, bad"]}),
        ('text\n"well, yes"\nno\n', {"text": ["well, yes", "no"]}),
        ("id,2023,2024\na,1,2\n", {"id": ["a"], "2023": ["1"], "2024": ["2"]}),
        (",x,x\n0,1,2\n", {"1": ["0"], "x": ["1"], "x (3)": ["2"]}),
    ],
)
def test_no_row_of_data_is_lost_or_cut(read, content, expected):
    assert cells(read(content)) == expected


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_the_csv_module_writes_is_read_back(read, separator):
    generator = random.Random(0)
    words = ["good", "film,", "it's", '"so"', "a;b", "3", "two\nlines", "très", "|", "1,5", "\\"]
    for _ in range(25):
        count = generator.randint(1, 30)
        texts = [
            " ".join(generator.choices(words, k=generator.randint(1, 9))) for _ in range(count)
        ]
        labels = generator.choices(["yes", "no"], k=count)
        file = io.StringIO()
        rows = [("text", "label"), *zip(texts, labels, strict=True)]
        csv.writer(file, delimiter=separator).writerows(rows)
        assert cells(read(file.getvalue())) == {"text": texts, "label": labels}


def test_quotes_that_first_appear_late_are_still_quotes(read):
    table = read("text,label\n" + "plain words,0\n" * 3000 + '"a, ""b""\nc",1\nlast,0\n')
    assert table.texts("text")[-2:] == ['a, "b"\nc', "last"]
    assert table.where(3001).endswith("data.csv, line 3004")


def test_options_settle_doubts(read):
    assert read("cat\tchat\ndog\tchien\n", header=True).columns == ["cat", "chat"]
    assert len(read("text\nword\n", header=False)) == 2
    assert cells(read("a  b\n1  2\n", separator="space")) == {"a": ["1"], "b": ["2"]}
    assert read("1,5\n2,5\n", separator="none").numbers("1").tolist() == [1.5, 2.5]
    assert TableOptions.resolve({}).table_format() == TableFormat()
    with pytest.raises(RecurraError, match="--separator must be one character"):
        TableOptions.resolve({"separator": "::"})


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "a.csv is empty"),
        (",,\n,,\n", "a.csv", "a.csv is empty"),
        ("text,label\n", "a.csv", "a.csv has no rows"),
        ("text,label\na,1\nb,c,0\nd,1\n", "a.csv", "line 3: 3 cells, where the table has 2"),
        ('text,label\na,1\n"b,0\nd,1\n', "a.csv", "line 3: a quote is not closed"),
        ('{"a": 1}\n\n{"a": \n', "a.jsonl", "line 3: not valid JSON"),
        ('{"a": 1}\n3\n', "a.jsonl", "line 2: a row must be a JSON object"),
        ("[1, 2]", "a.json", "row 1: a row must map"),
        ("PK", "a.xlsx", "Save its sheet as CSV"),
    ],
)
def test_bad_files_name_the_line_and_cause(read, content, name, message):
    with pytest.raises(RecurraError, match=message):
        read(content, name)


@pytest.mark.parametrize("source", [3, [1, 2], {"a": [1], "b": [1, 2]}, {"a": 1}, [], "absent.csv"])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(RecurraError):
        read_table(source)


def test_columns_are_found_in_any_letter_case(read):
    table = read("Review Text,Label\na,1\n")
    assert table.find("review_text", [], "--text") == "Review Text"
    assert table.find(None, ["class", "label"], "--target") == "Label"
    assert table.find(None, ["id"], "--id") is None
    with pytest.raises(RecurraError, match=r"'y' \(--target\).*'Review Text', 'Label'"):
        table.find("y", [], "--target")


def test_paths_are_relative_to_the_table_and_must_exist(read, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.wav").touch()
    table = read("path,label\nclips\\a.wav,x\nclips/b.wav,y\n")
    assert table.kind("path") == "path"
    assert table.take([0]).paths("path") == [tmp_path / "clips/a.wav"]
    with pytest.raises(RecurraError, match=r"line 3, column 'path': .*b.wav is not a file"):
        table.take([1]).paths("path")


def test_reading_a_plain_table_imports_nothing_slow(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN, "utf-8")
    code = (
        "import sys; from recurra.data.tables import read_table;"
        "read_table(sys.argv[1]).numbers('sales'); print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "data.csv"], text=True
    )
    assert {"torch", "pandas", "clevercsv", "numpy"} & set(modules.split()) == {"numpy"}


@pytest.mark.parametrize(
    ("name", "rows", "header"),
    [
        ("uci_sentiment/imdb_labelled.txt", 1000, []),
        ("uci_sentiment/yelp_labelled.txt", 1000, []),
        ("uci_sentiment/amazon_cells_labelled.txt", 1000, []),
        ("tatoeba_en_fr/train.tsv", 72937, []),
        ("tatoeba_en_fr/valid.tsv", 1591, []),
        ("tatoeba_en_fr/test.tsv", 1509, []),
        ("sst2/train.tsv", 6920, ["label", "text"]),
        ("sst2/dev.tsv", 872, ["label", "text"]),
        ("sst2/test.tsv", 1821, ["label", "text"]),
    ],
)
def test_real_texts_are_their_lines_cut_at_the_tab(real_data, name, rows, header):
    table = read_table(real_data / name)
    text = unicodedata.normalize("NFC", (real_data / name).read_text("utf-8")).replace("\xa0", " ")
    lines = text.rstrip("\n").split("\n")[bool(header) :]
    assert (len(table), table.columns) == (rows, header or ["1", "2"])
    for index, column in enumerate(table.columns):
        assert table.texts(column) == [line.split("\t")[index].strip() for line in lines]


@pytest.mark.parametrize(
    ("name", "title_rows", "times"),
    [
        ("sunspots/monthly-sunspots.csv", 0, ("1749-01", "1983-12", "MS")),
        ("melbourne_temperatures/daily-min-temperatures.csv", 0, None),
        ("etth1/ETTh1.csv", 0, ("2016-07-01", "2018-06-26 19:00", "h")),
        ("santafe_laser/laser.csv", 0, None),
        ("awkward/GLB.Ts+dSST.csv", 1, ("1880", "2018", "YS")),
    ],
)
def test_real_series_equal_what_pandas_reads_when_told_how(real_data, name, title_rows, times):
    table = read_table(real_data / name)
    expected = pd.read_csv(real_data / name, skiprows=title_rows, na_values="***")
    assert table.columns == list(expected)
    for column in table.columns[len(table.columns) > 1 :]:
        assert table.kind(column) == "number"
        np.testing.assert_allclose(table.numbers(column), expected[column], rtol=1e-12)
    if times:
        assert table.kind(table.columns[0]) == "time"
        steps = pd.date_range(times[0], times[1], freq=times[2])
        np.testing.assert_array_equal(table.times(table.columns[0]), steps)


def test_the_awkward_temperatures_equal_the_clean_ones(real_data):
    awkward = read_table(real_data / "awkward/daily-minimum-temperatures-in-me.csv")
    clean = pd.read_csv(real_data / "melbourne_temperatures/daily-min-temperatures.csv")
    np.testing.assert_array_equal(awkward.numbers(awkward.columns[1]), clean["Temp"])
    np.testing.assert_array_equal(awkward.times("Date"), pd.to_datetime(clean["Date"]))


def test_the_air_quality_equals_what_pandas_reads_when_told_how(real_data):
    path = real_data / "awkward/AirQualityUCI_semicolon.csv"
    table = read_table(path, TableFormat(missing="-200"))
    expected = pd.read_csv(path, sep=";", decimal=",").replace(-200, np.nan)
    for column in table.columns[1:]:
        np.testing.assert_allclose(table.numbers(column), expected[column])
    assert set(np.diff(table.times("Time"))) == {np.timedelta64(1, "h")}
    assert read_table(path).numbers("CO(GT)").min() == -200
