"""A few places from all over a long run, such as the frames of a clip or the examples of a set."""

import numpy as np
from numpy.typing import NDArray


def evenly_spaced(count: int, most: int) -> NDArray[np.intp]:
    """All of `count` places, or the middles of `most` equal runs of them."""
    kept = min(count, most)
    return (2 * np.arange(kept) + 1) * count // (2 * kept)
