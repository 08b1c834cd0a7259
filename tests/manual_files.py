"""Tiny files under the names that the manual's commands use."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

SENTENCES = ["A wonderful film", "Dull from start to end", "I would see it again", "Far too long"]


def lines(rows):
    return lambda path: path.write_text("\n".join(rows) + "\n", "utf-8")


def sound(path):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.sin(np.arange(4000) / 3) / 2, 8000)


def recordings(path):
    for number in range(4):
        sound(Path(f"clips/{number}.wav"))
    lines(["path,text", *(f"clips/{n}.wav,{['one', 'two'][n % 2]}" for n in range(4))])(path)


def pictures(folder):
    folder.mkdir()
    for number in range(4):
        Image.new("RGB", (16, 16), (60 * number, 0, 0)).save(folder / f"{number}.png")


def coco(path):
    pictures(Path("train2017"))
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(4)]
    captions = [{"image_id": n, "caption": text} for n, text in enumerate(SENTENCES)]
    lines([json.dumps({"images": images, "annotations": captions})])(path)


def conllu(path):
    words = ["1\tI\t_\tPRON", "2\tread\t_\tVERB"]
    lines([*(word + "\t_" * 6 for word in words), ""] * 4)(path)


def sales(path):
    days = pd.date_range("2024-01-01", periods=120)
    rows = [(day, shop, 50 + day.day_of_week + day.day % 3) for shop in "ab" for day in days]
    pd.DataFrame(rows, columns=["date", "shop", "sales"]).to_csv(path, index=False)


reviews = lines(["text,label", *(f"{s},{['good', 'bad'][n % 2]}" for n, s in enumerate(SENTENCES))])
readings = (
    f"{run},{t},0.{run + t},2{t},{run if t == 2 else ''}" for run in range(6) for t in (1, 2)
)
runs = lines(["run,step,load,heat,wear", *readings])
pairs = lines(["Thanks.\tMerci.", "Good night.\tBonne nuit."])
cadences = [[[48, 64, 67], [55, 62, 71], [48, 64, 72]]] * 2

MAKERS = {
    **dict.fromkeys(["reviews.csv", "more_reviews.csv", "new_reviews.csv"], reviews),
    **dict.fromkeys(["runs.csv", "more_runs.csv", "new_runs.csv"], runs),
    **dict.fromkeys(["train.conllu", "dev.conllu", "test.conllu"], conllu),
    **dict.fromkeys(["pairs.tsv", "test.tsv"], pairs),
    **dict.fromkeys(["train.csv", "test.csv"], recordings),
    "book.txt": lines(SENTENCES * 20),
    "captions_train2017.json": coco,
    "jsb-chorales-quarter.json": lines([json.dumps({"train": cadences, "test": cadences})]),
    "photos/": pictures,
    "recording.wav": sound,
    "sales.csv": sales,
    "sentences.txt": lines(SENTENCES),
}


def make_files(arguments):
    """Write, in the working folder, those of a command's files that are not there yet."""
    for name in MAKERS.keys() & arguments:
        if not Path(name).exists():
            MAKERS[name](Path(name))
