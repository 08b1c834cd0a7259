"""What reservoir estimators share: running the cell, fitting its readout, and saving both."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from torch import Tensor, nn
from torch.nn import functional

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.layers import Recurrent
from recurra.models.reservoirs import storage
from recurra.models.reservoirs.chunks import Chunk, run_in_chunks
from recurra.models.reservoirs.readouts import LeastSquares, Ridge, Solution
from recurra.models.reservoirs.sequences import (
    Sequences,
    Targets,
    read_sequences,
    read_targets,
    require_columns,
)
from recurra.stored import between, conform

# Without `valid`, the penalty is chosen on this share of the rows.
VALIDATION_SHARE = 0.2
POOLINGS = "mean", "last"
_GENERATOR_LOCK = threading.RLock()

# What a saved estimator may set, beside its settings and weights.
_ARRAYS = {"coef_", "intercept_", "inverse_", "classes_", "feature_names_in_"}
_COUNTS = "_inputs", "_outputs", "_seed", "_fits", "n_features_in_", "warmup_"
_FLAGS = "_single", "_pooled", "_flat"
_FITTED = (
    dict.fromkeys(_ARRAYS, np.ndarray)
    | dict.fromkeys(_COUNTS, Annotated[int, between(0, np.inf)])
    | dict.fromkeys(_FLAGS, bool)
    | {"ridge_": float, "_drawn_with": dict}
)


class UnfittedError(RecurraError, NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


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
        penalties = self._penalties()
        with self._all_or_nothing():
            self._start(inputs, targets, warmup)
            if targets is not None:
                with self._training():
                    self._set_readout(self._solve(inputs, targets, penalties, valid))
        return self

    def transform(self, X: Any, *, resume: bool = False) -> Any:
        """The reservoir's outputs at every step. See `predict` for `resume`."""
        if not hasattr(self, "reservoir_") and not resume:  # it owes nothing to the data
            return type(self)(**self.get_params(deep=False)).fit(X).transform(X)
        self._require("reservoir_")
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
        self._require("reservoir_")
        return np.array([f"unit{unit}" for unit in range(self.reservoir_.hidden_size)], object)

    def reset(self) -> Self:
        """Put `state_` back to rest."""
        self._require("reservoir_")
        self.state_ = None
        return self

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the settings, weights and `state_` as JSON and safetensors."""
        self._require("reservoir_")
        apart = {*self.get_params(deep=False), "reservoir_", "_layer", "_joined", "state_"}
        fitted = {name: value for name, value in vars(self).items() if name not in apart}
        content = {
            "settings": self.get_params(deep=False),
            "fitted": fitted,
            "weights": self.reservoir_.state_dict(),
            "state": None if self.state_ is None else tree.leaves(self.state_),
        }
        storage.write(Path(folder), type(self).__name__, content, overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to go on from its `state_`."""
        with storage.reading(Path(folder), cls.__name__) as content:
            fitted, weights = content["fitted"], content["weights"]
            conform(fitted, (_FITTED, lambda keys: {*_COUNTS, *_FLAGS} <= {*keys}), "fitted")
            model = cls(**fitted["_drawn_with"])
            vars(model).update({name: fitted[name] for name in fitted.keys() & _FITTED.keys()})
            units, inputs = weights["input_weight"].shape
            if model._units() != units or model._inputs > inputs:
                raise ValueError("the sizes in the manifest are not those of the weights")
            model._draw()
            model.reservoir_.load_state_dict(weights)
            model._check_fitted()
            model.set_params(**content["settings"])
            if content["state"] is not None:
                parts = iter(content["state"])
                rest = model.reservoir_.initial_state(1)
                model.state_ = tree.map_tensors(lambda each: next(parts).view_as(each), rest)
        return model

    def _check_fitted(self) -> None:
        """That what was loaded agrees with the reservoir."""
        cell = self.reservoir_
        cell(torch.zeros_like(cell.input_weight[:1]), cell.initial_state(1))
        shapes: dict[str, tuple[int, ...]]
        shapes = {"feature_names_in_": (self._inputs,), "classes_": (self._outputs,)}
        if self._outputs:
            width = self._width()
            shapes |= {"coef_": (self._outputs, width), "intercept_": (self._outputs,)}
            shapes |= {"inverse_": (width + 1, width + 1)}
        for name in _ARRAYS & vars(self).keys():
            if getattr(self, name).shape != shapes.get(name):
                raise ValueError(f"{name} cannot have the shape {getattr(self, name).shape}")
        if hasattr(self, "coef_"):
            self._readout()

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
        if self.seed is not None:
            require_count("seed", self.seed)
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

    def _penalties(self) -> list[float]:
        """Those to choose from; none stands for a wide range."""
        if isinstance(self.ridge, str) and self.ridge == "auto":
            return []
        listed = np.ravel(np.array(self.ridge, dtype=object)).tolist()
        if not listed or not all(
            isinstance(each, Real) and 0 <= float(each) < np.inf for each in listed
        ):
            raise RecurraError(
                f"ridge must be 'auto', a number from 0 up, or a list of them, not {self.ridge!r}."
            )
        return list(map(float, listed))

    def _solve(
        self, inputs: Sequences, targets: Targets, penalties: list[float], valid: Any
    ) -> Solution:
        sizes = self._width(), self._outputs
        if len(penalties) == 1:
            self.ridge_ = penalties[0]
            sums = Ridge(*sizes) if self.ridge_ else LeastSquares(*sizes)
            for features, wanted, _ in self._rows(inputs, targets):
                sums.add(features, wanted)
            return sums.solve(self.ridge_) if isinstance(sums, Ridge) else sums.solve()

        training, validation = Ridge(*sizes), Ridge(*sizes)
        if valid is not None:
            if not isinstance(valid, tuple | list) or len(valid) != 2:
                raise RecurraError("valid must be a pair, (X, y).")
            others = self._read(valid[0])
            require_warmup(self.warmup_, others)
            for features, wanted, _ in self._rows(others, self._read_targets(valid[1], others)):
                validation.add(features, wanted)
        for features, wanted, aside in self._rows(inputs, targets):
            aside &= valid is None
            training.add(features[~aside], wanted[~aside])
            validation.add(features[aside], wanted[aside])
        if not training.count or not validation.count:
            raise RecurraError(
                "There are too few samples to choose a penalty. Give ridge a number."
            )
        self.ridge_ = training.choose_penalty(validation, penalties)
        if valid is None:
            training.merge(validation)
        return training.solve(self.ridge_)

    def _rows(self, inputs: Sequences, targets: Targets) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Chunks of the readout's features, its targets, and which rows suit validation."""
        teachers = [None] * len(inputs.items) if targets.pooled else targets.items
        drives = list(map(self._drive, inputs.items, teachers))
        chunks = self._run(self._layer, drives, keep=True)
        if targets.pooled:
            wanted = torch.cat(targets.items)
            # Counting within each class keeps a periodic order of labels from hiding one.
            order = wanted.argmax(1).argsort(stable=True).argsort()
            aside = (order + 1) % round(1 / VALIDATION_SHARE) == 0
            for members, features in self._pool(chunks, inputs):
                yield features, wanted[members], aside[members]
            return
        # Each step's place among all the steps that are fitted.
        firsts = np.cumsum([0, *(length - self.warmup_ for length in inputs.lengths)])
        cut = round((1 - VALIDATION_SHARE) * firsts[-1])
        for chunk in chunks:
            parts = []
            for member, start, outputs in chunk.rows(self.warmup_):
                steps = slice(start, start + len(outputs))
                places = torch.arange(len(outputs)) + (firsts[member] + start - self.warmup_)
                seen = self._features(inputs.items[member][steps], outputs)
                parts.append((seen, targets.items[member][steps], places >= cut))
            if parts:
                features, wanted, aside = map(_concatenated, zip(*parts, strict=True))
                yield features, wanted, aside

    def _pool(
        self, chunks: Iterator[Chunk], inputs: Sequences
    ) -> Iterator[tuple[list[int], Tensor]]:
        """The sequences that have ended, and a row of features for each."""
        sums: dict[int, Tensor] = {}
        for chunk in chunks:
            ended = {}
            for member, start, outputs in chunk.rows(self.warmup_):
                x, end = inputs.items[member], start + len(outputs)
                features = self._features(x[start:end], outputs)
                total = sums.pop(member, 0) + features.sum(0)
                if end < len(x):
                    sums[member] = total
                else:
                    mean = total / (end - self.warmup_)
                    ended[member] = features[-1] if self.pooling == "last" else mean
            if ended:
                yield list(ended), torch.stack(list(ended.values()))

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
        self._require("coef_")
        inputs = self._read(X)
        chunks = self._run(*self._running(inputs), resume=resume)
        pieces: list[list[Tensor]] = [[] for _ in inputs.items]
        if self._pooled:
            require_warmup(self.warmup_, inputs)
            for members, features in self._pool(chunks, inputs):
                for member, row in zip(members, self._read_out(features).split(1), strict=True):
                    pieces[member].append(row)
        else:
            for chunk in chunks:
                for member, start, outputs in chunk.rows():
                    x = inputs.items[member][start : start + len(outputs)]
                    pieces[member].append(self._read_out(self._features(x, outputs)))
        return inputs, list(map(_concatenated, pieces))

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

    def _require(self, attribute: str) -> None:
        if not hasattr(self, attribute):
            raise UnfittedError(f"This {type(self).__name__} is not fitted. Call fit(X, y) first.")


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Borrows torch's generator. Threads take turns, or each would disturb the others' draws."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _concatenated(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def require_count(name: str, value: Any, least: int = 0) -> None:
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) < 2**63
    ):
        raise RecurraError(f"{name} must be a whole number from {least} up, not {value!r}.")


def require_warmup(warmup: int, inputs: Sequences) -> None:
    require_count("warmup", warmup)
    shortest = int(np.argmin(inputs.lengths))
    if warmup >= len(inputs.items[shortest]):
        place = f"X[{shortest}]" if inputs.several else "X"
        raise RecurraError(
            f"A warmup of {warmup:,} steps leaves nothing of {place}, "
            f"which has {len(inputs.items[shortest]):,}."
        )
