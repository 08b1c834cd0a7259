"""A step's graph, with what is needed to feed it and to read its results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any

import torch
from torch import Tensor

from recurra.engine import graph
from recurra.engine.call import FLOAT_TYPES, PLAIN_TYPES, Call, Tensors, contiguous
from recurra.engine.errors import CompileError
from recurra.engine.graph import Node, Shape, StepGraph, Total
from recurra.engine.targets import EMITTERS
from recurra.engine.tracing.lowering import Lowering
from recurra.engine.tracing.probe import Recording, record_step
from recurra.engine.tracing.recipe import Known, Recipe
from recurra.engine.tracing.recorder import Value, map_arguments, refusal

_MOST_REFUSALS = 3
_LARGEST_LITERAL = 4096
_BATCH_DEPENDENT = "the step depends on the batch size, or differs from one run to the next"


@dataclass(frozen=True)
class Result:
    row_shape: Shape
    dtype: torch.dtype
    differentiable: bool


class Trace:
    """Made from a recording at a prime batch size, and valid where `check_batch_size` passes."""

    def __init__(
        self, recording: Recording, batch_size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.dtype, self.device, self.noisy = dtype, device, recording.noisy
        self.output_structure = recording.output_structure
        self._batch_size, self._transcript = batch_size, recording.transcript
        lowering = Lowering(batch_size, dtype, device)
        self.graph = _lower(recording, lowering)
        self.reads_parameters = lowering.reads_parameters
        seeds = recording.seeds or [None] * len(recording.results)
        self.results = [
            Result(value.shape[1:], value.dtype, seed is not None)
            for value, seed in zip(recording.results, seeds, strict=True)
        ]
        """The outputs, then the states."""
        self.outputs = self.results[: len(self.graph.outputs)]
        self.differentiable = any(result.differentiable for result in self.results)

        self.shared = list(lowering.shared)
        self._parameters, self._totals = recording.given.parameters, list(lowering.totals)
        self._gradients = recording.gradients.parameters if recording.gradients else []
        self._fixed: Known = {
            number: torch.tensor(float.fromhex(number), dtype=dtype, device=device)
            for number in self.shared
            if isinstance(number, str)
        }
        self._fixed.update(recording.recorder.foreign)
        self._outside = lowering.outside
        self._gradient_recipe = self._recipe(self._gradients)
        self._recipe(self.shared)  # refuse now what could not be replayed later

    def preparation(
        self, numbers: Sequence[int]
    ) -> Callable[[Sequence[Tensor]], dict[int, Tensor]]:
        """A function from the parameters to these of the shared values."""
        wanted = [(number, self.shared[number]) for number in numbers]
        recipe, dtype, device = (
            self._recipe([value for _, value in wanted]),
            self.dtype,
            self.device,
        )

        def prepare(parameters: Sequence[Tensor]) -> dict[int, Tensor]:
            known, shared = self.given(parameters), {}
            recipe.run(known)
            for number, value in wanted:
                tensor = known[value]
                fits = tensor.dtype is dtype and tensor.device == device
                shared[number] = tensor if fits else tensor.to(device, dtype)
            return shared

        return prepare

    def parameter_gradients(
        self, parameters: Sequence[Tensor], totals: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """Carry the sums over rows and steps back through the parameter-only expressions."""
        known = self.given(parameters)
        known.update(zip(self._totals, totals, strict=True))
        self._gradient_recipe.run(known)
        return [known[value] if value else None for value in self._gradients]

    def parameters_behind(self, total: int) -> list[int]:
        """The parameters whose gradients this total goes into."""

        def reads(gradient: Value) -> set[Value]:
            operations = self._recipe([gradient]).operations
            return {gradient, *(value for each in operations for value in each.operands)}

        wanted = self._totals[total]
        return [n for n, value in enumerate(self._gradients) if value and wanted in reads(value)]

    def given(self, parameters: Sequence[Tensor]) -> Known:
        known = self._fixed.copy()
        for value, parameter in zip(self._parameters, parameters, strict=False):
            known[value] = contiguous(parameter)
        return known

    def matches(self, other: "Trace") -> bool:
        """Whether two traces, at different batch sizes, compute the same thing."""
        return (self.graph, self._outline()) == (other.graph, other._outline())

    def check_batch_size(self, recording: Recording, batch_size: int) -> None:
        """Refuse a batch size at which the step's Python takes another course."""
        if not _alike(self._transcript, self._batch_size, recording.transcript, batch_size):
            raise CompileError(_BATCH_DEPENDENT)

    def _recipe(self, wanted: Sequence[Any]) -> Recipe:
        return Recipe(self._outside, [*self._fixed, *self._parameters, *self._totals], wanted)

    def _outline(self) -> list[Any]:
        def spelt(value: Value) -> Any:
            is_literal = value in self._fixed and prod(value.shape) <= _LARGEST_LITERAL
            return self._fixed[value].tolist() if is_literal else value.shape

        steps = [
            (operation.op, operation.args, list(operation.kwargs.items()))
            for operation in self._recipe([*self.shared, *self._gradients]).operations
        ]
        return [self.output_structure, repr(map_arguments([self.shared, steps], Value, spelt))]


