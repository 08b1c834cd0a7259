"""What `classify` and `regress` share: all but the targets."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from recurra.data.examples import Indices, batches_by_length, pad, set_aside
from recurra.data.labelled import Dataset, Layout, read_examples
from recurra.data.table_format import split_names
from recurra.errors import RecurraError
from recurra.models.many_to_one import ManyToOne
from recurra.models.stacking import CellFactory
from recurra.tasks.inputs import ENCODERS, Encoder
from recurra.tasks.model import AnyModel, Model, scored_end
from recurra.tasks.options import enough_epochs
from recurra.tasks.options import labels as defaults
from recurra.tasks.options.labels import LabelOptions
from recurra.training.devices import send
from recurra.training.objective import VALIDATION_BATCH, AnyObjective, ExampleObjective, Examples

TaskOptions = TypeVar("TaskOptions", bound=LabelOptions)

MOST_STEPS = 1_000_000
# A batch is run in parts if it would hold more than this much padding, or in scoring, steps.
MOST_PADDING, MOST_SCORED = 4_000, 50_000
# Media are decoded this many at a time for scoring.
SCORING_CHUNK = 2_048


class ManyToOneModel(Model[TaskOptions]):
    numeric: ClassVar[bool]
    network: ManyToOne
    _unvalidated: tuple[Dataset, TaskOptions, CellFactory] | None = None
    """Until training starts: what the model was prepared from, if nothing was set aside."""

    def __init__(
        self,
        layout: Layout,
        encoder: Encoder,
        targets: dict[str, Any],
        options: TaskOptions,
        cell: CellFactory,
    ) -> None:
        self.layout, self.encoder, self.targets, self.options = layout, encoder, targets, options
        self.network = ManyToOne(
            cell,
            encoder.front_end(options),
            1 if self.numeric else len(targets),
            units=options.units,
            layers=options.layers,
            bidirectional=options.bidirectional,
            dropout=options.dropout,
        )

    @classmethod
    @abstractmethod
    def _summarize(cls, data: Dataset) -> dict[str, Any]:
        """What to remember of the training targets, fit for JSON."""

    @abstractmethod
    def _first_outputs(self) -> Tensor:
        """The best answer that ignores the input."""

    @abstractmethod
    def _encode_targets(self, targets: Sequence[Any]) -> Tensor: ...

    @abstractmethod
    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The sum over a batch."""

    @abstractmethod
    def _answers(self, outputs: Tensor) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _scores(self, outputs: Tensor, targets: Sequence[Any]) -> dict[str, Any]: ...

    @classmethod
    def prepare(
        cls, data: Any, valid: Any, options: TaskOptions, cell: CellFactory
    ) -> tuple[Self, ExampleObjective]:
        training = read_examples(data, _wanted(options, cls.numeric), options.table_format())
        layout = replace(training.layout, ignored=(), settled=True)
        training = _before_holdout(training.with_targets(), options.holdout)
        validation = None
        if valid is not None:
            validation = read_examples(valid, layout, options.table_format()).with_targets()
        elif len(training) >= defaults.LEAST_FOR_VALIDATION:
            size = min(round(len(training) * defaults.VALIDATION_SHARE), defaults.VALIDATION_LIMIT)
            strata = None if cls.numeric else training.targets
            parts = set_aside(len(training), size, options.seed, strata)
            training, validation = map(training.take, parts)
        return cls._prepare(layout, training, validation, options, cell)

    @classmethod
    def _prepare(
        cls,
        layout: Layout,
        training: Dataset,
        validation: Dataset | None,
        options: TaskOptions,
        cell: CellFactory,
    ) -> tuple[Self, ExampleObjective]:
        targets = cls._summarize(training)
        encoder = ENCODERS[str(layout.kind)].learn(training)
        inputs = _encode(encoder, training)
        model = cls(layout, encoder, targets, _filled(options, str(layout.kind), inputs), cell)
        model._unvalidated = None if validation else (training, options, cell)
        encoder.prime(model.network.front_end, training, inputs)
        with torch.no_grad():
            model.network.readout.bias.copy_(model._first_outputs())
        return model, ExampleObjective(
            "examples",
            model._examples(training, inputs),
            model._examples(validation, _encode(encoder, validation)) if validation else None,
            model.options.batch_size,
        )

    @classmethod
    def restore(cls, description: Any, options: TaskOptions, cell: CellFactory) -> Self:
        layout = Layout(numeric=cls.numeric, settled=True, **description["layout"])
        encoder = ENCODERS[str(layout.kind)](**description["encoder"])
        return cls(layout, encoder, description["targets"], options, cell)

    def rehearse(self, fit: Callable[[AnyModel, AnyObjective], None]) -> None:
        self._unvalidated = None

    def describe(self) -> dict[str, Any]:
        implied = "numeric", "ignored", "settled"
        return {
            "layout": {
                key: each for key, each in asdict(self.layout).items() if key not in implied
            },
            "targets": self.targets,
            "encoder": self.encoder.describe(),
        }

    def columns(self) -> dict[str, Sequence[str | None]]:
        layout = self.layout
        inputs = [layout.content, *(layout.numbers or ()), *(layout.categories or ())]
        roles = {"Target": [layout.target], "Id": [layout.id], "Time": [layout.time]}
        return roles | {"Inputs": inputs} if layout.target else {}

    def evaluate(self, data: Any, *, last: float | None = None) -> dict[str, Any]:
        """Score the examples in `data`, or that `last` fraction of them."""
        examples = read_examples(data, self.layout, self.options.table_format()).with_targets()
        if last := scored_end(last):
            _, examples = examples.split_end(last)
        targets = examples.require_targets()
        return self._scores(self._score(examples), targets) | {"examples": len(examples)}

    def predict(self, data: Any) -> list[dict[str, Any]]:
        """An answer for each example in `data`, which needs no targets, with its `id` if any."""
        examples = read_examples(data, self.layout, self.options.table_format(), labelled=False)
        return examples.with_ids(self._answers(self._score(examples)))

    def _examples(self, data: Dataset, inputs: list[np.ndarray]) -> Examples:
        targets = self._encode_targets(data.require_targets())

        def loss(members: Indices) -> Tensor:
            outputs = self._forward([inputs[member] for member in members])
            return self._loss(outputs, send(targets[members], self.device))

        lengths = np.array(list(map(len, inputs)))
        return Examples(loss, lengths, np.ones_like(lengths), [inputs, [targets.numpy()]])

    @torch.no_grad()
    def _score(self, data: Dataset) -> Tensor:
        outputs = torch.empty(len(data), self.network.readout.out_features, dtype=torch.float64)
        for first in range(0, len(data), SCORING_CHUNK):
            chunk = data.take(range(first, min(first + SCORING_CHUNK, len(data))))
            inputs = _encode(self.encoder, chunk)
            for members in batches_by_length(list(map(len, inputs)), VALIDATION_BATCH):
                batch = self._forward([inputs[member] for member in members])
                outputs[first + members] = batch.cpu().double()
        return outputs

    def _forward(self, inputs: list[np.ndarray]) -> Tensor:
        """The outputs of examples that come longest first."""
        parts = map(pad, _parts(inputs, torch.is_grad_enabled()))
        return torch.cat([self.network(send(x, self.device), lengths) for x, lengths in parts])


