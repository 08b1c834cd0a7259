"""What the student asks: a network, a sequence and a learning rate. Imports no torch."""

import json
import os
import random
from dataclasses import dataclass
from typing import Any

from recurra.errors import RecurraError
from recurra.explain.fields import Fields, Matrix, Vector
from recurra.tasks.options import NOT_NEGATIVE, POSITIVE, Values, one_of

GATES = {"elman": "h", "gru": "ruc", "lstm": "ifgo"}
"""The letters that name each cell's weights, in the order in which the cell stacks them."""
NONLINEARITIES = one_of("tanh", "relu", "sigmoid", "identity")
LOSSES = one_of("softmax", "sigmoid", "squared")
KEYS = (
    *("cell", "nonlinearity", "loss", "learning_rate", "clip", "units"),
    *("inputs", "targets", "h_0", "c_0", "weights"),
)
# Far past what anyone works by hand. Finite differences run the network twice for each weight.
MOST_UNITS, MOST_FEATURES, MOST_STEPS = 16, 32, 32
UNITS = Values(int, "N", f"a whole number from 1 to {MOST_UNITS}", lambda n: 1 <= n <= MOST_UNITS)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A small network, its inputs and targets, and the settings of one update."""

    cell: str
    nonlinearity: str
    loss: str
    learning_rate: float
    clip: float
    """The largest global norm of the gradient; 0 for no limit."""
    inputs: list[Vector]
    targets: list[Vector | None]
    """None at a step that has no loss."""
    states: dict[str, Vector]
    """h_0 and, for an LSTM, c_0."""
    weights: dict[str, Matrix | Vector]
    """A bias or a readout that is not here is not in the network."""
    assumed: tuple[str, ...]
    """Which of inputs, targets and weights are the example's."""

    def template(self) -> str:
        """This problem as a JSON file to edit, one matrix a line."""
        settings = {key: getattr(self, key) for key in KEYS if hasattr(self, key)} | self.states
        del settings["weights"]
        if self.cell != "elman":
            del settings["nonlinearity"]
        lines = [f'  "{key}": {json.dumps(value)},' for key, value in settings.items()]
        weights = [f'    "{name}": {json.dumps(value)}' for name, value in self.weights.items()]
        return "\n".join(["{", *lines, '  "weights": {', ",\n".join(weights), "  }", "}"])


def read_problem(file: str | os.PathLike[str] | None = None, **given: Any) -> Problem:
    """The problem in a JSON `file`, with `given` over it and the example for whatever is left."""
    fields = Fields(KEYS, file, given)
    cell = fields.option("cell", one_of(*GATES, "vanilla"), "elman").replace("vanilla", "elman")
    for key, owner in [("nonlinearity", "elman"), ("c_0", "lstm")]:
        if key in fields and cell != owner:
            raise fields.fault(key, f"is for the {owner} cell, and this one is {cell}")
    loss = fields.option("loss", LOSSES, "softmax")

    inputs = [fields.vector("inputs", row, f"step {t}") for t, row in _steps(fields, "inputs")]
    weights = _own_weights(fields, cell) if "weights" in fields else {}
    sizes = _sizes(fields, cell, loss, inputs, weights)
    inputs = inputs or [[t >> bit & 1 for bit in range(sizes["inputs"])] for t in (1, 2, 3)]
    for t, row in enumerate(inputs, 1):
        fields.require_length("inputs", row, sizes["inputs"], f"step {t}")

    states = {}
    for key in ("h_0", "c_0") if cell == "lstm" else ("h_0",):
        states[key] = fields.vector(key, fields.get(key, [0] * sizes["units"]))
        fields.require_length(key, states[key], sizes["units"])
    return Problem(
        cell=cell,
        nonlinearity=fields.option("nonlinearity", NONLINEARITIES, "tanh"),
        loss=loss,
        learning_rate=fields.option("learning_rate", POSITIVE, 0.1),
        # Homework is not clipped unless it says so.
        clip=fields.option("clip", NOT_NEGATIVE, 0.0 if weights else 0.5),
        inputs=inputs,
        targets=_targets(fields, loss, len(inputs), sizes["outputs"]),
        states=states,
        weights=_shaped(fields, cell, weights, sizes) if weights else _example(cell, sizes),
        assumed=tuple(key for key in ("inputs", "targets", "weights") if key not in fields),
    )


def _axes(cell: str) -> dict[str, tuple[str, ...]]:
    """The name of every weight that a network of this cell can have, and what its axes count."""
    axes: dict[str, tuple[str, ...]] = {}
    for gate in GATES[cell]:
        axes[f"W_x{gate}"] = "units", "inputs"
        axes[f"W_h{gate}"] = "units", "units"
        axes[f"b_{gate}"] = ("units",)
    return axes | {"W_hy": ("outputs", "units"), "b_y": ("outputs",)}


def _steps(fields: Fields, key: str) -> list[tuple[int, Any]]:
    if key not in fields:
        return []
    steps = fields.get(key)
    if not isinstance(steps, list) or not 1 <= len(steps) <= MOST_STEPS:
        raise fields.fault(key, f"must be a list with an entry for each of 1 to {MOST_STEPS} steps")
    return list(enumerate(steps, 1))


