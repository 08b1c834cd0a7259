"""Runs a step over a sequence, by the fastest path that gives the reference loop's answer."""

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from recurra.engine import noise, tree
from recurra.engine.autograd import run_program
from recurra.engine.call import PLAIN_TYPES, Call, Tensors
from recurra.engine.errors import CompileError, FallbackWarning
from recurra.engine.frozen import Advance, freeze_program, freeze_reference
from recurra.engine.interception import outside_compiler
from recurra.engine.program import Program
from recurra.engine.reference import is_transformed, run_reference
from recurra.engine.tracing.probe import record_step
from recurra.engine.tracing.snapshot import Snapshot, describe
from recurra.engine.tracing.trace import trace_step
from recurra.engine.tree import Tree
from recurra.engine.vetting import vet

Backend = Literal["auto", "compiled", "reference"]
_MOST_KINDS_OF_CALL = 256
_MOST_ENTRIES = 4  # for one kind of call: enough for train and eval, frozen or not

_tracing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-made trace, or a held lock
    os.register_at_fork(
        before=_tracing.acquire, after_in_parent=_tracing.release, after_in_child=_tracing.release
    )


class _Refusal(NamedTuple):
    reason: str
    step_raised: bool  # perhaps a mistake in the call, which the loop will show better

    @classmethod
    def of(cls, error: CompileError) -> "_Refusal":
        return cls(str(error), error.__cause__ is not None)


class Found(NamedTuple):
    program: Program
    tensors: Tensors[Tensor]
    state_structure: tree.Structure


@dataclass
class _Entry:
    """What tracing found for each batch size, for as long as the snapshot holds."""

    cell: nn.Module
    snapshot: Snapshot
    verdicts: dict[int, Program | _Refusal] = field(default_factory=dict)
    program: Program | None = None
    is_lasting: bool = True


class Scanner:
    """Holds the traces of one layer. A copy or an unpickled one starts with none."""

    def __init__(self) -> None:
        self._entries: dict[Any, list[_Entry]] = {}
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type["Scanner"], tuple[()]]:
        return Scanner, ()

    def __call__(self, call: Call, backend: Backend) -> tuple[Tree, Tree]:
        """Return (outputs, final state); outputs are laid out like the inputs."""
        return outside_compiler(self._scan)(call, backend)

    def _scan(self, call: Call, backend: Backend) -> tuple[Tree, Tree]:
        steps, batch_size, lengths = call.timeline[:3]
        if backend == "reference" or not (steps and batch_size and (not lengths or any(lengths))):
            return run_reference(call)
        found = self._find(call)
        if not isinstance(found, Found):
            return self._fall_back(call, backend, found)
        program, tensors, state_structure = found
        keys = noise.draw_keys(call.timeline.steps) if program.trace.noisy else None
        try:
            results = iter(run_program(program, tensors, call.timeline, keys))
        except CompileError as error:
            return self._fall_back(call, backend, _Refusal.of(error), keys)
        outputs = tree.unflatten(program.trace.output_structure, results)
        return outputs, tree.unflatten(state_structure, results)

    def freeze(self, call: Call, backend: Backend) -> Advance:
        """A function (x, state) -> (output, state) for one step, with no gradients.

        `call` is a one-step example whose cell, weights and context must not change afterwards.
        The function returns None when given other shapes, types or structures than the example's.
        """
        if backend == "reference" or not call.timeline.batch_size:
            return freeze_reference(call)
        with torch.no_grad():
            found = self._find(call)
            if isinstance(found, Found):
                return freeze_program(found.program, call, found.tensors)
            with torch.random.fork_rng(devices=[]):
                self._fall_back(call, backend, found)
        return freeze_reference(call)

    def compiled(self, call: Call) -> Found | None:
        """The call's program, if the step has one."""
        found = self._find(call)
        return found if isinstance(found, Found) else None

    def _fall_back(
        self, call: Call, backend: Backend, refusal: _Refusal | None, keys: Tensor | None = None
    ) -> tuple[Tree, Tree]:
        if refusal and backend == "compiled":
            if refusal.step_raised:
                run_reference(call)  # a step that is simply wrong raises its own error here
            raise CompileError(refusal.reason)
        result = run_reference(call, keys)
        if refusal and refusal.reason not in self._warned:
            self._warned.add(refusal.reason)
            name = call.cell._get_name()
            message = f"{name} runs on the slow reference loop: {refusal.reason}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
        return result

    def _find(self, call: Call) -> Found | _Refusal | None:
        """The call's program, or why there is none; None inside a transform such as vmap."""
        if is_transformed():
            return None
        inputs, input_structure = tree.flatten(call.inputs)
        states, state_structure = tree.flatten(call.state)
        contexts, context_structure = tree.flatten(call.context)
        weights, weight_structure = tree.flatten(call.weights)
        timeline = call.timeline
        structures = input_structure, state_structure, context_structure, weight_structure
        key = (
            (call.step, structures, torch.is_grad_enabled(), torch.get_default_dtype()),
            (call.autocast, timeline.packed),
            _describe_rows("input", inputs, timeline.leading_shape()),
            _describe_rows("state or context", states + contexts, (timeline.batch_size,)),
            *describe(weights),
        )
        try:
            entries = self._entries[key]
        except (KeyError, TypeError):
            if refusal := _refuse_objects(structures):
                return refusal
            if len(self._entries) >= _MOST_KINDS_OF_CALL:
                self._entries = {}
            entries = self._entries.setdefault(key, [])
        for entry in entries:
            if entry.cell is call.cell and entry.is_lasting and entry.snapshot.holds():
                break
        else:
            try:
                entry = _Entry(call.cell, Snapshot(call.cell))
            except CompileError as error:
                return _Refusal.of(error)
            entries[:] = [entry, *entries[: _MOST_ENTRIES - 1]]
        tensors = Tensors(inputs, states, contexts, weights + entry.snapshot.tensors())
        verdict = entry.verdicts.get(timeline.batch_size) or _judge(entry, call, tensors, entries)
        return Found(verdict, tensors, state_structure) if isinstance(verdict, Program) else verdict


