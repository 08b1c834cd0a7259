"""The echo state network, as a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.cells._checks import require_sizes
from recurra.cells.reservoir import Numbers, Reservoir
from recurra.errors import RecurraError
from recurra.layers import Recurrent
from recurra.models.estimators.checks import require_count, require_fitted
from recurra.models.reservoirs import loops
from recurra.models.reservoirs.estimator import ReservoirEstimator
from recurra.models.reservoirs.readouts import Solution, read_penalties
from recurra.models.reservoirs.sequences import (
    Sequences,
    Targets,
    read_sequences,
    read_targets,
    require_warmup,
)

# The readout's Gram matrix then takes 20 GB.
MOST_UNITS = 50_000
MOST_CONNECTIONS = 10**8
MOST_GENERATED = 10**8
# From this size, and up to these densities, a sparse product is the faster.
SPARSE_UNITS = 128
SPARSE_DENSITY = {torch.float32: 0.1, torch.float64: 0.2}
# What ridge="auto" means online. FORCE needs a large penalty to keep its first updates gentle.
ONLINE_PENALTY, FORCE_PENALTY = 1e-3, 1.0


class EchoStateNetwork(ReservoirEstimator):
    """A `cells.Reservoir` and a linear readout (Jaeger, 2001).

    Arguments that are not listed are the cell's.

    Args:
        ridge: The penalty on the readout's squared weights; 0 is least squares. From a list, or
            from a wide range with "auto", the best on validation data is taken.
        seed: Of the weights and the noise. None draws one from torch's generator at each fit.
        feedback_scaling: Above 0, each step also hears the output before it, through weights from
            U[-1, 1] times this. `fit` feeds the targets back in its place.
        noise: Added to the states in fitting only.
        squares: The readout sees the squares of the states too.
        pooling: "mean" or "last": what stands for a sequence that has one target.
        sparse: Whether the recurrent weights are held sparse. None takes the faster.
        forgetting: In `partial_fit`, what a step's weight is multiplied by at each later step.
    """

    inverse_: np.ndarray
    """After `partial_fit`, the P of recursive least squares."""

    def __init__(
        self,
        units: int = 100,
        *,
        spectral_radius: float = 0.9,
        leak_rate: Numbers = 1.0,
        input_scaling: Numbers | None = None,
        density: float | None = None,
        ridge: float | str | Sequence[float] = "auto",
        seed: int | None = 0,
        bias_scaling: float = 0.2,
        feedback_scaling: float = 0.0,
        noise: float = 0.0,
        nonlinearity: str = "tanh",
        squares: bool = False,
        pooling: str = "mean",
        sparse: bool | None = None,
        forgetting: float = 1.0,
    ) -> None:
        self.units, self.spectral_radius, self.leak_rate = units, spectral_radius, leak_rate
        self.input_scaling, self.density, self.ridge = input_scaling, density, ridge
        self.seed, self.bias_scaling, self.feedback_scaling = seed, bias_scaling, feedback_scaling
        self.noise, self.nonlinearity, self.squares = noise, nonlinearity, squares
        self.pooling, self.sparse, self.forgetting = pooling, sparse, forgetting

    def partial_fit(self, X: Any, y: Any, warmup: int = 0) -> Self:
        """Learn a step at a time by recursive least squares; with feedback, that is FORCE.

        One sequence continues from `state_`, and each of several starts from rest. After `fit`,
        the penalty pulls towards the readout that it found.
        """
        fitted = hasattr(self, "coef_")
        inputs = self._read(X) if fitted else read_sequences(X)
        targets = self._read_targets(y, inputs) if fitted else read_targets(y, inputs)
        require_warmup(warmup, inputs)
        if targets.pooled:
            raise RecurraError("partial_fit needs a target for each step, not for each sequence.")
        if not (isinstance(self.forgetting, Real) and 0 < self.forgetting <= 1):
            raise RecurraError(
                f"forgetting must be above 0 and at most 1, not {self.forgetting!r}."
            )
        penalties = read_penalties(self.ridge) or [
            FORCE_PENALTY if self.feedback_scaling else ONLINE_PENALTY
        ]
        if len(penalties) > 1 or not penalties[0]:
            raise RecurraError(f"partial_fit needs one ridge above 0, not {self.ridge!r}.")
        with self._all_or_nothing():
            if not fitted:
                self._start(inputs, targets, warmup)
                zeros = torch.zeros(self._outputs, self._width() + 1, dtype=torch.float64)
                self._set_readout(Solution(zeros[:, :-1], zeros[:, -1]))
            if not hasattr(self, "inverse_"):
                self.ridge_ = penalties[0]
                self.inverse_ = np.eye(self._width() + 1) / self.ridge_
            with self._training():
                for x, wanted in zip(inputs.items, targets.items, strict=True):
                    if inputs.several:
                        self.reset()
                    if warmup:
                        self._scores(x[:warmup], resume=True)
                    self._learn(torch.cat([x, wanted], 1)[warmup:])
        return self

    def generate(self, steps: int) -> np.ndarray:
        """Run free from `state_`, which moves on: the outputs that follow the last one.

        Each output is the next input, or with feedback is fed back while the input is zero.
        """
        require_fitted(self, "coef_")
        require_count("steps", steps, least=1)
        if steps > MOST_GENERATED:
            raise RecurraError(f"A call generates up to {MOST_GENERATED:,} steps, not {steps:,}.")
        if self._pooled or not (self._feeds_back or self._outputs == self._inputs):
            raise RecurraError(
                "To generate, fit each step's next input, as in fit(X[:-1], X[1:]), "
                "or set feedback_scaling."
            )
        silence = torch.zeros(1, self._inputs, dtype=self._dtype).expand(steps, -1)
        chunks = self._run(self._closed_loop(), [silence], resume=True)
        outputs = [self._read_out(self._features(silence, each.outputs[:, 0])) for each in chunks]
        return self._decode(torch.cat(outputs))

    @property
    def _feeds_back(self) -> bool:
        return self.reservoir_.input_size > self._inputs

    def _start(self, inputs: Sequences, targets: Targets | None, warmup: int) -> None:
        if not (isinstance(self.feedback_scaling, Real) and 0 <= self.feedback_scaling < np.inf):
            raise RecurraError(
                f"feedback_scaling must be a number from 0 up, not {self.feedback_scaling!r}."
            )
        if self.feedback_scaling and (targets is None or targets.pooled):
            raise RecurraError("With feedback_scaling, first fit a y that has a row for each step.")
        super()._start(inputs, targets, warmup)

    def _units(self) -> int:
        return self.units

    def _make_cell(self, inputs: int, outputs: int) -> nn.Module:
        require_sizes(units=self.units)
        if self.units > MOST_UNITS:
            raise ValueError(f"units must be at most {MOST_UNITS:,}, got {self.units:,}")
        if isinstance(self.density, Real) and self.density * self.units**2 > MOST_CONNECTIONS:
            raise ValueError(f"density x units x units must be at most {MOST_CONNECTIONS:,}")
        cell = Reservoir(
            inputs,
            self.units,
            self.nonlinearity,
            spectral_radius=self.spectral_radius,
            leak_rate=self.leak_rate,
            input_scaling=self.input_scaling,
            bias_scaling=self.bias_scaling,
            density=self.density,
            noise=self.noise,
            sparse=True,
            dtype=self._dtype,
        )
        thin = len(cell.weight.values()) <= SPARSE_DENSITY[self._dtype] * self.units**2
        if not (thin and self.units >= SPARSE_UNITS if self.sparse is None else self.sparse):
            cell.weight = cell.weight.to_dense()
        if self.feedback_scaling:
            cell.add_inputs(outputs, self.feedback_scaling)
        return cell

    def _drive(self, x: Tensor, y: Tensor | None) -> Tensor:
        if y is None or not self._feeds_back:
            return x
        return torch.cat([x, functional.pad(y[:-1], (0, 0, 1, 0))], 1)

    def _features(self, x: Tensor, outputs: Tensor) -> Tensor:
        return loops.features_of(outputs, self._drawn_with["squares"])

    def _running(self, inputs: Sequences) -> tuple[Recurrent, list[Tensor]]:
        return self._closed_loop() if self._feeds_back else self._layer, inputs.items

    def _set_readout(self, solution: Solution) -> None:
        super()._set_readout(solution)
        if "closed" in self._joined:
            readout = self._joined["closed"].cell.readout
            readout.weight, readout.bias = self._readout()

    def _closed_loop(self) -> Recurrent:
        require_fitted(self, "coef_")

        def make() -> nn.Module:
            readout = loops.Readout(*self._readout(), squares=self._drawn_with["squares"])
            return loops.ClosedLoop(self.reservoir_, readout, driven=self._feeds_back)

        return self._layer_for("closed", make)

    def _learn(self, rows: Tensor) -> None:
        def make() -> nn.Module:
            rule = loops.RecursiveLeastSquares(self._width() + 1, self._outputs)
            squares = self._drawn_with["squares"]
            return loops.OnlineReservoir(
                self.reservoir_, rule, squares=squares, feedback=self._feeds_back
            )

        layer = self._layer_for("online", make)
        layer.cell.rule.forgetting = float(self.forgetting)
        known = np.column_stack([self.coef_, self.intercept_]), self.inverse_
        estimate = loops.Estimate(*(torch.from_numpy(x)[None].to(self._dtype) for x in known))
        h = self.reservoir_.initial_state(1) if self.state_ is None else self.state_
        _, (h, estimate) = layer(rows[:, None], (h, estimate))
        weight, inverse = (each[0].double() for each in estimate)
        if not weight.isfinite().all():
            raise RecurraError(
                "Recursive least squares lost its precision, and nothing of this call was learnt. "
                "Raise ridge or forgetting, or give float64 data."
            )
        self.state_, self.inverse_ = h, inverse.numpy()
        self._set_readout(Solution(weight[:, :-1], weight[:, -1]))

    def _layer_for(self, use: str, make: Callable[[], nn.Module]) -> Recurrent:
        if use not in self._joined:
            self._joined[use] = Recurrent(make())
        return self._joined[use]
