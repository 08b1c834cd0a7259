"""Training a model of any task, from its options to its saved folder."""

import json
import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from recurra.errors import RecurraError
from recurra.models.stacking import CellFactory, find_cell, name_cell
from recurra.saving import CHECKPOINT, pack, unpack
from recurra.stored import as_damage, conform
from recurra.tasks.destination import Destination, differences, identify
from recurra.tasks.model import AnyModel
from recurra.tasks.options import NOT_NEGATIVE, Options, enough_epochs
from recurra.tasks.registry import find_task
from recurra.training.checkpoints import Checkpoints, Saved
from recurra.training.devices import find_device, gradient_group, seed_generators, working_on
from recurra.training.gradients import SummedGradients
from recurra.training.loop import Job, Outcome, fit
from recurra.training.objective import AnyObjective, Objective
from recurra.training.progress import Progress
from recurra.training.schedule import Recipe
from recurra.training.signals import held_signals
from recurra.training.teaching import teaching
from recurra.training.world import World, joined

# The learning rate rises over the first share of a run, holds, and falls over the last.
WARM_UP = 0.02
COOL_DOWN = 0.8
ADAM_BETAS = 0.9, 0.99

# Where a task sets no epochs: this many, or more if small data needs them.
EPOCHS = 10
LEAST_UPDATES = 300
# Under --minutes, a trial run takes this share of them, up to these seconds.
TRIAL_TIME, TRIAL_SECONDS = 0.25, 15.0


def train(
    task: str,
    data: Any,
    *,
    valid: Any = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    checkpoint_seconds: float | None = None,
    quiet: bool = False,
    **options: Any,
) -> Any:
    """Train a model of `task` on `data`, save it in the folder `out` if given, and return it.

    The options are those of `recurra train TASK --help`, with underscores; `cell` may also be a
    class. Ctrl-C ends training early and still returns the best model: see `model.outcome`.
    With `out` the run keeps a checkpoint there, which `resume` goes on from if there is one.
    Under torchrun or in a process group, every process must make this same call.
    """
    with ExitStack() as held:
        world = held.enter_context(joined())
        progress = Progress(quiet=quiet or not world.first)
        with world.together():
            settings, cell = _settle(task, data, options)
            _check_checkpointing(out, resume, checkpoint_seconds)
            device, destination = find_device(settings.device, world), None
            if out is not None and world.first:
                destination = Destination(Path(out), overwrite=overwrite, resume=resume)
            held.enter_context(working_on(device))
            held.enter_context(torch.enable_grad())
            seed_generators(device, settings.seed)
            kind = find_task(task).model_class(settings)
            model, objective = kind.prepare(data, valid, settings, cell)
            model.network.to(device)
            identity = identify(model, objective) if out is not None or world.size > 1 else {}
        _require_one_run(identity | {"saves": out is not None}, world)
        with world.together():
            if destination:
                held.enter_context(destination.claimed())
            earlier = destination.earlier(identity) if destination else None
        earlier = _from_first(earlier, world)
        if earlier and "outcome" in earlier.facts:
            with as_damage(Path(out or "")):
                model.network.eval().load_state_dict(earlier.tensors)
                conform(earlier.facts["outcome"], Outcome, "outcome")
                model.outcome = Outcome(**earlier.facts["outcome"])
            progress.say(f"The run in {out} has already ended. {_closing(model.outcome)}")
            return model

        with world.together():
            spent = _rehearse(model)
        job = Job(world, resumed=earlier)
        if out is not None:
            folder = Path(out, CHECKPOINT)
            checkpoints = Checkpoints(
                folder, identity, objective, world, progress, device, checkpoint_seconds
            )
            job = replace(job, checkpoints=checkpoints)
        job = replace(job, signals=held.enter_context(held_signals(termination=out is not None)))
        outcome = _fit(model, objective, progress, job, world.sum([spent])[0] / world.size)
        model.conclude()
        world.align(model.network)
        model.outcome = replace(outcome, fingerprints=identity.get("fingerprints"))
        with world.together():
            if destination:
                destination.save(model)
        progress.say(_closing(model.outcome) + ("" if out is None else f" Saved in {out}."))
    return model


def _settle(task: str, data: Any, options: dict[str, Any]) -> tuple[Options, CellFactory]:
    """The checked options, as far as they are known before the data is read, and the cell."""
    entry = find_task(task)
    cell = options.get("cell")
    if isinstance(cell, str | type):
        options["cell"] = name_cell(cell)
    elif cell is not None:
        raise RecurraError(
            f"cell must be a name, a module:Class or a class, not a {type(cell).__name__}. "
            "To fix a cell's options, write a subclass."
        )
    for name, value in entry.implied_options(data).items():
        if options.get(name) is None:
            options[name] = value
    settings = entry.options.resolve(options)
    if entry.needs_bptt and settings.rule != "bptt":
        raise RecurraError(
            f"--rule {settings.rule} learns online, and cannot train {task}, whose loss must go "
            "back from a decoder through an encoder. Use bptt."
        )
    return settings, cell if isinstance(cell, type) else find_cell(settings.cell, trust_code=True)