def _before_holdout(data: Dataset, fraction: float) -> Dataset:
    targets = data.require_targets()
    by_label = not data.in_folders and len(list(groupby(targets))) == len(set(targets))
    if fraction and by_label and not data.layout.numeric:
        warnings.warn(
            f"{data.name} is sorted by label, so its held-out end is no fair sample. Shuffle it.",
            stacklevel=4,
        )
    return data.split_end(fraction)[0]


def _parts(inputs: list[np.ndarray], training: bool) -> Iterator[list[np.ndarray]]:
    """Keeps one very long example from making a whole batch as long."""
    first = steps = 0
    for row, example in enumerate(inputs):
        steps += len(example)
        area = len(inputs[first]) * (row + 1 - first)
        wasteful = area - steps > max(MOST_PADDING, steps)
        if row > first and (wasteful or (area > MOST_SCORED and not training)):
            yield inputs[first:row]
            first, steps = row, len(example)
    yield inputs[first:]


def _encode(encoder: Encoder, data: Dataset) -> list[np.ndarray]:
    inputs = encoder.encode(data)
    for row, steps in enumerate(inputs):
        if len(steps) > MOST_STEPS:
            raise RecurraError(
                f"{data.where(row)}: {len(steps):,} steps are more than {MOST_STEPS:,}. Cut it up."
            )
    return inputs


def _wanted(options: LabelOptions, numeric: bool) -> Layout:
    return Layout(
        numeric=numeric,
        kind=options.input,
        target=options.target,
        id=options.id,
        time=options.time,
        content=options.text,
        categories=split_names(options.categories, "--categories"),
        ignored=split_names(options.ignore, "--ignore"),
    )


def _filled(options: TaskOptions, kind: str, inputs: list[np.ndarray]) -> TaskOptions:
    """`options` with the defaults that depend on the data."""
    usual, run = options.defaults_for(kind), defaults.DEFAULTS_BY_KIND[kind]
    if kind == "series":
        usual["learning_rate"] *= min(1, defaults.MANY_COLUMNS / inputs[0].shape[-1])
    fitting = defaults.BATCH_STEPS * len(inputs) // sum(map(len, inputs))
    options = options.fill(usual | {"batch_size": max(1, min(usual["batch_size"], fitting))})
    epochs = enough_epochs(run.least_epochs, run.updates, len(inputs), options.batch_size)
    return options.fill({"input": kind, "epochs": min(epochs, defaults.MOST_EPOCHS)})
