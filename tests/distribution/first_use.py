"""What a newcomer does first. Run it with a Python that has Recurra installed, with no extras."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
import wave
from pathlib import Path

import torch

import recurra
from recurra.cli import main

OWN_CELL = """
import torch

class Leaky(torch.nn.Module):
    def __init__(self, inputs, units):
        super().__init__()
        self.units, self.linear = units, torch.nn.Linear(inputs + units, units)

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.units)

    def forward(self, x, h):
        h = 0.5 * h + 0.5 * self.linear(torch.cat([x, h], -1)).tanh()
        return h, h
"""
LINE = "the cat sat on a mat. "
FILES = {
    "own.py": OWN_CELL,
    "text.txt": LINE * 200,
    "pairs.tsv": "one\tun\ntwo\tdeux\n",
    "sounds.csv": "audio,text\nsound.wav,one\n",
    "pictures.csv": "image,label\na.png,one\nb.png,two\n",
    "clips.csv": "video,label\na.mp4,one\nb.mp4,two\n",
    "genes.fasta": ">a one\nACGT\n>b two\nTTGA\n",
    # These are refused before they are read.
    **dict.fromkeys(["a.png", "b.png", "a.mp4", "b.mp4", "table.parquet"], "unread"),
}
NEEDED_EXTRAS = {
    "train lm text.txt --level subword --out other": "subword",
    "train translate pairs.tsv --out other": "translate",
    "train caption pictures.csv --out other": "caption",
    "train transcribe sounds.csv --out other": "audio",
    "train classify pictures.csv --out other": "images",
    "train classify clips.csv --out other": "video",
    "train classify genes.fasta --out other": "dna",
    "train classify table.parquet --out other": "parquet",
    "inspect model text.txt --out report.html --trust-code": "plot",
    "export model model.onnx --trust-code": "onnx",
}


def command(line):
    run = subprocess.run(["recurra", *line.split()], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "warning" not in run.stderr.lower(), run.stderr
    return run.stdout


def train_and_generate():
    options = "--cell own:Leaky --units 32 --layers 1 --bptt 22 --batch-size 4 --epochs 15"
    command(f"train lm text.txt --out model {options}")
    assert LINE in command("generate model --prompt the --length 60 --top-k 1 --trust-code")
    scores = json.loads(command("evaluate model text.txt --json --trust-code"))
    assert scores["bits_per_char"] < 1


def compile_a_cell():
    names = {}
    exec(OWN_CELL, names)
    cell, x = names["Leaky"](3, 5), torch.randn(7, 2, 3)

    def gradients(backend):
        outputs, _ = recurra.Recurrent(cell, backend=backend)(x)
        return torch.autograd.grad(outputs.square().sum(), list(cell.parameters()))

    torch.testing.assert_close(gradients("compiled"), gradients("reference"), rtol=1e-4, atol=1e-4)


def ask_for_extras():
    with wave.open("sound.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    for line, extra in NEEDED_EXTRAS.items():
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            assert main(line.split()) == 1, line
        (message,) = errors.getvalue().splitlines()
        assert message.endswith(f'pip install "recurra[{extra}]"'), (line, message)


if __name__ == "__main__":
    assert Path(recurra.__file__).is_relative_to(sysconfig.get_path("purelib"))
    os.environ["PATH"] = sysconfig.get_path("scripts")
    assert not any(map(shutil.which, ["cc", "gcc", "clang", "ld"]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["RECURRA_CACHE_DIR"] = str(Path(folder, "cache"))
        for name, text in FILES.items():
            Path(name).write_text(text)
        train_and_generate()
        compile_a_cell()
        ask_for_extras()
    print("Recurra works as installed.")