def trace_step(
    call: Call, tensors: Tensors[Tensor], gradients: bool, earlier: Sequence[Trace] = ()
) -> Trace:
    """Trace at two batch sizes that can be told from every other size, and compare.

    A trace that matches an `earlier` one has passed that test already.
    """
    dtype, device = _working_type(tensors), _working_device(tensors)
    batch_size = call.timeline.batch_size
    actual = record_step(call, tensors, batch_size, probing=False, gradients=gradients)

    def probe() -> Iterator[Trace]:
        # A refusal may be the prime's fault: the size can turn up within a composite operation.
        refusals: list[CompileError] = []
        for prime in _unused_primes(actual):
            try:
                recording = record_step(call, tensors, prime, probing=True, gradients=gradients)
                yield Trace(recording, prime, dtype, device)
            except CompileError as error:
                refusals.append(error)
                if error.__cause__ or len(refusals) == _MOST_REFUSALS:
                    raise

    traces = probe()
    trace = next(traces)
    if not any(map(trace.matches, earlier)) and not trace.matches(next(traces)):
        raise CompileError(_BATCH_DEPENDENT)
    trace.check_batch_size(actual, batch_size)
    # A slot's tensor that the step reached around the replica may be replaced unnoticed.
    held = set(map(id, tensors.parameters))
    trace.reads_parameters |= not held.isdisjoint(map(id, actual.recorder.foreign.values()))
    return trace


def _working_type(tensors: Tensors[Tensor]) -> torch.dtype:
    for tensor in tensors.all():
        if type(tensor) not in PLAIN_TYPES:
            raise CompileError(f"there are no kernels for a {type(tensor).__name__}")
    types = [tensor.dtype for tensor in tensors.all() if tensor.is_floating_point()]
    dtype = types[0] if types else torch.get_default_dtype()
    if dtype not in FLOAT_TYPES:
        raise CompileError(f"there are no kernels for {dtype}")
    return dtype


def _working_device(tensors: Tensors[Tensor]) -> torch.device:
    device, *others = {x.device for x in (*tensors.inputs, *tensors.states, *tensors.contexts)}
    if others:
        raise CompileError("the inputs, the state and the context are not on one device")
    if device.type not in EMITTERS:
        raise CompileError(f"there are no kernels for the device {device.type}")
    return device


def _unused_primes(actual: Recording) -> Iterator[int]:
    values = [*actual.given.all()]
    for operation in actual.recorder.operations:
        values += *operation.operands, *filter(None, operation.results)
    sizes = {size for value in values for size in value.shape if size}
    for number in count(11):
        if all(number % factor for factor in range(2, number)) and all(
            size % number for size in sizes
        ):
            yield number


def _alike(probed: Any, prime: int, actual: Any, batch_size: int) -> bool:
    """Equal, but for integers that grew in step with the batch."""
    if isinstance(probed, list) and isinstance(actual, list):
        pairs = zip(probed, actual, strict=False)
        return len(probed) == len(actual) and all(_alike(a, prime, b, batch_size) for a, b in pairs)
    if isinstance(probed, int) and isinstance(actual, int):
        return probed == actual or probed * batch_size == actual * prime
    if isinstance(probed, slice) and isinstance(actual, slice):
        parts = ([part.start, part.stop, part.step] for part in (probed, actual))
        return _alike(next(parts), prime, next(parts), batch_size)
    return (
        repr(probed) == repr(actual)
        if isinstance(probed, float | str)
        else type(probed) is type(actual)
    )


def _lower(recording: Recording, lowering: Lowering) -> StepGraph:
    def declare(kind: str, values: Sequence[Value | None]) -> list[Node]:
        return [lowering.declare(value, kind, i) for i, value in enumerate(values) if value]

    def read(value: Value) -> Node:
        try:
            return lowering.read(value)
        except CompileError as error:
            raise refusal("a result of the step", "", str(error)) from None

    given, outputs = recording.given, len(recording.results) - len(recording.given.states)
    declare("input", given.inputs)
    states = declare("state", given.states)
    declare("context", given.contexts)
    declare("output_grad", recording.seeds[:outputs])
    declare("state_grad", recording.seeds[outputs:])
    for operation in recording.recorder.operations:
        lowering.lower(operation)
    results = tuple(map(read, recording.results))
    faults = tuple(
        Total("add", (graph.fold("add", terms),), shape) for shape, terms in lowering.faults.items()
    )
    step = StepGraph(tuple(states), results[:outputs], results[outputs:], faults)
    found = recording.gradients
    if found is None:
        return step
    if any(value and value.root not in lowering.summed for value in found.parameters):
        raise CompileError(
            "a custom backward gives a parameter a gradient that no row contributes to"
        )
    return step._replace(
        input_grads=tuple(read(value) if value else None for value in found.inputs),
        state_grads=tuple(read(value) if value else None for value in found.states),
        context_grads=tuple(read(value) if value else None for value in found.contexts),
        totals=tuple(lowering.totals.values()),
    )
