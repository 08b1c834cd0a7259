"""Time, direction and depth: what turns a cell into a layer."""

from recurra.layers.bidirectional import Bidirectional
from recurra.layers.checking import Report, check
from recurra.layers.layer import Layer
from recurra.layers.recurrent import Recurrent
from recurra.layers.stack import Stack
from recurra.layers.stream import Stream

__all__ = ["Bidirectional", "Layer", "Recurrent", "Report", "Stack", "Stream", "check"]
