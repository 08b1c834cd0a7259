"""The liquid state machine of Maass, Natschlaeger and Markram (2002)."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from recurra.cells.liquid import Liquid
from recurra.models.reservoirs.estimator import ReservoirEstimator
from recurra.models.reservoirs.microcircuit import draw_circuit

# Wiring looks at every pair of neurons.
MOST_NEURONS = 20_000
RANGES = {
    "time_step": (0.01, 1000),
    "filter_time": (0.01, 1e9),
    "inhibitory_fraction": (0, 1),
    "connection_length": (0.01, 1e9),
    "recurrent_scaling": (0, 1e9),
    "input_density": (0, 1),
    "input_scaling": (0, 1e9),
}


class LiquidStateMachine(ReservoirEstimator):
    """A random column of spiking neurons, and a linear readout of their filtered spikes.

    Each row of X holds the input spikes of one time step. Any other real number counts as that
    many spikes. `transform` gives the filtered spikes of the neurons.

    Args:
        grid: Neurons along each of the column's three axes.
        time_step: Milliseconds from one row of X to the next.
        filter_time: Milliseconds in which a spike's trace decays to 1/e.
        inhibitory_fraction: The share of neurons that inhibit.
        connection_length: The grid distance at which a connection is 1/e times as likely.
        recurrent_scaling: Multiplies the strengths of the synapses between neurons.
        input_density: The chance that an input reaches a neuron.
        input_scaling: Multiplies the inputs' strengths, of 18 nA (9 onto inhibitory neurons).
        ridge: The readout's penalty, a list to choose from, or "auto".
        pooling: What is read of a sequence with one target: its "mean" or its "last" state.
        seed: Fixes the wiring. None draws one from torch's generator.
    """

    def __init__(
        self,
        grid: Sequence[int] = (15, 3, 3),
        *,
        time_step: float = 1.0,
        filter_time: float = 30.0,
        inhibitory_fraction: float = 0.2,
        connection_length: float = 2.0,
        recurrent_scaling: float = 1.0,
        input_density: float = 0.3,
        input_scaling: float = 1.0,
        ridge: float | str | Sequence[float] = "auto",
        pooling: str = "mean",
        seed: int | None = 0,
    ) -> None:
        self.grid, self.time_step, self.filter_time = grid, time_step, filter_time
        self.inhibitory_fraction, self.connection_length = inhibitory_fraction, connection_length
        self.recurrent_scaling = recurrent_scaling
        self.input_density, self.input_scaling = input_density, input_scaling
        self.ridge, self.pooling, self.seed = ridge, pooling, seed

    def _units(self) -> int:
        return math.prod(map(int, self.grid))

    def _make_cell(self, inputs: int, outputs: int) -> Liquid:
        sizes = list(self.grid) if isinstance(self.grid, Iterable) else []
        if len(sizes) != 3 or not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise ValueError(f"grid must be three whole numbers above 0, not {self.grid!r}.")
        if self._units() > MOST_NEURONS:
            raise ValueError(f"a grid of {self.grid} has more than {MOST_NEURONS:,} neurons.")
        numbers = {}
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and least <= float(value) <= most):
                raise ValueError(f"{name} must be from {least:g} to {most:g}, not {value!r}.")
            numbers[name] = float(value)
        times = numbers.pop("time_step"), numbers.pop("filter_time")
        circuit = draw_circuit(sizes, inputs, **numbers)
        if not len(circuit.source):
            raise ValueError("no neurons were joined. Enlarge grid or connection_length.")
        return Liquid(circuit, *times)
