"""One cell, run along time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from recurra.engine import Backend, Call, Scanner, Step, Timeline, tree
from recurra.engine.tree import Tree
from recurra.layers import arguments, precision
from recurra.layers.dropout import Dropping, draw_masks
from recurra.layers.layer import Layer, Lengths, Traces
from recurra.layers.steps import Recording, Resetting, cell_step
from recurra.layers.stream import CellStream, Stream


class Recurrent(Layer):
    """Runs a cell over sequences, forward and backward, as one fused kernel.

    Args:
        cell: A module with `initial_state(batch_size)` and `forward(x, state)`, which takes one
            step and returns (output, next state).
        batch_first: Sequences are (batch, time, ...). States are batch first in any case.
        reverse: Run from each row's last valid step to its first. Outputs keep the input's order.
        backend: "auto" compiles the cell, or warns once and runs the reference loop. "compiled"
            raises CompileError instead, and "reference" always runs the loop.
        recurrent_dropout: In training, the probability of dropping a unit of the state from the
            matrix products that read it. Each row keeps one mask for a whole call.
        learn_initial_state: Add a trained offset, at first zero, to the cell's initial state.
    """

    def __init__(
        self,
        cell: nn.Module,
        *,
        batch_first: bool = False,
        reverse: bool = False,
        backend: Backend = "auto",
        recurrent_dropout: float = 0.0,
        learn_initial_state: bool = False,
    ) -> None:
        super().__init__()
        arguments.require_cell(cell)
        arguments.require_backend(backend)
        arguments.require_probability("recurrent_dropout", recurrent_dropout)
        self.cell: Any = cell
        self.batch_first, self.reverse, self.backend = batch_first, reverse, backend
        self.recurrent_dropout = recurrent_dropout
        self.initial_offsets = _zero_offsets(cell) if learn_initial_state else None
        self._scanner = Scanner()

    @property
    def takes_context(self) -> bool:
        return arguments.takes_context(self.cell)

    def start(self, x: Tree, batch_size: int, context: Tree = None) -> Tree:
        """The state that a call on `x` starts from, on its device and in its float type."""
        return start_state(self.cell, self.initial_offsets, x, batch_size, context)

    def step(self, x: Tree, state: Tree = None, *, context: Tree = None) -> tuple[Tree, Tree]:
        self._require_forward_direction()
        arguments.step_size(x)
        time_axis = int(self.batch_first)
        x = tree.map_tensors(lambda tensor: tensor.unsqueeze(time_axis), x)
        outputs, state = self(x, state, context=context)
        return tree.map_tensors(lambda tensor: tensor.squeeze(time_axis), outputs), state

    def stream(self, *, context: Tree = None) -> Stream:
        self._require_forward_direction()
        return CellStream(self, context)

    def extra_repr(self) -> str:
        usual = {"batch_first": False, "reverse": False, "backend": "auto", "recurrent_dropout": 0}
        changed = [name for name in usual if getattr(self, name) != usual[name]]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)

    def _run(
        self,
        x: Tree,
        state: Tree,
        lengths: Lengths,
        resets: Tensor | None,
        context: Tree,
        traces: Traces | None,
        autocast: torch.dtype | None = None,
    ) -> tuple[Tree, Tree]:
        steps, batch_size = arguments.sequence_size(x, self.batch_first)
        if device := precision.autocast_device(x):
            dtype = precision.parameter_type(self.cell)
            x, state, context = precision.widened((x, state, context), dtype)
            autocast = torch.get_autocast_dtype(device)
            with torch.autocast(device, enabled=False):
                return self._run(x, state, lengths, resets, context, traces, autocast)

        if lengths is not None:
            lengths = tuple(arguments.checked_lengths(lengths, steps, batch_size).tolist())
        if context is not None:
            arguments.require_context(self.cell, context, batch_size)
        fresh = None
        if state is None:
            state = fresh = self.start(x, batch_size, context)
        else:
            arguments.require_rows("state", state, batch_size)

        step: Step = cell_step
        inputs, constants = x, context
        if self.recurrent_dropout and self.training:
            masks = draw_masks(self, state, self.recurrent_dropout)
            step, constants = Dropping(step), (masks, constants)
        if resets is not None:
            fresh = self.start(x, batch_size, context) if fresh is None else fresh
            step, constants = Resetting(step), (fresh, constants)
            inputs = arguments.checked_resets(resets, x, self.batch_first), inputs
        if traces is not None:
            step = Recording(step)
        if self.batch_first:
            inputs = swap_leading_axes(inputs)

        timeline = Timeline(steps, batch_size, lengths, self.reverse)
        call = Call(step, self.cell, inputs, state, timeline, constants, None, autocast)
        try:
            outputs, final_state = self._scanner(call, self.backend)
        except (RuntimeError, ValueError, TypeError) as error:
            start = partial(self.start, x, batch_size, context)
            arguments.explain_misfit(error, self.cell, x, state, start)
            raise
        if self.batch_first:
            outputs = swap_leading_axes(outputs)
        if traces is not None:
            outputs, values = outputs
            traces.update(values)
        return outputs, final_state

    def _require_forward_direction(self) -> None:
        if self.reverse:
            raise ValueError("a reverse layer needs the whole sequence: it cannot step or stream")


def start_state(
    cell: Any, offsets: Iterable[Tensor] | None, x: Tree, batch_size: int, context: Tree = None
) -> Tree:
    if context is None:
        state = cell.initial_state(batch_size)
    else:
        state = cell.initial_state(batch_size, context)
    arguments.require_rows("the cell's initial_state()", state, batch_size)
    device, dtype = precision.placement(x, cell)
    state = precision.placed(state, device, dtype)
    if offsets is None:
        return state
    rest = iter(offsets)
    return tree.map_tensors(
        lambda part: part + next(rest).to(dtype) if part.is_floating_point() else part, state
    )


def swap_leading_axes(values: Tree) -> Tree:
    if isinstance(values, Tensor):
        return values.transpose(0, 1)
    return tree.map_tensors(swap_leading_axes, values)


def _zero_offsets(cell: Any) -> nn.ParameterList:
    try:
        state = cell.initial_state(1)
    except TypeError as error:
        if not arguments.takes_context(cell):
            raise
        raise ValueError(
            "learn_initial_state cannot know the shape of a state that depends on a context; "
            "have the cell's initial_state use a parameter instead"
        ) from error
    device = next((parameter.device for parameter in cell.parameters()), None)
    return nn.ParameterList(
        torch.zeros(part.shape[1:], dtype=precision.parameter_type(cell), device=device)
        for part in tree.leaves(state)
        if part.is_floating_point()
    )
