"""The Hopfield estimator: stores patterns, and runs a cell from each cue until it settles."""

import math
import os
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from recurra.cells.hopfield import AsynchronousHopfield, ModernHopfield, SynchronousHopfield
from recurra.engine import tree
from recurra.errors import RecurraError
from recurra.layers import Recurrent
from recurra.models.estimators import storage
from recurra.models.estimators.checks import require_count, require_fitted
from recurra.models.hopfield.coding import Coding, read_numbers, read_patterns
from recurra.models.hopfield.rules import STORAGE
from recurra.stored import between, conform

RULES = *STORAGE, "modern"
UPDATES = "asynchronous", "synchronous"
# The classic rules keep a weight for each pair of units.
MOST_UNITS = 20_000
ROWS_AT_ONCE = 256
# Beta for patterns of unit variance: one wrong bit costs a pattern a factor of e^16.
SHARPNESS = 8.0
# The modern form only approaches its end, where the others reach it.
MODERN_STEPS = 100


class Hopfield(BaseEstimator):  # type: ignore[misc]
    """An associative memory, which completes or corrects a cue to the pattern that it resembles.

    Patterns are 0/1 or +-1, or for the modern rule any real numbers, in NumPy or torch, and of any
    one shape. NaN in a cue means unknown, and so does 0 among +-1.

    Args:
        rule: "hebb", "storkey", "pseudo-inverse", or "modern" for the continuous softmax form.
        update: For the first three rules, "asynchronous" or "synchronous".
        beta: The modern rule's inverse temperature. None is 8 over the patterns' variance.
        max_steps: Stops recall early. An asynchronous step changes one unit. None runs until the
            state has settled, or for 100 modern steps.
        seed: Shuffles the order in which units take their turns. None keeps them in order.

    Fitting sets `cell_`, and for the first three rules `weights_`, which is (units, units).
    """

    def __init__(
        self,
        rule: str = "hebb",
        *,
        update: str = "asynchronous",
        beta: float | None = None,
        max_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.rule, self.update, self.beta = rule, update, beta
        self.max_steps, self.seed = max_steps, seed

    def fit(self, patterns: Any, y: Any = None) -> Self:
        """Store (patterns, ...) in place of any earlier ones. `y` is ignored."""
        self._check_settings()
        array = read_patterns(patterns)
        coding = Coding.of(array)
        if self.rule != "modern" and coding.values is None:
            raise RecurraError(
                f"The {self.rule} rule needs patterns that are all 0 or 1, or all -1 or 1, but "
                f"these have {len(np.unique(array)):,} values from {array.min():g} to "
                f"{array.max():g}. Threshold them, or use rule='modern'."
            )
        rows = coding.encode(array, "patterns", graded=True)
        units = rows.shape[1]
        if self.rule == "modern":
            beta = SHARPNESS if self.beta is None else float(self.beta) * coding.scale**2
            return self._adopt(coding, {"patterns": rows, "beta": beta})
        if units > MOST_UNITS:
            raise RecurraError(
                f"The {self.rule} rule takes up to {MOST_UNITS:,} units, and these patterns have "
                f"{units:,}. Use rule='modern', which keeps no square matrix."
            )
        parts = {"weight": STORAGE[self.rule](rows)}
        if self.update == "asynchronous":
            order = np.arange(units)
            if self.seed is not None:
                np.random.default_rng(self.seed).shuffle(order)
            parts["order"] = torch.from_numpy(order)
        return self._adopt(coding, parts)

    def recall(self, cues: Any) -> Any:
        """Where the network settles from one cue, or from each of many."""
        array, rows = self._read(cues, "cues")
        settled = torch.empty_like(rows)
        for some, results in zip(
            rows.split(ROWS_AT_ONCE), settled.split(ROWS_AT_ONCE), strict=True
        ):
            self._settle(some, results)
        return _like(cues, self._coding.decode(settled, array.dtype).reshape(array.shape))

    def trajectory(self, cue: Any) -> Any:
        """One cue, and then the state after each step of its recall. NaN marks unknown units."""
        array, row = self._read(cue, "cues")
        if len(row) != 1:
            raise RecurraError(f"A trajectory starts from one cue, and these are {len(row):,}.")
        path, state, limit = [row], None, self._limit()
        while len(path) <= limit:
            moving, state = self._layer.step(row[:, :1], state, context=row)
            if not moving:
                break
            path.append(state.units)
        units = torch.cat(path)
        if "patterns" in self._parts:
            states = self._coding._replace(values=None).decode(units, array.dtype)
        else:
            states = self._coding.decode(units, np.result_type(array.dtype, np.float32))
            states[(units == 0).numpy().reshape(states.shape)] = np.nan
        return _like(cue, states)

    def energy(self, states: Any) -> Any:
        """A float64 for each state, which asynchronous and modern recall never raise.

        It is -s'Ws / 2 with s in +-1, or -log(mean_p exp(-beta |s - x_p|^2 / 2)) / beta.
        """
        array, rows = self._read(states, "states")
        if "patterns" in self._parts:
            patterns, beta = self.cell_.patterns.double(), self.cell_.beta
            sums = [
                (-beta / 2 * torch.cdist(some, patterns).square()).logsumexp(1)
                for some in rows.double().split(ROWS_AT_ONCE)
            ]
            energies = (math.log(len(patterns)) - torch.cat(sums)) / beta * self._coding.scale**2
        else:
            energies = -(rows.double() @ self.cell_.weight.double() * rows).sum(1) / 2
        leading = array.shape[: array.ndim - len(self._coding.shape)]
        return _like(states, energies.numpy().reshape(leading)[()])

    @property
    def weights_(self) -> np.ndarray:
        """The (units, units) matrix. The modern rule has none."""
        self._require_fitted()
        if "patterns" in self._parts:
            raise AttributeError("The modern rule has no weights_: it keeps the patterns.")
        return self.cell_.weight.numpy()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the settings and the memory as JSON and safetensors."""
        self._require_fitted()
        content = {"settings": self.get_params(), "coding": self._coding, "cell": self._parts}
        storage.write(Path(folder), "Hopfield", content, overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """The memory that `save` wrote."""
        with storage.reading(Path(folder), "Hopfield") as content:
            coding, parts = Coding(*content["coding"]), content["cell"]
            _check_stored(coding, parts)
            return cls(**content["settings"])._adopt(coding, parts)

    def _adopt(self, coding: Coding, parts: dict[str, Any]) -> Self:
        """`parts` are a cell's arguments. Also sets how many steps pass between looks at it."""
        cell: nn.Module
        if "patterns" in parts:
            cell, self._stride = ModernHopfield(**parts), 2
        elif "order" in parts:
            cell, self._stride = AsynchronousHopfield(**parts), 16 + len(parts["order"]) // 24
        else:
            cell, self._stride = SynchronousHopfield(**parts), 4
        self.cell_: Any = cell
        self._coding, self._parts, self._layer = coding, parts, Recurrent(cell)
        self.n_features_in_ = math.prod(coding.shape)
        return self

    def _settle(self, cues: Tensor, results: Tensor) -> None:
        """Run until no row moves, leaving out those that have come to rest on the way."""
        places, state, left = torch.arange(len(cues)), None, self._limit()
        while len(cues) and left:
            # The remainder goes first: a row that stops in a cycle then skips whole periods.
            steps = self._stride if left == math.inf else int(left - 1) % self._stride + 1
            moving, state = self._layer(cues.new_zeros(steps, len(cues), 1), state, context=cues)
            results[places] = state.units
            left -= steps
            rest = moving[-1, :, 0].nonzero()[:, 0]
            if not len(rest):
                return
            if len(rest) < len(places):
                places, cues, state = _rows((places, cues, state), rest)

    def _limit(self) -> float:
        require_count("max_steps", self.max_steps, 1, optional=True)
        return self.max_steps or (MODERN_STEPS if "patterns" in self._parts else math.inf)

    def _read(self, data: Any, name: str) -> tuple[np.ndarray, Tensor]:
        self._require_fitted()
        array = read_numbers(data, name)
        rows = self._coding.encode(array, name, graded="patterns" in self._parts)
        # Among +-1 an unknown unit is as far from every pattern. Among real values none is.
        if self._coding.values is None and np.isnan(array).any():
            known = torch.from_numpy(~np.isnan(array).reshape(rows.shape))
            blocks = rows.split(ROWS_AT_ONCE), known.split(ROWS_AT_ONCE)
            rows = torch.cat(list(map(self.cell_.complete, *blocks)))
        return array, rows

    def _require_fitted(self) -> None:
        require_fitted(self, "cell_", "fit(patterns)")

    def _check_settings(self) -> None:
        for name, choices in (("rule", RULES), ("update", UPDATES)):
            if getattr(self, name) not in choices:
                raise RecurraError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if self.beta is not None and not (isinstance(self.beta, Real) and 0 < self.beta < 1e15):
            raise RecurraError(f"beta must be None or above 0 and below 1e15, not {self.beta!r}.")
        require_count("max_steps", self.max_steps, 1, optional=True)
        require_count("seed", self.seed, 0, optional=True)


def _check_stored(coding: Coding, parts: dict[str, Any]) -> None:
    positive = Annotated[float, between(1e-300, 1e300)]
    shape = tuple[Annotated[int, between(1, math.inf)], ...]
    fields = {"shape": shape, "centre": np.ndarray, "scale": positive}
    conform(coding._asdict(), fields | {"values": Literal[None, (-1, 1), (0, 1)]}, "coding")
    units = math.prod(coding.shape)
    conform(coding.centre.shape, Literal[(1,), (units,)], "coding.centre.shape")
    shapes = {
        "weight": (
            lambda weight: weight.shape == (units, units),
            lambda weight: weight.equal(weight.T) and not weight.diagonal().any(),  # so recall ends
        ),
        "order": lambda order: order.sort().values.equal(torch.arange(len(parts["weight"]))),
        "patterns": lambda patterns: patterns.shape[1:] == (units,),
        "beta": float,
    }
    conform(parts, shapes, "cell")


def _rows(values: Any, rows: Tensor) -> Any:
    return tree.map_tensors(lambda part: part.index_select(0, rows), values)


def _like(given: Any, values: Any) -> Any:
    return torch.as_tensor(values, device=given.device) if isinstance(given, Tensor) else values