def _refuse_objects(structures: Sequence[tree.Structure]) -> _Refusal | None:
    """An object among the arguments could change unseen."""
    for value in (value for structure in structures for value in tree.others(structure)):
        if not isinstance(value, int | float | str | None):
            return _Refusal(f"an argument of type {type(value).__name__} is not a tensor", False)
    return None


def _describe_rows(what: str, tensors: list[Tensor], leading: tuple[int, ...]) -> tuple[Any, ...]:
    """Kernels trust these sizes, so they are checked whatever the layer has checked."""
    facts: tuple[Any, ...] = ()
    axes = len(leading)
    for x in tensors:
        shape = tuple(x.shape)
        if shape[:axes] != leading:
            raise ValueError(f"the shape of each {what} must start with {leading}, got {shape}")
        facts += shape[axes:], type(x) in PLAIN_TYPES, x.dtype, x.requires_grad, x.device
    return facts


def _judge(
    entry: _Entry, call: Call, tensors: Tensors[Tensor], entries: list[_Entry]
) -> Program | _Refusal:
    """Trace the step or, if that is done, check that it takes that course at this batch size."""
    batch_size, snapshot = call.timeline.batch_size, entry.snapshot
    tracked = snapshot.reaches_gradients or any(tensor.requires_grad for tensor in tensors.all())
    gradients = tracked and torch.is_grad_enabled()
    with _tracing:
        try:
            if entry.program is None:
                earlier = [other.program.trace for other in entries if other.program]
                trace = trace_step(call, tensors, gradients, earlier)
                entry.is_lasting = not (snapshot.opaque or trace.reads_parameters)
                entry.program = Program(trace, call, tensors)
            else:
                recording = record_step(
                    call, tensors, batch_size, probing=False, gradients=gradients
                )
                entry.program.trace.check_batch_size(recording, batch_size)
            vet(entry.program, call, tensors)
            entry.verdicts[batch_size] = entry.program
        except CompileError as error:
            entry.verdicts[batch_size] = _Refusal.of(error)
    return entry.verdicts[batch_size]
