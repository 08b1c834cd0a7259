"""A recurrent decoder that writes tokens while it attends to an encoder's memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.layers import Recurrent
from recurra.models.beam_search import beam_search
from recurra.models.losses import ReadoutLoss
from recurra.models.residual import Branch
from recurra.models.stacking import CellFactory

HEADS = 4


class Memory(NamedTuple):
    """What an encoder hands to the decoder."""

    values: Tensor
    """(batch, places, width)"""
    present: Tensor
    """(batch, places), false at padding. Each row has at least one place."""

    def mean(self) -> Tensor:
        weights = self.present[..., None]
        return self.values.where(weights, 0).sum(1) / weights.sum(1)

    def attend(self, queries: Tensor) -> Tensor:
        """For (batch, n, width) queries, as many weighted means. Each head has its own features."""
        queries, values = (
            each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (queries, self.values)
        )
        mask = self.present[:, None, None]
        found = functional.scaled_dot_product_attention(queries, values, values, mask)
        return found.transpose(1, 2).flatten(2)


class Embedding(nn.Embedding):
    """Outputs of unit size from small weights, which can also serve as a readout's."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.embedding_dim**0.5


class AttentionDecoder(nn.Module):
    """Predicts each token from those before it and from a `Memory`, with any cell.

        x = embedding(token) + mean(memory)
        x = x + branch(x);  x = x + attend(query(x), memory)      in each layer
        logits = embeddings . norm(x + feed_forward(x)) + b

    Attention follows a layer's recurrence (Luong et al., 2015), and is not fed back into it. In
    training, it is therefore one product for all steps, and the cell is compiled once for memories
    of any length. The next layer's recurrence remembers what was attended to.

    `width` is that of the embeddings and the memory, and a multiple of 4.
    """

    def __init__(
        self,
        cell: CellFactory,
        vocabulary_size: int,
        *,
        width: int,
        units: int,
        layers: int,
        dropout: float = 0.0,
        smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        if width % HEADS:
            raise ValueError(f"width must be a multiple of {HEADS}, got {width}")
        self.layers: Any = nn.ModuleList(
            Recurrent(_Asking(cell, width, units, dropout)) for _ in range(layers)
        )
        self.readout = _TiedReadout(vocabulary_size, width, dropout)
        self.readout_loss = ReadoutLoss(self.readout, smoothing)

    def forward(self, memory: Memory, tokens: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The (time, batch, vocabulary) logits of the successors of (time, batch) tokens."""
        return self.readout(self.features(memory, tokens, lengths)[0])

    def loss(self, memory: Memory, tokens: Tensor, lengths: Tensor) -> Tensor:
        """The summed cross-entropy of all but the first of each row's `lengths` tokens."""
        features, _ = self.features(memory, tokens[:-1], lengths - 1)
        return self.readout_loss(features, tokens[1:], lengths - 1).sum()

    @torch.no_grad()
    def search(
        self,
        memory: Memory,
        limits: Tensor,
        *,
        start: int,
        end: int,
        beam: int,
        banned: Sequence[int] = (),
    ) -> list[list[int]]:
        """Each row's likeliest tokens, as in `beam_search`, with no `start` or `banned` one."""

        def advance(tokens: Tensor, states: Any, context: Any) -> tuple[Tensor, Any]:
            memory, mean = context
            x, following = self.readout.embedding(tokens) + mean[:, None], []
            for layer, state in zip(self.layers, states, strict=True):
                (x, queries), state = layer.step(x.flatten(0, 1), state)
                # A row's hypotheses are its queries, so they share one copy of its memory.
                shape = *tokens.shape, -1
                x = x.view(shape) + memory.attend(queries.view(shape))
                following.append(state)
            logits = self.readout(x)
            logits[..., [start, *banned]] = -torch.inf
            return logits.log_softmax(-1), following

        states, context = [None] * len(self.layers), (memory, memory.mean())
        limits = limits.to(memory.values.device)
        return beam_search(advance, states, context, limits, start=start, end=end, beam=beam)

    def features(
        self, memory: Memory, tokens: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, list[Any]]:
        """What the readout takes, (time, batch, width), and each layer's last state."""
        x, states = self.readout.embedding(tokens) + memory.mean(), []
        for layer in self.layers:
            (x, queries), state = layer(x, lengths=lengths)
            x = x + memory.attend(queries.transpose(0, 1)).transpose(0, 1)
            states.append(state)
        return x, states


class _Asking(nn.Module):
    """A residual block, as a cell that also outputs its query."""

    def __init__(self, cell: CellFactory, width: int, units: int, dropout: float) -> None:
        super().__init__()
        self.branch = Branch(cell, width, units, dropout)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def initial_state(self, batch_size: int) -> Any:
        return self.branch.initial_state(batch_size)

    def forward(self, x: Tensor, state: Any) -> tuple[tuple[Tensor, Tensor], Any]:
        change, state = self.branch(x, state)
        x = x + change
        return (x, self.query(x)), state


class _TiedReadout(nn.Module):
    """Scores each token by its own embedding (Press and Wolf, 2017)."""

    def __init__(self, vocabulary_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary_size, width)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        # At full gain, an untrained network would confidently repeat its input.
        nn.init.constant_(self.norm.weight, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(self.norm(x + self.feed_forward(x)))
        return functional.linear(x, self.embedding.weight, self.bias)
