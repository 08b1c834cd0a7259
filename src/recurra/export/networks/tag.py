"""Words and their letters in, the probabilities of their tags out."""

from typing import Any

import numpy as np

from recurra.export import drafts
from recurra.export.builder import Graph, join_features
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.padding import Padding
from recurra.export.rows import rowwise
from recurra.tasks.tag import WORD_END


def draft(model: Any, network: Any) -> list[Draft]:
    graph, lexicon, encoder, labeller = Graph(), model.lexicon, network.encoder, network.labeller
    words = graph.input("words", np.int64, "time", "batch")
    letters = graph.input("letters", np.int64, "time", "batch", "letters")
    counts = graph.input("letter_counts", np.int64, "time", "batch")
    padding = Padding(words, graph.input("lengths", np.int64, "batch"))

    spellings = letters.op("Flatten", axis=2).permute(1, 0)
    ends = Padding(spellings, padding.clear(counts).reshape(-1))
    spelt = rowwise(encoder.letters, ends.clear(spellings))
    suffixes = ends.last(run_layer(encoder.to_suffix, spelt, None, ends)[0])
    prefixes = run_layer(encoder.to_prefix, spelt, None, ends)[0].take(0)
    affixes = join_features([suffixes, prefixes]).unflatten(words.sizes(0, 2))
    x = join_features([rowwise(encoder.words, padding.clear(words)), affixes])
    features, _ = run_layer(labeller.stack, x, None, padding)
    probabilities = rowwise(labeller.readout, features).op("Softmax")
    graph.output("probabilities", probabilities, "time", "batch", len(lexicon.tags))

    def draw(random: Random, steps: int, batch_size: int) -> Case:
        shape = steps, batch_size
        words = drafts.draw_integers(random, len(lexicon.words) + 1, *shape)
        letters = drafts.draw_integers(random, len(lexicon.letters) + 1, *shape, steps + 1)
        counts = 1 + drafts.draw_integers(random, steps + 1, *shape)
        lengths = drafts.draw_lengths(random, *shape)
        x = encoder(words.flatten(), letters.flatten(0, 1).T, counts.flatten()).unflatten(0, shape)
        inputs = {"words": words, "letters": letters, "letter_counts": counts, "lengths": lengths}
        return inputs, {"probabilities": labeller(x, lengths).softmax(-1)}

    facts = {"vocabulary": lexicon.words, "alphabet": list(lexicon.letters), "word_end": WORD_END}
    return [Draft(graph, draw, facts | {"labels": lexicon.tags})]
