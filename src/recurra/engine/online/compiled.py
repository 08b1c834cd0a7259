"""A run of steps and its derivatives, by kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.engine import noise, tree
from recurra.engine.call import Operands, Timeline
from recurra.engine.cpu import multiply, spaced_tensor
from recurra.engine.online.local import NotLocalError
from recurra.engine.online.run import Earlier, Layout
from recurra.engine.online.scans import online_scans
from recurra.engine.online.terms import Term
from recurra.engine.planning.unused import without_outputs
from recurra.engine.program import Pass, Program, as_rows
from recurra.engine.scanner import Found
from recurra.engine.vetting import vet_pass

Feedback = Callable[[int, Tensor, int], Tensor]
"""What a gradient goes back through in place of a matrix, from (its number, it, its outputs)."""

_SLAB_FLOATS = 1 << 21  # of gradients at a time, so that they are multiplied while in the cache


class _Kernels:
    """What all runs of one program share."""

    def __init__(self, program: Program, cut: bool) -> None:
        self.trace = trace = program.trace
        self.target = target = program.target
        self.scans = scans = online_scans(trace.graph, cut)
        size = sum(leaf.size for leaf, _ in scans.backward.carries)
        self.is_local = scans.units is not None or not size
        shapes = tuple(term.shape for term in scans.terms)
        shares = [share for term in scans.terms for share in term.shares]
        owners = tuple((each.factor.size, *trace.parameters_behind(each.total)) for each in shares)
        if scans.units is None:
            self.layout = Layout(size, size, shapes, owners)
        else:
            members = tuple(
                torch.from_numpy(each).to(target.device) for each in scans.units.members
            )
            self.layout = Layout(size, int(scans.units.ranks.max()) + 1, shapes, owners, members)
        widths = [sum(factor.size for factor in term.factors) for term in scans.terms]
        self.saved_widths = [*widths, scans.forward.outputs[-1].size - sum(widths)]
        self.backward = functools.cache(
            lambda unused: Pass(trace, without_outputs(scans.backward, unused), target)
        )

    @functools.cached_property
    def forward(self) -> Pass:
        return Pass(self.trace, self.scans.forward, self.target)

    @functools.cached_property
    def directions(self) -> Pass:
        return Pass(self.trace, self.scans.directions, self.target)

    @functools.cached_property
    def seeds(self) -> Tensor:
        """(directions, state)"""
        units, count = self.scans.units, self.layout.directions
        directions = torch.arange(count, device="cpu")
        ranks = directions if units is None else torch.from_numpy(units.ranks)
        return (directions[:, None] == ranks).to(self.target.device, self.target.dtype)


_kernels = functools.lru_cache(maxsize=32)(_Kernels)


class CompiledRun:
    """With `cut`, no derivative goes through a weight matrix from one step to another."""

    def __init__(
        self, found: Found, timeline: Timeline, cut: bool, feedback: Feedback | None = None
    ) -> None:
        self._found, self._timeline, self._feedback = found, timeline, feedback
        self._kernels = kernels = _kernels(found.program, cut)
        self.layout = kernels.layout
        self.sources = found.tensors.inputs + found.tensors.parameters
        if cut:
            self._require_units()

    def _require_units(self) -> None:
        trace, parameters = self._kernels.trace, self._found.tensors.parameters
        if not self._kernels.is_local:
            raise NotLocalError("its units act on each other by other means than a weight matrix")
        if starved := self._kernels.scans.starved:
            numbers = {number for total in starved for number in trace.parameters_behind(total)}
            raise NotLocalError(
                "some weights reach the outputs only through a further weight matrix and step",
                [parameters[number] for number in sorted(numbers)],
            )

    @torch.no_grad()
    def advance(self) -> None:
        (program, tensors, state_structure), timeline = self._found, self._timeline
        forward, trace = self._kernels.forward, program.trace
        operands = program.forward_operands(forward, tensors, timeline)
        results = operands["output"] + operands["final"]
        self._saved = program.target.empty((*timeline[:2], forward.plan.outputs[-1]))
        operands["output"].append(self._saved)
        keys = noise.draw_keys(timeline.steps) if trace.noisy else None
        _run(forward, timeline, operands, keys)
        rest = iter(
            program.checked(results, operands["sum"]) if program.needs_checking else results
        )
        self.outputs = tree.unflatten(trace.output_structure, rest)
        self.state = tree.unflatten(state_structure, rest)

    def gradients(
        self, seeds: Sequence[Tensor | None], earlier: Earlier | None
    ) -> Sequence[Tensor | None]:
        trace, tensors, timeline = self._kernels.trace, self._found.tensors, self._timeline
        given = {n: as_rows(x, 2, trace.dtype) for n, x in enumerate(seeds) if x is not None}
        backward = self._kernels.backward(tuple([n for n in range(len(seeds)) if n not in given]))
        shared = backward.prepare(tensors.parameters)
        if self._feedback:
            for weight in backward.plan.weights:
                matrix = shared[weight.shared]
                shared[weight.shared] = self._feedback(weight.shared, matrix, len(weight.rows))
        needed, target = trace.graph.input_grads, self._kernels.target
        shape = timeline.batch_size, self.layout.state_size
        operands: dict[str, Any] = {
            "input": [self._saved],
            "shared": shared,
            "output_grad": given,
            "initial": [target.zeros(shape)],
            "final": [target.empty(shape) if earlier else None],
            "output": [
                target.empty(x.shape)
                for x, gradient in zip(tensors.inputs, needed, strict=True)
                if gradient
            ],
            "sum": list(map(target.empty, backward.plan.totals)),
        }
        _run(backward, timeline, operands)
        if earlier:
            pairs = zip(self._kernels.scans.terms, earlier(operands["final"][0]), strict=True)
            for term, gradient in pairs:
                _add_shares(term, gradient, operands["sum"])
        sequences = iter(operands["output"])
        return [
            *[next(sequences) if gradient else None for gradient in needed],
            *trace.parameter_gradients(tensors.parameters, operands["sum"]),
        ]

    @torch.no_grad()
    def jacobians(self, by_terms: Sequence[Tensor]) -> Tensor:
        (steps, batch_size), (size, count) = self._timeline[:2], self.layout[:2]
        terms, like = self._kernels.scans.terms, self._saved
        by_state = self._kernels.target.empty((batch_size, count, size))
        shared = self._kernels.directions.prepare(self._found.tensors.parameters)
        widths = [term.gradient.size for term in terms]
        slab = max(_SLAB_FLOATS // (steps * count * sum(widths)), 1)
        for first in range(0, batch_size, slab):
            rows, height = slice(first, first + slab), min(slab, batch_size - first)
            gradients = [spaced_tensor((steps, height, count, n), 1, like) for n in widths]
            self._go_back(rows, shared, by_state[rows], gradients)
            factors = self._saved[:, rows].split_with_sizes(self._kernels.saved_widths, 2)
            for term, gradient, factor, result in zip(
                terms, gradients, factors, by_terms, strict=False
            ):
                _sum_over_steps(term, gradient, factor, result[rows])
        return by_state

    def _go_back(
        self, rows: slice, shared: dict[int, Tensor], by_state: Tensor, gradients: list[Tensor]
    ) -> None:
        """One kernel call for each row or for each direction, whichever are fewer."""
        steps, lengths = self._timeline.steps, self._timeline.lengths
        shape = by_state.shape[:2]
        saved = self._saved[:, rows, None].expand(-1, *shape, -1)
        seeds = self._kernels.seeds.expand(*shape, -1)
        axis = int(shape[1] < shape[0])
        for index in range(shape[axis]):
            own = lengths and (lengths[rows] if axis else (lengths[rows][index],) * shape[1])
            operands = {
                "input": [saved.select(axis + 1, index)],
                "shared": shared,
                "sum": [],
                "initial": [seeds.select(axis, index)],
                "final": [by_state.select(axis, index)],
                "output": [gradient.select(axis + 1, index) for gradient in gradients],
            }
            _run(self._kernels.directions, Timeline(steps, shape[1 - axis], own), operands)


def _run(scan: Pass, timeline: Timeline, operands: Operands, keys: Tensor | None = None) -> None:
    vet_pass(scan, timeline, operands, keys)
    scan.kernel(scan.kernel.prepare(timeline)[0], operands, None, keys)


def _sum_over_steps(term: Term, gradient: Tensor, factor: Tensor, result: Tensor) -> None:
    """(steps, rows, directions, m) and (steps, rows, k) give (rows, directions, m, k)."""
    if term.choices:
        factor = (factor == torch.arange(result.shape[3], device=factor.device)).to(factor.dtype)
    if term.apart:
        pairs = gradient.unflatten(3, (term.vectors, -1)), factor.unflatten(2, (term.vectors, -1))
        result.copy_(torch.einsum("trdvm,trvk->rdvmk", *pairs).flatten(2, 3))
        return
    if term.vectors > 1:  # they count as further steps
        gradient = gradient.unflatten(3, (term.vectors, -1)).movedim(3, 0).flatten(0, 1)
        factor = factor.unflatten(2, (term.vectors, -1)).movedim(2, 0).flatten(0, 1)
    factor = factor.transpose(0, 1)[:, None].expand(-1, result.shape[1], -1, -1)
    multiply(result, gradient.permute(1, 2, 3, 0), factor)


def _add_shares(term: Term, gradient: Tensor, totals: Sequence[Tensor]) -> None:
    if term.apart:
        gradient = gradient.unflatten(0, (term.vectors, -1)).sum(0)
    for share, part in zip(term.shares, gradient.split_with_sizes(term.widths, 1), strict=False):
        if share.summed:
            part = part.reshape(share.summed[0]).sum(share.summed[1])
        total = totals[share.total]
        total.add_((part.T if share.transposed else part).reshape(total.shape))
