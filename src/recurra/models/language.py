"""The network of a language model: embedding, recurrent layers, linear readout."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recurra.models.losses import ReadoutLoss
from recurra.models.stacking import CellFactory, stack_cells


class LanguageNetwork(nn.Module):
    """Maps (time, batch) tokens to the logits of each one's successor, for any cell."""

    def __init__(
        self,
        cell: CellFactory,
        vocabulary_size: int,
        *,
        embedding_size: int,
        units: int,
        layers: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding_size)
        self.stack, features = stack_cells(cell, embedding_size, units, layers, dropout)
        self.dropout = nn.Dropout(dropout)
        self.readout = nn.Linear(features, vocabulary_size)
        self.readout_loss = ReadoutLoss(nn.Sequential(self.dropout, self.readout))

    def features(
        self, tokens: Tensor, state: Any = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """The top layer's outputs, for `readout_loss` or for logits at only some places."""
        return self.stack(self.dropout(self.embedding(tokens)), state, lengths=lengths)

    def forward(
        self, tokens: Tensor, state: Any = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        features, state = self.features(tokens, state, lengths)
        return self.readout(self.dropout(features)), state

    def stream(self) -> Callable[[int, Any], tuple[Tensor, Any]]:
        """A function from one token and a state to (1, vocabulary) logits and the next state."""
        step = self.stack.stream()
        embeddings = self.embedding.weight.detach()
        weight, bias = self.readout.weight.detach().T, self.readout.bias.detach()

        def advance(token: int, state: Any) -> tuple[Tensor, Any]:
            features, state = step(embeddings[token : token + 1], state)
            return torch.addmm(bias, features, weight), state

        return advance
