"""Progress on standard error: one line rewritten on a terminal, a line now and then in a log."""

import shutil
import sys
import time
from contextlib import suppress
from datetime import timedelta

from recurra.training.schedule import Clock


class Progress:
    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self.live = sys.stderr.isatty()
        self.interval = 0.25 if self.live else 10.0
        self.due = time.monotonic() + min(self.interval, 2.0)
        self.width = 0

    def say(self, message: str) -> None:
        """A line that stays."""
        self._write(message, end="\n")
        self.width = 0

    def warn(self, message: str) -> None:
        """A line that stays, and is shown even when quiet."""
        quiet, self.quiet = self.quiet, False
        self.say(f"recurra: warning: {message}")
        self.quiet = quiet

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    def show(
        self, clock: Clock, *, epoch: int, loss: float, validation: float | None, speed: str
    ) -> None:
        self.due = time.monotonic() + self.interval
        scores = f"loss {loss:.3f}"
        if validation is not None:
            scores += f"  validation {validation:.3f}"
        left = timedelta(seconds=round(clock.seconds_left))
        line = f"{min(clock.progress, 1):4.0%}  epoch {epoch}  {scores}  {speed}  {left} left"
        if self.live:
            line = line[: shutil.get_terminal_size().columns - 1]
            self._write(line, end="")
            self.width = len(line)
        else:
            self.say(line)

    def _write(self, line: str, end: str) -> None:
        if not self.quiet:
            start = "\r" if self.width else ""
            with suppress(OSError):  # a closed pipe or a full log must not cost the model
                print(start + line.ljust(self.width), end=end, file=sys.stderr, flush=True)