def _own_weights(fields: Fields, cell: str) -> dict[str, Matrix]:
    """Each as rows, where a bare list is one column."""
    given, names = fields.get("weights"), _axes(cell)
    if not isinstance(given, dict):
        raise fields.fault("weights", f"must be an object with the keys {', '.join(names)}")
    if unknown := [name for name in given if name not in names]:
        message = f"has {unknown[0]!r}, but the {cell} cell's are {', '.join(names)}"
        raise fields.fault("weights", message)
    needed = [name for name in names if name[0] == "W" and (name != "W_hy" or "b_y" in given)]
    if missing := [name for name in needed if name not in given]:
        raise fields.fault("weights", f"lacks {', '.join(missing)}")
    return {name: fields.matrix("weights", given[name], name) for name in names if name in given}


def _sizes(
    fields: Fields, cell: str, loss: str, inputs: list[Vector], weights: dict[str, Matrix]
) -> dict[str, int]:
    if weights:
        gate = GATES[cell][0]
        units = len(weights[f"W_h{gate}"])
        if fields.option("units", UNITS, None) not in (None, units):
            raise fields.fault("units", f"does not fit the weights, which have {units}")
        features = max(1, sum(map(len, weights[f"W_x{gate}"])) // units)
        outputs = max(1, sum(map(len, weights["W_hy"])) // units) if "W_hy" in weights else units
    else:
        units, features = fields.option("units", UNITS, 2), 2
        targets = [target for _, target in _steps(fields, "targets") if target is not None]
        widths = [len(target) for target in targets if isinstance(target, list)]
        classes = [target + 1 for target in targets if isinstance(target, int)]
        bare = max([2, *classes]) if loss == "softmax" or not targets else 1
        outputs = widths[0] if widths else bare
    sizes = {"units": units, "inputs": len(inputs[0]) if inputs else features, "outputs": outputs}
    for name, size in sizes.items():
        if size > (most := MOST_UNITS if name == "units" else MOST_FEATURES):
            raise RecurraError(f"This network has {size} {name}; at most {most} can be explained.")
    if loss == "softmax" and outputs < 2:
        raise RecurraError("Softmax needs two outputs or more. Use --loss sigmoid or squared.")
    return sizes


def _shaped(
    fields: Fields, cell: str, weights: dict[str, Matrix], sizes: dict[str, int]
) -> dict[str, Matrix | Vector]:
    shaped: dict[str, Matrix | Vector] = {}
    for name, rows in weights.items():
        axes = _axes(cell)[name]
        height, width = [*(sizes[axis] for axis in axes), 1][:2]
        found = len(rows), len(rows[0])
        if found == (width, height) and 1 in found:  # a single row or column is not ambiguous
            rows = [list(column) for column in zip(*rows, strict=True)]
        elif found != (height, width):
            wanted = " by ".join(str(sizes[axis]) for axis in axes)
            message = f"must be {wanted} ({' by '.join(axes)}), not {found[0]} by {found[1]}"
            hint = ": transpose it" if found == (width, height) else ""
            raise fields.fault("weights", message + hint, name)
        shaped[name] = rows if len(axes) == 2 else [value for (value,) in rows]
    return shaped


def _example(cell: str, sizes: dict[str, int]) -> dict[str, Matrix | Vector]:
    """Tenths, which are easy to multiply by hand."""
    generator = random.Random(0)

    def draw(size: int, *inner: int) -> Any:
        if inner:
            return [draw(*inner) for _ in range(size)]
        return [(int(generator.random() * 18) - 9 or 9) / 10 for _ in range(size)]

    return {name: draw(*(sizes[axis] for axis in axes)) for name, axes in _axes(cell).items()}


def _targets(fields: Fields, loss: str, steps: int, outputs: int) -> list[Vector | None]:
    given = _steps(fields, "targets")
    if not given:
        return [_one_hot(t % max(outputs, 2), outputs) for t in range(1, steps + 1)]
    if len(given) != steps:
        message = f"must have an entry for each of the {steps} steps, not {len(given)}"
        raise fields.fault("targets", f"{message}; put null at a step that has no target")
    if given[-1][1] is None:
        raise fields.fault("targets", "must not end in null: that step could not change the loss")
    return [
        None if target is None else _target(fields, loss, outputs, target, f"step {t}")
        for t, target in given
    ]


def _target(fields: Fields, loss: str, outputs: int, given: Any, step: str) -> Vector:
    target = fields.vector("targets", given, step)
    other = "; for any number, use --loss squared"
    if loss == "softmax" and not isinstance(given, list):
        if given not in range(outputs):
            message = f"must be a class from 0 to {outputs - 1} or a list of probabilities"
            raise fields.fault("targets", message + other, step)
        return _one_hot(given, outputs)
    fields.require_length("targets", target, outputs, step)
    if loss != "squared" and not all(0 <= value <= 1 for value in target):
        raise fields.fault("targets", f"must be from 0 to 1 for the {loss} loss{other}", step)
    # The gradient at the logits is yhat - y only then.
    if loss == "softmax" and abs(sum(target) - 1) > 1e-9:
        raise fields.fault("targets", "must add up to 1 for the softmax loss", step)
    return target


def _one_hot(index: int, size: int) -> Vector:
    return [int(each == index) for each in range(size)]
