"""Random calls of random cells, well and badly formed, against the reference loop.

    python tests/random_calls.py FIRST_SEED CELLS [CALLS]

A seed fixes a cell and its calls. The last seed printed is that of a crash.
"""

import faulthandler
import random
import sys
import warnings
from collections import Counter
from copy import deepcopy
from functools import partial

import torch
from engine_checks import assert_close, results_and_gradients
from random_cells import VOCABULARY, RichCell

from recurra import Recurrent
from recurra.engine import FallbackWarning, tree

CALLS = 17  # of a cell; every fourth is malformed
STEPS, ROWS = (0, *[1, 2, 2, 3, 4] * 4, 7, 19), (0, 1, 1, 1, 2, 3, 5, 6, 7, 13, 16, 41)
REFUSALS = ValueError, TypeError, RuntimeError, IndexError, ZeroDivisionError


def scattered(values, chance):
    """A tensor of that shape with odd strides, among numbers that would spoil any result."""
    kind = chance.choice(["plain", "plain", "permuted", "gaps", "gaps", "repeated"])
    if kind == "permuted":
        order = chance.sample(range(values.ndim), values.ndim)
        return values.permute(order).contiguous().movedim(list(range(values.ndim)), order)
    if kind == "gaps":
        index = [slice(chance.randrange(3), None, chance.randint(1, 3)) for _ in values.shape]
        sizes = [at.start + at.step * size for at, size in zip(index, values.shape, strict=True)]
        return values.new_full(sizes, poison(values))[tuple(index)].copy_(values)
    if kind == "repeated" and values.numel():
        return values.narrow(chance.randrange(values.ndim), 0, 1).expand_as(values)
    return values


def poison(like):
    return torch.nan if like.is_floating_point() else 10**6


