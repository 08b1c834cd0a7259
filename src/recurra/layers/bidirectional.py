"""Two cells that read a sequence from both ends."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.layers import arguments
from recurra.layers.layer import Layer, Lengths, Traces, run_part
from recurra.layers.recurrent import Recurrent

_NO_STEPS = "a bidirectional layer needs the whole sequence: it cannot step or stream"


class Bidirectional(Layer):
    """Joins the features of a forward and a backward pass (Schuster and Paliwal, 1997).

    The forward features come first, and the state is (forward state, backward state). A reset
    marks the first step of an episode, and neither direction carries anything across that
    boundary. `options` are those of `Recurrent`, except `reverse`.
    """

    def __init__(self, forward_cell: nn.Module, backward_cell: nn.Module, **options: Any) -> None:
        super().__init__()
        if "reverse" in options:
            raise TypeError("Bidirectional runs both ways, and takes no reverse option")
        self.forward_layer = Recurrent(forward_cell, **options)
        self.backward_layer = Recurrent(backward_cell, reverse=True, **options)
        self.batch_first = self.forward_layer.batch_first

    @property
    def takes_context(self) -> bool:
        return self.forward_layer.takes_context

    def step(self, x: Tree, state: Tree = None, *, context: Tree = None) -> NoReturn:
        """Refused: the backward direction needs the whole sequence."""
        raise ValueError(_NO_STEPS)

    def stream(self, *, context: Tree = None) -> NoReturn:
        """Refused, as `step` is."""
        raise ValueError(_NO_STEPS)

    def _run(
        self,
        x: Tree,
        state: Tree,
        lengths: Lengths,
        resets: Tensor | None,
        context: Tree,
        traces: Traces | None,
    ) -> tuple[Tree, Tree]:
        first, second = arguments.require_parts(state, 2, "direction")
        ends = None if resets is None else self._episode_ends(x, resets, lengths)
        forward, first = run_part(
            self.forward_layer, "forward", x, first, lengths, resets, context, traces
        )
        backward, second = run_part(
            self.backward_layer, "backward", x, second, lengths, ends, context, traces
        )
        if len(tree.leaves(forward)) != len(tree.leaves(backward)):
            raise ValueError(
                "the two cells must give equally many outputs, got "
                f"{arguments.describe(forward)} and {arguments.describe(backward)}"
            )
        return tree.map_tensors(_join, forward, backward), (first, second)

    def _episode_ends(self, x: Tree, resets: Tensor, lengths: Lengths) -> Tensor:
        """Going backward, an episode begins one step before the next one's reset."""
        steps, batch_size = arguments.sequence_size(x, self.batch_first)
        starts = arguments.checked_resets(resets, x, self.batch_first)
        if lengths is not None:
            lengths = arguments.checked_lengths(lengths, steps, batch_size)
            valid = arguments.valid_steps(lengths, steps, self.batch_first)
            starts = starts & valid.to(starts.device)
        time_axis = int(self.batch_first)
        first, later = starts.tensor_split([1], time_axis)
        return torch.cat([later, torch.zeros_like(first)], time_axis)


def _join(forward: Tensor, backward: Tensor) -> Tensor:
    # An output of one number for each row has no feature axis yet.
    return (torch.cat if forward.ndim > 2 else torch.stack)([forward, backward], -1)
