"""Which steps of a padded batch are real."""

import numpy as np

from recurra.export.builder import Value


class Padding:
    """Of a (time, batch, ...) sequence, whose rows have `lengths`."""

    def __init__(self, sequence: Value, lengths: Value) -> None:
        self.lengths = lengths
        self.real = sequence.size(0).arange().unsqueeze(1) < lengths
        """(time, batch) flags."""

    def clear(self, sequence: Value, filling: float = 0) -> Value:
        # ONNX Runtime selects among few types.
        wide = sequence if sequence.dtype.kind == "f" else sequence.to(np.int64)
        return select(self.real, wide, filling).to(sequence.dtype)

    def turned(self, sequence: Value) -> Value:
        """Each row's real steps in reverse order."""
        return sequence.op("ReverseSequence", self.lengths)

    def last(self, sequence: Value) -> Value:
        return self.turned(sequence).take(0)


def select(flags: Value, yes: Value, no: Value | float) -> Value:
    """Choose whole rows, by flags that have only the dynamic axes."""
    return yes.where(flags.unsqueeze(*range(-len(yes.row), 0)), no)


def ceiling_divide(count: Value, divisor: int) -> Value:
    return (count + (divisor - 1)) / divisor
