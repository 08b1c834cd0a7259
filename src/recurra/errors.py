"""The errors for faults that the user can mend."""

from pathlib import Path
from typing import Any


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
