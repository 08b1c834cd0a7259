"""A compiled plan, and calling it on tensors."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recurra.engine.call import MOVING, SEQUENCES, Operands, Timeline, address_of
from recurra.engine.cpu import jit, memory
from recurra.engine.cpu.driver import ENTRY, emit_kernel
from recurra.engine.cpu.groups import Groups, deal
from recurra.engine.cpu.host import Target, this_host, thread_count
from recurra.engine.cpu.layout import Header, Layout
from recurra.engine.cpu.products import emit_products, exports
from recurra.engine.cpu.sparse import as_lists
from recurra.engine.cpu.windows import room_for_windows
from recurra.engine.planning.plan import Plan

_PER_SEQUENCE = frozenset({"initial", "final", "context"})
_LISTS = frozenset({"row lists", "column lists"})
_WINDOWS = frozenset({"row windows", "column windows"})
_MATRICES = _LISTS | _WINDOWS | {"matrix"}
_WORKSPACE, _KEYS, _PACKS = map(Header._fields.index, ("workspace", "keys", "packs"))


@functools.cache
def product_library(target: Target) -> dict[str, int]:
    return jit.load("products", target, lambda: emit_products(target), exports(target), {})


@functools.cache
def _load(description: str, plan: Plan, target: Target) -> tuple[Layout, Callable[[bytes], None]]:
    layout = Layout(plan, target)
    emit = functools.partial(emit_kernel, layout)
    address = jit.load(description, target, emit, [ENTRY], product_library(target))[ENTRY]
    return layout, ctypes.CFUNCTYPE(None, ctypes.c_char_p)(address)


class Kernel:
    """Safe to call from several threads at once; releases the interpreter's lock as it runs."""

    def __init__(self, plan: Plan, dtype: torch.dtype) -> None:
        layout, self._run = _load(repr(plan), plan, Target(this_host(), dtype.itemsize))
        self._layout = layout
        self._pack = struct.Struct(f"{len(Header._fields) + 3 * len(layout.arguments)}q").pack
        self._packed_bytes = layout.packed_size * dtype.itemsize
        self._task_bytes = layout.task_size * dtype.itemsize
        self._dtype = dtype

    def prepare(self, timeline: Timeline) -> tuple[Groups, Tensor | None]:
        """Share out the rows and allocate the tape, for a forward pass and its backward pass."""
        groups, width = deal(self._layout, timeline, thread_count()), self._layout.tape_stride
        return groups, memory.new_tensor((groups.tape_rows, width), self._dtype) if width else None

    def __call__(
        self, groups: Groups, operands: Operands, tape: Tensor | None, keys: Tensor | None = None
    ) -> None:
        """Fill the outputs, finals and sums."""
        words, alive = self._describe(operands, groups.packed)
        block = memory.borrow_workspace(self._packed_bytes + groups.tasks * self._task_bytes)
        workspace = block.address + self._packed_bytes
        addresses = workspace, block.address, address_of(tape), address_of(keys)
        self._run(self._pack(*addresses, 1, *groups.words, *words))
        memory.give_back(block)
        del alive

    def freeze(
        self, timeline: Timeline, operands: Operands
    ) -> Callable[[Sequence[Tensor], Tensor | None], None]:
        """Run once, and return a function that runs again without packing the weights."""
        return _Frozen(self, timeline, operands).run

    def _describe(self, operands: Operands, packed: bool) -> tuple[list[int], list[Tensor]]:
        """Each argument's three words, and the copies that must live while they are in use."""
        words: list[int] = []
        alive: list[Tensor] = []
        for space, number in self._layout.arguments:
            tensor = operands["shared" if space in _MATRICES else space][number]
            if tensor is None:
                words += 0, 0, 0
            elif space in _LISTS:
                alive += (lists := as_lists(tensor, space == "row lists"))
                words += map(Tensor.data_ptr, lists)
            elif space in _WINDOWS:
                alive += (room := room_for_windows(tensor, self._layout.target))
                words += map(Tensor.data_ptr, room)
            elif space in _PER_SEQUENCE:
                words += tensor.data_ptr(), 0, tensor.stride(0)
            elif space in SEQUENCES:
                strides = tensor.stride()
                words += tensor.data_ptr(), strides[0], strides[0 if packed else 1]
            else:
                if not (tensor.is_contiguous() or (space == "matrix" and tensor.stride(0) == 1)):
                    alive.append(tensor := tensor.contiguous())
                words += tensor.data_ptr(), *(tensor.stride() if space == "matrix" else (0, 0))
        return words, alive


class _Frozen:
    """A kernel's argument, ready but for the addresses of the MOVING operands."""

    def __init__(self, kernel: Kernel, timeline: Timeline, operands: Operands) -> None:
        groups = deal(kernel._layout, timeline, thread_count())
        words, copies = kernel._describe(operands, timeline.packed)
        packed = memory.borrow_workspace(kernel._packed_bytes + 1)
        self._alive = groups, operands, copies, packed  # all that the words point into
        self._words = [*Header(0, packed.address, 0, 0, 1, *groups.words), *words]
        moving = [(space, number) for space in MOVING for number in range(len(operands[space]))]
        self._slots = [
            (len(Header._fields) + 3 * position, moving.index(buffer))
            for position, buffer in enumerate(kernel._layout.arguments)
            if buffer in moving
        ]
        self._run, self._pack = kernel._run, kernel._pack
        self._workspace_bytes = groups.tasks * kernel._task_bytes
        self._idle: list[memory.Block] = []

        any_keys = torch.zeros(timeline.steps, 2, dtype=torch.int32, device="cpu")
        self.run([operands[space][number] for space, number in moving], any_keys)
        self._words[_PACKS] = 0

    def run(self, tensors: Sequence[Tensor], keys: Tensor | None) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = memory.borrow_workspace(self._workspace_bytes)
        words = self._words.copy()
        words[_WORKSPACE] = workspace.address
        for slot, index in self._slots:
            words[slot] = tensors[index].data_ptr()
        if keys is not None:
            words[_KEYS] = keys.data_ptr()
        self._run(self._pack(*words))
        self._idle.append(workspace)
