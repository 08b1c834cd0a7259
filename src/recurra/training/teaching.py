"""Training a task's network by an online rule."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import nn

from recurra.engine.tree import Tree
from recurra.layers import Stack
from recurra.layers.layer import Lengths

if TYPE_CHECKING:
    from recurra.learning.online import OnlineRule

# By name, so that a command which uses none of them does not import them.
ONLINE_RULES = {"rtrl": "RTRL", "eprop": "EProp", "uoro": "UORO"}


@contextmanager
def teaching(network: nn.Module, rule: str, *, streams: bool) -> Iterator[None]:
    """Within this, the gradient of each stack in `network` is the named rule's.

    `streams` says that a batch continues the one before, whose state the task passes on.
    """
    places = [
        (owner, name, child)
        for owner in network.modules()
        for name, child in owner.named_children()
        if isinstance(child, Stack) and rule in ONLINE_RULES
    ]
    for owner, name, stack in places:
        kind = pkgutil.resolve_name(f"recurra.learning:{ONLINE_RULES[rule]}")
        setattr(owner, name, _Taught(stack, kind(), streams))
    try:
        yield
    finally:
        for owner, name, stack in places:
            setattr(owner, name, stack)


class _Taught(nn.Module):
    """In training, its state is the fields of the rule's carry, which a checkpoint can hold."""

    def __init__(self, stack: Stack, rule: "OnlineRule", streams: bool) -> None:
        super().__init__()
        self.stack, self.rule, self.streams = stack, rule, streams

    def forward(self, x: Tree, state: Any = None, *, lengths: Lengths = None) -> tuple[Tree, Any]:
        if not self.training:
            return self.stack(x, state, lengths=lengths)
        from recurra.learning.rule import Carry

        carry = None if state is None else Carry(**state)
        outputs, carry = self.rule.forward(
            self.stack, x, carry, lengths=lengths, ends=not self.streams
        )
        return outputs, vars(carry)