def _check_checkpointing(out: object, resume: bool, seconds: float | None) -> None:
    if seconds is not None:
        NOT_NEGATIVE.convert("checkpoint_seconds", seconds)
    if out is None and (resume or seconds is not None):
        raise RecurraError("Checkpoints are kept in the model's folder, so give `out` too.")


def _require_one_run(identity: dict[str, Any], world: World) -> None:
    if world.size > 1:
        first = json.loads(world.broadcast(json.dumps(identity).encode()))
        with world.together():
            other = "another --out" if first["saves"] != identity["saves"] else ""
            if other := other or differences(first, identity):
                raise RecurraError(
                    f"All processes need the same data and options, but the first has {other}."
                )


def _from_first(saved: Saved | None, world: World) -> Saved | None:
    """So that the other machines need not see the folder."""
    if world.size == 1:
        return saved
    facts = json.loads(world.broadcast(json.dumps(saved and saved.facts).encode()))
    return facts and Saved(facts, unpack(world.broadcast(pack(saved.tensors) if saved else b"")))


def _rehearse(model: AnyModel) -> float:
    """Returns the seconds that it trained. The run itself draws the numbers that it would have."""
    device, minutes, spent = model.device, model.options.minutes, 0.0

    def fit_trial(trial: AnyModel, objective: AnyObjective) -> None:
        nonlocal spent
        recipe = _recipe(trial.options, objective)
        if minutes is not None:
            recipe = replace(recipe, seconds=min(TRIAL_TIME * 60 * minutes, TRIAL_SECONDS))
        with teaching(trial.network.to(device), trial.options.rule, streams=False):
            outcome = fit(trial.network, objective, recipe, Progress(quiet=True))
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        spent += outcome.seconds

    # If a trial fails, so will the run, unless the trial's examples were too few.
    with working_on(device), suppress(RecurraError):
        model.rehearse(fit_trial)
    return spent


def _fit(
    model: AnyModel, objective: AnyObjective, progress: Progress, job: Job, spent: float
) -> Outcome:
    world, network, options = job.world, model.network, model.options
    if roles := _roles(model):
        progress.say(roles)
    progress.say(_opening(model, objective))
    if world.group is not None:
        progress.say(f"Processes: {world.size}, which share batches of {options.batch_size}.")
        objective.share = world.share
        world.align(network)
        if not world.first:
            seed_generators(model.device, options.seed, world.rank)
        group = gradient_group(options.device, world)
        job = replace(job, gradients=SummedGradients(network, world, group))
    with teaching(network, options.rule, streams=options.streams):
        return fit(network, objective, _recipe(options, objective, spent), progress, job)


def _recipe(options: Options, objective: Objective, spent: float = 0) -> Recipe:
    enough = enough_epochs(EPOCHS, LEAST_UPDATES, objective.updates_per_epoch)
    return Recipe(
        seconds=None if options.minutes is None else max(0, 60 * options.minutes - spent),
        updates=(options.epochs or enough) * objective.updates_per_epoch,
        learning_rate=options.learning_rate,
        warm_up=WARM_UP,
        cool_down=COOL_DOWN,
        optimizer=options.optimizer,
        betas=ADAM_BETAS,
        weight_decay=options.weight_decay,
        clip=options.clip,
        seed=options.seed,
    )


def _roles(model: AnyModel) -> str:
    """Columns may have been found by their names or kinds, so the user should see which."""
    parts = []
    for role, columns in model.columns().items():
        if names := [repr(name) for name in columns if name is not None]:
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            parts.append(f"{role}: {', '.join(names[:8])}{more}.")
    return " ".join(parts)


def _opening(model: AnyModel, objective: Objective) -> str:
    parameters = sum(each.numel() for each in model.network.parameters())
    return (
        f"Training {model.options.layers} x {model.options.units} {model.options.cell} "
        f"({parameters:,} parameters) on {objective.items_per_epoch:,} {objective.unit}, "
        f"with {objective.validation_items:,} for validation."
    )


def _closing(outcome: Outcome) -> str:
    line = f"Training {outcome.ending} after {outcome.epochs:.1f} epochs, {outcome.seconds:.0f} s."
    if outcome.validation_loss is not None:
        line += f" Kept the best model, of validation loss {outcome.validation_loss:.3f}."
    if outcome.ending == "diverged":
        line += " Try a lower --learning-rate."
    return line
