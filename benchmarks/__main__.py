"""Measure Recurra beside its peers on Linux, and print Markdown tables."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import machine, report, runner
from benchmarks.measure import Effort
from benchmarks.suites import SUITES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = [*SUITES, "all"]
    add("suites", nargs="+", choices=names, metavar="SUITE", help=", ".join(names))
    add("--filter", default="", metavar="TEXT", help="keep the cases whose name has all the words")
    add("--threads", type=int, metavar="N", help="cores for every peer (2; untuned: 1, then 2)")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--only", choices=["recurra"], help="leave out the peers")
    add("--rounds", type=int, default=1, metavar="N", help="alternate the peers N times")
    add("--seconds", type=float, default=Effort.seconds, help="time for a case (%(default)s)")
    add("--repeats", type=int, default=Effort.repeats, help="fewest timed calls (%(default)s)")
    arguments = parser.parse_args()
    if not hasattr(os, "sched_getaffinity"):
        parser.error("the benchmarks need Linux, to hold every peer to the same cores")
    if arguments.threads is not None and not 1 <= arguments.threads <= len(machine.cores()):
        parser.error(f"--threads must be from 1 to {len(machine.cores())}")
    if min(arguments.rounds, arguments.repeats) < 1:
        parser.error("--rounds and --repeats must be at least 1")

    suites = (
        [name for name in SUITES if name != "gpu"]
        if "all" in arguments.suites
        else arguments.suites
    )
    tables = [table for suite in suites for table in SUITES[suite]]
    tables = [table.select(arguments.filter, arguments.only) for table in tables]
    arguments.tables = [table for table in tables if table.cases]
    if not arguments.tables:
        parser.error(f"no case matches {arguments.filter!r}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    effort = Effort(arguments.seconds, arguments.repeats)
    host = machine.describe()
    print(report.heading(host), flush=True)
    document = {"machine": host, "effort": asdict(effort), "tables": []}
    failed = False
    for table in arguments.tables:
        usual = sorted({min(count, len(machine.cores())) for count in table.threads})
        for threads in [arguments.threads] if arguments.threads else usual:
            peak = runner.peak(threads) if table.rates else None
            results = runner.run(table, threads, effort, arguments.rounds)
            print(report.markdown(table, results, threads, peak), flush=True)
            failed |= any(len(row) < len(table.columns) for row in results.values())
            document["tables"].append(report.record(table, results, threads, peak))
            if arguments.json:
                arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
