"""Telling whether two runs have the same data, as the network meets it."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

# Small arrays are joined into blocks of about this many numbers.
BLOCK = 1 << 20
# Another processor may round features differently, by far less than this share of their norm.
TOLERANCE = 1e-5
_NOT_A_NUMBER = -math.e


class Fingerprint(NamedTuple):
    """Shapes and whole numbers are hashed. Floats are projected on a fixed random direction."""

    digest: str
    projection: float
    norm: float

    @classmethod
    def of(cls, arrays: Iterable[np.ndarray], description: Any = None) -> "Fingerprint":
        """`description` is any JSON, whose floats count to four digits."""
        rounded = json.loads(json.dumps(description), parse_float=lambda x: f"{float(x):.3e}")
        digest = hashlib.sha256(json.dumps(rounded, sort_keys=True).encode())
        random, projection, squares = np.random.default_rng(0), 0.0, 0.0
        for block in _blocks(arrays):
            digest.update(repr([each.shape for each in block]).encode())
            values = np.concatenate([each.ravel() for each in block])
            if values.dtype.kind == "f":
                values = np.nan_to_num(values.astype(float), False, *[_NOT_A_NUMBER] * 3)
                projection += values @ (random.random(len(values)) - 0.5)
                squares += values @ values
            else:
                digest.update(values.tobytes())
        return cls(digest.hexdigest(), float(projection), math.sqrt(squares))

    def matches(self, other: "Fingerprint") -> bool:
        gap = abs(self.projection - other.projection)
        return self.digest == other.digest and not gap > TOLERANCE * self.norm


def _blocks(arrays: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    block: list[np.ndarray] = []
    size = 0
    for array in arrays:
        if block and (size >= BLOCK or array.dtype != block[0].dtype):
            yield block
            block, size = [], 0
        block.append(array)
        size += array.size
    if block:
        yield block
