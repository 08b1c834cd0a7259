"""The aligned many-to-many network, and the features of words that a tagger feeds it."""

import torch
from torch import Tensor, nn

from recurra.layers import Recurrent
from recurra.models.dropout import Dropout
from recurra.models.stacking import CellFactory, make_cell, stack_cells


class ManyToMany(nn.Module):
    """Maps (time, batch, input_size) features to (time, batch, outputs) logits, for any cell."""

    def __init__(
        self,
        cell: CellFactory,
        input_size: int,
        outputs: int,
        *,
        units: int,
        layers: int,
        bidirectional: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stack, features = stack_cells(
            cell, input_size, units, layers, dropout, bidirectional=bidirectional
        )
        self.dropout = Dropout(dropout)
        self.readout = nn.Linear(features, outputs)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        features, _ = self.stack(self.dropout(x), lengths=lengths)
        return self.readout(self.dropout(features))


class WordEncoder(nn.Module):
    """A word's own vector, beside what two cells make of its letters (Plank et al., 2016).

    One cell reads towards the suffix and the other towards the prefix. Number 0 is the unknown
    word or letter.
    """

    def __init__(
        self,
        cell: CellFactory,
        words: int,
        letters: int,
        *,
        embedding_size: int,
        letter_units: int,
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(words, embedding_size, sparse=True)
        # A rare word's vector hardly moves, so it must start too small to matter.
        nn.init.normal_(self.words.weight, std=0.1)
        self.letters = nn.Embedding(letters, letter_units, padding_idx=0)
        made, width = make_cell(cell, letter_units, letter_units)
        self.to_suffix = Recurrent(made)
        self.to_prefix = Recurrent(make_cell(cell, letter_units, letter_units)[0], reverse=True)
        self.features = embedding_size + 2 * width

    def forward(self, words: Tensor, spellings: Tensor, lengths: Tensor) -> Tensor:
        """(n,) words and their (letters, n) spellings, of `lengths` from 1, to (n, features)."""
        letters = self.letters(spellings)
        suffixes, _ = self.to_suffix(letters, lengths=lengths)
        prefixes, _ = self.to_prefix(letters, lengths=lengths)
        ends = (lengths - 1) * len(words) + torch.arange(len(words))
        suffixes = suffixes.flatten(0, 1).index_select(0, ends.to(words.device))
        return torch.cat([self.words(words), suffixes, prefixes[0]], -1)
