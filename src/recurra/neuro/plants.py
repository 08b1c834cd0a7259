"""Bodies to control, in SI units. Each is a cell whose input is held for the length of a step."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recurra.cells import expose
from recurra.cells._checks import require_positive, require_sizes
from recurra.layers.arguments import describe
from recurra.neuro.integrators import Integrator, runge_kutta


class Motion(NamedTuple):
    """`(position, velocity)`, each (batch, dimensions), in SI units and radians."""

    position: Tensor
    velocity: Tensor


class PointMass(nn.Module):
    """A mass pushed through a viscous medium.

        mass x'' = force - friction x'

    The input is the force in N, (batch, dimensions). The output and the state are a `Motion`, in m
    and m/s, at first at rest at the origin. `mass` is in kg, `friction` in N s/m and `dt` in s.
    """

    def __init__(
        self,
        dimensions: int = 2,
        *,
        mass: float = 1.0,
        friction: float = 0.0,
        dt: float = 0.01,
        integrator: Integrator = runge_kutta,
    ) -> None:
        super().__init__()
        require_sizes(dimensions=dimensions)
        self.input_size, self.mass = dimensions, require_positive("mass", mass)
        self.friction, self.dt = _checked_friction(friction), require_positive("dt", dt)
        self.integrator = integrator

    def initial_state(self, batch_size: int) -> Motion:
        return _at_rest(torch.zeros(batch_size, self.input_size))

    def forward(self, force: Tensor, state: Motion) -> tuple[Motion, Motion]:
        _require_action(self, force)
        state = self.integrator(partial(self._slope, force), Motion(*state), self.dt)
        return state, state

    def _slope(self, force: Tensor, state: Motion) -> Motion:
        return Motion(state.velocity, (force - self.friction * state.velocity) / self.mass)


class TwoLinkArm(nn.Module):
    """An upper arm and a forearm in the horizontal plane, with the shoulder at the origin.

        M(q) q'' + b sin(q2) [-q2' (2 q1' + q2'), q1'^2] = torque - friction q'
        M(q) = [[a + c + 2 b cos q2, c + b cos q2], [c + b cos q2, c]]
        a = I1 + m1 r1^2 + m2 l1^2,   b = m2 l1 r2,   c = I2 + m2 r2^2

    q1 is the upper arm's angle from the x axis, and q2 the forearm's from the upper arm, both
    anticlockwise. The joints have no limits.

    The input is the torque at shoulder and elbow in N m, (batch, 2). The state is the joints'
    `Motion`, in rad and rad/s, at first at rest in `posture`. The output is the hand's `Motion`,
    in m and m/s. Exposes `joint_angles`.

    Args:
        masses: m, in kg. This and the next three have a number for each link.
        lengths: l, in m.
        centres: r, from each link's joint to its centre of mass, in m.
        inertias: I, about the centres of mass, in kg m^2.
        friction: At each joint, in N m s/rad.
        dt: The length of a step, in s.
    """

    input_size = 2
    posture: Tensor

    def __init__(
        self,
        *,
        masses: Sequence[float] = (1.82, 1.43),
        lengths: Sequence[float] = (0.309, 0.333),
        centres: Sequence[float] = (0.135, 0.165),
        inertias: Sequence[float] = (0.051, 0.057),
        friction: float = 0.05,
        posture: Sequence[float] = (math.pi / 4, math.pi / 2),
        dt: float = 0.01,
        integrator: Integrator = runge_kutta,
    ) -> None:
        super().__init__()
        links = {"masses": masses, "lengths": lengths, "centres": centres, "inertias": inertias}
        for name, values in {**links, "posture": posture}.items():
            if not hasattr(values, "__len__") or len(values) != 2:
                raise ValueError(f"{name} must hold a number for each of two links, got {values!r}")
        self.masses, self.lengths, self.centres, self.inertias = (
            tuple(require_positive(name, float(value)) for value in values)
            for name, values in links.items()
        )
        self.register_buffer("posture", torch.tensor([float(angle) for angle in posture]))
        self.friction, self.dt = _checked_friction(friction), require_positive("dt", dt)
        self.integrator = integrator

    def initial_state(self, batch_size: int) -> Motion:
        return _at_rest(self.posture.repeat(batch_size, 1))

    def forward(self, torque: Tensor, state: Motion) -> tuple[Motion, Motion]:
        _require_action(self, torque)
        state = self.integrator(partial(self._slope, torque), Motion(*state), self.dt)
        expose("joint_angles", state.position)
        return self.hand(state), state

    def hand(self, state: Motion) -> Motion:
        """The hand's motion from the joints', each (..., 2)."""
        (x1, y1), (x2, y2) = self._links(state.position)
        shoulder, elbow = state.velocity.unbind(-1)
        x, y = x1 + x2, y1 + y2
        velocity = -y * shoulder - y2 * elbow, x * shoulder + x2 * elbow
        return Motion(torch.stack([x, y], -1), torch.stack(velocity, -1))

    def elbow(self, state: Motion) -> Tensor:
        """The elbow's position in m, (..., 2)."""
        return torch.stack(self._links(state.position)[0], -1)

    def energy(self, state: Motion) -> Tensor:
        """The kinetic energy q'^T M q' / 2 in J, (...)."""
        m11, m12, m22, _ = self._inertia(state.position[..., 1])
        shoulder, elbow = state.velocity.unbind(-1)
        return (m11 * shoulder**2 + m22 * elbow**2) / 2 + m12 * shoulder * elbow

    def _slope(self, torque: Tensor, state: Motion) -> Motion:
        m11, m12, m22, coupling = self._inertia(state.position[:, 1])
        shoulder, elbow = state.velocity.unbind(1)
        first, second = (torque - self.friction * state.velocity).unbind(1)
        first = first + coupling * elbow * (2 * shoulder + elbow)
        second = second - coupling * shoulder**2
        scaled = torch.stack([m22 * first - m12 * second, m11 * second - m12 * first], 1)
        return Motion(state.velocity, scaled / (m11 * m22 - m12**2)[:, None])

    def _inertia(self, elbow_angle: Tensor) -> tuple[Tensor, Tensor, float, Tensor]:
        """M11, M12, M22 and b sin q2."""
        (m1, m2), (l1, _) = self.masses, self.lengths
        (r1, r2), (i1, i2) = self.centres, self.inertias
        a, b, c = i1 + m1 * r1**2 + m2 * l1**2, m2 * l1 * r2, i2 + m2 * r2**2
        shared = b * elbow_angle.cos()
        return a + c + 2 * shared, c + shared, c, b * elbow_angle.sin()

    def _links(self, angles: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The (x, y) from each link's joint to its other end."""
        shoulder, elbow = angles.unbind(-1)
        return [
            (length * heading.cos(), length * heading.sin())
            for length, heading in zip(self.lengths, (shoulder, shoulder + elbow), strict=True)
        ]


def _at_rest(position: Tensor) -> Motion:
    return Motion(position, torch.zeros_like(position))


def _checked_friction(friction: float) -> float:
    if not 0 <= friction < math.inf:
        raise ValueError(f"friction must be 0 or more, got {friction!r}")
    return friction


def _require_action(plant: PointMass | TwoLinkArm, action: Tensor) -> None:
    """One column would otherwise broadcast silently."""
    if not isinstance(action, Tensor) or action.shape[1:] != (plant.input_size,):
        raise ValueError(
            f"{type(plant).__name__} takes (batch, {plant.input_size}), got {describe(action)}. "
            "In a ClosedLoop, give a readout with that many outputs"
        )
