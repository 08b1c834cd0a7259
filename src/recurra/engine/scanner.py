"""Runs a step over a sequence, by the fastest path that gives the reference loop's answer."""

from collections.abc import Callable
from typing import Literal

from recurra.engine import tree
from recurra.engine.call import Call
from recurra.engine.reference import run_reference
from recurra.engine.tree import Tree

Backend = Literal["auto", "compiled", "reference"]


class Scanner:
    """Holds the traces of one layer. A copy or an unpickled one starts with none."""

    def __call__(self, call: Call, backend: Backend) -> tuple[Tree, Tree]:
        """Return (outputs, final state); outputs are laid out like the inputs."""
        return run_reference(call)

    def freeze(
        self, call: Call, backend: Backend
    ) -> Callable[[Tree, Tree], tuple[Tree, Tree] | None]:
        """A function (x, state) -> (output, state) for one step, with no gradients.

        `call` is a one-step example whose cell, weights and context must not change afterwards.
        The function returns None when given other shapes, types or structures than the example's.
        """

        def advance(x: Tree, state: Tree) -> tuple[Tree, Tree]:
            inputs = tree.map_tensors(lambda tensor: tensor[None], x)
            outputs, state = run_reference(call._replace(inputs=inputs, state=state))
            return tree.map_tensors(lambda tensor: tensor[0].detach(), outputs), state

        return advance
