"""A graph is written only once ONNX Runtime has given PyTorch's results with it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.engine.call import FLOAT_TYPES
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.export.builder import Graph, Value
from recurra.export.trees import map_named, named
from recurra.extras import require
from recurra.layers import Layer
from recurra.layers.copying import frozen_copy
from recurra.layers.precision import parameter_type
from recurra.saving import write_atomically

# (time, batch). Short, because rounding grows in a chaotic network.
SIZES = (1, 1), (4, 3), (9, 5)
# Of the largest value of an output, or of 1 if that is more.
TOLERANCE = 2e-4
# Rounding can tip a threshold, such as a spike's, but hardly in each of several draws.
DRAWS = 3

Random = np.random.Generator
Case = tuple[Mapping[str, Any], Mapping[str, Any]]
"""Inputs, and the outputs that they should give, by name."""


class Draft(NamedTuple):
    graph: Graph
    draw: Callable[[Random, int, int], Case]
    """For a number of steps and a batch size."""
    metadata: dict[str, Any]


def frozen(module: Any) -> Any:
    """A copy on the CPU that runs the reference loop, which the graph is checked against."""
    if (dtype := parameter_type(module)) not in FLOAT_TYPES:
        raise RecurraError(f"Cannot export {module._get_name()} in {dtype}. Call .float() on it.")
    copy = frozen_copy(module).cpu().eval()
    for part in copy.modules():
        if hasattr(part, "_scanner"):
            part.backend = "reference"
    return copy


def draw_lengths(random: Random, steps: int, batch_size: int, least: int = 1) -> Tensor:
    """Among them are the longest and, in a batch, the shortest."""
    lengths = [steps, least, *random.integers(least, steps + 1, batch_size)][:batch_size]
    return torch.from_numpy(random.permutation(lengths))


def draw_integers(random: Random, limit: Any, *shape: int) -> Tensor:
    return torch.from_numpy(random.integers(limit, size=shape))


def initial_state(layer: Layer, features: int) -> Tree:
    """For a batch of one."""
    return layer(torch.zeros(1, 1, features, dtype=parameter_type(layer)), lengths=[0])[1]


def state_inputs(graph: Graph, state: Tree, batch_axis: int = 0) -> Tree:
    """An input for each tensor of an example."""

    def declare(name: str, part: Tensor) -> Value:
        axes = *part.shape[:batch_axis], "batch", *part.shape[batch_axis + 1 :]
        return graph.input(name, part.numpy().dtype, *axes)

    return map_named(declare, state, "state")


def state_outputs(graph: Graph, state: Tree, *before_batch: int) -> None:
    for name, value in named(state, "next_state"):
        graph.output(name, value, *before_batch, "batch", *value.row)


def describe(initial: Tree) -> dict[str, Any]:
    """The metadata for an initial state."""
    return {"initial_state": {name: part.tolist() for name, part in named(initial, "state")}}


def with_states(case: Case, before: Tree, after: Tree) -> Case:
    given, expected = dict(named(before, "state")), dict(named(after, "next_state"))
    return {**case[0], **given}, {**case[1], **expected}


def write_checked(drafts: Mapping[Path, Draft], subject: str) -> None:
    """Check all, then put each in place in one step."""
    contents = {path: _checked(draft, subject) for path, draft in drafts.items()}
    for path, content in contents.items():
        try:
            write_atomically(path, content, overwrite=True)
        except OSError as error:
            raise RecurraError(f"Cannot write {path}: {error.strerror}.") from error


def _checked(draft: Draft, subject: str) -> bytes:
    runtime = require("onnxruntime", "Exporting")
    content, options = draft.graph.serialize(draft.metadata), runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def guarded(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # the runtime's errors share no narrower class
            raise RecurraError(f"Cannot export {subject}: ONNX Runtime says {error}") from error

    session = guarded(runtime.InferenceSession, content, options, ["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    for steps, batch_size in SIZES:
        for _ in range(DRAWS):
            inputs, expected = draft.draw(random, steps, batch_size)
            arrays = {name: np.asarray(each) for name, each in inputs.items()}
            found = zip(expected, guarded(session.run, list(expected), arrays), strict=True)
            wrong = [name for name, each in found if not _agree(each, np.asarray(expected[name]))]
            if not wrong:
                break
        else:
            raise RecurraError(
                f"Cannot export {subject}: ONNX Runtime and PyTorch disagree on {wrong[0]!r}, for "
                f"{steps} steps of {batch_size} rows. Nothing was written."
            )
    return content


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    scale = abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
