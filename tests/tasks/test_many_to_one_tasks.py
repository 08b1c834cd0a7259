import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import recurra
from benchmarks.tasks.classify_data import write_clicks, write_mp4
from recurra.cli import main
from recurra.errors import RecurraError
from recurra.tasks import many_to_one

# One shape of layer for all, so that few kernels are compiled.
SMALL = {"units": 16, "embedding_size": 16, "learning_rate": 0.02, "quiet": True}
SAVED = Path(__file__).with_name("saved_many_to_one_version_1")
needs_data = pytest.mark.skipif("RECURRA_DATA" not in os.environ, reason="needs RECURRA_DATA")


def train(data, epochs, task="classify", **options):
    return recurra.train(task, data, epochs=epochs, **SMALL | options)


def labels(model, data):
    return [answer["label"] for answer in model.predict(data)]


def reviews(count, seed):
    """One word of each gives its mood."""
    random, moods = np.random.default_rng(seed), {"good": "wonderful", "bad": "dreadful"}
    chosen = random.choice(list(moods), count).tolist()
    words = ([*(f"w{n}" for n in random.integers(50, size=5)), moods[mood]] for mood in chosen)
    return [" ".join(random.permutation(each)) for each in words], chosen


@pytest.fixture(scope="module")
def text_model():
    return train(reviews(128, 0), 10)


def test_words_are_learnt_and_a_new_form_shares_its_stem(text_model):
    assert text_model.evaluate(reviews(50, 1))["accuracy"] == 1
    assert labels(text_model, ["w1 Wonderfully", "DREADFULLY w1!"]) == ["good", "bad"]
    assert sum(text_model.predict([""])[0]["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("ignore", ['"cost, net", age', ["cost, net", "age"]])
def test_a_list_of_columns_may_name_one_that_holds_a_comma(ignore):
    columns = {name: [3.0, 1.0, 4.0, 1.5] for name in ("cost, net", "age", "size")}
    model = train(columns | {"label": list("abab")}, 1, ignore=ignore)
    assert model.layout.numbers == ["size"]


def test_scores_hold_a_baseline_and_count_unseen_labels(text_model):
    texts = ["w1 wonderful", "w2 dreadful", "w3 dreadful", "w4 wonderful"]
    scores = json.loads(json.dumps(text_model.evaluate((texts, ["good", "BAD", "bad", "odd"]))))
    assert scores["confusion"] == {"bad": {"bad": 2}, "good": {"good": 1}, "odd": {"good": 1}}
    assert (scores["accuracy"], scores["unseen_labels"]) == (0.75, 1)
    commonest = max(["good", "bad"], key=reviews(128, 0)[1].count)
    assert scores["baseline"]["accuracy"] == {"good": 0.25, "bad": 0.5}[commonest]
    assert scores["baseline"]["auc"] == 0.5


def test_predictions_survive_saving_threads_and_any_batching(text_model, tmp_path, monkeypatch):
    texts = [*reviews(6, 2)[0], "w1 " * 300, "w2"]
    text_model.save(tmp_path / "model")
    loaded = recurra.load(tmp_path / "model")
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda text: loaded.predict([text])[0]["probabilities"], texts))
    monkeypatch.setattr(many_to_one, "MOST_PADDING", 10)
    monkeypatch.setattr(many_to_one, "SCORING_CHUNK", 5)
    for answer, expected in zip(text_model.predict(texts), alone, strict=True):
        assert answer["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_the_commands_read_files(tmp_path, capsys):
    texts, moods = reviews(64, 0)
    rows = pd.DataFrame({"id": range(100, 164), "review": texts, "mood": moods})
    data, new, out = (str(tmp_path / name) for name in ("a.csv", "new.jsonl", "model"))
    rows.to_csv(data, index=False)
    rows[["review", "id"]].to_json(new, orient="records", lines=True)
    small = "--units 16 --embedding-size 16 --epochs 20 --holdout 0.25 --quiet"
    assert main(["train", "classify", data, "--out", out, *small.split()]) == 0
    assert main(["evaluate", out, data, "--last", "0.25", "--json"]) == 0
    assert main(["predict", out, new, "--json"]) == 0
    scores, *answers = map(json.loads, capsys.readouterr().out.splitlines())
    assert (scores["accuracy"], scores["examples"]) == (1, 16)
    assert [(int(each["id"]), each["label"]) for each in answers] == [*enumerate(moods, 100)]


def test_the_order_of_events_is_learnt_and_a_new_category_is_taken(tmp_path):
    model = train(write_clicks(tmp_path / "train.csv", 300, 0), 25)
    test = pd.read_csv(write_clicks(tmp_path / "test.csv", 100, 1)).assign(device="watch")
    assert model.evaluate(test)["accuracy"] > 0.9
    answers = model.predict(test.drop(columns="outcome"))
    assert [answer["id"] for answer in answers] == test.session.unique().tolist()
    with pytest.raises(RecurraError, match="no column 'page'"):
        model.predict(test.drop(columns="page"))


def test_a_motif_is_found_anywhere_in_fasta(tmp_path):
    random, records = np.random.default_rng(0), []
    for number in range(240):
        left, right = ("".join(random.choice([*"ACGT"], random.integers(3, 12))) for _ in "lr")
        motif = ["TATAAT", "GGCCGG"][number % 2]
        records.append(f">s{number} {motif}\n{left}{motif}{right}\n")
    (tmp_path / "a.fa").write_text("".join(records))
    model = train(tmp_path / "a.fa", 8, holdout=0.25)
    assert model.evaluate(tmp_path / "a.fa", last=0.25)["accuracy"] > 0.9


def test_a_single_step_is_one_to_one():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"size": random.normal(size=400), "side": random.choice([*"lr"], 400)})
    product = 1000 + 50 * rows["size"] * np.where(rows.side == "l", -1, 1)
    model = train((rows, product), 15, "regress", holdout=0.25)
    scores = model.evaluate((rows, product), last=0.25)
    assert scores["mae"] < 4
    naive = (product[300:] - product[:300].mean()).abs().mean()
    assert scores["baseline"]["mae"] == pytest.approx(naive)


