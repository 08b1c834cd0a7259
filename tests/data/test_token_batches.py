from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recurra.data import batches as layouts
from recurra.data.batches import IGNORED, RunningText, Sentences
from recurra.data.tokens import END, START

small = st.integers(1, 7)
sizes = st.sampled_from([1, 9, 1000])


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), small, small, st.integers(0, 3), st.booleans())
def test_running_text_scores_every_token_once(count, rows, steps, lead, shuffled):
    with patch.multiple(layouts, LEAST_STEPS=1):
        corpus = RunningText(np.arange(1, count + 1, dtype=np.int32), 0, rows, steps, lead, 2)
    batches = list(corpus.batches(np.random.default_rng(0) if shuffled else None))
    assert [batch.continues for batch in batches] == [False] + [True] * (len(corpus) - 1)
    assert all(len(batch.inputs) <= steps for batch in batches)
    inputs = torch.cat([batch.inputs for batch in batches])
    targets = torch.cat([batch.targets for batch in batches])
    scored = targets != IGNORED
    assert sorted(targets[scored].tolist()) == list(range(1, count + 1))
    assert torch.equal(targets[scored], inputs[scored] + 1)
    jumps = (inputs[1:] != (inputs[:-1] + 1) % count).any(1).nonzero() + 1
    assert (jumps % (2 * steps) == 0).all()
    assert shuffled or not len(jumps)
    assert not scored[:lead, 1:].any()


def test_a_training_row_visits_the_whole_of_a_long_text():
    batches = RunningText(np.arange(100_000), 0, 4, 50).batches(np.random.default_rng(0))
    quarters = {int(batch.targets[0, 0]) // 25_000 for batch in batches}
    assert quarters == {0, 1, 2, 3}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(3, 9), max_size=12), min_size=1), small, small, sizes)
def test_each_sentence_comes_once_between_start_and_end(sentences, rows, steps, block):
    tokens = np.array([token for each in sentences for token in [*each, END]], np.uint8)
    with patch.multiple(layouts, POOL_BLOCKS=2, BLOCK_TOKENS=block):
        corpus = Sentences(tokens, rows, steps)
    batches = list(corpus.batches(np.random.default_rng(0)))
    assert len(batches) == len(corpus)
    seen = []
    for batch in batches:
        assert len(batch.inputs) <= steps
        if not batch.continues:
            current = [([], []) for _ in batch.lengths]
            seen += current
        for row, length in enumerate(batch.lengths):
            current[row][0].extend(batch.inputs[:length, row].tolist())
            current[row][1].extend(batch.targets[:length, row].tolist())
            assert (batch.targets[length:, row] == IGNORED).all()
    assert sorted(seen) == sorted(([START, *each], [*each, END]) for each in sentences)


@pytest.mark.parametrize("skip", [1, 7, 1000])
def test_skipped_batches_are_not_built(skip):
    tokens = np.append(np.random.default_rng(0).integers(END, 9, 300), END)
    with patch.multiple(layouts, POOL_BLOCKS=2, BLOCK_TOKENS=20, LEAST_STEPS=1):
        corpora = RunningText(tokens, START, 3, 4), Sentences(tokens, 3, 4)
    for corpus in corpora:
        whole = list(corpus.batches(np.random.default_rng(1)))
        with patch.object(layouts, "Batch", wraps=layouts.Batch) as built:
            rest = list(corpus.batches(np.random.default_rng(1), skip))
        torch.testing.assert_close(rest, whole[skip:])
        assert built.call_count == len(rest)
