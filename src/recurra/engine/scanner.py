"""Runs a step over a sequence, by the fastest path that gives the reference loop's answer."""

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.autograd import run_program
from recurra.engine.call import PLAIN_TYPES, Call, Tensors
from recurra.engine.errors import CompileError, FallbackWarning
from recurra.engine.frozen import Advance, freeze_program, freeze_reference
from recurra.engine.program import Program
from recurra.engine.reference import is_transformed, run_reference
from recurra.engine.tracing.probe import record_step
from recurra.engine.tracing.snapshot import Snapshot, describe
from recurra.engine.tracing.trace import trace_step
from recurra.engine.tree import Tree

Backend = Literal["auto", "compiled", "reference"]
_MOST_KINDS_OF_CALL = 256
_MOST_ENTRIES = 4  # for one kind of call: enough for train and eval, frozen or not

_tracing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-made trace, or a held lock
    os.register_at_fork(
        before=_tracing.acquire, after_in_parent=_tracing.release, after_in_child=_tracing.release
    )


@dataclass
class _Entry:
    """What tracing found, for as long as the snapshot holds: a program, or why there is none."""

    cell: nn.Module
    snapshot: Snapshot
    verdicts: dict[int, Program | str]  # by batch size
    program: Program | None = None
    gradients: bool = False

    @property
    def is_lasting(self) -> bool:
        if self.program is None:
            return True
        return not (self.snapshot.opaque or self.program.trace.reads_parameters)


class Scanner:
    """Holds the traces of one layer. A copy or an unpickled one starts with none."""

    def __init__(self) -> None:
        self._entries: dict[Any, list[_Entry]] = {}
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type["Scanner"], tuple[()]]:
        return Scanner, ()

    def __call__(self, call: Call, backend: Backend) -> tuple[Tree, Tree]:
        """Return (outputs, final state); outputs are laid out like the inputs."""
        scan = self._scan
        if torch.compiler.is_dynamo_compiling():
            scan = torch.compiler.disable(scan)  # tracing would unroll time
        return scan(call, backend)

    def _scan(self, call: Call, backend: Backend) -> tuple[Tree, Tree]:
        if backend == "reference" or not (call.timeline.steps and call.timeline.batch_size):
            return run_reference(call)
        try:
            found = self._find(call)
            if found is None:
                return run_reference(call)
            program, tensors, state_structure = found
            results = iter(run_program(program, tensors, call.timeline))
        except CompileError as error:
            obstacle = error
        else:
            outputs = tree.unflatten(program.trace.output_structure, results)
            return outputs, tree.unflatten(state_structure, results)
        return self._fall_back(call, backend, obstacle)

    def freeze(self, call: Call, backend: Backend) -> Advance:
        """A function (x, state) -> (output, state) for one step, with no gradients.

        `call` is a one-step example whose cell, weights and context must not change afterwards.
        The function returns None when given other shapes, types or structures than the example's.
        """
        if backend == "reference" or not call.timeline.batch_size:
            return freeze_reference(call)
        with torch.no_grad():
            try:
                found = self._find(call)
            except CompileError as error:
                obstacle = error
            else:
                return freeze_program(found[0], call, found[1]) if found else freeze_reference(call)
            with torch.random.fork_rng(devices=[]):
                self._fall_back(call, backend, obstacle)
        return freeze_reference(call)

    def _fall_back(self, call: Call, backend: Backend, obstacle: CompileError) -> tuple[Tree, Tree]:
        if backend == "compiled" and obstacle.__cause__ is None:
            raise obstacle
        result = run_reference(call)  # a step that is simply wrong raises its own error here
        if backend == "compiled":
            raise obstacle
        if str(obstacle) not in self._warned:
            self._warned.add(str(obstacle))
            message = f"{type(call.cell).__name__} runs on the slow reference loop: {obstacle}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
        return result

    def _find(self, call: Call) -> tuple[Program, Tensors[Tensor], tree.Structure] | None:
        """The program for a call with its tensors, or None inside a transform such as vmap."""
        if is_transformed():
            return None
        inputs, input_structure = tree.flatten(call.inputs)
        states, state_structure = tree.flatten(call.state)
        contexts, context_structure = tree.flatten(call.context)
        weights, weight_structure = tree.flatten(call.weights)
        timeline = call.timeline
        key = (
            (call.step, input_structure, state_structure, context_structure, weight_structure),
            (torch.is_grad_enabled(), torch.get_default_dtype()),
            _describe_rows("input", inputs, timeline.leading_shape()),
            _describe_rows("state or context", states + contexts, (timeline.batch_size,)),
            *describe(weights),
        )
        try:
            entries = self._entries[key]
        except (KeyError, TypeError):
            entries = self._add_kind_of_call(key, key[0][1:])
        entry = None
        for known in entries:
            if known.cell is call.cell and known.is_lasting and known.snapshot.holds():
                entry = known
                break
        snapshot = entry.snapshot if entry else Snapshot(call.cell)
        tensors = Tensors(inputs, states, contexts, weights + snapshot.tensors())
        if entry is None:
            entry = _trace(call, tensors, snapshot, entries)
            entries[:] = [entry, *entries[: _MOST_ENTRIES - 1]]
        verdict = entry.verdicts.get(timeline.batch_size) or _judge_batch_size(entry, call, tensors)
        if isinstance(verdict, str):
            raise CompileError(verdict)
        return verdict, tensors, state_structure

    def _add_kind_of_call(self, key: Any, structures: Sequence[tree.Structure]) -> list[_Entry]:
        for value in (value for structure in structures for value in tree.others(structure)):
            if not isinstance(value, int | float | str | None):  # it could change unseen
                raise CompileError(
                    f"an argument of type {type(value).__name__} is not a tensor"
                ) from None
        if len(self._entries) >= _MOST_KINDS_OF_CALL:
            self._entries = {}
        return self._entries.setdefault(key, [])


