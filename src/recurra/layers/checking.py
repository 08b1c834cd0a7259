"""Tests a user's cell against the promises that layers make."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from recurra.engine import Backend, CompileError, tree
from recurra.engine.tree import Tree
from recurra.layers import arguments, precision
from recurra.layers.copying import independent_copy
from recurra.layers.recurrent import Recurrent

# Long enough to split and to pad; short enough that rounding does not grow.
_FEWEST_STEPS, _MOST_STEPS, _FEWEST_ROWS = 4, 20, 3
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4}
_HALF_TOLERANCE = 5e-2

_LIKELY_CAUSES = {
    "compiled = reference": "the step keeps state outside its arguments, or Recurra has a bug",
    "padded = alone": "the step mixes rows of the batch, or keeps state outside its arguments",
    "chunked = whole": "the step keeps state outside its arguments",
}


@dataclass(frozen=True)
class Comparison:
    """The largest relative error of two runs that should agree, over values and gradients."""

    name: str
    error: float
    dtype: torch.dtype

    @property
    def passed(self) -> bool:
        return self.error <= _TOLERANCES.get(self.dtype, _HALF_TOLERANCE)

    def __str__(self) -> str:
        if math.isnan(self.error):
            return f"FAILED  {self.name}: NaN or infinity in the outputs or gradients"
        error = f"relative error {self.error:.1e} in {str(self.dtype).removeprefix('torch.')}"
        if self.passed:
            return f"passed  {self.name}: {error}"
        return f"FAILED  {self.name}: {error}; perhaps {_LIKELY_CAUSES[self.name]}"


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. True if every comparison passed, on whichever path."""

    cell: str
    path: Literal["compiled", "reference"]
    reason: str
    comparisons: tuple[Comparison, ...]

    @property
    def passed(self) -> bool:
        """Whether every comparison passed."""
        return all(comparison.passed for comparison in self.comparisons)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        path = "compiled" if self.path == "compiled" else "on the reference loop"
        lines = [f"  {comparison}" for comparison in self.comparisons]
        return "\n".join([f"{self.cell} runs {path}: {self.reason}", *lines])


def check(
    cell: nn.Module, example_input: Tree, *, context: Tree = None, batch_first: bool = False
) -> Report:
    """Say which path a cell runs on and why, and compare runs that must agree.

    The comparisons cover outputs, states and gradients: compiled = reference, a padded row = that
    row alone, and a sequence in chunks = the whole. Both runs of a noisy cell get the same noise.
    The cell and the random number generator are left as they were.

    `example_input` is a batch of sequences, as for a layer, or one step of (batch, features).
    """
    arguments.require_cell(cell)
    x, context = _example(example_input, context, batch_first)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        trial = _Trial(independent_copy(cell), x, context)
        reason = trial.choose_backend()
        compiled = reason is None
        tests = [_Trial.compiled_and_reference] if compiled else []
        tests += [_Trial.padded_and_alone, _Trial.chunked_and_whole]
        comparisons = tuple(_allowing_for_rounding(test, trial) for test in tests)
    reason = reason or "every operation of its step is supported"
    return Report(type(cell).__name__, "compiled" if compiled else "reference", reason, comparisons)


def _example(x: Tree, context: Tree, batch_first: bool) -> tuple[Tree, Tree]:
    """Time first, and repeated or cut to a size that suits the comparisons."""
    if isinstance(x, Tensor) and x.ndim == (2 if x.is_floating_point() else 1):
        x, batch_first = x[None], False
    steps, batch_size = arguments.sequence_size(x, batch_first)
    if not steps or not batch_size:
        raise ValueError("example_input needs at least one step and one row")
    if context is not None:
        arguments.require_rows("context", context, batch_size)
    times = torch.arange(min(max(steps, _FEWEST_STEPS), _MOST_STEPS)) % steps
    rows = torch.arange(max(batch_size, _FEWEST_ROWS)) % batch_size
    x = tree.map_tensors(lambda t: (t.transpose(0, 1) if batch_first else t)[times][:, rows], x)
    return x, tree.map_tensors(lambda tensor: tensor[rows], context)


