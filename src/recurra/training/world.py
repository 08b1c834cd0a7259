"""The processes that train together, and how they agree. Only numbers and bytes pass between them.

Each method of `World` must be called by every process, in the same order.
"""

import atexit
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed, nn

from recurra.errors import EchoedError, RecurraError
from recurra.saving import pack, unpack

LAUNCHER_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


class World:
    """Without a `group`, one process alone."""

    def __init__(self, group: Any = None) -> None:
        self.group = group
        """Of gloo, so that agreeing never waits for an accelerator."""
        self.rank: int = 0 if group is None else group.rank()
        self.size: int = 1 if group is None else group.size()
        self.first = self.rank == 0
        """Whether this is the process that writes and speaks."""
        self.share = slice(self.rank, None, self.size)
        """This process's rows of a batch. Dealing them out keeps the lengths even and in order."""

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.group is None:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device="cpu")
        distributed.all_reduce(totals, group=self.group)
        return totals.tolist()

    def broadcast(self, content: bytes, source: int = 0) -> bytes:
        """The `content` that the process `source` gave."""
        (length,) = map(int, self.sum([len(content) * (self.rank == source)]))
        if self.group is None or not length:
            return content[:length]
        buffer = bytearray(content if self.rank == source else length)
        distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source, self.group)
        return bytes(buffer)

    def gather(self, content: bytes) -> list[bytes]:
        return [self.broadcast(content, source) for source in range(self.size)]

    def align(self, network: nn.Module) -> None:
        """Give every process the first one's weights and buffers."""
        if self.size > 1:
            content = self.broadcast(pack(network.state_dict()) if self.first else b"")
            if not self.first:
                network.load_state_dict(unpack(content))

    @contextmanager
    def together(self) -> Iterator[None]:
        """If one process fails in here, all do, and the first reports why."""
        try:
            yield
        except (RecurraError, OSError) as error:
            self._hear(str(error) or type(error).__name__)
            raise
        self._hear("")

    def _hear(self, complaint: str) -> None:
        if not self.sum([bool(complaint)])[0]:
            return
        complaints = self.gather(complaint.encode(errors="replace"))
        rank = next(rank for rank, each in enumerate(complaints) if each)
        if not self.first:
            raise EchoedError(complaints[rank].decode())
        if not complaint:
            raise RecurraError(f"Process {rank}: {complaints[rank].decode()}")


ALONE = World()


@contextmanager
def joined() -> Iterator[World]:
    """The caller's process group, or else that of torchrun's variables, or else no other."""
    if not distributed.is_available() or not (
        distributed.is_initialized() or os.environ.keys() >= LAUNCHER_VARIABLES
    ):
        yield ALONE
        return
    try:
        if not distributed.is_initialized():
            store, rank, size = next(distributed.rendezvous("env://"))  # type: ignore[attr-defined]
            store = fresh_part(store, rank, size)
            distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
            atexit.register(_leave)
        is_gloo = distributed.get_backend() == "gloo"
        yield World(distributed.group.WORLD if is_gloo else distributed.new_group(backend="gloo"))
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        reason = str(error).splitlines()[0].rpartition("] ")[2].split(". ")[0]
        raise RecurraError(f"Lost contact with the other processes: {reason}") from error


def fresh_part(store: Any, rank: int, size: int) -> Any:
    """A part of `store` that no earlier attempt has used.

    torchrun keeps its store when it restarts a job, with the addresses of the dead in it, and its
    count of restarts can differ between machines. So the first process names the attempt, and
    tells each that takes a ticket.
    """
    if rank:
        name = store.get(f"recurra/answer {store.add('recurra/tickets', 1)}").decode()
        store.add(f"{name}/arrived", 1)
    else:
        name = f"recurra/{secrets.token_hex(8)}"
        _announce(name, store, size - 1)
    return distributed.PrefixStore(name, store)  # type: ignore[attr-defined]


def _announce(name: str, store: Any, listeners: int) -> None:
    answered, deadline = 0, time.monotonic() + store.timeout.total_seconds()
    while store.add(f"{name}/arrived", 0) < listeners:
        if time.monotonic() > deadline:
            raise distributed.DistStoreError("not all of them have started")
        if answered < store.add("recurra/tickets", 0):
            answered += 1
            store.set(f"recurra/answer {answered}", name)
        else:
            time.sleep(0.01)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
