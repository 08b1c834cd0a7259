"""The command line: arguments in, results out. Torch is imported only once there is work."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from recurra.cli.arguments import build_parser
from recurra.cli.commands import INTERRUPTED
from recurra.errors import RecurraError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = arguments.pop("command")(**arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except (RecurraError, OSError) as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        return _fail("Out of memory. Try a smaller --batch-size, --bptt or --units.")


def _fail(message: str, status: int = 1) -> int:
    print(f"recurra: {message}", file=sys.stderr)
    return status


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    print(f"recurra: warning: {message}", file=sys.stderr)
