"""Steps taken launch by launch in memory that stays put, so that CUDA graphs can replay them."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.engine.gpu.workspace import Workspace
from recurra.engine.graph import Weight
from recurra.engine.planning.plan import Access, Buffer

_capturing = threading.Lock()
_first_captures: dict[torch.cuda.Stream, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}
"""For each stream that replays: the stream that captures, and a graph that keeps their pool."""


class Replayer:
    """For one batch size and one stream. Graphs hold 1, 2, 4, ... steps, and so fit any length."""

    def __init__(self, workspace: Workspace, most_steps: int, captures: bool) -> None:
        layout, memory = workspace.layout, workspace.memory
        self._workspace, self._most_steps, self._captures = workspace, most_steps, captures
        self._weights = {
            weight: memory.new_empty(
                len(weight.rows), len(weight.columns), dtype=layout.factor_type
            )
            for weight in layout.plan.weights
        }
        scattered = {total.number for total in layout.scattered}
        self._gathered = [n for n in range(len(layout.plan.totals)) if n not in scattered]
        self._sums = [
            memory.new_empty(() if number in scattered else shape)
            for number, shape in enumerate(layout.plan.totals)
        ]
        self._graphs: dict[Any, torch.cuda.CUDAGraph | None] = {}
        self._lock = threading.Lock()

    def run(
        self,
        steps: int,
        describe: Callable[[int, int], Sequence[int]],
        weights: Mapping[Weight, Tensor],
        operands: Mapping[str, Any],
    ) -> None:
        """`describe` gives the table for a block, from its first step and its number of steps."""
        workspace, layout = self._workspace, self._workspace.layout
        with self._lock:
            for weight, copy in self._weights.items():
                copy.copy_(weights[weight])
            for number in range(len(layout.plan.carries)):
                initial = operands["initial"][number].reshape(workspace.batch_size, -1)
                self._carry(number, 0).copy_(initial)
                if Buffer("carry", number) in layout.narrowed:
                    self._carry(number, 0, narrow=True).copy_(initial)
            for done, count in self._blocks(steps):
                first = steps - done - count if layout.plan.backward else done
                workspace.open_block(describe(first, count))
                self._replay(count, adds=done > 0)
            for number in range(len(layout.plan.carries)):
                if (final := operands["final"][number]) is not None:
                    final.copy_(self._carry(number, steps & 1).view(final.shape))
            for number in self._gathered:
                operands["sum"][number].copy_(self._sums[number])

    def _carry(self, number: int, parity: int, narrow: bool = False) -> Tensor:
        workspace, access = self._workspace, Access(Buffer("carry", number), 0, (0, 1))
        size = workspace.layout.plan.carries[number]
        return workspace.view(access, workspace.batch_size, size, parity=parity, narrow=narrow)

    def _blocks(self, steps: int) -> Iterator[tuple[int, int]]:
        """Only the last can be odd, so each starts from the same copy of the carries."""
        done = 0
        while done < steps:
            count = min(1 << ((steps - done).bit_length() - 1), self._most_steps)
            yield done, count
            done += count

    def _replay(self, steps: int, adds: bool) -> None:
        """A block runs plainly the first time, which also sets up the libraries."""

        def run() -> None:
            self._workspace.run(steps, self._weights, self._sums, adds)

        key = steps, adds and bool(self._gathered), torch.backends.cuda.matmul.fp32_precision
        if key not in self._graphs or not self._captures:
            self._graphs[key] = None
            run()
            return
        graph = self._graphs[key] = self._graphs[key] or _capture(run)
        graph.replay()


def _capture(run: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """The graphs of one stream never overlap, so they share a pool for their temporaries.

    cuBLAS's workspace must come from that pool too: PyTorch frees it whenever one graph dies.
    """
    graph, replaying = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    torch.cuda.current_blas_handle()  # this thread's, which cannot be made during a capture
    with _capturing, torch.inference_mode(False):
        stream, first = _first_captures.get(replaying) or (torch.cuda.Stream(priority=-1), None)
        with torch.cuda.stream(stream):
            # Relaxed, or the garbage collector could spoil it by freeing another graph.
            graph.capture_begin(first.pool() if first else None, capture_error_mode="relaxed")
            try:
                run()
            finally:
                graph.capture_end()
        _first_captures.setdefault(replaying, (stream, graph))
    return graph