def test_ragged_series_with_gaps_are_regressed():
    random = np.random.default_rng(0)
    series = [random.normal(size=(random.integers(3, 12), 2)) for _ in range(300)]
    for steps in series:
        steps[random.integers(len(steps)), 1] = np.nan
    peaks = [steps[:, 0].max() for steps in series]
    scores = train((series, peaks), 12, "regress", holdout=0.2).evaluate((series, peaks), last=0.2)
    assert scores["rmse"] < scores["baseline"]["rmse"] / 3


def test_held_out_and_validation_data_shape_nothing():
    x, y = np.random.default_rng(0).normal(size=(20, 4, 2)), np.arange(20.0)
    plain = train((x[:15], y[:15]), 1, "regress")
    x[15:], y[15:] = 1000, 1000
    other = train((x, y), 1, "regress", holdout=0.25, valid=(x[:4] * 2, y[:4] + 1))
    assert other.describe() == plain.describe()
    assert other.predict(x[:3]) == plain.predict(x[:3])


def test_balancing_moves_an_uninformed_guess_from_the_shares_to_even():
    data = np.zeros((1000, 1, 1)), ["usual"] * 900 + ["rare"] * 100
    for balance, share in (False, 0.1), (True, 0.5):
        model = train(data, 5, balance=balance, batch_size=300, learning_rate=0.005)
        assert model.outcome.validation_loss is not None
        guess = model.predict(data[0][:1])[0]["probabilities"]["rare"]
        assert guess == pytest.approx(share, abs=0.05)


