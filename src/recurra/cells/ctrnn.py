"""The continuous-time rate network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.cells._checks import per_unit, require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import input_linear
from recurra.cells._nonlinearities import nonlinearity_named


class CTRNN(nn.Module):
    """Leaky rate units, after Song, Yang and Wang (2016), in Euler-Maruyama steps.

        tau dv/dt = -v + W g(v) + W_in x + b + noise * sqrt(2 tau) * white noise
        v = (1 - a) v + a (W g(v) + W_in x + b) + noise * sqrt(2 a) N(0, 1),    a = dt / tau

    x is (batch, input_size). The state is the voltage v, at first zero, and the output is the rate
    g(v); both are (batch, hidden_size). Exposes `voltage`.

    Args:
        nonlinearity: The name of g.
        dt: The time step, in milliseconds or any unit shared with `tau`.
        tau: One time constant or one for each unit, at least `dt`.
        learn_tau: Train each unit's time constant. It stays above `dt`.
        noise: The standard deviation of an unconnected unit's voltage, as dt / tau tends to 0.
        noise_in_eval: Keep the noise in evaluation mode.
        mask: (hidden_size, hidden_size); where `mask[i, j]` is zero, j has no synapse onto i.
        excitatory_fraction: Dale's law. This share of the units, the first ones, only excite, and
            the others only inhibit.
        gain: The typical norm of a unit's first incoming weights. The spectral radius is about
            this, or somewhat less under Dale's law.
        self_excitation: Added to the first weight of each unit onto itself, unless the unit is
            inhibitory or the mask forbids it. Near 1, with a small `gain`, activity outlasts a
            delay of many `tau` from the start (Le, Jaitly and Hinton, 2015).
    """

    mask: Tensor | None
    signs: Tensor | None
    fixed_tau: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        nonlinearity: str = "relu",
        *,
        dt: float = 20.0,
        tau: float | Tensor = 100.0,
        learn_tau: bool = False,
        noise: float = 0.0,
        noise_in_eval: bool = False,
        mask: Tensor | None = None,
        excitatory_fraction: float | None = None,
        gain: float = 0.9,
        self_excitation: float = 0.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        for name, value in ("noise", noise), ("self_excitation", self_excitation):
            if not value >= 0:
                raise ValueError(f"{name} must be zero or more, got {value!r}")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.activation = nonlinearity_named(nonlinearity)
        self.dt, self.learn_tau = dt, learn_tau
        self.noise, self.noise_in_eval = noise, noise_in_eval

        taus = _time_constants(tau, dt, hidden_size, learn_tau)
        if learn_tau:
            self.log_tau_excess = nn.Parameter((taus / dt - 1).log())
        else:
            self.register_buffer("fixed_tau", taus)
        self.register_buffer("mask", _connections(mask, hidden_size))
        self.register_buffer("signs", _signs(excitatory_fraction, hidden_size, nonlinearity))
        self.input = input_linear(input_size, hidden_size, bias=bias)
        weight = _balanced_weights(hidden_size, self.mask, self.signs, gain)
        weight.diagonal().add_(self_excitation * (1 if self.signs is None else self.signs > 0))
        self.weight = nn.Parameter(weight)

    @property
    def tau(self) -> Tensor:
        """Each unit's time constant, (hidden_size,)."""
        # A step longer than tau would overshoot, so only the excess over dt is learned.
        return self.dt * (1 + self.log_tau_excess.exp()) if self.learn_tau else self.fixed_tau

    @property
    def connectivity(self) -> Tensor:
        """W, indexed [to, from]. It obeys the mask and Dale's law whatever `weight` holds."""
        weight = self.weight if self.signs is None else self.weight.abs() * self.signs
        return weight if self.mask is None else weight * self.mask

    def initial_state(self, batch_size: int) -> Tensor:
        return self.input.weight.new_zeros(batch_size, self.hidden_size)

    def forward(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        leak_rate = self.dt / self.tau
        current = self.input(x) + functional.linear(self.activation(v), self.connectivity)
        v = (1 - leak_rate) * v + leak_rate * current
        if self.noise and (self.training or self.noise_in_eval):
            v = v + self.noise * (2 * leak_rate).sqrt() * torch.randn_like(v)
        return self.activation(expose("voltage", v)), v


def _time_constants(tau: float | Tensor, dt: float, units: int, learned: bool) -> Tensor:
    if not dt > 0:
        raise ValueError(f"dt must be positive, got {dt!r}")
    taus = per_unit("tau", tau, units)
    if not ((taus > dt if learned else taus >= dt) & taus.isfinite()).all():
        bound = "above dt to be learned" if learned else "at least dt"
        raise ValueError(f"tau must be finite and {bound}, got tau={tau} and dt={dt}")
    return taus


def _connections(mask: Tensor | None, units: int) -> Tensor | None:
    if mask is None:
        return None
    mask = torch.as_tensor(mask)
    if mask.shape != (units, units):
        raise ValueError(f"mask must have shape {(units, units)}, got {tuple(mask.shape)}")
    if not ((mask == 0) | (mask == 1)).all():
        raise ValueError("mask must hold only 0 and 1; signs come from excitatory_fraction")
    return (mask != 0).to(torch.get_default_dtype())


def _signs(excitatory_fraction: float | None, units: int, nonlinearity: str) -> Tensor | None:
    if excitatory_fraction is None:
        return None
    if not 0 <= excitatory_fraction <= 1:
        raise ValueError(f"excitatory_fraction must be from 0 to 1, got {excitatory_fraction!r}")
    if nonlinearity_named(nonlinearity)(torch.tensor(-1.0)) < 0:
        raise ValueError(
            f"Dale's law needs rates that are never negative, and {nonlinearity!r} gives negative "
            "ones; use 'relu', 'softplus' or 'sigmoid'"
        )
    return torch.where(torch.arange(units) < round(excitatory_fraction * units), 1.0, -1.0)


def _balanced_weights(units: int, mask: Tensor | None, signs: Tensor | None, gain: float) -> Tensor:
    weight = torch.randn(units, units) * (1 if mask is None else mask)
    if signs is None:
        return _scaled(weight, gain * units**0.5, weight.norm())
    # Unless a unit's inhibition cancels its excitation, one eigenvalue grows as sqrt(units).
    excitation, inhibition = weight.abs() * (signs > 0), weight.abs() * (signs < 0)
    ratio = excitation.sum(1, keepdim=True) / inhibition.sum(1, keepdim=True)
    balanced = excitation + inhibition * ratio
    balanced = _scaled(balanced, gain, balanced.norm(dim=1, keepdim=True))
    # A unit that hears one kind only cannot be balanced; bounding its sum keeps it stable.
    one_sided = _scaled(weight.abs(), gain, weight.abs().sum(1, keepdim=True))
    return torch.where(ratio.isfinite() & (ratio > 0), balanced, one_sided)


def _scaled(weight: Tensor, wanted: float, size: Tensor) -> Tensor:
    return weight * wanted / size.clamp(min=1e-12)
