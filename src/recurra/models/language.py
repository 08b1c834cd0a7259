"""The network of a language model: embedding, recurrent layers, linear readout."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from recurra.models.dropout import Dropout
from recurra.models.losses import ReadoutLoss
from recurra.models.stacking import CellFactory, stack_cells

# Up to this many weights, one token's readout takes less time than a call to torch does.
SMALL_READOUT = 100_000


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
        self.dropout = Dropout(dropout)
        self.readout = nn.Linear(features, vocabulary_size)
        # This one is compiled with the loss, and so must be PyTorch's.
        self.readout_dropout = nn.Dropout(dropout)
        self.readout_loss = ReadoutLoss(nn.Sequential(self.readout_dropout, self.readout))

    def features(
        self, tokens: Tensor, state: Any = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """The top layer's outputs, for `readout_loss` or for logits at only some places."""
        return self.stack(self.dropout(self.embedding(tokens)), state, lengths=lengths)

    def forward(
        self, tokens: Tensor, state: Any = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        features, state = self.features(tokens, state, lengths)
        return self.readout(self.readout_dropout(features)), state

    def stream(self) -> Callable[[int, Any], tuple[np.ndarray, Any]]:
        """A function from one token and a state to (vocabulary,) logits and the next state."""
        step, table = self.stack.stream(), self.embedding.weight.detach()
        embed = cache(lambda token: table[token : token + 1])
        weight, bias = self.readout.weight.detach(), self.readout.bias.detach()

        def advance(token: int, state: Any) -> tuple[np.ndarray, Any]:
            features, state = step(embed(token), state)
            return functional.linear(features, weight, bias).numpy(force=True)[0], state

        if not weight.is_cpu or weight.numel() > SMALL_READOUT:
            return advance
        matrix, offset = weight.numpy(), bias.numpy()

        def advance_small(token: int, state: Any) -> tuple[np.ndarray, Any]:
            features, state = step(embed(token), state)
            return matrix.dot(features.numpy()[0]) + offset, state

        return advance_small
