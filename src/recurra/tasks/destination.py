"""The folder that a run trains into: claiming it, what there is to resume, and the final save."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from recurra.errors import NotSavedError, RecurraError
from recurra.saving import (
    CHECKPOINT,
    check_destination,
    holds_model,
    read_model,
    remove_leftovers,
    remove_model,
)
from recurra.stored import as_damage
from recurra.tasks.model import AnyModel
from recurra.tasks.options import flag
from recurra.training.checkpoints import Saved
from recurra.training.fingerprint import Fingerprint
from recurra.training.objective import AnyObjective

LOCK = "lock"


def identify(model: AnyModel, objective: AnyObjective) -> dict[str, Any]:
    """What makes a run the same run, as JSON."""
    training, validation = objective.contents()
    data = {
        "training": Fingerprint.of(training, model.describe()),
        "validation": Fingerprint.of(validation),
    }
    identity = {"task": model.task, "options": asdict(model.options), "fingerprints": data}
    return json.loads(json.dumps(identity))


def differences(theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    """How the other run differs, in words that follow "it had", or "" if it does not."""
    if theirs.get("task") != ours["task"]:
        return "another task"
    found = [
        f"no {flag(name)}" if other is None else f"{flag(name)} {other}"
        for name, value in ours["options"].items()
        if (other := theirs["options"].get(name)) != value and name != "device"
    ]
    prints = theirs.get("fingerprints") or {}
    changed = [
        part
        for part, each in ours["fingerprints"].items()
        if part not in prints or not Fingerprint(*each).matches(Fingerprint(*prints[part]))
    ]
    # Other training data can change how the same validation data is encoded.
    return ", ".join(found + [f"other {part} data" for part in changed[:1]])


class Destination:
    """Only the first process of a job has one."""

    def __init__(self, out: Path, *, overwrite: bool, resume: bool) -> None:
        self.out, self.overwrite, self.resume = out, overwrite, resume
        self.checkpoint = out / CHECKPOINT
        check_destination(out, overwrite=overwrite or resume)
        self._check_unfinished()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. The lock dies with the process, however that ends."""
        from filelock import FileLock, Timeout

        made = [each for each in self.checkpoint.parents if not each.exists()]
        with ExitStack() as held:
            try:
                self.checkpoint.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(self.checkpoint / LOCK, timeout=0))
                remove_leftovers(self.checkpoint)
            except Timeout:
                raise RecurraError(
                    f"Another run is training in {self.out}. Wait for it, or choose another folder."
                ) from None
            except (OSError, NotImplementedError):
                pass  # with no lock, every write is still atomic
            try:
                self._check_unfinished()
                yield
            finally:
                self._tidy(made)

    def earlier(self, identity: dict[str, Any]) -> Saved | None:
        """With `resume`, this run's checkpoint if it has one, or else its model if it has ended."""
        if not self.resume:
            return None
        checkpoint = self._checkpoint(identity) if holds_model(self.checkpoint) else None
        if not holds_model(self.out):
            return checkpoint
        try:
            model = self._matching(self.out, identity)
        except RecurraError as error:
            if self.overwrite:
                return checkpoint
            raise RecurraError(f"{error} To replace that model, pass --overwrite.") from error
        if checkpoint:
            self.overwrite = True
            return checkpoint
        if model.facts.get("outcome", {}).get("ending", "interrupted") != "interrupted":
            return model
        if not self.overwrite:
            raise RecurraError(
                f"Cannot resume the run in {self.out}: it was interrupted, and its checkpoint is "
                "gone. To start afresh and replace its model, pass --overwrite."
            )
        return None

    def save(self, model: AnyModel) -> None:
        """While this run trained, something else may have taken the folder or filled its disk."""
        try:
            model.save(self.out, overwrite=self.overwrite)
        except RecurraError as cause:
            folder = _save_elsewhere(model, Path(os.path.abspath(self.out)))
            rescue = "" if folder is None else f" This run's model is saved in {folder} instead."
            error = NotSavedError(f"{cause}{rescue}")
            error.model, error.folder = model, folder
            raise error from cause
        if model.outcome.ending != "interrupted":
            remove_model(self.checkpoint)

    def _check_unfinished(self) -> None:
        if holds_model(self.checkpoint) and not (self.overwrite or self.resume):
            raise RecurraError(
                f"{self.out} holds an unfinished run. Pass --resume to continue it, or --overwrite "
                "to start afresh (in Python, resume=True or overwrite=True)."
            )

    def _checkpoint(self, identity: dict[str, Any]) -> Saved:
        try:
            return self._matching(self.checkpoint, identity)
        except RecurraError as error:
            advice = "To start afresh, pass --overwrite instead of --resume."
            raise RecurraError(f"{error} {advice}") from error

    def _matching(self, folder: Path, identity: dict[str, Any]) -> Saved:
        facts, tensors = read_model(folder)
        with as_damage(folder):
            other = differences(facts | facts.get("outcome", {}), identity)
        if other:
            raise RecurraError(f"Cannot resume the run in {self.out}: it had {other}.")
        return Saved(facts, tensors)

    def _tidy(self, made: list[Path]) -> None:
        with suppress(OSError):
            (self.checkpoint / LOCK).unlink(missing_ok=True)
            for folder in self.checkpoint, *made:
                folder.rmdir()


def _save_elsewhere(model: AnyModel, out: Path) -> Path | None:
    name = f"{out.name}-{secrets.token_hex(4)}"
    with suppress(RecurraError):
        model.save(out.parent / name)
        return out.parent / name
    with suppress(RecurraError, OSError):
        model.save(Path(tempfile.gettempdir(), name))
        return Path(tempfile.gettempdir(), name)
    return None
