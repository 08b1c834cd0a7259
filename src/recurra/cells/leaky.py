"""Two ways to read spikes through a leak."""

from typing import NamedTuple

from torch import Tensor, nn

from recurra.cells._checks import require_sizes
from recurra.cells._initialisation import input_linear
from recurra.cells._leak import Leak
from recurra.cells.lif import LIFState, Spiking


class LeakyReadout(nn.Module):
    """Units that integrate and never fire.

        y = a y + (1 - a) (W x + b),    a = exp(-dt / tau)

    x is (batch, input_size). y, (batch, output_size), is the output and the state, at first zero.
    Times are in milliseconds, and `tau` is one time constant or one for each output.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        dt: float = 1.0,
        tau: float | Tensor = 20.0,
        learn_tau: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, output_size=output_size)
        self.leak = Leak("tau", tau, dt, output_size, learned=learn_tau)
        self.input = input_linear(input_size, output_size, bias=bias)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.input.weight.new_zeros(batch_size, self.input.out_features)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = self.leak.towards(y, self.input(x))
        return y, y


class LowPassState(NamedTuple):
    """`(units, trace)`: the state of the cell inside, and the trace of its spikes."""

    units: LIFState
    trace: Tensor


class LowPass(nn.Module):
    """A spiking cell whose output is each unit's trace of its own spikes z.

        trace = a trace + (1 - a) z,    a = exp(-dt / tau)

    A linear map of the trace is a `LeakyReadout` of the spikes. Here the leak belongs to the units,
    so e-prop follows it, where it would cut the leak of a layer above.
    """

    def __init__(self, cell: Spiking, tau: float | Tensor = 20.0) -> None:
        super().__init__()
        if not isinstance(cell, Spiking):
            raise TypeError(f"LowPass wraps a LIF or an AdaptiveLIF, got {type(cell).__name__}")
        self.cell, self.leak = cell, Leak("tau", tau, cell.dt, cell.hidden_size)

    def initial_state(self, batch_size: int) -> LowPassState:
        units = self.cell.initial_state(batch_size)
        return LowPassState(units, units.spikes.clone())

    def forward(self, x: Tensor, state: LowPassState) -> tuple[Tensor, LowPassState]:
        spikes, units = self.cell(x, state.units)
        trace = self.leak.towards(state.trace, spikes)
        return trace, LowPassState(units, trace)