def _describe_rows(what: str, tensors: list[Tensor], leading: tuple[int, ...]) -> tuple[Any, ...]:
    """Kernels trust these sizes, so they are checked whatever the layer has checked."""
    facts: tuple[Any, ...] = ()
    axes = len(leading)
    for x in tensors:
        shape = tuple(x.shape)
        if shape[:axes] != leading:
            raise ValueError(f"the shape of each {what} must start with {leading}, got {shape}")
        facts += shape[axes:], type(x) in PLAIN_TYPES, x.dtype, x.requires_grad, x.is_cpu
    return facts


def _trace(
    call: Call, tensors: Tensors[Tensor], snapshot: Snapshot, earlier: list[_Entry]
) -> _Entry:
    gradients = torch.is_grad_enabled() and (
        snapshot.reaches_gradients or any(tensor.requires_grad for tensor in tensors.all())
    )
    batch_size = call.timeline.batch_size
    with _tracing:
        try:
            trace = trace_step(
                call, tensors, gradients, [e.program.trace for e in earlier if e.program]
            )
        except CompileError as error:
            if error.__cause__:  # perhaps a mistake in the call, which is not worth remembering
                raise
            return _Entry(call.cell, snapshot, {batch_size: str(error)})
        program = Program(trace, call, tensors)
    return _Entry(call.cell, snapshot, {batch_size: program}, program, gradients)


def _judge_batch_size(entry: _Entry, call: Call, tensors: Tensors[Tensor]) -> Program | str:
    batch_size = call.timeline.batch_size
    if entry.program is None:
        return next(iter(entry.verdicts.values()))
    with _tracing:
        try:
            recording = record_step(
                call, tensors, batch_size, probing=False, gradients=entry.gradients
            )
            entry.program.trace.check_batch_size(recording, batch_size)
            entry.verdicts[batch_size] = entry.program
        except CompileError as error:
            entry.verdicts[batch_size] = str(error)
    return entry.verdicts[batch_size]
