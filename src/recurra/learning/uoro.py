"""Unbiased online recurrent optimisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recurra.engine import Call, Step, tree
from recurra.engine.online import Run, with_tangents
from recurra.engine.tree import Tree
from recurra.layers import Layer
from recurra.learning.chain import Chain
from recurra.learning.online import OnlineRule, exact_run

_TINY = 1e-7


class UORO(OnlineRule):
    """RTRL's M, estimated without bias as one outer product a b^T (Tallec and Ollivier, 2018).

        a_t = J_t a_(t-1) / d + v          b_t = d b_(t-1) + v^T ds_t/dw

    J is the step's Jacobian and v holds random signs. d^2 = |J a| / |a| keeps the two factors in
    balance, which lowers the variance. Each row keeps one number for each parameter.
    """

    def _plan(self, layer: Layer, chain: Chain, call: Call) -> Run:
        state, estimate = call.state
        if estimate is None:
            direction = [torch.zeros_like(part) for part in tree.floats(state)]
            like = direction[0] if direction else torch.zeros(())
            estimate = direction, like.new_zeros(call.timeline.batch_size)
        call = call._replace(step=_Estimating(chain.step), state=(state, estimate))
        return exact_run(chain, call, held=len(tree.leaves(call.state)) - 1)


@dataclass(frozen=True)
class _Estimating:
    """A step with the same outputs, whose exact gradient is UORO's estimate.

    Its state is (the layer's, (a, mark)). The mark is always zero, and its derivative by the
    parameters is b; no gradient flows through the rest.
    """

    step: Step

    def __call__(
        self, cell: Any, x: Tree, carried: Tree, context: Tree, weights: Tree
    ) -> tuple[Tree, Tree]:
        state, (direction, mark) = carried
        # Its gradient is zero, but would be carried like RTRL's, one for each of its numbers.
        direction = [part.detach() for part in direction]
        result: list[Tree] = []

        def advance(floats: list[Tensor]) -> list[Tensor]:
            result[:] = self.step(cell, x, _with_floats(state, floats), context, weights)
            return tree.floats(result)

        values, moved = with_tangents(advance, tree.floats(state), direction)
        count = len(values) - len(direction)
        outputs = [y + dy * _like(mark, y) for y, dy in zip(values[:count], moved, strict=False)]
        decay = ((_norm(moved[count:], mark) + _TINY) / (_norm(direction, mark) + _TINY)).sqrt()
        mark, direction, states = decay * mark, [], []
        for value, change in zip(values[count:], moved[count:], strict=True):
            signs = 1 - 2 * (torch.rand_like(change) < 0.5).to(change.dtype)
            direction.append(change / _like(decay, change) + signs)
            mark = mark + _row_sums(signs * (value - value.detach()))
            states.append(value.detach())
        output, state = _with_floats(result, outputs + states)
        return output, (state, (direction, mark))


def _with_floats(values: Tree, floats: Sequence[Tensor]) -> Tree:
    rest = iter(floats)
    return tree.map_tensors(lambda old: next(rest) if old.is_floating_point() else old, values)


def _like(rows: Tensor, tensor: Tensor) -> Tensor:
    return rows[(..., *[None] * (tensor.ndim - 1))]


def _row_sums(tensor: Tensor) -> Tensor:
    return tensor.flatten(1).sum(1) if tensor.ndim > 1 else tensor


def _norm(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    return sum((_row_sums(part * part) for part in parts), torch.zeros_like(like)).sqrt()
