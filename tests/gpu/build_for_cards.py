"""Compiles the built-in cells' kernels for the compute capability given, with no card at hand.

It runs in a process of its own, since Triton either interprets or compiles.
"""

import sys
from functools import partial

import torch
from engine_checks import Formula
from triton.backends.compiler import GPUTarget

from recurra import cells
from recurra.engine import Call, Scanner, Timeline
from recurra.engine.gpu import jit
from recurra.engine.gpu.functions import FUNCTIONS
from recurra.engine.gpu.launches import emit
from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.source import Listing
from recurra.engine.planning.scans import backward_scan, forward_scan
from recurra.engine.planning.schedule import schedule
from recurra.layers.steps import cell_step
from recurra.models.stacking import BUILT_IN_CELLS


def _wide(cell, x, h):
    return (cell.drive(x, h)[:, :, None] * h[:, None]).sin().amax(1)


CELLS = BUILT_IN_CELLS | {
    "noisy": partial(cells.CTRNN, noise=0.1),
    "layer norm": partial(cells.LSTM, layer_norm=True),
    "patches": lambda inputs, _: Formula(_wide, inputs, 70),
}
PERSISTENT, STEPWISE = (True, torch.float32), (False, torch.bfloat16)
WAYS = dict.fromkeys(["gru", "lif", "layer norm"], (PERSISTENT, STEPWISE)) | {"patches": [STEPWISE]}


def listings(cell, ways):
    call = Call(
        cell_step,
        cell,
        torch.zeros(2, 3, 5).requires_grad_(),
        cell.initial_state(3),
        Timeline(2, 3),
    )
    step = Scanner().compiled(call).program.trace.graph
    for plan in map(schedule, (forward_scan(step), backward_scan(step))):
        for persistent, factors in ways:
            layout = Layout(
                plan, torch.float32, factors, persistent=persistent, packed_sequences=False
            )
            yield from emit(layout).listings


def every_function(kind):
    lines = ["at = memory + tl.arange(0, 32)", "x = tl.load(at)", "y = tl.load(memory + 32)"]
    lines += [f"x = {text.format('x', 'y', 'x')}" for text in FUNCTIONS.values()]
    body = "".join(f"    {line}\n" for line in (*lines, "tl.store(at, x)"))
    return Listing("functions", (("memory", kind),), body, 1)


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    assert all(jit.build(every_function(kind), target).asm["cubin"] for kind in ("*fp32", "*fp64"))
    for name, make in CELLS.items():
        ways = WAYS.get(name, [PERSISTENT])
        built = [jit.build(listing, target).asm for listing in set(listings(make(5, 24), ways))]
        assert all(f".target sm_{target.arch}" in each["ptx"] and each["cubin"] for each in built)
        print(name, len(built), sep="\t")
