"""One module a library, with one function for each kind of work that it takes part in.

Each takes a case and returns its variants: the ways in which a careful user might run it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from benchmarks.cases import Case

Run = Callable[[], Any]
Variants = dict[str, Run]


def prepare(peer: str, case: Case) -> Variants:
    return getattr(import_module(f"benchmarks.peers.{peer}_peer"), case.work)(case)
