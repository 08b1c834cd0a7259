"""What reservoir estimators share: running the cell, fitting its readout, and saving both."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from torch import Tensor, nn
from torch.nn import functional

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.layers import Recurrent
from recurra.models.estimators.checks import require_count, require_fitted
from recurra.models.reservoirs import saved
from recurra.models.reservoirs.chunks import Chunk, run_in_chunks
from recurra.models.reservoirs.features import POOLINGS, Features, concatenated
from recurra.models.reservoirs.readouts import (
    Rows,
    Solution,
    fit_readout,
    read_penalties,
)
from recurra.models.reservoirs.sequences import (
    Sequences,
    Targets,
    read_sequences,
    read_targets,
    require_columns,
    require_warmup,
)

_GENERATOR_LOCK = threading.RLock()


class ReservoirEstimator(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A fixed cell and a linear readout of its outputs.

    A subclass stores its arguments unchanged, among them `ridge`, `pooling` and `seed`, and gives
    `_make_cell`. X is (time, features), or several such in a list or a 3-D array. y has a row for
    each step, or a label or row for each sequence, whose outputs are then pooled over time.

    Fitting sets `reservoir_` (the cell), `coef_`, `intercept_`, `ridge_` (the penalty used),
    `state_` (where the last sequence ended) and, for labels, `classes_`.
    """

    ridge: float | str | Sequence[float]
    pooling: str
    seed: int | None
    state_: Tree

    @abstractmethod
    def _make_cell(self, inputs: int, outputs: int) -> nn.Module:
        """A cell with a `hidden_size`. It draws from torch's generator, which has been seeded."""

    def _units(self) -> int:
        """The `hidden_size` that the settings ask for, which loading checks before it draws."""
        raise NotImplementedError

    def _drive(self, x: Tensor, y: Tensor | None) -> Tensor:
        """The cell's input for one sequence; `y` is given in fitting by step."""
        return x

    def _features(self, x: Tensor, outputs: Tensor) -> Tensor:
        """What the readout sees of some steps."""
        return outputs

    def fit(
        self, X: Any, y: Any = None, warmup: int = 0, *, valid: tuple[Any, Any] | None = None
    ) -> Self:
        """Draw the reservoir and fit its readout, ignoring each sequence's first `warmup` steps.

        Where `ridge` leaves a choice, it is made on `valid`, an (X, y) pair. Without that, it is
        made on the last fifth of the steps, or every fifth sequence, which are then fitted too.
        If it fails or is interrupted, an earlier fit stands.
        """
        inputs = read_sequences(X)
        targets = None if y is None else read_targets(y, inputs)
        require_warmup(warmup, inputs)
        penalties = read_penalties(self.ridge)
        with self._all_or_nothing():
            self._start(inputs, targets, warmup)
            if targets is not None:
                with self._training():
                    self._fit_readout(inputs, targets, penalties, valid)
        return self

    def transform(self, X: Any, *, resume: bool = False) -> Any:
        """The reservoir's outputs at every step. See `predict` for `resume`."""
        if not hasattr(self, "reservoir_") and not resume:  # it owes nothing to the data
            return type(self)(**self.get_params(deep=False)).fit(X).transform(X)
        require_fitted(self, "reservoir_")
        inputs = self._read(X)
        layer, drives = self._running(inputs)
        if inputs.several:
            pieces: list[list[Tensor]] = [[] for _ in drives]
            for chunk in self._run(layer, drives, resume=resume):
                for member, _, outputs in chunk.rows():
                    pieces[member].append(outputs)
            return inputs.answer_each([torch.cat(each) for each in pieces])
        # The result is as large as all the states, so chunks would only add a copy.
        (chunk,) = self._run(layer, drives, resume=resume, whole=True)
        return inputs.answer(chunk.outputs[:, 0])

    def predict(self, X: Any, *, resume: bool = False) -> Any:
        """Values or labels, by step or by sequence as y was.

        Each sequence starts from rest and nothing changes. With `resume`, X continues from
        `state_`, and `state_` moves to its end.
        """
        inputs, scores = self._scores(X, resume)
        return self._answer(inputs, list(map(self._decode, scores)))

    def decision_function(self, X: Any, *, resume: bool = False) -> Any:
        """The readout's score for each class; with two classes, the second's lead."""
        inputs, scores = self._scores(X, resume)
        if len(getattr(self, "classes_", ())) == 2:
            scores = [each[:, 1] - each[:, 0] for each in scores]
        return self._answer(inputs, scores)

    def score(self, X: Any, y: Any) -> float:
        """Accuracy for labels and R^2 for values, leaving out the warm-up that `fit` was given."""
        inputs, scores = self._scores(X, resume=False)
        skipped = 0 if self._pooled else self.warmup_
        require_warmup(skipped, inputs)
        wanted = torch.cat([each[skipped:] for each in self._read_targets(y, inputs).items])
        found = torch.cat([each[skipped:] for each in scores])
        if not hasattr(self, "classes_"):
            return float(r2_score(wanted, found))
        return float(accuracy_score(wanted.argmax(1).where(wanted.any(1), -1), found.argmax(1)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns of `transform`, which scikit-learn's `set_output` needs."""
        require_fitted(self, "reservoir_")
        return np.array([f"unit{unit}" for unit in range(self.reservoir_.hidden_size)], object)

    def reset(self) -> Self:
        """Put `state_` back to rest."""
        require_fitted(self, "reservoir_")
        self.state_ = None
        return self

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the settings, weights and `state_` as JSON and safetensors."""
        require_fitted(self, "reservoir_")
        saved.write(self, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to go on from its `state_`."""
        return saved.read(cls, Path(folder))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.target_tags.multi_output = True
        if hasattr(self, "classes_"):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _start(self, inputs: Sequences, targets: Targets | None, warmup: int) -> None:
        """Forget any earlier fit, and draw a reservoir for this data."""
        if self.pooling not in POOLINGS:
            raise RecurraError(f"pooling must be one of {POOLINGS}, not {self.pooling!r}.")
        require_count("seed", self.seed, optional=True)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._drawn_with = self.get_params(deep=False)
        self._inputs, self._single = inputs.width, inputs.items[0].dtype == torch.float32
        self._outputs = targets.items[0].shape[1] if targets else 0
        self._pooled, self._flat = (targets.pooled, targets.flat) if targets else (False, False)
        self._seed = int(torch.randint(2**62, ()) if self.seed is None else self.seed)
        self._fits = 0
        self._draw()
        self.n_features_in_, self.warmup_ = inputs.width, int(warmup)
        if inputs.columns:
            self.feature_names_in_ = np.array(inputs.columns, object)
        if targets and targets.classes is not None:
            self.classes_ = targets.classes

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float32 if self._single else torch.float64

    def _draw(self) -> None:
        with _seeded(self._seed):
            try:
                cell = self._make_cell(self._inputs, self._outputs)
            except (ValueError, TypeError) as error:
                raise RecurraError(f"Cannot make this {type(self).__name__}: {error}") from error
        self.reservoir_: Any = cell.to(self._dtype).requires_grad_(False).eval()
        self._layer, self.state_ = Recurrent(self.reservoir_), None
        # Layers that hold the reservoir and more, kept so that each is traced once.
        self._joined: dict[str, Recurrent] = {}

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Fitting replaces attributes and changes none in place, so the old ones can come back."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            if hasattr(self, "coef_"):
                self._joined = {}  # they may hold the new readout
            raise

    @contextmanager
    def _training(self) -> Iterator[None]:
        """Turns on the cell's noise, which follows from the seed and never repeats."""
        self._fits += 1
        seed = np.random.SeedSequence([self._seed, self._fits]).generate_state(1).item()
        with _seeded(seed) if getattr(self.reservoir_, "noise", 0) else nullcontext():
            self.reservoir_.train()
            try:
                yield
            finally:
                self.reservoir_.eval()

    def _fit_readout(
        self, inputs: Sequences, targets: Targets, penalties: list[float], valid: Any
    ) -> None:
        rows, others = self._rows(inputs, targets), None
        if valid is not None and len(penalties) != 1:
            if not isinstance(valid, tuple | list) or len(valid) != 2:
                raise RecurraError("valid must be a pair, (X, y).")
            given = self._read(valid[0])
            require_warmup(self.warmup_, given)
            others = self._rows(given, self._read_targets(valid[1], given))
        solution, self.ridge_ = fit_readout((self._width(), self._outputs), penalties, rows, others)
        self._set_readout(solution)

    def _rows(self, inputs: Sequences, targets: Targets) -> Rows:
        teachers = [None] * len(inputs.items) if targets.pooled else targets.items
        drives = list(map(self._drive, inputs.items, teachers))
        yield from self._seen(inputs, self._run(self._layer, drives, keep=True)).rows(targets)

    def _seen(self, inputs: Sequences, chunks: Iterator[Chunk]) -> Features:
        return Features(inputs, chunks, self._features, self.warmup_, self.pooling)

    def _run(
        self,
        layer: Recurrent,
        drives: list[Tensor],
        *,
        resume: bool = False,
        keep: bool = False,
        whole: bool = False,
    ) -> Iterator[Chunk]:
        """Start from `state_` if `resume`, and leave it at the end if that or `keep`."""
        if resume and len(drives) > 1:
            raise RecurraError(f"Only one sequence can be resumed, and X has {len(drives)}.")
        width, last = None if whole else self.reservoir_.hidden_size, len(drives) - 1
        state = self.state_ if resume else None
        for chunk in run_in_chunks(layer, drives, width, state):
            if not all(part.isfinite().all() for part in tree.leaves(chunk.state)):
                raise RecurraError(
                    "The reservoir's state grew past all bounds. Scale its inputs or weights down."
                )
            if (resume or keep) and last in chunk.members:
                state = chunk.state_of(last)
            yield chunk
        if resume or keep:
            self.state_ = state

    def _running(self, inputs: Sequences) -> tuple[Recurrent, list[Tensor]]:
        """The layer that runs when there are no targets, and its inputs."""
        return self._layer, [self._drive(x, None) for x in inputs.items]

    def _scores(self, X: Any, resume: bool) -> tuple[Sequences, list[Tensor]]:
        """The readout's (steps or 1, outputs) for each sequence."""
        require_fitted(self, "coef_")
        inputs = self._read(X)
        seen = self._seen(inputs, self._run(*self._running(inputs), resume=resume))
        pieces: list[list[Tensor]] = [[] for _ in inputs.items]
        if self._pooled:
            require_warmup(self.warmup_, inputs)
            for members, features in seen.pooled():
                for member, row in zip(members, self._read_out(features).split(1), strict=True):
                    pieces[member].append(row)
        else:
            for parts in seen.by_step(first=0):
                for member, _, features in parts:
                    pieces[member].append(self._read_out(features))
        return inputs, list(map(concatenated, pieces))

    def _read_out(self, features: Tensor) -> Tensor:
        return functional.linear(features, *self._readout())

    def _readout(self) -> tuple[Tensor, Tensor]:
        weight, bias = torch.from_numpy(self.coef_), torch.from_numpy(self.intercept_)
        return weight.to(self._dtype), bias.to(self._dtype)

    def _set_readout(self, solution: Solution) -> None:
        self.coef_, self.intercept_ = (each.contiguous().numpy() for each in solution)

    def _width(self) -> int:
        """Of the readout's features."""
        x, outputs = torch.zeros(1, self._inputs), torch.zeros(1, self.reservoir_.hidden_size)
        return self._features(x, outputs).shape[1]

    def _decode(self, scores: Tensor) -> np.ndarray:
        if hasattr(self, "classes_"):
            return self.classes_[scores.argmax(1).numpy()]
        return (scores[:, 0] if self._flat else scores).numpy()

    def _answer(self, inputs: Sequences, values: Sequence[Any]) -> Any:
        return inputs.answer(np.concatenate(values)) if self._pooled else inputs.answer_each(values)

    def _read(self, X: Any) -> Sequences:
        inputs = read_sequences(X, dtype=self._dtype)
        if hasattr(self, "feature_names_in_"):
            require_columns("X", inputs.columns, self.feature_names_in_.tolist())
        if inputs.width != self._inputs:
            raise RecurraError(
                f"X has {inputs.width} features, but {type(self).__name__} is expecting "
                f"{self._inputs} features as input."
            )
        return inputs

    def _read_targets(self, y: Any, inputs: Sequences) -> Targets:
        targets = read_targets(y, inputs, getattr(self, "classes_", None))
        if (targets.pooled, targets.items[0].shape[1]) != (self._pooled, self._outputs):
            unit = "sequence" if self._pooled else "step"
            raise RecurraError(f"y must be as it was in fitting: {self._outputs} outputs a {unit}.")
        return targets


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Borrows torch's generator. Threads take turns, or each would disturb the others' draws."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
