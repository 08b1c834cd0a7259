"""Exported models give `predict`'s answers, from raw input and what the file itself says."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import tokenizers
import torch
from onnx_checks import Served, carried

import recurra
from recurra.cli import main
from recurra.export import open_saved, to_onnx

TESTS = Path(__file__).parents[1]
SAVED = sorted(path.parent for path in TESTS.glob("*/saved_*/**/recurra.json"))
TINY = {"units": 4, "epochs": 1, "quiet": True}
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, recurra=None, onnx=None)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def saved(name):
    return open_saved(
        next(each for each in SAVED if each.name in (name, f"saved_{name}_version_1"))
    )


@pytest.fixture
def export(tmp_path):
    return lambda model: Served(to_onnx(model, tmp_path / "model.onnx")[0])


def padded(rows, filling=0):
    """(time, batch, ...) and the lengths."""
    rows = list(map(np.asarray, rows))
    batch = np.full((max(map(len, rows)), len(rows), *rows[0].shape[1:]), filling, rows[0].dtype)
    for at, row in enumerate(rows):
        batch[: len(row), at] = row
    return batch, [len(row) for row in rows]


def codes(items, known):
    return [known.index(each) + 1 if each in known else 0 for each in items]


def assert_answers(model, data, results):
    answers = model.predict(data)
    expected = [x["value"] if "value" in x else [*x["probabilities"].values()] for x in answers]
    np.testing.assert_allclose(*results.values(), expected, rtol=1e-5, atol=1e-4)


def run_example(name, *arguments, text=""):
    command = [sys.executable, "-Xutf8", "-c", WITHOUT_TORCH, TESTS.parent / "examples" / name]
    done = subprocess.run([*command, *arguments], input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: folder.name)
def test_the_command_takes_every_saved_model(folder, tmp_path, capsys):
    status = main(["export", str(folder), str(tmp_path / "model.onnx")])
    printed, files = capsys.readouterr(), sorted(tmp_path.iterdir())
    if "hopfield" in folder.name:
        assert (status, files) == (1, [])
        assert printed.err.startswith("recurra: Cannot export Hopfield")
    else:
        assert (status, printed.out) == (0, "")
        assert len(files) == 1 + any(task in folder.name for task in ("translate", "caption"))
        assert all(str(file) in printed.err and Served(file).operators for file in files)


@pytest.mark.parametrize(
    ("name", "message"), [("recurra.json", "ends in .onnx"), ("absent/model.onnx", "Cannot write")]
)
def test_a_bad_destination_is_named(name, message, tmp_path, capsys):
    assert main(["export", str(TESTS / "tasks/saved_lm_version_1"), str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_classifier_is_served_without_torch(tmp_path):
    texts = [
        "It\u2019s WONDERFUL!",
        "it's dreadful, dull",
        "Cafe\u0301 unheard-of 字",
        "dull " * 40,
    ]
    model = recurra.train("classify", (texts, ["good", "bad", "good", "bad"]), **TINY)
    (path,) = to_onnx(model, tmp_path / "model.onnx")
    texts += ["Wonderfully dreadful café", ""]
    lines = run_example("onnx_classify.py", path, text="\n".join(texts) + "\n").splitlines()
    for line, answer in zip(map(json.loads, lines), model.predict(texts), strict=True):
        assert line["label"] == answer["label"]
        assert line["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-5)


def test_text_is_streamed_without_torch(tmp_path):
    options = TINY | {"units": 16, "epochs": 40, "learning_rate": 0.05}
    model = recurra.train("lm", ["a cat sat on the mat"], level="char", **options)
    (path,) = to_onnx(model, tmp_path / "model.onnx")
    written = run_example("onnx_generate.py", path, "a c", "--temperature=0", "--length=30")
    assert written == model.generate("a c", length=30, temperature=0) + "\n"
    assert len(written) > 10


def test_a_note_model_spells_its_likeliest_chords(export):
    model = saved("notes")
    served = export(model)
    state, chord, piece = served.start(1), np.zeros((1, 1, 88), np.float32), []
    for _ in range(5):
        below = np.zeros_like(chord)
        while (
            key := (results := served(chords=chord, below=below, **state))["logits"].argmax()
        ) < 88:
            below[..., key] = 1
        chord, state = below, carried(results)
        piece.append((np.flatnonzero(chord) + served.facts["lowest_note"]).tolist())
    assert piece == model.generate(length=5, temperature=0)


@pytest.mark.parametrize(("task", "steps"), [("classify", 6), ("regress", 450)])
def test_series_with_gaps_and_categories(task, steps, export):
    """Short ones of one length get a weight for each place, and long ones a stride."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(8).repeat(steps), "y": np.arange(8).repeat(steps) % 2})
    noise = random.normal(size=len(table))
    table["level"] = np.where(random.random(len(table)) < 0.1, np.nan, 1e8 + noise)
    table["kind"] = random.choice(["up", "down"], len(table))
    model = recurra.train(task, table, target="y", id="id", **TINY)
    table = table.iloc[: 4 * steps].assign(id=np.repeat([0, 1, 2], [1, 3 * steps, steps - 1]), y=0)
    table.loc[3, ["level", "kind"]] = 0, "sideways"
    served, groups = export(model), [group for _, group in table.groupby("id")]
    assert served.facts["columns"] == {"numbers": ["level"], "categories": ["kind"]}
    numbers, lengths = padded([group[["level"]] for group in groups], np.nan)
    kinds, _ = padded([codes(group["kind"], *served.facts["categories"]) for group in groups], -1)
    assert_answers(
        model, table, served(numbers=numbers, categories=kinds[..., None], lengths=lengths)
    )