def sound(path, high, random):
    rate = random.choice([8000, 16000])
    time = np.arange(random.integers(rate // 10, rate // 5)) / rate
    tone = 0.3 * np.sin(2 * np.pi * random.uniform(300, 400) * (1 + 4 * high) * time)
    soundfile.write(path.with_suffix(".wav"), tone, rate)


def picture(path, high, random):
    pixels = random.integers(60, size=(12, 12, 3), dtype=np.uint8)
    pixels[(slice(0, 4) if high else slice(8, 12))] = 255
    Image.fromarray(pixels).save(path.with_suffix(".png"))


def clip(path, high, random):
    """A bar that ends high or low. Only the order of the frames differs."""
    frames, top = np.zeros((4, 32, 32), np.uint8), random.integers(10)
    for step, frame in enumerate(frames):
        frame[top + 5 * step :][:4] = 255
    write_mp4(path.with_suffix(".mp4"), frames[::-1].copy() if high else frames)


@pytest.mark.parametrize("write", [sound, picture, clip])
def test_media_are_learnt_from_class_folders_and_scored_from_a_list(tmp_path, write):
    random = np.random.default_rng(0)
    for split, count in ("train", 8), ("test", 3):
        for label in "high", "low":
            (tmp_path / split / label).mkdir(parents=True)
            for number in range(count):
                write(tmp_path / split / label / str(number), label == "high", random)
    model = train(tmp_path / "train", 30, batch_size=16)
    files = sorted(tmp_path.glob("test/*/*"))
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}\n" for file in files]
    (tmp_path / "test.csv").write_text("file,label\n" + "".join(rows))
    assert model.evaluate(tmp_path / "test.csv")["accuracy"] == 1
    assert labels(model, files[0]) == ["high"]
    with pytest.raises(RecurraError, match="holds text input"):
        model.predict(["some words"])


class Leaky(torch.nn.Module):
    def __init__(self, inputs, units):
        super().__init__()
        self.linear, self.units = torch.nn.Linear(inputs, units), units

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.units)

    def forward(self, x, h):
        h = 0.5 * h + self.linear(x).tanh()
        return h, h


def test_a_users_cell_serves():
    model = train(reviews(128, 0), 10, cell=Leaky, bidirectional=False)
    assert any(isinstance(module, Leaky) for module in model.network.modules())
    assert model.evaluate(reviews(50, 1))["accuracy"] == 1


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ("classify", (["a b", "c d"], ["x", "x"]), "two classes or more"),
        ("classify", (np.ones((30, 2)), np.arange(30) / 7), "use regress"),
        ("classify", (["", " "], ["x", "y"]), "is empty"),
        ("classify", np.ones((3, 2)), "has no labels"),
        ("classify", ([np.ones((2, 2)), np.ones((2, 3))], [0, 1]), "example 2: a step has 3"),
        ("classify", (["AC", "A" * 1_000_001], [0, 1]), "example 2: 1,000,001 steps"),
        ("regress", (np.ones((2, 1, 1)) * 1e200, [1, 2]), "example 1: a number is beyond"),
        ("regress", (["a b", "c d"], [1, 1e200]), "example 2: the target"),
        ("regress", (["a b", "c d"], [2, 2]), "nothing to learn"),
    ],
)
def test_data_that_cannot_be_learnt_is_refused(task, data, message):
    with pytest.raises(RecurraError, match=message):
        train(data, 1, task)


def test_likely_slips_in_the_labels_are_pointed_out():
    with pytest.warns(UserWarning, match="example 1: the label 'YES' is read as 'yes'"):
        model = train((np.ones((7, 1, 1)), ["YES", "yes", "yes ", "Yes.", "no", "a", "A"]), 1)
    assert model.targets == {"yes": 4, "no": 1, "a": 1, "A": 1}
    with pytest.warns(UserWarning, match="sorted by label"):
        train((np.ones((6, 1, 1)), [*"aabbcc"]), 1, holdout=0.17)


def test_examples_without_a_target_are_left_out_and_counted():
    data = np.arange(5.0).reshape(5, 1, 1), [1, np.nan, 2, None, 6]
    with pytest.warns(UserWarning, match="example 2: the target is missing.* 2 of 5"):
        model = train(data, 1, "regress")
    with pytest.warns(UserWarning, match="2 of 5"):
        scores = model.evaluate(data)
    assert (scores["examples"], scores["baseline"]["mae"], len(model.predict(data))) == (3, 2, 5)


def test_each_class_folder_has_its_own_held_out_end(tmp_path):
    for label, count in ("a", 8), ("b", 4):
        (tmp_path / label).mkdir()
        for number in range(count):
            np.save(tmp_path / label / f"{number}.npy", np.full((2, 1), number >= 0.75 * count))
    model = train(tmp_path, 1, holdout=0.25)
    assert (model.targets, model.encoder.means) == ({"a": 6, "b": 3}, [0])
    confusion = model.evaluate(tmp_path, last=0.25)["confusion"]
    assert {label: sum(row.values()) for label, row in confusion.items()} == {"a": 2, "b": 1}


