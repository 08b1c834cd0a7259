"""A language model whose tokens are sets, such as the notes that sound together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.layers.arguments import valid_steps
from recurra.models.dropout import Dropout
from recurra.models.stacking import CellFactory, stack_cells

BEAM, DRAWS = 256, 1024


class ChordReadout(nn.Module):
    """A distribution over all sets of `keys`, spelt from the lowest key up.

        logits = V relu(W features + U below + b) + c

    `below` marks the keys chosen so far. A softmax over the higher keys and a last choice, "no
    more", gives the next one. Each set has one spelling, so the probabilities of all 2^keys sets
    add up to 1. It is RNN-NADE (Boulanger-Lewandowski, Bengio and Vincent, 2012), with one softmax
    for each key that sounds in place of one sigmoid for each key that there is.
    """

    def __init__(self, features: int, keys: int, hidden_size: int) -> None:
        super().__init__()
        self.keys = keys
        self.past = nn.Linear(features, hidden_size)
        self.below = nn.Linear(keys, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, keys + 1)
        # Only a few of its inputs are ever on, which the usual scale does not allow for.
        nn.init.normal_(self.below.weight, std=0.3)

    def forward(self, features: Tensor, chords: Tensor) -> Tensor:
        """The summed negative log-likelihood of (n, keys) `chords`, given (n, features)."""
        rows, choices = functional.pad(chords, (0, 1), value=1).nonzero(as_tuple=True)
        lower = torch.ones(self.keys + 1, self.keys, device=chords.device).tril(-1)
        below = chords.index_select(0, rows) * lower.index_select(0, choices)
        logits = self._logits(self.past(features).index_select(0, rows), below)
        return functional.cross_entropy(logits, choices, reduction="sum")

    def sample(self, features: Tensor, choose: Callable[[np.ndarray], int]) -> Tensor:
        """A (1, keys) chord for (1, features). `choose` draws from logits."""
        past, chord = self.past(features), features.new_zeros(1, self.keys)
        while (key := choose(self._logits(past, chord)[0].cpu().numpy())) < self.keys:
            chord[0, key] = 1
        return chord

    def likeliest(self, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` chords for (1, features), by beam search, and their probabilities."""
        past, chords = self.past(features), features.new_zeros(1, self.keys)
        scores = features.new_zeros(1)
        best_chords, best_scores = chords[:0], scores[:0]
        while len(chords):
            totals = scores[:, None] + self._logits(past, chords).log_softmax(-1)
            best_scores = torch.cat([best_scores, totals[:, -1]])
            best_scores, order = best_scores.topk(min(count, len(best_scores)))
            best_chords = torch.cat([best_chords, chords])[order]
            # A further key only lowers a score, so one below the last place is out.
            least = best_scores[-1] if len(best_scores) == count else -torch.inf
            longer = totals[:, :-1].flatten()
            scores, places = longer.topk(min(max(BEAM, count), int((longer > least).sum())))
            chords = chords[places // self.keys].scatter(1, places[:, None] % self.keys, 1)
        return best_chords, best_scores.exp()

    def key_probabilities(self, features: Tensor) -> Tensor:
        """How likely each key is to sound, (keys,), for (1, features).

        The exact sum is over all chords. This averages each choice's probabilities along DRAWS
        spellings, drawn with a fixed seed.
        """
        random = torch.Generator(features.device).manual_seed(0)
        past, chords = self.past(features), features.new_zeros(DRAWS, self.keys)
        totals = features.new_zeros(self.keys)
        while len(chords):
            probabilities = self._logits(past, chords).softmax(-1)
            totals += probabilities[:, :-1].sum(0)
            uniform = torch.rand(len(chords), 1, generator=random, device=features.device)
            choices = (probabilities.cumsum(-1) <= uniform).sum(-1, keepdim=True)
            going = choices[:, 0] < self.keys
            chords = chords[going].scatter(1, choices[going], 1)
        return (totals / DRAWS).clamp(max=1)

    def _logits(self, past: Tensor, below: Tensor) -> Tensor:
        places = torch.arange(self.keys + 1, device=below.device, dtype=below.dtype)
        first_free = (below * places[1:]).amax(-1, keepdim=True)
        logits = self.output((past + self.below(below)).relu())
        return logits.masked_fill(places < first_free, -torch.inf)


class ChordNetwork(nn.Module):
    """Recurrent layers of any cell over (time, batch, keys) sets, and a `ChordReadout`."""

    def __init__(
        self,
        cell: CellFactory,
        keys: int,
        *,
        readout_size: int,
        units: int,
        layers: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stack, features = stack_cells(cell, keys, units, layers, dropout)
        self.dropout = Dropout(dropout)
        self.readout = ChordReadout(features, keys, readout_size)

    def features(self, chords: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Read (time, keys) chords: the (1, features) that predict the next one, and the state.

        With no state they open a piece, and may be none at all.
        """
        inputs = functional.pad(chords, (0, 0, 1, 0)) if state is None else chords
        features, state = self.stack(inputs[:, None], state)
        return features[-1], state

    def forward(self, chords: Tensor, lengths: Tensor) -> Tensor:
        """The summed negative log-likelihood of every step. The first follows a silence."""
        inputs = functional.pad(chords[:-1], (0, 0, 0, 0, 1, 0))
        features, _ = self.stack(inputs, lengths=lengths)
        valid = valid_steps(lengths, len(chords), batch_first=False).flatten().nonzero()[:, 0]
        features, chords = (
            each.flatten(0, 1).index_select(0, valid.to(each.device)) for each in (features, chords)
        )
        return self.readout(self.dropout(features), chords)