class Trial:
    """One cell. What would need another kernel is the same in all of its calls."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.chance = chance = random.Random(seed)
        self.dtype = chance.choice([torch.float32, torch.float64, torch.float64])
        self.cell = RichCell(chance).to(self.dtype)
        self.layer = Recurrent(self.cell, backend="compiled")
        self.resets, self.state = chance.random() < 0.3, chance.random() < 0.6
        self.rows = chance.sample(ROWS, 4)  # each new number is traced again
        self.method = chance.choice([results_and_gradients] * 5 + [record] * 3 + [infer, stream])

    def arguments(self):
        chance, cell, layer = self.chance, self.cell, self.layer
        steps, rows = chance.choice(STEPS), chance.choice(self.rows)
        layer.reverse, layer.batch_first = chance.random() < 0.4, chance.random() < 0.4
        leading = (rows, steps) if layer.batch_first else (steps, rows)
        floats = partial(torch.randn, dtype=self.dtype)
        tokens = cell.embedding is not None
        x = torch.randint(VOCABULARY, leading) if tokens else floats(*leading, cell.inputs)
        given = {"x": x}
        if self.state:
            given["state"] = tuple(floats(part.shape) for part in cell.initial_state(rows))
        if cell.context:
            given["context"] = floats(rows, cell.context)
        if self.resets and self.method is not stream:
            given["resets"] = torch.rand(leading) < 0.3
        given = tree.map_tensors(partial(scattered, chance=chance), given)
        if chance.random() < 0.6 and self.method is not stream:
            lengths = torch.randint(steps + 1, (rows,))
            given["lengths"] = chance.choice([lengths, lengths.int(), lengths.tolist()])
            padding = torch.arange(steps) >= lengths[:, None]
            if 0 not in given["x"].stride():
                given["x"][padding if layer.batch_first else padding.T] = poison(x)
        return given

    def spoiled(self):
        """Arguments with one fault, though a cell may still make sense of them."""
        given, chance = self.arguments(), self.chance
        name = chance.choice(list(given))
        if name == "lengths":
            given[name] = torch.as_tensor(given[name])
        if name == "state" and chance.random() < 0.3:
            parts = given[name]
            given[name] = chance.choice([parts[:-1], parts[::-1], parts * 2, parts[0], 3])
            return given
        victim = chance.choice(tree.leaves(given[name]))
        fault = partial(chance.choice(FAULTS), axis=chance.randrange(victim.ndim))
        return tree.map_tensors(lambda each: fault(each) if each is victim else each, given)

    def results(self, given, backend, layer=None):
        layer = layer or self.layer
        layer.backend = backend
        given = tree.map_tensors(_leaf, given)
        return self.method(layer, **given)

    def compare(self, given, backend):
        before = tree.map_tensors(lambda each: each.is_meta or each.clone(), given)
        try:
            expected = self.results(given, "reference")
        except REFUSALS:
            if backend == "compiled":
                raise
            try:
                self.results(given, backend)
            except REFUSALS:
                return "refused"
            raise AssertionError("only the reference loop refuses this call") from None
        found = self.results(given, backend)
        after = tree.map_tensors(lambda each: each.is_meta or each, given)
        torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)
        if any(each.is_meta for each in expected):
            return "matched"
        try:
            _assert_same(found, expected, self.dtype)
        except AssertionError:
            if self._hangs_on_rounding(given, expected):
                return "hung on rounding"
            raise
        return "matched"

    def _hangs_on_rounding(self, given, expected):
        """Whether the reference loop disagrees with itself once the last digits are changed."""

        def nudged(values):
            if not values.is_floating_point() or values.is_sparse:
                return values
            return values * (1 + 2 * torch.finfo(values.dtype).eps * torch.randn_like(values))

        for attempt in range(8):
            torch.manual_seed(attempt)
            twin = deepcopy(self.layer)._apply(nudged)
            found = self.results(tree.map_tensors(nudged, given), "reference", twin)
            try:
                _assert_same(found, expected, self.dtype)
            except AssertionError:
                return True
        return False


FAULTS = [
    lambda x, axis: x.narrow(axis, 0, max(0, x.shape[axis] - 1)),
    lambda x, axis: x.narrow(axis, 0, min(1, x.shape[axis])),
    lambda x, axis: torch.cat([x, x], axis),
    lambda x, axis: x.unsqueeze(axis),
    lambda x, axis: x.sum(axis).to(x.dtype),
    lambda x, axis: x.transpose(axis, 0),
    lambda x, axis: x.float() if x.dtype is torch.float64 else x.double(),
    lambda x, axis: x.nan_to_num().to(torch.int16),
    lambda x, axis: x.to("meta"),
    lambda x, axis: x + VOCABULARY,
    lambda x, axis: x + -VOCABULARY,
    lambda x, axis: x * 2**40 if x.dtype is torch.int64 else x.sign(),
]


def _leaf(tensor):
    return tensor.detach().requires_grad_(tensor.is_floating_point())


def _assert_same(found, expected, dtype):
    """A cell that is given NaN may lose it in one formula and not in another."""
    if all(each.isfinite().all() for each in expected):
        # The slope of a saturated tanh is only as good as the last digit of 1.
        assert_close(found, expected, dtype, least_share=0.05)
    else:
        assert [each.shape for each in found] == [each.shape for each in expected]
        assert not all(each.isfinite().all() for each in found), "NaN was hidden"


def record(layer, x, **options):
    return results_and_gradients(layer, x, method=layer.record, **options)


def infer(layer, x, **options):
    torch.manual_seed(1)
    with torch.no_grad():
        return tree.leaves(layer(x, **options))


def stream(layer, x, state=None, context=None):
    layer.reverse = False
    advance, outputs = layer.stream(context=context), []
    torch.manual_seed(1)
    for step in torch.unbind(x, int(layer.batch_first)):
        output, state = advance(step, state)
        outputs.append(output)
    return tree.leaves((outputs, state)) if outputs else []


def check_cell(seed, calls=CALLS):
    """How many of the cell's calls ended in each way. Raises on a mismatch."""
    trial, endings = Trial(seed), Counter()
    for number in range(calls):
        torch.manual_seed(1000 * seed + number)
        try:
            if number % 4 != 1:
                endings[trial.compare(trial.arguments(), "compiled")] += 1
            else:
                with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                    endings["malformed, " + trial.compare(trial.spoiled(), "auto")] += 1
        except Exception as error:
            error.add_note(f"In call {number} of seed {seed}.")
            raise
    return endings


def main(first, cells, calls=CALLS):
    faulthandler.enable()
    endings = Counter()
    for seed in range(first, first + cells):
        print(f"seed {seed}, after {endings.total():,} calls", end="\r", flush=True)
        torch.set_num_threads(1 + seed % 2)
        try:
            endings += check_cell(seed, calls)
        except Exception as error:
            endings["FAILED cells"] += 1
            print(*error.__notes__, type(error).__name__, str(error)[:300])
    print("", *(f"{count:,} {ending}" for ending, count in sorted(endings.items())), sep="\n")
    return "FAILED cells" in endings


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
