"""The tasks by name. Imports no torch, so that the command line can list them at once."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from recurra.errors import RecurraError
from recurra.tasks.options import LanguageOptions, Options

if TYPE_CHECKING:
    from recurra.tasks.model import AnyModel


class Task(NamedTuple):
    summary: str
    options: type[Options]
    model_path: str

    def model_class(self) -> "type[AnyModel]":
        return pkgutil.resolve_name(self.model_path)


TASKS = {
    "lm": Task(
        "a language model, from plain text", LanguageOptions, "recurra.tasks.language:LanguageModel"
    ),
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise RecurraError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    return TASKS[name]
