"""How one row's synapses lie in memory: (batch, slots, post), with a slot for each incoming one."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

_LARGEST_LISTED_SHARE = 1 / 4  # of the sources; above it, fetching them costs more than it saves


class Wiring(nn.Module, ABC):
    """`filled`, (slots, post), is true where a slot holds a synapse, or is None if all do."""

    filled: Tensor | None

    def __init__(self, present: Tensor) -> None:
        super().__init__()
        self.units, self.inputs = present.shape

    def masked(self, values: Tensor) -> Tensor:
        return values if self.filled is None else torch.where(self.filled, values, 0)

    @abstractmethod
    def spread(self, activity: Tensor) -> Tensor:
        """Bring (batch, pre) to the synapses. The result broadcasts against them."""

    @abstractmethod
    def outgoing(self, values: Tensor) -> Tensor:
        """At each synapse, the sum over those from the same unit."""

    @abstractmethod
    def pack(self, matrix: Tensor) -> Tensor:
        """From (post, pre) or (1, pre) to what broadcasts against (slots, post)."""

    @abstractmethod
    def unpack(self, values: Tensor) -> Tensor:
        """From (batch, slots, post), with zeros in the empty slots, to (batch, post, pre)."""


class Dense(Wiring):
    """Slot j holds the synapse from unit j."""

    def __init__(self, present: Tensor) -> None:
        super().__init__(present)
        filled = None if present.all() else present.T.contiguous()
        self.register_buffer("filled", filled, persistent=False)

    def spread(self, activity: Tensor) -> Tensor:
        return activity.unsqueeze(2)

    def outgoing(self, values: Tensor) -> Tensor:
        return values.sum(2, keepdim=True)

    def pack(self, matrix: Tensor) -> Tensor:
        return matrix.T

    def unpack(self, values: Tensor) -> Tensor:
        return values.mT


class Listed(Wiring):
    """Only as many slots as the best-connected unit needs."""

    sources: Tensor
    selection: Tensor

    def __init__(self, present: Tensor, dtype: torch.dtype) -> None:
        super().__init__(present)
        slots = max(int(present.sum(1).max()), 1)
        filled, sources = _deal_slots(present, slots)
        places = filled.flatten().nonzero()[:, 0]
        selection = torch.sparse_coo_tensor(
            torch.stack([places, sources.flatten()[places]]),
            torch.ones_like(places, dtype=dtype),
            (slots * self.units, self.inputs),
            check_invariants=True,
        )
        self.register_buffer("filled", filled, persistent=False)
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("selection", selection.coalesce(), persistent=False)

    def spread(self, activity: Tensor) -> Tensor:
        return functional.linear(activity, self._selection()).reshape(-1, *self.sources.shape)

    def outgoing(self, values: Tensor) -> Tensor:
        return self.spread(values.flatten(1) @ self._selection())

    def pack(self, matrix: Tensor) -> Tensor:
        return matrix.T.expand(-1, self.units).gather(0, self.sources)

    def unpack(self, values: Tensor) -> Tensor:
        empty = values.new_zeros(len(values), self.inputs, self.units)
        return empty.scatter_add(1, self.sources.expand_as(values), values).mT

    def _selection(self) -> Tensor:
        # In inference mode, PyTorch cannot transpose a sparse tensor that was made outside it.
        return self.selection.clone() if torch.is_inference_mode_enabled() else self.selection


def wiring_for(present: Tensor, dtype: torch.dtype) -> Wiring:
    """`present[i, j]` is true if j has a synapse onto i."""
    is_sparse = present.sum(1).max() <= _LARGEST_LISTED_SHARE * present.shape[1]
    return Listed(present, dtype) if is_sparse else Dense(present)


def _deal_slots(present: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """Which slots are filled, and from which unit.

    A synapse lies as near as it can to the slot that its source's place in the row suggests, so
    that one slot of neighbouring units reads neighbouring memory.
    """
    counts = present.sum(1, keepdim=True)
    ranks = torch.arange(slots, device=present.device)
    sources = (~present).byte().argsort(stable=True)[:, :slots]
    skipped = (sources * slots // present.shape[1] - ranks).cummax(1).values
    chosen = ranks + skipped.minimum(slots - counts)
    unit, rank = (ranks < counts).nonzero().T
    dealt = sources.new_full((slots, len(present)), -1)
    dealt[chosen[unit, rank], unit] = sources[unit, rank]
    return dealt >= 0, dealt.clamp(min=0)
