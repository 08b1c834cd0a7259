"""The device that a process trains on, and the random generators that go with it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from recurra.errors import RecurraError
from recurra.training.world import ALONE, World


def find_device(name: str, world: World = ALONE) -> torch.device:
    """In a job of several processes, plain "cuda" is the card of the process's local rank."""
    if name == "cuda" and world.group is not None and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise RecurraError(f"Cannot use the device {name!r}: {reason}") from error
    return probe.device


def gradient_group(name: str, world: World) -> Any:
    """NCCL needs a card for each process. Those that name one card may share it, through gloo."""
    if name == "cuda" and distributed.is_nccl_available():
        return distributed.new_group(backend="nccl")
    return world.group


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Makes `device` the current one, and gives the caller's generators back afterwards."""
    states = random_states(device)
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    finally:
        set_random_states(device, states)


def seed_generators(device: torch.device, seed: int, rank: int = 0) -> None:
    """Unlike `torch.manual_seed`, leaves other devices alone. Each rank has its own stream."""
    if rank:
        seed = int(np.random.default_rng([seed, 0, rank]).integers(2**63))
    places = {torch.device("cpu"), device}
    set_random_states(
        device, {each.type: torch.Generator(each).manual_seed(seed).get_state() for each in places}
    )


def random_states(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_random_states(device: torch.device, states: Mapping[str, Tensor]) -> None:
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`. A plain copy to a card would wait for the work queued there."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
