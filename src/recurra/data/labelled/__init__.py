"""Examples with one target each, as `classify` and `regress` learn from."""

from recurra.data.labelled.dataset import Dataset, Layout, Steps
from recurra.data.labelled.sources import read_examples

__all__ = ["Dataset", "Layout", "Steps", "read_examples"]
