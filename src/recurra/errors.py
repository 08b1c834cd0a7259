"""The errors for faults that the user can mend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal


class RecurraError(ValueError):
    """Bad data, options or saved model. The command line prints the message and nothing else."""


class EchoedError(RecurraError):
    """A failure of a job of several processes, which its first process reports."""


class NotSavedError(RecurraError):
    """Training ended, but its folder could not take the model."""

    model: Any
    """The trained model."""
    folder: Path | None = None
    """Where it was saved instead, if anywhere could take it."""


@contextmanager
def file_errors(verb: Literal["read", "write"], path: str | os.PathLike[str]) -> Iterator[None]:
    """Report what the system refuses as a fault of that file."""
    try:
        yield
    except OSError as error:
        raise RecurraError(f"Cannot {verb} {path}: {error.strerror}.") from error