class _Trial:
    """A cell with an example, and the pairs of runs to compare on it."""

    def __init__(self, cell: nn.Module, x: Tree, context: Tree) -> None:
        self.layer = Recurrent(cell, backend="reference")
        self.x, self.context = tree.map_tensors(
            lambda t: t.detach().clone().requires_grad_(t.is_floating_point()), (x, context)
        )
        self.steps, self.batch_size = arguments.sequence_size(x, False)
        self.dtype = precision.placement(x, cell)[1]

    def in_float64(self) -> "_Trial":
        device = tree.leaves(self.x)[0].device
        x, context = precision.placed((self.x, self.context), device, torch.float64)
        trial = _Trial(independent_copy(self.layer.cell).double(), x, context)
        trial.layer.backend = self.layer.backend
        return trial

    def choose_backend(self) -> str | None:
        """Why the cell cannot be compiled, if so."""
        self._on("reference")  # first, so that a fault of the cell's own is raised as it is
        try:
            self._on("compiled")
        except CompileError as error:
            self.layer.backend = "reference"
            return str(error)
        return None

    def compiled_and_reference(self) -> Comparison:
        expected = self._on("reference")
        return self._compare("compiled = reference", [(self._on("compiled"), expected)])

    def padded_and_alone(self) -> Comparison:
        pairs = [
            (self._observe(self._padded, row, length), self._observe(self._alone, row, length))
            for row, length in enumerate([self.steps - 1, self.steps // 2, self.steps])
        ]
        return self._compare("padded = alone", pairs)

    def chunked_and_whole(self) -> Comparison:
        pair = self._observe(self._chunked), self._observe(self._whole)
        return self._compare("chunked = whole", [pair])

    def _on(self, backend: Backend) -> list[Tensor]:
        self.layer.backend = backend
        return self._observe(self._whole)

    def _whole(self) -> Tree:
        return self.layer(self.x, context=self.context)

    def _chunked(self) -> Tree:
        state, pieces = None, []
        for chunk in (slice(0, 1), slice(1, 3), slice(3, None)):
            outputs, state = self.layer(_index(self.x, chunk), state, context=self.context)
            pieces.append(outputs)
        return tree.map_tensors(lambda *parts: torch.cat(parts), *pieces), state

    def _padded(self, row: int, length: int) -> Tree:
        x, state, context = self._with_first(row)
        lengths = torch.arange(self.batch_size) % self.steps + 1
        lengths[0], lengths[-1] = length, self.steps
        padding = ~arguments.valid_steps(lengths, self.steps, False)

        def poison(tensor: Tensor) -> Tensor:
            flags = padding.to(tensor.device).view(*padding.shape, *[1] * (tensor.ndim - 2))
            return tensor.masked_fill(flags, torch.nan if tensor.is_floating_point() else 0)

        x = tree.map_tensors(poison, x)
        outputs, state = self.layer(x, state, lengths=lengths, context=context)
        return _index(outputs, slice(length), slice(1)), _index(state, slice(1))

    def _alone(self, row: int, length: int) -> Tree:
        x, state, context = self._with_first(row)
        state, context = _index((state, context), slice(1))
        return self.layer(_index(x, slice(length), slice(1)), state, context=context)

    def _with_first(self, row: int) -> tuple[Tree, Tree, Tree]:
        """Noise depends on a row's place in the batch, so the row under test goes first."""
        x = tree.map_tensors(lambda tensor: tensor.roll(-row, 1), self.x)
        context = tree.map_tensors(lambda tensor: tensor.roll(-row, 0), self.context)
        return x, self.layer.start(x, self.batch_size, context), context

    def _observe(self, run: Callable[..., Tree], *options: int) -> list[Tensor]:
        """A run's results, and the gradients of a random projection of them."""
        torch.default_generator.manual_seed(0)
        results = tree.leaves(run(*options))
        sources = [*tree.leaves((self.x, self.context)), *self.layer.parameters()]
        sources = [source for source in sources if source.requires_grad]
        targets = [result for result in results if result.requires_grad]
        if not sources or not targets:
            return results
        torch.default_generator.manual_seed(1)
        # As scalars, since passing the weights to autograd would import SymPy.
        sums = [(target * torch.randn(target.shape).to(target)).real.sum() for target in targets]
        gradients = torch.autograd.grad(sums, sources, allow_unused=True)
        return results + [
            torch.zeros_like(source) if gradient is None else gradient.to_dense()
            for source, gradient in zip(sources, gradients, strict=True)
        ]

    def _compare(self, name: str, pairs: list[tuple[list[Tensor], list[Tensor]]]) -> Comparison:
        errors = torch.stack([_relative_error(*pair) for pair in pairs])
        return Comparison(name, errors.max().item(), self.dtype)


def _allowing_for_rounding(test: Callable[[_Trial], Comparison], trial: _Trial) -> Comparison:
    """Chaos or a threshold magnifies float32's rounding; a real fault stays in float64."""
    comparison = test(trial)
    if not comparison.passed and math.isfinite(comparison.error) and trial.dtype != torch.float64:
        with suppress(RuntimeError, ValueError):  # the cell may be written for one float type
            return test(trial.in_float64())
    return comparison


def _index(values: Tree, *slices: slice) -> Tree:
    return tree.map_tensors(lambda tensor: tensor[slices], values)


def _relative_error(actual: list[Tensor], expected: list[Tensor]) -> Tensor:
    def largest(tensor: Tensor) -> Tensor:
        return tensor.detach().abs().max().double().cpu()

    pairs = [(a * 1.0, b * 1.0) for a, b in zip(actual, expected, strict=True) if b.numel()]
    errors = torch.stack([largest(a - b) for a, b in pairs])
    sizes = torch.stack([largest(b) for _, b in pairs])
    # A gradient that is zero by symmetry holds only rounding, so it is judged by the others.
    return (errors / sizes.clamp(min=max(1e-2 * sizes.max().item(), 1e-30))).max()
