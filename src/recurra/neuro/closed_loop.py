"""A controller and the plant that it drives, as one cell."""

from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recurra.cells import expose
from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers.arguments import describe, require_cell, takes_context
from recurra.layers.precision import placed, placement
from recurra.layers.steps import cell_step


class LoopState(NamedTuple):
    """`(controller, plant, in_transit)`: the state of a `ClosedLoop`."""

    controller: Tree
    plant: Tree
    in_transit: Tensor | tuple[()]
    """Observations on their way, (batch, delay, features), oldest first. Empty with no delay."""


class LoopOutput(NamedTuple):
    """`(plant, action)`: one step's output of a `ClosedLoop`."""

    plant: Tree
    """The plant's output."""
    action: Tensor
    """What the controller asked for, without any disturbance."""


class ClosedLoop(nn.Module):
    """A cell in which one cell drives another, and senses its state `delay` steps late.

        activity, h = controller([cue, observe(s[t - delay])], h)
        action = readout(activity)
        output, s[t + 1] = plant(action + disturbance, s[t])

    The input is the cue, (batch, features), or a pair (cue, disturbance). The output is a
    `LoopOutput` and the state a `LoopState`. A context goes to each of the two cells that takes
    one. Exposes `feedback` and `activity`, beside what the two cells expose.

    Args:
        controller: A cell whose input size is the cue's plus the observation's.
        plant: A cell whose input is the action. If it has a method `observe(state)`, that gives
            the observation, (batch, features); otherwise all of its state is observed.
        readout: From the controller's output to the action. By default they are the same.
        delay: In steps. Until then the controller senses the plant's first state.
    """

    def __init__(
        self,
        controller: nn.Module,
        plant: nn.Module,
        *,
        readout: nn.Module | None = None,
        delay: int = 0,
    ) -> None:
        super().__init__()
        require_cell(controller)
        require_cell(plant)
        if not isinstance(delay, int | Integral) or isinstance(delay, bool) or delay < 0:
            raise ValueError(f"delay must be a whole number of steps, 0 or more, got {delay!r}")
        self.controller: Any = controller
        self.readout = nn.Identity() if readout is None else readout
        self.plant: Any = plant
        self.delay = int(delay)
        self._takes_context = takes_context(controller), takes_context(plant)

    def initial_state(self, batch_size: int, context: Tree = None) -> LoopState:
        _, for_plant = self._contexts(context)
        state = _start(self.plant, batch_size, for_plant)
        if (parameter := next(self.parameters(), None)) is not None:
            state = placed(state, *placement(parameter, self))  # `observe` may read parameters
        return self.state_at(state, context)

    def state_at(self, plant_state: Tree, context: Tree = None) -> LoopState:
        """A first state, with a plant that has been at `plant_state` for as long as the delay."""
        observed = self._observe(plant_state)
        for_controller, _ = self._contexts(context)
        controller = _start(self.controller, len(observed), for_controller)
        in_transit = observed[:, None].repeat(1, self.delay, 1) if self.delay else ()
        return LoopState(placed(controller, *placement(observed, self)), plant_state, in_transit)

    def forward(
        self, x: Tensor | tuple[Tensor, Tensor], state: LoopState, context: Tree = None
    ) -> tuple[LoopOutput, LoopState]:
        cue, disturbance = (x, None) if isinstance(x, Tensor) else x
        controller, plant, in_transit = state
        for_controller, for_plant = self._contexts(context)

        feedback = self._observe(plant)
        if isinstance(in_transit, Tensor):
            queue = torch.cat([in_transit, feedback[:, None]], 1)
            feedback, in_transit = queue[:, 0], queue[:, 1:]
        sensed = self._sensed(cue, expose("feedback", feedback))

        activity, controller = cell_step(self.controller, sensed, controller, for_controller, None)
        action = self.readout(activity)
        if isinstance(activity, Tensor):
            expose("activity", activity)
        applied = action if disturbance is None else _disturbed(action, disturbance)
        output, plant = cell_step(self.plant, applied, plant, for_plant, None)
        return LoopOutput(output, action), LoopState(controller, plant, in_transit)

    def extra_repr(self) -> str:
        return f"delay={self.delay}"

    def _observe(self, state: Tree) -> Tensor:
        if not hasattr(self.plant, "observe"):
            return torch.cat([part.unsqueeze(-1).flatten(1) for part in tree.leaves(state)], 1)
        observed = self.plant.observe(state)
        if not isinstance(observed, Tensor) or observed.ndim != 2:
            raise ValueError(
                f"{type(self.plant).__name__}.observe must return one tensor, (batch, features), "
                f"got {describe(observed)}"
            )
        return observed

    def _sensed(self, cue: Tensor, feedback: Tensor) -> Tensor:
        sensed = torch.cat([cue, feedback], 1)
        # With getattr in a step, the engine would have to watch all that the cells can reach.
        if hasattr(self.controller, "input_size") and self.controller.input_size != sensed.shape[1]:
            raise ValueError(
                f"the controller takes {self.controller.input_size} inputs, but gets "
                f"{sensed.shape[1]}: {cue.shape[1]} of the cue and {feedback.shape[1]} of feedback"
            )
        return sensed

    def _contexts(self, context: Tree) -> list[Tree]:
        """The controller's and the plant's."""
        if context is not None and not any(self._takes_context):
            raise TypeError("a context was given, but neither controller nor plant takes one")
        return [context if takes else None for takes in self._takes_context]


def _disturbed(action: Tensor, disturbance: Tensor) -> Tensor:
    if disturbance.shape != action.shape:
        raise ValueError(
            f"a step's disturbance must be shaped like the action, {describe(action)}, "
            f"got {describe(disturbance)}"
        )
    return action + disturbance


def _start(cell: Any, batch_size: int, context: Tree) -> Tree:
    if context is None:
        return cell.initial_state(batch_size)
    return cell.initial_state(batch_size, context)
