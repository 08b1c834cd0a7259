"""All that a run needs to go on exactly, saved now and then in the format of a model."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from recurra.engine.tree import leaves
from recurra.errors import RecurraError
from recurra.saving import pack, unpack, write_model
from recurra.stored import between
from recurra.training.devices import random_states, seed_generators, set_random_states
from recurra.training.objective import AnyObjective
from recurra.training.progress import Progress
from recurra.training.world import World

# Unless told otherwise, checkpoints are this many seconds apart, or this many times what one takes.
LEAST_SECONDS, LEAST_RATIO = 10.0, 100

_COUNT, _POSITIVE = (Annotated[int, between(least, 10**18)] for least in (0, 1))
_SECONDS = Annotated[float, between(0, 10**10)]
FACTS = {
    **dict.fromkeys(("epoch", "items", "processes"), _POSITIVE),
    **dict.fromkeys(("done", "items_at_validation"), _COUNT),
    **dict.fromkeys(("first_loss", "loss"), float),
    **dict.fromkeys(("validation_loss", "best_loss"), float | None),
    "clock": {"updates": _POSITIVE} | dict.fromkeys(("elapsed", "settled", "reserve"), _SECONDS),
    "curve": list[tuple[int, float, _POSITIVE, float, float, float | None]],  # type: ignore[valid-type]
}
"""What a checkpoint says of its run, as a shape for `conform`."""


class Saved(NamedTuple):
    facts: dict[str, Any]
    tensors: dict[str, Tensor]


def within(part: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}/{name}": value for name, value in tensors.items()}


def part_of(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    """What `within` was given."""
    start = f"{part}/"
    return {name.removeprefix(start): x for name, x in tensors.items() if name.startswith(start)}


class Checkpoints:
    """Adds the position in the data, and each process's own state, to what the loop saves.

    `identity` is saved too, to be compared before resuming.
    """

    def __init__(
        self,
        folder: Path,
        identity: dict[str, Any],
        objective: AnyObjective,
        world: World,
        progress: Progress,
        device: torch.device,
        seconds: float | None,
    ) -> None:
        self.folder, self.identity, self.objective = folder, identity, objective
        self.world, self.progress, self.device, self.seconds = world, progress, device, seconds
        self.due = time.monotonic() + (LEAST_SECONDS if seconds is None else seconds)
        self.failing = False

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    def write(self, run: Saved) -> bool:
        """Whether it worked. If not, the last checkpoint stands and training can go on."""
        began, world = time.monotonic(), self.world
        carried = {str(at): each for at, each in enumerate(leaves(self.objective.carried))}
        own = within("random", random_states(self.device)) | within("carried", carried)
        tensors = dict(run.tensors)
        for rank, content in enumerate(world.gather(pack(own))):
            tensors |= within(f"process {rank}", unpack(content))
        facts = self.identity | run.facts | {"done": self.objective.done, "processes": world.size}
        try:
            if world.first:
                write_model(self.folder, facts, tensors, overwrite=True)
            self.failing = False
        except RecurraError as error:
            if not self.failing:
                self.progress.warn(f"No checkpoint was written, but training goes on. {error}")
            self.failing = True
        now = time.monotonic()
        usual = max(LEAST_SECONDS, LEAST_RATIO * (now - began))
        self.due = now + (usual if self.seconds is None else self.seconds)
        return not world.sum([self.failing])[0]

    def restore(self, saved: Saved) -> None:
        self.objective.done = saved.facts["done"]
        if saved.facts["processes"] != self.world.size:
            self.progress.say(
                "The number of processes has changed, so the noise and any carried state are new."
            )
            seed_generators(self.device, saved.facts["clock"]["updates"], self.world.rank)
            return
        own = part_of(saved.tensors, f"process {self.world.rank}")
        if carried := part_of(own, "carried"):
            self.objective.carry([carried[str(at)].to(self.device) for at in range(len(carried))])
        set_random_states(self.device, part_of(own, "random"))