def test_repeated_texts_with_disputed_labels_get_their_usual_label():
    random, texts = np.random.default_rng(0), [f"item{n}x w{n}q" for n in range(40)]
    chosen = np.arange(900) % 40
    model = train(([texts[n] for n in chosen], chosen % 2 ^ (random.random(900) < 0.15)), 5)
    assert model.evaluate((texts, np.arange(40) % 2))["accuracy"] > 0.95


def test_labels_that_are_noise_give_chance_and_modest_probabilities():
    texts, noise = reviews(2000, 0)[0], np.random.default_rng(1).integers(2, size=2000)
    model = train((texts, noise), None, holdout=0.25)
    assert model.evaluate((texts, noise), last=0.25)["accuracy"] == pytest.approx(0.5, abs=0.07)
    assert np.std([answer["probabilities"]["1"] for answer in model.predict(texts[1500:])]) < 0.15


def test_a_category_means_the_same_in_another_spelling():
    rows = {"zone": [*"12121"], "page": ["home", "Cart", "HOME", "cart", "cart"]}
    model = train((pd.DataFrame(rows), range(5)), 1, "regress", categories="zone")
    plain, respelled, unknown = (
        model.predict([{"zone": zone, "page": page}])
        for zone, page in [("1", "home"), ("1.0", "Home"), ("1", "help")]
    )
    assert plain == respelled != unknown


def test_one_array_is_one_example():
    x = np.random.default_rng(0).normal(size=(8, 6))
    model = train((x, np.arange(8)), 1, "regress")
    assert model.predict(x[0]) == model.predict(x[:1])
    pictures, picture = recurra.load(SAVED / "image"), np.ones((9, 9, 3))
    assert pictures.predict(picture) == pictures.predict([picture])


def test_a_text_is_not_taken_for_a_file(text_model):
    assert labels(text_model, [{"text": "w1 wonderful w2.jpg"}]) == ["good"]
    with pytest.raises(RecurraError, match="from Python in a list"):
        text_model.predict("wonderful " * 100)


@pytest.mark.parametrize("kind", ["text", "letters", "series", "audio", "image", "video"])
def test_a_model_saved_in_version_1_still_predicts(kind, tmp_path):
    expected = json.loads((SAVED / "predictions.json").read_text())[kind]
    answers = recurra.load(SAVED / kind).predict(saved_inputs(kind, tmp_path))
    assert [each.get("value") or each["probabilities"]["1"] for each in answers] == pytest.approx(
        expected, abs=1e-4
    )


def saved_inputs(kind, folder):
    waves = np.sin(np.arange(1152.0).reshape(2, -1) ** [[1.2], [1.7]])
    if kind == "audio":
        for number, wave in enumerate(waves):
            soundfile.write(folder / f"{number}.wav", wave, 8000)
        return [folder / "0.wav", folder / "1.wav"]
    return {
        "text": ["It's wonderful!", "It's dreadful, dull"],
        "letters": ["GATTACA", "CCGTAGG"],
        "series": [np.array([[1.0, "a"], [np.nan, "b"]], object), np.array([[3.0, "a"]], object)],
        "image": waves.reshape(2, 24, 24, 1)[:, :8, :8],
        "video": waves.reshape(2, 9, 8, 8),
    }[kind]


@needs_data
def test_awkward_sequences_and_sounds_are_labelled():
    data = Path(os.environ["RECURRA_DATA"])
    letters, sounds = recurra.load(SAVED / "letters"), recurra.load(SAVED / "audio")
    answers = letters.predict(data / "awkward/MT-human.fa")
    answers += letters.predict(data / "awkward/chr17.hg19.part.fa")
    assert [answer["id"] for answer in answers] == ["MT_human", "chr17"]
    answers += sounds.predict(data / "awkward/Snare2-HitNS_v1_rr2_Sum.wav")
    assert [sum(each["probabilities"].values()) for each in answers] == pytest.approx([1] * 3)


@needs_data
def test_a_short_run_tells_motions_apart():
    folder = Path(os.environ["RECURRA_DATA"], "basic_motions")
    model = train(folder / "BasicMotions_TRAIN.ts", 20)
    assert model.evaluate(folder / "BasicMotions_TEST.ts")["accuracy"] > 0.9
