"""What `translate` and `caption` share: an attention decoder writes a text for each input."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from recurra.data.examples import Indices, batches_by_length, before_end, pad, set_aside
from recurra.data.labelled import Dataset
from recurra.data.pairs import Columns
from recurra.data.tokens import END, START, UNKNOWN, SentenceTokenizer
from recurra.extras import require
from recurra.models.attention import Memory
from recurra.models.encoder_decoder import EncoderDecoder
from recurra.models.one_to_many import OneToMany
from recurra.models.stacking import CellFactory
from recurra.tasks.model import Model, scored_examples
from recurra.tasks.options import writing as defaults
from recurra.tasks.options.writing import WritingOptions
from recurra.training.devices import send
from recurra.training.objective import ExampleObjective, Examples

TaskOptions = TypeVar("TaskOptions", bound=WritingOptions)

# A text may have this many tokens, and `stretch` more for each step of its input.
SPARE_TOKENS = 10
# Hypotheses that are searched together.
SEARCH_ROWS = 512


class Writer(Model[TaskOptions]):
    """A subclass says how inputs are read and encoded, and builds the network."""

    network: EncoderDecoder | OneToMany
    naive_method: ClassVar[str]

    def __init__(self, description: dict[str, Any], options: TaskOptions, cell: CellFactory):
        self.description, self.options = description, options
        self.tokenizer = SentenceTokenizer(description["tokenizer"])
        self.network = self._build(
            cell,
            width=options.embedding_size,
            units=options.units,
            layers=options.layers,
            dropout=options.dropout,
            smoothing=options.label_smoothing,
        )

    @staticmethod
    @abstractmethod
    def _read(source: Any, columns: Columns, *, with_targets: bool) -> Dataset: ...

    @classmethod
    @abstractmethod
    def _learn_inputs(cls, data: Dataset, options: TaskOptions) -> dict[str, Any]:
        """This task's own part of the description."""

    @abstractmethod
    def _build(self, cell: CellFactory, **sizes: Any) -> EncoderDecoder | OneToMany: ...

    @abstractmethod
    def _inputs(self, data: Dataset) -> list[np.ndarray]:
        """A (time, ...) array for each example, with at least one step."""

    @abstractmethod
    def _memory(self, inputs: list[np.ndarray]) -> Memory: ...

    @abstractmethod
    def _naive(self, data: Dataset) -> Sequence[str]: ...

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: TaskOptions, cell: CellFactory
    ) -> tuple[Self, ExampleObjective]:
        require("tokenizers", f"The task {cls.task}", extra=cls.task)
        training = cls._read(data, _columns(options), with_targets=True)
        training = training.take(range(before_end(len(training), options.holdout)))
        names = training.layout.content, training.layout.target
        columns = [name for name in names if name is not None]
        if valid is None:
            training, validation = _split(training, options.seed)
        else:
            validation = cls._read(valid, _columns(options, columns), with_targets=True)

        texts = [text for each in training.require_targets() for text in each]
        options = options.fill(options.defaults_for(len(texts), sum(map(len, texts))))
        tokenizer = SentenceTokenizer.learn(texts, options.vocabulary_size, defaults.MIN_COUNT)
        description = {"columns": columns, "tokenizer": tokenizer.describe()}
        model = cls(description | cls._learn_inputs(training, options), options, cell)
        inputs, targets = model._pairs(training)
        stretches = [(len(y) - SPARE_TOKENS) / len(x) for x, y in zip(inputs, targets, strict=True)]
        # One misaligned pair must not let every hypothesis run on.
        stretch = np.quantile(stretches, 0.999, method="higher")
        model.description["stretch"] = max(defaults.LEAST_STRETCH, float(stretch))
        validated = model._examples(*model._pairs(validation)) if len(validation) else None
        trained = model._examples(inputs, targets)
        return model, ExampleObjective("tokens", trained, validated, options.batch_size)

    @classmethod
    def restore(cls, description: Any, options: TaskOptions, cell: CellFactory) -> Self:
        return cls(description, options, cell)

    def describe(self) -> dict[str, Any]:
        return self.description

    def predict(self, data: Any, *, beam: int = defaults.BEAM) -> list[dict[str, Any]]:
        """The `text` for each input, after its `id` if it has one. A `beam` of 1 is greedy."""
        examples = self._read_later(data, with_targets=False)
        return examples.with_ids([{"text": text} for text in self._write(examples, beam)])

    def evaluate(
        self, data: Any, *, last: float | None = None, beam: int = defaults.BEAM
    ) -> dict[str, Any]:
        """sacreBLEU's default `bleu`, and as `accuracy` the share of wholly right texts."""
        examples = self._read_later(data, with_targets=True)
        examples = examples.take(scored_examples(range(len(examples)), last))
        references = examples.require_targets()
        # sacreBLEU takes every example's first reference, then every second one, and so on.
        streams = [
            [each[at] if at < len(each) else None for each in references]
            for at in range(max(map(len, references)))
        ]
        # `force` only silences a warning about texts that look tokenised.
        metric = require("sacrebleu", "Scoring texts").BLEU(references=streams, force=True)

        def scores(texts: Sequence[str]) -> dict[str, float]:
            exact = sum(text in each for text, each in zip(texts, references, strict=True))
            return {"bleu": metric.corpus_score(texts, None).score, "accuracy": exact / len(texts)}

        return scores(self._write(examples, beam)) | {
            "examples": len(examples),
            "baseline": {"method": self.naive_method, **scores(self._naive(examples))},
        }

    def _read_later(self, data: Any, *, with_targets: bool) -> Dataset:
        columns = _columns(self.options, self.description["columns"])
        return self._read(data, columns, with_targets=with_targets)

    @torch.no_grad()
    def _write(self, data: Dataset, beam: int) -> list[str]:
        beam = defaults.BEAM_WIDTH.convert("beam", beam)
        inputs, texts = self._inputs(data), [""] * len(data)
        lengths = np.array([len(each) for each in inputs])
        limits = torch.from_numpy(SPARE_TOKENS + np.ceil(self.description["stretch"] * lengths))
        for members in batches_by_length(lengths, SEARCH_ROWS // beam):
            memory = self._memory([inputs[member] for member in members])
            found = self.network.decoder.search(
                memory, limits[members].long(), start=START, end=END, beam=beam, banned=[UNKNOWN]
            )
            for member, tokens in zip(members, found, strict=True):
                texts[member] = self.tokenizer.decode(tokens)
        return texts

    def _pairs(self, data: Dataset) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """An input and a target, from its start token to its end token, for each text."""
        targets = data.require_targets()
        inputs = [x for x, each in zip(self._inputs(data), targets, strict=True) for _ in each]
        texts = [text for each in targets for text in each]
        return inputs, self.tokenizer.encode_all(texts, before=[START], after=[END])

    def _examples(self, inputs: list[np.ndarray], targets: list[np.ndarray]) -> Examples:
        def loss(members: Indices) -> Tensor:
            memory = self._memory([inputs[member] for member in members])
            tokens, lengths = pad([targets[member] for member in members])
            return self.network.decoder.loss(memory, send(tokens, self.device), lengths)

        items = np.array([len(each) - 1 for each in targets])
        return Examples(loss, items, items, [inputs, targets])


def _columns(options: WritingOptions, trained: Sequence[str] = ()) -> Columns:
    return Columns(options.table_format(), options.named_columns(), trained)


def _split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Training and validation. A sentence with several translations is on one side only."""
    seen: dict[Any, int] = {}
    keys = (each if isinstance(each, str) else row for row, each in enumerate(data.inputs))
    groups = np.array([seen.setdefault(key, len(seen)) for key in keys])
    least, most = defaults.VALIDATION_LIMITS
    size = min(round(defaults.VALIDATION_SHARE * len(seen)), most)
    aside = np.isin(groups, set_aside(len(seen), size if size >= least else 0, seed)[1])
    return data.take(np.flatnonzero(~aside)), data.take(np.flatnonzero(aside))
