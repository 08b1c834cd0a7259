"""Tagging: a label for each word of a sentence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.data.batches import IGNORED
from recurra.data.conll import Sentence, read_tagged, read_words
from recurra.data.examples import (
    Indices,
    batches_by_length,
    before_end,
    pad,
    split_at_random,
)
from recurra.errors import RecurraError
from recurra.models.many_to_many import ManyToMany, WordEncoder
from recurra.models.stacking import CellFactory
from recurra.tasks.metrics import label_scores
from recurra.tasks.model import Model, scored_examples
from recurra.tasks.options import enough_epochs
from recurra.tasks.options import tag as defaults
from recurra.tasks.options.tag import TagOptions
from recurra.tasks.spans import marks_spans, span_scores
from recurra.training.devices import send
from recurra.training.objective import VALIDATION_BATCH, ExampleObjective, Examples

# A longer sentence is trained on in parts, and tagged in a batch of its own.
LONG_SENTENCE = 200
# Of a longer word, this many letters at each end are read.
WORD_END = 10
# A layer checks each new batch size, so a batch's distinct words are padded to few sizes.
FORMS_MULTIPLE = 64
# The AUC needs every word's probability of every tag.
MOST_TAGS_FOR_AUC = 100
# The richest morphologies have about half as many.
MOST_TAGS = 5000


class Lexicon(NamedTuple):
    """What the training data says of words and tags. Words and letters count from 1."""

    tags: list[str]
    """The most frequent first."""
    words: list[str]
    """In lower case: the letters tell the rest."""
    letters: str
    usual_tags: dict[str, int]
    """Each word as written, and its most frequent tag, for the baseline."""

    @classmethod
    def learn(cls, sentences: Sequence[Sentence]) -> Self:
        pairs = Counter(pair for each in sentences for pair in _tagged_words(each))
        totals: Counter[str] = Counter()
        for (_, tag), count in pairs.items():
            totals[tag] += count
        if len(totals) > MOST_TAGS:
            raise RecurraError(
                f"The data has {len(totals):,} different tags, and the limit is {MOST_TAGS:,}. "
                "If the tags are in another column, give --target."
            )
        tags = {tag: number for number, (tag, _) in enumerate(totals.most_common())}
        usual = {word: tags[tag] for (word, tag), _ in reversed(pairs.most_common())}
        words = sorted({word.lower() for word in usual})
        return cls(list(tags), words, "".join(sorted(set("".join(usual)))), usual)


class _Text(NamedTuple):
    """Sentences as numbers of their distinct forms, which are each looked up and spelt once."""

    sentences: list[np.ndarray]
    words: np.ndarray
    spellings: np.ndarray
    """(letters, forms)."""
    lengths: np.ndarray


class Tagger(Model[TagOptions]):
    """Gives each word of a sentence a tag."""

    task = "tag"

    def __init__(self, lexicon: Lexicon, options: TagOptions, cell: CellFactory) -> None:
        self.lexicon, self.options = lexicon, options
        self._words = {word: number for number, word in enumerate(lexicon.words, 1)}
        self._letters = {letter: number for number, letter in enumerate(lexicon.letters, 1)}
        self.encoder = WordEncoder(
            cell,
            len(lexicon.words) + 1,
            len(lexicon.letters) + 1,
            embedding_size=options.embedding_size,
            letter_units=options.letter_units,
        )
        self.labeller = ManyToMany(
            cell,
            self.encoder.features,
            len(lexicon.tags),
            units=options.units,
            layers=options.layers,
            bidirectional=options.bidirectional,
            dropout=options.dropout,
        )
        self.network = nn.ModuleDict({"encoder": self.encoder, "labeller": self.labeller})

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: TagOptions, cell: CellFactory
    ) -> tuple[Self, ExampleObjective]:
        sentences = read_tagged(data, options.target)
        training = _parts(sentences[: before_end(len(sentences), options.holdout)])
        validation = [] if valid is None else _parts(read_tagged(valid, options.target))
        if not training:
            raise RecurraError("No tagged words are left for training. Lower --holdout.")
        if valid is None and len(training) >= defaults.LEAST_TO_VALIDATE:
            size = min(int(len(training) * defaults.VALIDATION_SHARE), defaults.VALIDATION_LIMIT)
            training, validation = split_at_random(training, size, options.seed)

        epochs = enough_epochs(
            defaults.EPOCHS, defaults.LEAST_UPDATES, len(training), options.batch_size
        )
        model = cls(Lexicon.learn(training), options.fill({"epochs": epochs}), cell)
        return model, ExampleObjective(
            "words",
            model._examples(training),
            model._examples(validation) if validation else None,
            options.batch_size,
        )

    @classmethod
    def restore(cls, description: Any, options: TagOptions, cell: CellFactory) -> Self:
        return cls(Lexicon(**description), options, cell)

    def describe(self) -> dict[str, Any]:
        return self.lexicon._asdict()

    def evaluate(self, data: Any, *, last: float | None = None) -> dict[str, Any]:
        """Scores by word and, for BIO tags, by span. `last` is a fraction of the sentences."""
        sentences = scored_examples(read_tagged(data, self.options.target), last)
        pairs = [pair for sentence in sentences for pair in _tagged_words(sentence)]
        if not pairs:
            raise RecurraError(f"--last {last} leaves no tagged words to score.")
        tags, usual = self.lexicon.tags, self.lexicon.usual_tags
        true = [tag for _, tag in pairs]
        self._require_known_tags(true)
        scored = np.array([tag is not None for sentence in sentences for tag in sentence.tags])

        def by_word(guesses: list[list[str]]) -> list[str]:
            return [*np.array([tag for each in guesses for tag in each], object)[scored]]

        predicted: list[list[str]] = [[] for _ in sentences]
        rows = {}
        for at, probabilities in self._probabilities(sentences):
            predicted[at] = [tags[best] for best in probabilities.argmax(-1)]
            if len(tags) <= MOST_TAGS_FOR_AUC:
                rows[at] = probabilities
        table = np.concatenate([rows[at] for at in sorted(rows)])[scored] if rows else None
        scores = label_scores(true, by_word(predicted), table, tags)
        naive = [[tags[usual.get(word, 0)] for word in sentence.words] for sentence in sentences]
        guessed = by_word(naive)
        certain = np.array(guessed)[:, None] == np.array(tags) if rows else None
        baseline = label_scores(true, guessed, certain, tags)
        if marks_spans([*tags, *true]):
            scores |= span_scores([sentence.tags for sentence in sentences], predicted)
            baseline |= span_scores([sentence.tags for sentence in sentences], naive)
        return scores | {
            "sentences": len(sentences),
            "words": len(pairs),
            "unknown_words": sum(word.lower() not in self._words for word, _ in pairs),
            "baseline": {"method": "each word's most frequent tag"} | baseline,
        }

    def predict(self, data: Any) -> list[dict[str, Any]]:
        """Each sentence's `words`, their `tags`, and its `id` if it has one."""
        tags = self.lexicon.tags
        sentences = read_words(data, self.options.target, set(tags))
        answers = [
            ({} if each.id is None else {"id": each.id}) | {"words": each.words}
            for each in sentences
        ]
        for at, probabilities in self._probabilities(sentences):
            answers[at]["tags"] = [tags[best] for best in probabilities.argmax(-1)]
        return answers

    def _probabilities(self, sentences: Sequence[Sentence]) -> Iterator[tuple[int, np.ndarray]]:
        """Each sentence's place and its (words, tags) probabilities, in any order."""
        text = self._encode(sentences)
        lengths = np.array([len(sentence.words) for sentence in sentences])
        is_long = lengths > LONG_SENTENCE
        long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long)
        batches = [short[each] for each in batches_by_length(lengths[short], VALIDATION_BATCH)]
        for members in [*long[:, None], *batches]:
            with torch.no_grad():
                batch = self.labeller(*self._features(text, members)).softmax(-1).cpu().numpy()
            for row, at in enumerate(members):
                yield at, batch[: lengths[at], row]

    def _encode(self, sentences: Sequence[Sentence]) -> _Text:
        # The first form is the padding.
        forms = {"": 0}
        numbered = [
            np.array([forms.setdefault(word, len(forms)) for word in sentence.words], np.int64)
            for sentence in sentences
        ]
        ends = (form[:WORD_END] + form[WORD_END:][-WORD_END:] or " " for form in forms)
        spellings, lengths = pad(
            [np.array([self._letters.get(letter, 0) for letter in each]) for each in ends]
        )
        words = np.array([self._words.get(form.lower(), 0) for form in forms])
        return _Text(numbered, words, spellings.numpy(), lengths.numpy())

    def _features(
        self, text: _Text, members: Indices, hiding: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """The sentences' (time, batch, features) and lengths. `hiding` is each word's dropout."""
        padded, lengths = pad([text.sentences[at] for at in members])
        forms, places = np.unique(padded.numpy(), return_inverse=True)
        forms = np.pad(forms, (0, -len(forms) % FORMS_MULTIPLE))
        words, letters = text.words[forms], text.lengths[forms]
        if hiding is not None:
            words = words * (torch.rand(len(words)).numpy() >= hiding[words])
        features = self.encoder(
            send(torch.from_numpy(words), self.device),
            send(torch.from_numpy(text.spellings[: letters.max(), forms]), self.device),
            torch.from_numpy(letters),
        )
        features = features.index_select(0, send(torch.from_numpy(places.ravel()), self.device))
        return features.unflatten(0, padded.shape), lengths

    def _examples(self, sentences: Sequence[Sentence]) -> Examples:
        self._require_known_tags([tag for each in sentences for _, tag in _tagged_words(each)])
        text = self._encode(sentences)
        numbers: dict[str | None, int] = {tag: at for at, tag in enumerate(self.lexicon.tags)}
        targets = [np.array([numbers.get(tag, IGNORED) for tag in each.tags]) for each in sentences]
        counts = np.bincount(text.words[np.concatenate(text.sentences)])
        hiding = defaults.WORD_DROPOUT / (defaults.WORD_DROPOUT + counts)

        def loss(members: Indices) -> Tensor:
            x, lengths = self._features(text, members, hiding if self.network.training else None)
            wanted, _ = pad([targets[at] for at in members], IGNORED)
            return functional.cross_entropy(
                self.labeller(x, lengths).flatten(0, 1),
                send(wanted.flatten(), self.device),
                ignore_index=IGNORED,
                reduction="sum",
                label_smoothing=defaults.LABEL_SMOOTHING,
            )

        lengths = np.array([len(each) for each in targets])
        items = np.array([(each >= 0).sum() for each in targets])
        return Examples(loss, lengths, items, [text.sentences, text[1:], targets])

    def _require_known_tags(self, tags: Sequence[str]) -> None:
        if set(tags).isdisjoint(self.lexicon.tags):
            raise RecurraError(
                f"The data has tags such as {tags[0]!r}, and none of those that the model trained "
                f"on, such as {self.lexicon.tags[0]!r}. Are they in another column?"
            )


def _tagged_words(sentence: Sentence) -> list[tuple[str, str]]:
    pairs = zip(sentence.words, sentence.tags, strict=True)
    return [(word, tag) for word, tag in pairs if tag is not None]


def _parts(sentences: Sequence[Sentence]) -> list[Sentence]:
    """The sentences, cut to a length that batches well, less those with nothing to learn."""
    parts = (
        Sentence(words[first : first + LONG_SENTENCE], tags[first : first + LONG_SENTENCE])
        for words, tags, _ in sentences
        for first in range(0, len(words), LONG_SENTENCE)
    )
    return [part for part in parts if any(tag is not None for tag in part.tags)]
