"""Ctrl-C and SIGTERM, held back until a run is between two updates."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

TERMINATED = 128 + signal.SIGTERM
"""The exit status after SIGTERM."""


@dataclass
class Signals:
    interrupted: bool = False
    terminated: bool = False

    def note(self, number: int, frame: object) -> None:
        if number == signal.SIGTERM:
            self.terminated = True
        elif self.interrupted:
            raise KeyboardInterrupt
        else:
            self.interrupted = True


@contextmanager
def held_signals(*, termination: bool) -> Iterator[Signals]:
    """A second Ctrl-C is not held back, nor is a signal that the program handles or ignores.

    With `termination`, a SIGTERM ends the program on the way out.
    """
    signals = Signals()
    usual: dict[int, signal._HANDLER] = {signal.SIGINT: signal.default_int_handler}
    if termination:
        usual[signal.SIGTERM] = signal.SIG_DFL
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in usual if is_main and signal.getsignal(number) == usual[number]]
    for number in taken:
        signal.signal(number, signals.note)
    try:
        yield signals
    finally:
        for number in taken:
            signal.signal(number, usual[number])
    if signals.terminated:
        raise SystemExit(TERMINATED)
