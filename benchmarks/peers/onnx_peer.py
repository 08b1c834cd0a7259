"""ONNX Runtime: a graph of one RNN, GRU or LSTM operator, with constant weights it can prepack."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks import data, machine
from benchmarks.cases import Case
from benchmarks.peers import Run, Variants

# Where each of ONNX's gates lies in PyTorch's order.
GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}
STATES = {"RNN": ["h"], "GRU": ["h"], "LSTM": ["h", "c"]}


def build(case: Case, states: list[str]) -> bytes:
    """Maps X to every output or, given names of states, X and those to the next states."""
    steps, batch, inputs, units = case.shape
    order = GATE_ORDERS[case.cell]

    def reorder(name: str, sizes: data.Sizes) -> np.ndarray:
        gates = data.weight(name, sizes, units).reshape(len(order), -1)
        return gates[order].reshape(1, *sizes)

    def declare(names: list[str], *sizes: int) -> list:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes) for name in names]

    w, r, *biases = (reorder(*item) for item in data.stock_sizes(case.cell, case.shape).items())
    weights = {"W": w, "R": r, "B": np.concatenate(biases, 1)}
    following = [f"next_{name}" for name in states]
    node = helper.make_node(
        case.cell,
        ["X", *weights, "", *states],
        ["", *following] if states else ["Y"],
        hidden_size=units,
        **({"linear_before_reset": 1} if case.cell == "GRU" else {}),  # PyTorch's form
    )
    graph = helper.make_graph(
        [node],
        case.cell,
        declare(["X"], steps, batch, inputs) + declare(states, 1, batch, units),
        declare(following, 1, batch, units) or declare(["Y"], steps, 1, batch, units),
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return model.SerializeToString()


def by_threads(model: bytes, variant: Callable[[onnxruntime.InferenceSession], Run]) -> Variants:
    """A small problem can be faster on one thread than on all."""
    variants = {}
    for threads in sorted({1, len(machine.cores())}):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        runtime = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        variants[f"threads: {threads}"] = variant(runtime)
    return variants


def infer(case: Case) -> Variants:
    feed = {"X": data.inputs(case.shape)}
    return by_threads(build(case, []), lambda runtime: lambda: runtime.run(["Y"], feed)[0])


def stream(case: Case) -> Variants:
    states = STATES[case.cell]

    def variant(runtime: onnxruntime.InferenceSession) -> Run:
        zeros = np.zeros((1, case.shape.batch, case.shape.units), np.float32)
        feed = {"X": data.inputs(case.shape)} | dict.fromkeys(states, zeros)
        names = [output.name for output in runtime.get_outputs()]

        def run() -> np.ndarray:
            results = runtime.run(names, feed)
            feed["h"] = results[0]
            if len(results) > 1:
                feed["c"] = results[1]
            return results[0]

        return run

    return by_threads(build(case, states), variant)


def bound_stream(case: Case) -> Variants:
    """Faster but less handy: the input is copied to a fixed buffer, and outputs get reused."""
    states, x = STATES[case.cell], data.inputs(case.shape)
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy

    def variant(runtime: onnxruntime.InferenceSession) -> Run:
        slot = np.empty_like(x)
        buffers = np.zeros((2, len(states), 1, case.shape.batch, case.shape.units), np.float32)

        def bind(sources: np.ndarray, targets: np.ndarray) -> tuple:
            binding = runtime.io_binding()
            binding.bind_ortvalue_input("X", wrap(slot))
            for name, source, target in zip(states, sources, targets, strict=True):
                binding.bind_ortvalue_input(name, wrap(source))
                binding.bind_ortvalue_output(f"next_{name}", wrap(target))
            return binding, targets[0]

        turns = cycle([bind(*buffers), bind(*buffers[::-1])])

        def run() -> np.ndarray:
            slot[...] = x
            binding, output = next(turns)
            runtime.run_with_iobinding(binding)
            return output

        return run

    return by_threads(build(case, states), variant)
