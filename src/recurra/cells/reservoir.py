"""The reservoir of an echo state network."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.cells import _spectrum
from recurra.cells._checks import require_sizes
from recurra.cells._nonlinearities import nonlinearity_named

# Without a density, a unit hears about this many others.
CONNECTIONS = 10

Numbers = float | Sequence[float] | Tensor


class Reservoir(nn.Module):
    """Leaky units with fixed random weights, after Jaeger (2001) and Jaeger et al. (2007).

        h = (1 - a) h + a g(W h + W_in x + b) + noise * N(0, 1)

    x is (batch, input_size). The state and the output are h, (batch, hidden_size), at first zero.
    `weight`, `input_weight`, `bias` and `leak_rate` are buffers: no optimiser changes them, and
    each may be replaced.

    Args:
        nonlinearity: The name of g.
        spectral_radius: The largest modulus of an eigenvalue of W, whose entries are normal.
        leak_rate: a, above 0 and at most 1; one number or one for each unit.
        input_scaling: W_in is from U[-1, 1] times this; one number or one for each input. None
            stands for 1 / sqrt(input_size).
        bias_scaling: b is from U[-1, 1] times this.
        density: The chance that an entry of W is not zero. None gives a unit about ten.
        noise: Added in training mode only.
        sparse: Hold W as a sparse tensor. The numbers are the same.
    """

    weight: Tensor
    input_weight: Tensor
    bias: Tensor
    leak_rate: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        nonlinearity: str = "tanh",
        *,
        spectral_radius: float = 0.9,
        leak_rate: Numbers = 1.0,
        input_scaling: Numbers | None = None,
        bias_scaling: float = 0.2,
        density: float | None = None,
        noise: float = 0.0,
        sparse: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.activation = nonlinearity_named(nonlinearity)
        self.noise = _numbers("noise", noise, 1).item()
        input_scaling = input_size**-0.5 if input_scaling is None else input_scaling
        density = min(1, CONNECTIONS / hidden_size) if density is None else density

        weight = _recurrent_weight(
            hidden_size,
            _numbers("density", density, 1, positive=True, most=1).item(),
            _numbers("spectral_radius", spectral_radius, 1, positive=True).item(),
        )
        buffers = {
            "weight": weight if sparse else weight.to_dense(),
            "bias": _uniform(hidden_size) * _numbers("bias_scaling", bias_scaling, 1),
            "input_weight": _uniform(hidden_size, input_size)
            * _numbers("input_scaling", input_scaling, input_size),
            "leak_rate": _numbers("leak_rate", leak_rate, hidden_size, positive=True, most=1),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.to(dtype or torch.get_default_dtype()))

    def add_inputs(self, count: int, scaling: float) -> None:
        """Widen x, as for an output that is fed back. The weights are from U[-1, 1] * `scaling`."""
        added = (_uniform(self.hidden_size, count) * scaling).to(self.input_weight)
        self.input_weight = torch.cat([self.input_weight, added], 1)
        self.input_size += count

    def initial_state(self, batch_size: int) -> Tensor:
        return self.bias.new_zeros(batch_size, self.hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        drive = functional.linear(x, self.input_weight, self.bias)
        rate = self.activation(drive + functional.linear(h, self.weight))
        h = (1 - self.leak_rate) * h + self.leak_rate * rate
        if self.noise and self.training:
            h = h + self.noise * torch.randn_like(h)
        return h, h


def _numbers(
    name: str, value: Numbers, count: int, *, positive: bool = False, most: float = math.inf
) -> Tensor:
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64).expand(count).clone()
    except (TypeError, ValueError, RuntimeError) as error:
        amount = f" or {count}" if count > 1 else ""
        raise ValueError(f"{name} must be one number{amount}, got {value!r}") from error
    if not (
        (numbers > 0 if positive else numbers >= 0) & (numbers <= most) & numbers.isfinite()
    ).all():
        least = "above 0" if positive else "at least 0"
        bound = f"at most {most}" if most < math.inf else "finite"
        raise ValueError(f"{name} must be {least} and {bound}, got {value!r}")
    return numbers


def _uniform(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1)


def _recurrent_weight(units: int, density: float, radius: float) -> Tensor:
    places = _chosen(units * units, density)
    weight = torch.sparse_coo_tensor(
        torch.stack([places // units, places % units]),
        torch.randn(len(places)).double(),
        (units, units),
        is_coalesced=True,
        check_invariants=False,
    )
    found = _spectrum.spectral_radius(weight)
    if not found:
        raise ValueError(
            f"{units} units at density {density:g} drew no loop of connections, so the spectral "
            f"radius is zero and cannot be scaled to {radius:g}; raise the density or the units"
        )
    weight.values().mul_(radius / found)
    return weight


def _chosen(count: int, chance: float) -> Tensor:
    """Each of range(count) with that chance, in order. Drawing the gaps avoids visiting all."""
    if chance == 1:
        return torch.arange(count)
    enough = int(count * chance + 10 * (count * chance) ** 0.5 + 10)
    places = torch.empty(enough, dtype=torch.float64).geometric_(chance).cumsum(0) - 1
    return places[places < count].long()
