"""The default language model in one process and in two, on the same batches.

    python benchmarks/processes.py [--characters 400000] [--rounds 1]

The text is random, which does not change the speed. Other options go to `recurra train lm`.
"""

import argparse
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAUNCH = "--local-addr 127.0.0.1 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
# Processes, and threads in each. The first is what the others are compared with.
LAYOUTS = [(1, 1), (2, 1), (1, 2)]
HEADER = """\
| Processes | Threads each | Tokens/s | Speed-up | Whole run, s | Validation loss |
|---|---|---|---|---|---|"""


def run(text, processes, threads, options):
    """Tokens a second after the first tenth of the run, its whole time, and its loss."""
    launcher = f"-m torch.distributed.run {LAUNCH} --nproc-per-node {processes}".split()
    python = [sys.executable, *(launcher if processes > 1 else [])]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        train = ["-m", "recurra", "train", "lm", text, "--out", folder, "--epochs", "1", "--quiet"]
        began = time.monotonic()
        subprocess.run([*python, *train, *options], check=True, env=environment)
        whole = time.monotonic() - began
        outcome = json.loads(Path(folder, "recurra.json").read_bytes())["model"]["outcome"]
    curve = outcome["curve"]
    (from_epoch, start, *_), (to_epoch, end, *_) = curve[len(curve) // 10], curve[-1]
    tokens = (to_epoch - from_epoch) * outcome["items"] / outcome["epochs"]
    return tokens / (end - start), whole, outcome["validation_loss"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--characters", type=int, default=400_000)
    parser.add_argument("--rounds", type=int, default=1, help="alternate, and take the medians")
    arguments, options = parser.parse_known_args()
    letters = random.Random(0).choices(string.ascii_letters + " \n", k=arguments.characters)
    with tempfile.TemporaryDirectory() as scratch:
        (text := Path(scratch, "text.txt")).write_text("".join(letters))
        rounds = [
            [run(text, *layout, options) for layout in LAYOUTS] for _ in range(arguments.rounds)
        ]
    medians = [sorted(runs)[len(runs) // 2] for runs in zip(*rounds, strict=True)]
    print(HEADER)
    for (processes, threads), (speed, whole, loss) in zip(LAYOUTS, medians, strict=True):
        figures = f"{speed:,.0f} | {speed / medians[0][0]:.2f}x | {whole:.0f} | {loss:.4f}"
        print(f"| {processes} | {threads} | {figures} |")


if __name__ == "__main__":
    main()
