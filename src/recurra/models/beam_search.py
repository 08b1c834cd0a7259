"""Beam search over a batch, for any decoder."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from recurra.engine import tree

Advance = Callable[[Tensor, Any, Any], tuple[Tensor, Any]]
"""(tokens, state, context) -> (log-probabilities of the next token, next state).

Tokens are (rows, hypotheses) and log-probabilities (rows, hypotheses, vocabulary). The state's
tensors are (rows * hypotheses, ...), and the context's (rows, ...).
"""


@torch.no_grad()
def beam_search(
    advance: Advance,
    state: Any,
    context: Any,
    limits: Tensor,
    *,
    start: int,
    end: int,
    beam: int,
    length_penalty: float = 1.0,
) -> list[list[int]]:
    """For each row, the best tokens found, at most `limits[row]` of them, without start and end.

        score = log P(tokens, end) / (len(tokens) + 1) ** length_penalty

    Each step keeps a row's `beam` likeliest extensions and retires those that end, so a beam of 1
    is greedy search. A row is done once no hypothesis can beat its best finished one. The batch
    shrinks only to powers of two, because a layer takes milliseconds to check each new batch size.
    """
    device = limits.device
    answers: list[list[int]] = [[] for _ in limits]
    rows = torch.arange(len(limits), device=device)
    paths = torch.full((len(rows), 1, 1), start, device=device)
    totals = torch.zeros(len(rows), 1, device=device)
    best = torch.full((len(rows),), -torch.inf, device=device)
    while len(rows):
        _, width, length = paths.shape
        scores, state = advance(paths[..., -1], state, context)
        vocabulary = scores.shape[-1]
        if (full := limits < length).any():
            not_end = torch.arange(vocabulary, device=device) != end
            scores = scores.masked_fill(full[:, None, None] & not_end, -torch.inf)
        extended = (totals[..., None] + scores).flatten(1)
        totals, choices = extended.topk(min(beam, width * vocabulary))
        tokens = choices % vocabulary
        parents = choices // vocabulary + width * torch.arange(len(rows), device=device)[:, None]
        paths = torch.cat([paths.flatten(0, 1)[parents], tokens[..., None]], -1)

        finished, places = (totals.where(tokens == end, -torch.inf) / length**length_penalty).max(1)
        for at in (finished > best).nonzero()[:, 0].tolist():
            answers[rows[at]] = paths[at, places[at], 1:-1].tolist()
        best = best.maximum(finished)

        totals = totals.masked_fill(tokens == end, -torch.inf)
        # Log-probabilities only fall, so a hypothesis does best by growing to the limit for free.
        hopeful = totals.amax(1) / (limits + 1) ** length_penalty > best
        if (size := _next_power_of_two(int(hopeful.sum()))) < len(rows):
            staying = hopeful.argsort(descending=True, stable=True)[:size]
            kept = rows, paths, totals, best, limits, parents, context
            rows, paths, totals, best, limits, parents, context = tree.take_rows(kept, staying)
        state = tree.take_rows(state, parents.flatten())
    return answers


def _next_power_of_two(count: int) -> int:
    return count and 1 << (count - 1).bit_length()
