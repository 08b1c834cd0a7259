"""Modules by library, with one function for each kind of work that it takes part in.

Each takes a case and returns its variants: the ways in which a careful user might run it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, get_args

from benchmarks.cases import Case, Organisation, Recall, Rule, Trials

Run = Callable[[], Any]
Variants = dict[str, Run]


def prepare(peer: str, case: Case) -> Variants:
    module = f"{peer}_rules" if case.work in get_args(Rule) else f"{peer}_peer"
    if case.work in get_args(Recall):
        module = f"{peer}_hopfield"
    if case.work in get_args(Organisation):
        module = f"{peer}_sorn"
    if case.work == "reach":
        module = f"{peer}_reach"
    if case.work in get_args(Trials):
        module = f"{peer}_trials"
    return getattr(import_module(f"benchmarks.peers.{module}"), case.work)(case)
