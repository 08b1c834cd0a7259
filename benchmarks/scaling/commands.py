"""The commands. Each row turns a scratch folder and a size into arguments for `recurra`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.scaling import files

Arguments = Callable[[Path, int], list[object]]


class Command(NamedTuple):
    name: str
    unit: str
    small: int
    usual: int | None  # None if it has no input to grow
    arguments: Arguments


class Data(NamedTuple):
    """Input for a task, and the dimension along which it grows."""

    task: str
    unit: str
    small: int
    usual: int
    write: Callable[[Path, int], Path]
    options: str = ""

    def file(self, scratch: Path, size: int) -> Path:
        folder = scratch / f"{self.task} {size} {self.unit}"
        if folder.exists():
            return next(folder.glob("data.*"))
        folder.mkdir()
        return self.write(folder, size)

    def training(self, scratch: Path, size: int) -> list[object]:
        data = self.file(scratch, size)
        options = f"--epochs 1 --overwrite --quiet {self.options}".split()
        return ["train", self.task, data, "--out", data.parent / "model", *options]

    def model(self, scratch: Path) -> Path:
        """The one trained on the usual size."""
        from recurra.cli import main

        folder = self.file(scratch, self.usual).parent / "model"
        if not folder.exists():
            main([*map(str, self.training(scratch, self.usual))])
        return folder

    def train(self) -> Command:
        return Command(f"train {self.task}", self.unit, self.small, self.usual, self.training)

    def use(self, command: str, usual: int | None = None) -> Command:
        def arguments(scratch: Path, size: int) -> list[object]:
            more = ["--out", scratch / "report.html"] if command == "inspect" else ["--json"]
            return [command, self.model(scratch), self.file(scratch, size), *more]

        name = f"{command} {self.task}"
        return Command(name, self.unit, self.small, usual or self.usual, arguments)


def _by(dimension: str, write: Callable[..., Path], **fixed: int) -> Callable[[Path, int], Path]:
    return lambda folder, size: write(folder, **fixed, **{dimension: size})


_forecast = partial(Data, "forecast", options="--target x0 --horizon 12 --id id")
_regress = partial(Data, "regress", options="--target value --id id")

TEXT = Data("lm", "lines", 40, 310, files.text)
NOTES = Data("lm", "pieces of music", 12, 70, files.notes)
REVIEWS = Data("classify", "texts", 30, 2100, files.reviews)
READINGS = _regress("series", 30, 700, files.readings)
TAGGED = Data("tag", "sentences", 30, 900, files.tagged)
PAIRS = Data("translate", "pairs", 10, 170, files.pairs)
PICTURES = Data("caption", "pictures", 10, 170, files.pictures)
RECORDINGS = Data("transcribe", "recordings", 10, 90, files.recordings)
SERIES = _forecast("rows", 300, 11_000, files.series)
TASKS = [TEXT, NOTES, REVIEWS, READINGS, TAGGED, PAIRS, PICTURES, RECORDINGS, SERIES]
OTHER_DIMENSIONS = [
    Data("classify", "words a text", 4, 370, _by("words", files.reviews)),
    Data("classify", "classes", 2, 50, _by("classes", files.reviews, rows=1500)),
    _regress("columns", 2, 70, _by("columns", files.readings)),
    _forecast("series", 2, 130, _by("count", files.series)),
    _forecast("columns", 2, 30, _by("columns", files.series, rows=1500)),
]


def _generate(scratch: Path, size: int) -> list[object]:
    return ["generate", TEXT.model(scratch), "--length", size, "--seed", 0]


def _export(scratch: Path, _: int) -> list[object]:
    return ["export", REVIEWS.model(scratch), scratch / "model.onnx"]


def _explain(scratch: Path, size: int) -> list[object]:
    return ["explain", files.problem(scratch, size)]


def _demo(_: Path, size: int) -> list[object]:
    return ["demo", "narma", "--seeds", size, "--quiet"]


COMMANDS = [
    *(data.train() for data in TASKS + OTHER_DIMENSIONS),
    *(data.use("predict") for data in TASKS if data not in (PAIRS, PICTURES)),
    *(data.use("predict", 30) for data in (PAIRS, PICTURES)),
    *(data.use("evaluate") for data in (TEXT, REVIEWS)),
    SERIES.use("evaluate", 3700),  # another size has other values, which it has not trained on
    PAIRS.use("evaluate", 30),
    REVIEWS.use("inspect"),
    Command("generate", "characters", 50, 2300, _generate),
    Command("export classify", "", 1, None, _export),
    Command("explain", "steps", 1, 3, _explain),
    Command("demo narma", "seeds", 1, 1, _demo),
]
