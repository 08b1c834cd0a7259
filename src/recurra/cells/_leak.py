"""Exponential decay, with a time constant for each unit."""

from torch import Tensor, nn

from recurra.cells._checks import per_unit, require_positive


class Leak(nn.Module):
    """Multiplies by exp(-dt / tau). A learned tau is held as its logarithm, to stay positive."""

    fixed_tau: Tensor

    def __init__(
        self, name: str, tau: float | Tensor, dt: float, units: int, *, learned: bool = False
    ) -> None:
        super().__init__()
        self.dt, self.learned = require_positive("dt", dt), learned
        taus = per_unit(name, tau, units)
        if not (taus > 0).all() or (learned and taus.isinf().any()):
            raise ValueError(f"{name} must be positive, and finite to be learned, got {tau}")
        if learned:
            self.log_tau = nn.Parameter(taus.log())
        else:
            self.register_buffer("fixed_tau", taus)

    @property
    def tau(self) -> Tensor:
        return self.log_tau.exp() if self.learned else self.fixed_tau

    @property
    def decay(self) -> Tensor:
        return (-self.dt / self.tau).exp()

    def forward(self, value: Tensor) -> Tensor:
        return self.decay * value

    def towards(self, value: Tensor, goal: Tensor) -> Tensor:
        """One step of a low-pass filter whose gain is 1."""
        decay = self.decay
        return decay * value + (1 - decay) * goal
