"""Starts the peers' processes, one at a time: runtimes that share a process fight for cores."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine
from benchmarks.cases import Case
from benchmarks.measure import Effort, Measurement
from benchmarks.tables import Column, Table

# A measurement for each round. A column that failed in any round is missing from its row.
Results = dict[Case, dict[Column, list[Measurement]]]


def run(table: Table, threads: int, effort: Effort, rounds: int) -> Results:
    results: Results = {case: {column: [] for column in table.columns} for case in table.cases}
    # Memory and first calls depend on what the process did before, so each gets a new one.
    groups = [table.cases] if table.quantity == "time" else [[case] for case in table.cases]
    for cases in groups * rounds:
        with TemporaryDirectory() as folder:
            # The first column finds this cache empty and leaves it filled for the second.
            settings = {"RECURRA_CACHE_DIR": folder} if table.quantity == "first call" else {}
            for column in table.columns:
                print(f"{table.title}: {column.title}", file=sys.stderr)
                job = _job(table, column, cases, effort)
                settings["JAX_PLATFORMS"] = cases[0].device
                for line in _launch("worker", threads, job, settings).splitlines():
                    index, *fields = json.loads(line)
                    results[cases[index]][column].append(Measurement(*fields))
    return {
        case: {column: found for column, found in row.items() if len(found) == rounds}
        for case, row in results.items()
    }


@cache
def peak(threads: int) -> float:
    """The most float32 operations a second that these cores can do."""
    return float(_launch("peak", threads, "", {}))


def _job(table: Table, column: Column, cases: list[Case], effort: Effort) -> str:
    fields = [asdict(replace(case, **dict(column.changes))) for case in cases]
    return json.dumps(
        {"peer": column.peer, "quantity": table.quantity, "effort": asdict(effort), "cases": fields}
    )


def _launch(module: str, threads: int, job: str, settings: dict[str, str]) -> str:
    pools = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    process = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{module}"],
        input=job,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parent.parent,
        env=os.environ | pools | settings,
        # JAX has no setting for its threads; affinity is the one limit that all peers obey.
        preexec_fn=lambda: os.sched_setaffinity(0, machine.cores()[:threads]),
    )
    if process.returncode:
        print(f"benchmarks.{module} ended with status {process.returncode}", file=sys.stderr)
    return process.stdout
