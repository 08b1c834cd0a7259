"""How each quantity is measured: the same way for every peer, inside the peer's own process."""

import ctypes
import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from benchmarks.cases import Case
from benchmarks.peers import Run, prepare
from benchmarks.tables import Quantity


@dataclass(frozen=True)
class Effort:
    seconds: float = 0.4
    repeats: int = 5


class Measurement(NamedTuple):
    value: float  # seconds or bytes
    variant: str = ""


def median_seconds(run: Run, effort: Effort) -> float:
    times: list[float] = []
    deadline = perf_counter() + effort.seconds
    while len(times) < effort.repeats or perf_counter() < deadline:
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return median(times)


def steady_time(peer: str, case: Case, effort: Effort) -> Measurement:
    """A short trial warms each variant up; the fastest is then timed afresh."""
    variants = prepare(peer, case)

    def trial(name: str) -> float:
        variants[name]()  # compiles
        return median_seconds(variants[name], Effort(effort.seconds / 5, min(effort.repeats, 2)))

    best = min(variants, key=trial)
    run = variants[best]
    variants.clear()  # the losers may own threads
    gc.collect()
    return Measurement(median_seconds(run, effort), best)


def peak_memory(peer: str, case: Case, _: Effort) -> Measurement:
    """The rise in resident memory over two calls, with code loaded and the inputs in place."""
    (warm_up,) = prepare(peer, replace(case, shape=case.shape._replace(steps=10))).values()
    warm_up()
    (run,) = prepare(peer, case).values()
    rise = memory_rise()
    run()
    run()
    return Measurement(rise())


def memory_rise() -> Callable[[], int]:
    """A function that tells how many bytes the peak of resident memory has risen by since now."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    start = _high_water_mark()
    return lambda: _high_water_mark() - start


def _high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def first_call(peer: str, case: Case, _: Effort) -> Measurement:
    """Everything after `import torch`: other imports, building the layer and one call."""
    import_module("torch")
    start = perf_counter()
    (run,) = prepare(peer, case).values()
    run()
    return Measurement(perf_counter() - start)


MEASURES: dict[Quantity, Callable[[str, Case, Effort], Measurement]] = {
    "time": steady_time,
    "memory": peak_memory,
    "first call": first_call,
}
