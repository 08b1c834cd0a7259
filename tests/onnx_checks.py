"""Runs an exported file as a server would."""

import json

import numpy as np
import onnx
import onnxruntime


class Served:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        entries = self.session.get_modelmeta().custom_metadata_map
        self.facts = {name: json.loads(text) for name, text in entries.items()}
        self.operators = [node.op_type for node in onnx.load(path).graph.node]

    def __call__(self, **inputs):
        results = self.session.run(None, {name: np.asarray(x) for name, x in inputs.items()})
        return dict(zip([each.name for each in self.session.get_outputs()], results, strict=True))

    def start(self, batch_size):
        """The initial state, from the file alone."""
        state = {}
        for each in self.session.get_inputs():
            if each.name.startswith("state"):
                dtype = each.type[7:-1].replace("float", "float32")
                row = np.array(self.facts["initial_state"][each.name], dtype)
                state[each.name] = row.repeat(batch_size, each.shape.index("batch"))
        return state


def carried(results):
    return {name[5:]: each for name, each in results.items() if name.startswith("next_state")}