def test_letters(export):
    model, strings = saved("letters"), ["GATTACA", "C", "CCGTAGGNNACGTTGCA"]
    served = export(model)
    letters, lengths = padded([codes(each, served.facts["alphabet"]) for each in strings])
    assert_answers(model, strings, served(letters=letters, lengths=lengths))


def test_sounds_are_read_from_their_samples(export, tmp_path):
    model, random = saved("audio"), np.random.default_rng(0)
    served, paths = export(model), [tmp_path / f"{size}.wav" for size in (30, 800, 5001)]
    for path in paths:
        sound = np.sin(np.arange(int(path.stem))) / 2 + random.normal(0, 0.01, int(path.stem))
        soundfile.write(path, sound, served.facts["sample_rate"])
    samples, lengths = padded([soundfile.read(path, dtype="float32")[0] for path in paths], 1)
    assert_answers(model, paths, served(samples=samples, lengths=lengths))


def test_transcription(export):
    from tasks.test_transcribe_task import utterances

    served, (sounds, texts) = export(saved("transcribe")), utterances(6, 6)
    samples, lengths = padded([sound.astype(np.float32) for sound in sounds])
    results = served(samples=samples, lengths=lengths)
    paths = zip(results["log_probabilities"].argmax(-1).T, results["steps"], strict=True)
    merged = [path[:steps][np.diff(path[:steps], prepend=0) != 0] for path, steps in paths]
    assert ["".join(served.facts["labels"][at] for at in path) for path in merged] == texts


def test_tagging(export):
    model, sentences = saved("tag"), ["I book a book", "Book", "a zebra I book " * 4]
    served, split = export(model), [sentence.split() for sentence in sentences]
    facts = served.facts
    words, lengths = padded([codes(map(str.lower, each), facts["vocabulary"]) for each in split])
    counts, _ = padded([list(map(len, each)) for each in split])
    letters, _ = padded([[codes(x.ljust(7), facts["alphabet"]) for x in each] for each in split])
    best = served(words=words, letters=letters, letter_counts=counts, lengths=lengths)
    tags = np.array(facts["labels"])[best["probabilities"].argmax(-1)].T.tolist()
    for row, length, answer in zip(tags, lengths, model.predict(sentences), strict=True):
        assert row[:length] == answer["tags"]


def greedy(decoder, memory):
    special, rows = decoder.facts["special_tokens"], len(memory["memory"])
    state, tokens = decoder.start(rows), [np.full(rows, special["start"])]
    for _ in range(20):
        results = decoder(tokens=tokens[-1][None], **memory, **state)
        state = carried(results)
        tokens.append(results["logits"][0].argmax(-1))
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(decoder.facts["tokenizer"]))
    texts = [row[1 : row.tolist().index(special["end"])] for row in np.transpose(tokens)]
    return [tokenizer.decode(text - special["first_ordinary"]).strip() for text in texts]


def test_translation(tmp_path):
    encoder, decoder = map(Served, to_onnx(saved("translate"), tmp_path / "model.onnx"))
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(encoder.facts["source_tokenizer"]))
    special = encoder.facts["special_tokens"]
    numbers = [np.array(tokenizer.encode(f" {text}").ids) for text in ("Thanks.", "Go.")]
    source, lengths = padded([[*x + special["first_ordinary"], special["end"]] for x in numbers])
    assert greedy(decoder, encoder(source=source, lengths=lengths)) == ["Merci.", "Va !"]


def test_captions(tmp_path):
    encoder, decoder = map(Served, to_onnx(saved("caption"), tmp_path / "model.onnx"))
    pixels = np.stack([np.full((1, 8, 8), shade, np.uint8) for shade in (255, 0)])
    assert greedy(decoder, encoder(pixels=pixels)) == ["white", "black"]


