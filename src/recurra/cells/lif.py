"""Leaky integrate-and-fire units, with a fixed threshold or one that adapts."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from recurra.cells._checks import per_unit, require_positive, require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import input_linear
from recurra.cells._leak import Leak
from recurra.cells.surrogates import SpikeFunction, spike_function

Reset = Literal["subtract", "subtract-before-leak", "zero", "none"]


class LIFState(NamedTuple):
    """Each is (batch, hidden_size), or None in a cell that has no use for it."""

    voltage: Tensor
    """As it was compared with the threshold. The reset is part of the next step."""
    spikes: Tensor
    current: Tensor | None = None
    refractory: Tensor | None = None
    """The steps for which a unit must still be silent."""
    adaptation: Tensor | None = None


class Spiking(nn.Module, ABC):
    """All that `LIF` and `AdaptiveLIF` share, which is everything but the threshold."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        recurrent: bool = True,
        dt: float = 1.0,
        tau: float | Tensor = 10.0,
        tau_synapse: float | Tensor | None = None,
        learn_tau: bool = False,
        threshold: float = 1.0,
        reset: Reset = "subtract",
        detach_reset: bool = False,
        refractory: float = 0.0,
        surrogate: str | SpikeFunction = "arctan",
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        if reset not in get_args(Reset):
            raise ValueError(f"reset must be one of {get_args(Reset)}, got {reset!r}")
        if np.ndim(refractory) or not 0 <= refractory < math.inf:
            raise ValueError(f"refractory must be a time from 0 up, got {refractory!r}")
        self.input_size, self.hidden_size, self.dt = input_size, hidden_size, dt
        self.threshold = require_positive("threshold", threshold)
        self.reset, self.detach_reset = reset, detach_reset
        self.surrogate = spike_function(surrogate)
        self.membrane = Leak("tau", tau, dt, hidden_size, learned=learn_tau)
        self.synapse = None
        if tau_synapse is not None:
            self.synapse = Leak("tau_synapse", tau_synapse, dt, hidden_size, learned=learn_tau)
        # Rounding first keeps 2.1 / 0.3, which is a little over 7, from becoming 8.
        self.silent_steps = max(math.ceil(round(refractory / dt, 6)) - 1, 0)
        self.input = input_linear(input_size, hidden_size, bias=bias)
        self.recurrent = input_linear(hidden_size, hidden_size, bias=False) if recurrent else None

    @property
    def tau(self) -> Tensor:
        """Each unit's membrane time constant, (hidden_size,)."""
        return self.membrane.tau

    @abstractmethod
    def initial_state(self, batch_size: int) -> LIFState: ...

    def _at_rest(self, batch_size: int) -> LIFState:
        def zeros() -> Tensor:
            return self.input.weight.new_zeros(batch_size, self.hidden_size)

        current = None if self.synapse is None else zeros()
        return LIFState(zeros(), zeros(), current, zeros() if self.silent_steps else None)

    def _advance(self, x: Tensor, state: LIFState, threshold: float | Tensor) -> LIFState:
        current = self.input(x if x.is_floating_point() else x.to(state.voltage.dtype))
        if self.recurrent is not None:
            current = current + self.recurrent(state.spikes)
        if self.synapse is not None:
            current = current + self.synapse(state.current)
        voltage = expose("voltage", self._left_over(state) + expose("current", current))
        spikes, silent = self.surrogate(voltage - threshold), state.refractory
        if silent is not None:
            spikes = spikes * (silent == 0)
            silent = torch.where(spikes > 0, self.silent_steps, (silent.detach() - 1).relu())
        kept = None if self.synapse is None else current
        return LIFState(voltage, expose("spikes", spikes), kept, silent, state.adaptation)

    def _left_over(self, state: LIFState) -> Tensor:
        """The last voltage, after its leak and its reset."""
        spikes = state.spikes.detach() if self.detach_reset else state.spikes
        match self.reset:
            case "subtract":
                return self.membrane(state.voltage) - self.threshold * spikes
            case "subtract-before-leak":
                return self.membrane(state.voltage - self.threshold * spikes)
            case "zero":
                return self.membrane(state.voltage * (1 - spikes))
            case "none":
                return self.membrane(state.voltage)


class LIF(Spiking):
    """Leaky integrate-and-fire units.

        i = exp(-dt / tau_synapse) i + W x + U z + b
        v = exp(-dt / tau) v + i - threshold z          (with reset="subtract")
        z = 1 if v > threshold else 0

    x is (batch, input_size), and may hold booleans or counts. The output is the spikes z,
    (batch, hidden_size), and the state a `LIFState`, at first zero. Exposes `current`, `voltage`
    and `spikes`.

    Times are in milliseconds. Voltage has the threshold's unit and rests at 0, and a current is the
    voltage that it adds in one step.

    Args:
        recurrent: Whether there is a U.
        dt: The time step.
        tau: The membrane's time constant, or one for each unit. `math.inf` has no leak.
        tau_synapse: That of the current. With None, the current lasts one step.
        learn_tau: Train every time constant of each unit.
        reset: What a spike leaves of v, with a = exp(-dt / tau): "subtract" a v - threshold,
            "subtract-before-leak" a (v - threshold), "zero" nothing, "none" a v.
        detach_reset: Send no gradient through the reset, as snnTorch and Norse do. That path damps
            the gradient, which without it can explode in a long recurrent run.
        refractory: The least time from one spike to the next. The voltage goes on integrating.
        surrogate: "arctan", "fast-sigmoid", "triangle", a `Surrogate`, or a spike function.
    """

    def initial_state(self, batch_size: int) -> LIFState:
        return self._at_rest(batch_size)

    def forward(self, x: Tensor, state: LIFState) -> tuple[Tensor, LIFState]:
        state = self._advance(x, state, self.threshold)
        return state.spikes, state


class AdaptiveLIF(Spiking):
    """`LIF` units whose threshold rises with each spike (Bellec et al., 2020).

        a = exp(-dt / tau_adaptation) a + z
        z = 1 if v > threshold + adaptation a else 0

    A reset subtracts only the resting threshold. Also exposes `threshold`, as it stands.

    Args:
        adaptation: What a spike adds to the threshold, or that for each unit; 0 gives a `LIF` unit.
        tau_adaptation: The time constant of its return, or one for each unit.
        options: Those of `LIF`.
    """

    strength: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        adaptation: float | Tensor = 0.1,
        tau_adaptation: float | Tensor = 200.0,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, **options)
        self.register_buffer("strength", per_unit("adaptation", adaptation, hidden_size))
        if not self.strength.isfinite().all():
            raise ValueError(f"adaptation must be finite, got {adaptation}")
        self.recovery = Leak(
            "tau_adaptation", tau_adaptation, self.dt, hidden_size, learned=self.membrane.learned
        )

    def initial_state(self, batch_size: int) -> LIFState:
        state = self._at_rest(batch_size)
        return state._replace(adaptation=torch.zeros_like(state.voltage))

    def forward(self, x: Tensor, state: LIFState) -> tuple[Tensor, LIFState]:
        adaptation = self.recovery(state.adaptation) + state.spikes
        threshold = expose("threshold", self.threshold + self.strength * adaptation)
        state = self._advance(x, state._replace(adaptation=adaptation), threshold)
        return state.spikes, state
