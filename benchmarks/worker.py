"""One peer's process: reads a job on standard input and writes a line for each case."""

import json
import sys
import traceback
from contextlib import redirect_stdout

from benchmarks.cases import Case, Shape
from benchmarks.measure import MEASURES, Effort


def main() -> None:
    job = json.load(sys.stdin)
    measure, effort = MEASURES[job["quantity"]], Effort(**job["effort"])
    for index, fields in enumerate(job["cases"]):
        case = Case(**fields | {"shape": Shape(*fields["shape"])})
        try:
            with redirect_stdout(sys.stderr):
                measurement = measure(job["peer"], case, effort)
        except Exception:  # the table marks this case as failed, and the others still run
            print(f"{job['peer']} failed at {case.name}", file=sys.stderr)
            traceback.print_exc()
        else:
            print(json.dumps([index, *measurement]), flush=True)


if __name__ == "__main__":
    main()