def shops(lengths, seed):
    """Series that end on one day, with two more days of what is known ahead."""
    random, frames = np.random.default_rng(seed), []
    for shop, length in enumerate(lengths):
        size = length + 2
        frame = pd.DataFrame({"date": pd.date_range(end="2024-06-30", periods=size), "id": shop})
        frame["sales"] = np.maximum(0, random.poisson(2, size) - 1.0)
        frame["price"] = 1e7 + random.normal(size=size).cumsum()
        frame["heat"], frame["offer"] = random.normal(size=(2, size))
        frame["sky"], frame["side"] = random.choice(["sun", "rain"], size), "ab"[shop % 2]
        frame["area"] = 10.0 * shop
        for name in ("sales", "price", "heat", "offer", "sky", "side"):
            frame.loc[
                (random.random(size) < 0.1) & (frame.index > 0) & (frame.index < length - 1), name
            ] = None
        frame.loc[length:, ["sales", "price"]] = np.nan
        frames.append(frame)
    return frames


@pytest.mark.parametrize("covariates", [True, False])
def test_forecasts_are_scaled_inside_the_graph(covariates, export):
    options = {"target": "sales,price", "horizon": 2, "lags": 3, "context": 12, "id": "id"}
    options |= {"known": "offer,sky"} if covariates else {"ignore": "heat,offer,sky,side,area,date"}
    if not covariates:
        options["time"] = "none"
    model = recurra.train("forecast", pd.concat(shops([60, 50, 40], 0)), **options, **TINY)
    with torch.no_grad():  # so that every input counts
        for tensor in (*model.network.parameters(), model.network.linear.weights):
            tensor += 0.2 * torch.randn_like(tensor)
        model.network.trust[:] = model.network.shaping[:] = 0.8
    frames = shops([1, 5, 150, 70, 30], 1)
    frames[2].loc[100:145, ["sales", "price", "heat"]] = np.nan  # longer than the memory
    frames[3].loc[20:69, "price"] = 0.1
    frames[4].loc[25:, "sales"], frames[4]["side"] = np.nan, "unheard of"
    served = export(model)

    def aligned(columns, filling=np.nan):
        return padded([np.asarray(each)[::-1] for each in columns], filling)[0][::-1]

    def numbered(column, categories):
        if categories is None:
            return column
        return (np.array(codes(column, categories)) - 1.0) * np.where(column.isna(), np.nan, 1)

    inputs = {"targets": aligned(frame[served.facts["targets"]][:-2] for frame in frames)}
    if covariates:
        described = served.facts["covariates"]
        assert {each["role"] for each in described} == {"past", "known", "static"}
        inputs["covariates"] = aligned(
            np.stack([numbered(frame[x["name"]], x["categories"]) for x in described], 1)
            for frame in frames
        )
        dates = (frame["date"].to_numpy("datetime64[us]").astype(np.int64) for frame in frames)
        inputs["times"] = aligned(dates, 0)
    answers = pd.DataFrame(model.predict(pd.concat(frames)))
    for name, found in served(**inputs).items():
        suffix = "" if name == "median" else f"_{name}"
        expected = answers[[f"sales{suffix}", f"price{suffix}"]].to_numpy().reshape(5, 2, 2)
        last = inputs["targets"][-1, :, None] * [0, 1]
        last[np.isnan(last)] = 0
        np.testing.assert_allclose(found - last, expected - last, rtol=1e-3, atol=1e-3)


def test_a_long_horizon(export):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["y", "x"])
    model = recurra.train("forecast", table, target="y", known="x", horizon=40, **TINY)
    model.network.linear.weights.normal_(std=0.1)
    table.loc[160:, "y"] = np.nan
    x = table.to_numpy()[:, None]
    found = export(model)(targets=x[:160, :, :1], covariates=x[..., 1:])["median"]
    np.testing.assert_allclose(found.ravel(), [x["y"] for x in model.predict(table)], atol=1e-4)


@pytest.mark.parametrize("options", [{"squares": True}, {"feedback_scaling": 0.1}])
def test_an_echo_state_network_streams(options, export):
    wave = np.sin(np.arange(201) / 5)[:, None]
    model = recurra.EchoStateNetwork(30, ridge=1e-6, **options).fit(wave[:-1], wave[1:], warmup=20)
    served = export(model)
    first = served(input=wave[:50, None], **served.start(1))
    second = served(input=wave[50:, None], **carried(first))
    np.testing.assert_allclose(second["output"][:, 0], model.predict(wave)[50:], atol=1e-8)


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_a_reservoir_labels_whole_sequences(pooling, export):
    sequences = [np.random.default_rng(size).normal(size=(size, 2)) for size in range(4, 16)]
    model = recurra.EchoStateNetwork(30, ridge=0.1, pooling=pooling)
    served = export(model.fit(sequences, list("abc") * 4, warmup=3))
    x, lengths = padded(sequences, np.nan)
    assert served.facts["labels"] == ["a", "b", "c"]
    found = served(input=x, lengths=lengths)["output"]
    np.testing.assert_allclose(found, model.decision_function(sequences), atol=1e-8)
