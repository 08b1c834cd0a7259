"""What a kind of input must provide."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

import numpy as np

from recurra.data.labelled import Dataset
from recurra.models.front_ends import FrontEnd
from recurra.stored import between
from recurra.tasks.options.labels import LabelOptions

Stride = Annotated[int, between(1, 10**5)]


@dataclass
class Encoder(ABC):
    """A dataclass whose fields, all fit for JSON, are what it learnt from the training data."""

    @classmethod
    @abstractmethod
    def learn(cls, data: Dataset) -> Self: ...

    @abstractmethod
    def encode(self, data: Dataset) -> list[np.ndarray]:
        """A (time, ...) array for each example, with at least one step."""

    @abstractmethod
    def front_end(self, options: LabelOptions) -> FrontEnd:
        """The start of a network that reads those arrays."""

    def prime(self, front_end: FrontEnd, data: Dataset, inputs: list[np.ndarray]) -> None:  # noqa: B027
        """Show a new front end the training data and their arrays, if it needs them."""

    def is_consistent(self) -> bool:
        """Whether fields that were loaded agree with each other."""
        return True

    def describe(self) -> dict[str, Any]:
        """What the constructor takes."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


# The recurrent layers see about this many steps at most, of all but the longest sequences.
USUAL_STEPS = 200


def stride_for(lengths: Sequence[int]) -> int:
    return max(1, -(-int(np.quantile(lengths, 0.9)) // USUAL_STEPS))


def common_length(lengths: Sequence[int]) -> int:
    """The length of nearly all the sequences, or else 0. Few examples cannot teach many places."""
    length, count = Counter(lengths).most_common(1)[0]
    return length if count >= max(0.9 * len(lengths), length) else 0


def at_least_one_step(steps: np.ndarray) -> np.ndarray:
    return steps if len(steps) else np.zeros((1, *steps.shape[1:]), steps.dtype)
