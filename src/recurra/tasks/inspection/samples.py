"""A bounded sample of what each recurrent layer of a model reads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, singledispatch
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from recurra.analysis import Run, capture
from recurra.analysis.arguments import full_lengths
from recurra.data.conll import read_words
from recurra.data.examples import pad
from recurra.data.labelled import read_examples
from recurra.data.notes import read_splits
from recurra.data.spacing import evenly_spaced
from recurra.data.text import lines_of, read_text, standardize
from recurra.data.tokens import START, Tokenizer, WordTokenizer
from recurra.engine import tree
from recurra.errors import RecurraError
from recurra.tasks.inputs.text import Letters, Text, _words
from recurra.tasks.language import LanguageModel
from recurra.tasks.many_to_one import ManyToOneModel
from recurra.tasks.model import AnyModel
from recurra.tasks.notes import NoteModel
from recurra.tasks.tag import Tagger
from recurra.tasks.translate import Translator
from recurra.tasks.writing import Writer

if TYPE_CHECKING:
    from recurra.tasks.forecast import Forecaster

# A layer is analysed on at most this many sequences, steps of each, and steps in all.
ROWS, STEPS, TOTAL_STEPS = 32, 300, 3_000
# A front end may shorten its input many times over.
RAW_STEPS = 50 * STEPS
# A passage of running text is cut from this many characters.
PASSAGE = 10 * STEPS

Texts = Sequence[Sequence[str]]
"""For each sequence, the text of each step."""


class Sample(NamedTuple):
    run: Run
    """Time first, and with lengths."""
    texts: Texts | None


class _Feed(NamedTuple):
    """A call that sends one batch through the network first."""

    call: Callable[[], object]
    texts: dict[str, Texts]
    """What the layers read whose names begin with each key."""


class _Enough(Exception):
    """A layer has been given a second batch."""


@torch.no_grad()
def sample_layers(model: AnyModel, data: Any) -> list[Sample]:
    feed, runs = _feed(model, data), dict[str, Run]()

    def keep(run: Run) -> None:
        if run.name in runs:
            raise _Enough
        runs[run.name] = run

    with suppress(_Enough), capture(model.network, keep):
        feed.call()
    if not runs:
        raise RecurraError("The data gives the model's recurrent layers nothing to read.")
    return [
        _trim(run, next((x for key, x in feed.texts.items() if name.startswith(key)), None))
        for name, run in runs.items()
    ]


def _trim(run: Run, texts: Texts | None) -> Sample:
    steps, rows = tree.leaves(run.x)[0].shape[:2]
    lengths = full_lengths(run.options.get("lengths"), steps, rows)
    # A front end that merges steps leaves no token for each.
    if texts is not None and [len(text) for text in texts] != lengths.tolist():
        texts = None
    lengths = lengths.clamp(max=STEPS)
    usable = (lengths >= min(2, int(lengths.max()))).nonzero()[:, 0]
    count = min(ROWS, TOTAL_STEPS * len(usable) // int(lengths[usable].sum()))
    kept = usable[evenly_spaced(len(usable), count)]
    x = tree.map_tensors(lambda tensor: tensor[: lengths[kept].max(), kept], run.x)
    options = tree.take_rows(run.options | {"lengths": lengths}, kept)
    texts = texts and [texts[row][:STEPS] for row in kept]
    return Sample(Run(run.name, run.layer, x, options), texts)


def _labels(tokenizer: Tokenizer, rows: Sequence[np.ndarray]) -> Texts:
    space = " " * isinstance(tokenizer, WordTokenizer)
    labels = [label if label == "\n" else label + space for label in tokenizer.labels]
    return [[labels[token] for token in row] for row in rows]


def _padded(model: AnyModel, rows: Sequence[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
    batch, lengths = pad(rows)
    return batch.to(model.device), lengths


@singledispatch
def _feed(model: Any, data: Any) -> _Feed:
    """Any task can be inspected on its first batch. Those below have text, or a better sample."""
    if model.task == "forecast":  # to name its class would import pandas for every task
        return _windows(model, data)
    return _Feed(partial(model.predict, data), {})


@_feed.register(NoteModel)
def _pieces(model: NoteModel, data: Any) -> _Feed:
    splits = read_splits(data).pieces
    pieces = splits.get("test") or [piece for split in splits.values() for piece in split]
    rolls, lengths = _padded(model, [pieces[at][:STEPS] for at in evenly_spaced(len(pieces), ROWS)])
    return _Feed(partial(model.network, rolls.float(), lengths), {})


@_feed.register(LanguageModel)
def _passages(model: LanguageModel, data: Any) -> _Feed:
    text = read_text(data)
    if model.by_line:
        lines = lines_of(text)
        passages = [lines[at][:PASSAGE] for at in evenly_spaced(len(lines), ROWS)]
    else:
        count = min(TOTAL_STEPS // STEPS, -(-len(text) // STEPS))
        places = [len(text) * part // count for part in range(count)]
        starts = [text.rfind("\n", max(0, at - STEPS // 2), at) + 1 or at for at in places]
        passages = [text[start : start + PASSAGE] for start in starts]
    rows = [np.insert(model.tokenizer.encode(x), 0, model.opening)[:STEPS] for x in passages]
    tokens, lengths = _padded(model, rows)
    texts = [["", *row[1:]] for row in _labels(model.tokenizer, rows)]
    return _Feed(partial(model.network.features, tokens, None, lengths), {"": texts})


@_feed.register(ManyToOneModel)
def _examples(model: ManyToOneModel[Any], data: Any) -> _Feed:
    examples = read_examples(data, model.layout, model.options.table_format(), labelled=False)
    examples = examples.take(evenly_spaced(len(examples), ROWS))
    rows = [steps[:RAW_STEPS] for steps in model.encoder.encode(examples)]
    texts: dict[str, Texts] = {}
    if isinstance(model.encoder, Text):
        words = (_words(text)[:RAW_STEPS] or [""] for text in examples.inputs)
        texts[""] = [[f"{word} " for word in each] for each in words]
    elif isinstance(model.encoder, Letters):
        texts[""] = [standardize(text)[:RAW_STEPS] or " " for text in examples.inputs]
    return _Feed(partial(model.network, *_padded(model, rows)), texts)


@_feed.register(Tagger)
def _sentences(model: Tagger, data: Any) -> _Feed:
    sentences = read_words(data, model.options.target, set(model.lexicon.tags))
    # The tagger's own order: one batch, longest first.
    chosen = [sentences[at].words[: STEPS // 2] for at in evenly_spaced(len(sentences), ROWS)]
    chosen.sort(key=len, reverse=True)
    texts = [[f"{word} " for word in words] for words in chosen]
    return _Feed(partial(model.predict, chosen), {"labeller": texts})


@_feed.register(Writer)
def _own_texts(model: Writer[Any], data: Any) -> _Feed:
    """The decoder reads again, in one pass, what it wrote a token at a time."""
    examples = model._read_later(data, with_targets=False)
    examples = examples.take(evenly_spaced(len(examples), ROWS))
    inputs = model._inputs(examples)
    written = model.tokenizer.encode_all(model._write(examples, 1), before=[START])
    texts = {"decoder": _labels(model.tokenizer, written)}
    if isinstance(model, Translator):
        texts[""] = _labels(model.source_tokenizer, inputs)
    return _Feed(
        lambda: model.network.decoder(model._memory(inputs), *_padded(model, written)), texts
    )


def _windows(model: "Forecaster", data: Any) -> _Feed:
    """Predicting would give one window a series, and evaluating refuses the training data."""
    _, panel = model._read(data, None)
    ends = panel.ends[panel.series] - 1
    places = np.arange(len(ends))
    whole = np.flatnonzero(
        (places == ends) | ((places < ends) & (panel.ages + 1 >= model.options.context))
    )
    forecast = model._origins(panel).forecast
    origins = whole[evenly_spaced(len(whole), ROWS)]
    return _Feed(partial(forecast, model.network, origins, model.options.context), {})
