"""Seeded arrays, so that every peer gets the same numbers."""

import zlib

import numpy as np

from benchmarks.cases import GATES, Shape

Sizes = tuple[int, ...]


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def inputs(shape: Shape) -> np.ndarray:
    return _generator("inputs").standard_normal(shape[:3], dtype=np.float32)


def loss_coefficients(*sizes: int) -> np.ndarray:
    """The loss is the outputs' dot product with these.

    It is cheap, yet its gradient is dense: that of a plain sum is a constant that could be folded.
    """
    return _generator("loss").standard_normal(sizes, dtype=np.float32)


def weight(name: str, sizes: Sizes, units: int) -> np.ndarray:
    """A parameter by its PyTorch name, with the spread that `torch.nn.LSTM` starts from."""
    values = _generator(name).uniform(-1, 1, sizes) / units**0.5
    return (values + name.endswith("norm.weight")).astype(np.float32)


def stock_sizes(cell: str, shape: Shape, pattern: str = "{}_l0") -> dict[str, Sizes]:
    rows = GATES[cell] * shape.units
    sizes = {
        "weight_ih": (rows, shape.inputs),
        "weight_hh": (rows, shape.units),
        "bias_ih": (rows,),
        "bias_hh": (rows,),
    }
    return {pattern.format(name): value for name, value in sizes.items()}


def sentence_lengths(shape: Shape) -> np.ndarray:
    """Unsorted and long-tailed like written sentences: 20 words on average."""
    lengths = _generator("lengths").lognormal(np.log(17), 0.6, shape.batch)
    return lengths.round().clip(1, shape.steps).astype(np.int64)


def resets(shape: Shape) -> np.ndarray:
    """Episodes of 20 steps on average."""
    return _generator("resets").random(shape[:2]) < 1 / 20
