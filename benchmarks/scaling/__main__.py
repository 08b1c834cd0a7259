"""Time and peak memory of every command and kind of call, at three sizes, as one table. Linux only.

A command runs in a process forked just after `import torch`, so its figures are what it adds to
that, other imports included. A call is timed after a first one on the small input. The kernel cache
is warm.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch

import recurra
from benchmarks import machine, report
from benchmarks.measure import memory_rise
from benchmarks.scaling.calls import CALLS, Call
from benchmarks.scaling.commands import COMMANDS, Command

ROWS = [*COMMANDS, *CALLS]
FRESH = {"import torch": ["-c", "import torch"], "recurra --help": ["-m", "recurra", "--help"]}
HEADER = ["", "usual size", "small, s", "usual, s", "10x, s", "growth"]
HEADER += ["small, MB", "usual, MB", "10x, MB", "growth"]

Clock = Callable[[], float]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def growth(small: float, usual: float, large: float) -> str:
    """The cost over the small input's, at ten times the usual size against the usual size.

    Linear is about 10 and quadratic 100. A rise of under a quarter is lost in the noise.
    """
    noise = small / 4
    if large - small <= noise:
        return "flat"
    ratio = (large - small) / max(usual - small, noise)
    return f"{'' if usual - small > noise else '≥'}{ratio:.0f}x"


def forked(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def warm(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run in a child, and once more if that had to compile a kernel."""
    cache = Path(os.environ["RECURRA_CACHE_DIR"])
    kernels = set(cache.glob("*.kernel"))
    result = forked(function, *arguments)
    return result if kernels == set(cache.glob("*.kernel")) else forked(function, *arguments)


def cost_of(work: Callable[[], object], clock: Clock, rise: Callable[[], int]) -> Cost:
    start = clock()
    work()
    return Cost(clock() - start, max(rise() / 1e6, 1))


def command_arguments(index: int, scratch: Path, size: int) -> list[str]:
    return [*map(str, ROWS[index].arguments(scratch, size))]


def command_cost(arguments: list[str], clock: Clock) -> Cost:
    def work() -> None:
        from recurra.cli import main

        said = StringIO()
        with open(os.devnull, "w") as sink, redirect_stdout(sink), redirect_stderr(said):
            if main(arguments):
                raise RuntimeError(said.getvalue())

    return cost_of(work, clock, memory_rise())


def call_costs(index: int, sizes: list[int], scratch: Path, clock: Clock) -> list[Cost]:
    """Sizes rise, so one peak serves them all, and counts the buffers that are reused."""
    tempfile.tempdir = str(scratch)
    torch.manual_seed(0)
    ROWS[index].prepare(sizes[0])()
    rise = memory_rise()
    return [cost_of(ROWS[index].prepare(size), clock, rise) for size in sizes]


def measure(row: Command | Call, sizes: list[int], scratch: Path, clock: Clock) -> list[Cost]:
    """All work is done in children, so that this process imports nothing more."""
    index = ROWS.index(row)
    if isinstance(row, Call):
        forked(call_costs, index, sizes[:1], scratch, clock)  # most kernels, at little cost
        return warm(call_costs, index, sizes, scratch, clock)
    return [
        warm(command_cost, forked(command_arguments, index, scratch, size), clock) for size in sizes
    ]


def fresh_seconds(arguments: list[str], cpu_time: bool) -> float:
    def clock() -> float:
        return sum(os.times()[2:4]) if cpu_time else time.perf_counter()

    start = clock()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return clock() - start


def cells(row: Command | Call, scale: float, scratch: Path, clock: Clock) -> list[str]:
    name = f"recurra {row.name}" if isinstance(row, Command) else row.name
    usual = round(scale * row.usual) if row.usual else 0
    line = [name, f"{usual:,} {row.unit}" if usual else ""]
    try:
        sizes = [row.small, usual, 10 * usual] if usual else [row.small]
        costs = measure(row, sizes, scratch, clock)
    except Exception:  # the other rows still run
        traceback.print_exc()
        return [*line, "failed"]
    for values, style in zip(zip(*costs, strict=True), ["{:.3f}", "{:,.0f}"], strict=True):
        line += [*map(style.format, values), *([growth(*values)] if usual else [""] * 3)]
    return line


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add(
        "words", nargs="*", metavar="TEXT", help="keep the rows whose name or unit has one of these"
    )
    add("--scale", type=float, default=1, metavar="X", help="multiply the usual sizes")
    add("--cpu-time", action="store_true", help="count CPU seconds, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    def wanted(name: str) -> bool:
        return any(word in name for word in options.words or [""])

    compileall.compile_dir(Path(recurra.__file__).parent, quiet=2)  # as pip does
    print(report.heading(machine.describe() | {"threads": torch.get_num_threads()}), flush=True)
    lines = [HEADER]
    for name in filter(wanted, FRESH):
        seconds = min(fresh_seconds(FRESH[name], options.cpu_time) for _ in range(2))
        lines.append([name, "new process", f"{seconds:.3f}"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("RECURRA_CACHE_DIR", str(Path(scratch, "kernels")))
        for row in ROWS:
            if wanted(f"{row.name} {row.unit}"):
                lines.append(cells(row, options.scale, Path(scratch), clock))
                print(*lines[-1], sep="  ", file=sys.stderr)
    print(report.grid([line + [""] * (len(HEADER) - len(line)) for line in lines]))
    return int(any("failed" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
