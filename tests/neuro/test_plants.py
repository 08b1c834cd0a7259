"""The plants against closed forms, and against SciPy on equations derived another way."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from recurra import Recurrent
from recurra.neuro import Motion, PointMass, TwoLinkArm, euler, runge_kutta

MASSES, LENGTHS = (1.82, 1.43), (0.309, 0.333)
CENTRES, INERTIAS = (0.135, 0.165), (0.051, 0.057)


def _link_motions(angles, speeds):
    """For each link, as complex numbers: its centre's velocity for each joint's unit speed, and its
    centripetal acceleration. Then the link's own speed of turning for each joint's."""
    upper, fore = np.exp(1j * np.cumsum(angles))
    spins = np.cumsum(speeds)
    near, elbow, far = CENTRES[0] * upper, LENGTHS[0] * upper, CENTRES[1] * fore
    yield 1j * np.array([near, 0]), -near * spins[0] ** 2, np.array([1, 0])
    inward = -elbow * spins[0] ** 2 - far * spins[1] ** 2
    yield 1j * np.array([elbow + far, far]), inward, np.array([1, 1])


def _slope(_, state, torque, friction):
    """By d'Alembert's principle, from the motion of each centre of mass."""
    inertia, force = np.zeros((2, 2)), torque - friction * state[2:]
    for mass, moment, (moves, inward, turns) in zip(
        MASSES, INERTIAS, _link_motions(state[:2], state[2:]), strict=True
    ):
        inertia += mass * np.outer(moves.conj(), moves).real + moment * np.outer(turns, turns)
        force = force - mass * (moves.conj() * inward).real
    return [*state[2:], *np.linalg.solve(inertia, force)]


def _energy(angles, speeds):
    links = zip(MASSES, INERTIAS, _link_motions(angles, speeds), strict=True)
    return sum(
        (mass * abs(moves @ speeds) ** 2 + moment * (turns @ speeds) ** 2) / 2
        for mass, moment, (moves, _, turns) in links
    )


def _random_motion(rows):
    return Motion(*(4 * torch.rand(2, rows, 2, dtype=torch.float64) - 2))


def test_the_arm_follows_scipys_solver():
    arm, start = TwoLinkArm(friction=0.2).double(), _random_motion(3)
    torques = torch.randn(3, 2, dtype=torch.float64) / 2
    hand, end = Recurrent(arm)(torques.expand(50, -1, -1), start)
    for row, torque in enumerate(torques.numpy()):
        first = torch.cat(start, 1)[row].numpy()
        solved = solve_ivp(_slope, (0, 0.5), first, args=(torque, 0.2), rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(torch.cat(end, 1)[row], solved.y[:, -1], atol=1e-5)
        angles, speeds = np.cumsum(solved.y[:, -1].reshape(2, 2), 1)
        links = LENGTHS * np.exp(1j * angles)
        expected = links.sum(), (1j * speeds * links).sum(), links[0]
        found = hand.position[-1, row], hand.velocity[-1, row], arm.elbow(end)[row]
        np.testing.assert_allclose([complex(*each) for each in found], expected, atol=1e-5)


def test_the_passive_frictionless_arm_conserves_energy():
    arm, start = TwoLinkArm(friction=0).double(), _random_motion(5)
    _, end = Recurrent(arm)(torch.zeros(1000, 5, 2, dtype=torch.float64), start)
    assert ((end.position - start.position).norm(dim=1) > 0.1).all()
    for row in range(5):
        before, after = (_energy(*(x[row].numpy() for x in each)) for each in (start, end))
        assert after == pytest.approx(before, rel=1e-4)
        assert float(arm.energy(end)[row]) == pytest.approx(after)


@pytest.mark.parametrize(("integrator", "order"), [(euler, 1), (runge_kutta, 4)])
def test_a_point_mass_nears_its_closed_form_at_the_integrators_order(integrator, order):
    force, mass, friction = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64), 2.0, 3.0
    share = 1 - np.exp(-friction / mass)
    exact = force / friction * torch.tensor([[1 - mass / friction * share], [share]])

    def error(steps):
        plant = PointMass(3, mass=mass, friction=friction, dt=1 / steps, integrator=integrator)
        _, end = Recurrent(plant)(force.expand(steps, 1, -1))
        return float((torch.cat(end) - exact).norm())

    assert np.log2(error(40) / error(80)) == pytest.approx(order, abs=0.05)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PointMass(0), "dimensions must be"),
        (lambda: PointMass(mass=0), "mass must be"),
        (lambda: PointMass(friction=-1), "friction must be"),
        (lambda: TwoLinkArm(dt=float("nan")), "dt must be"),
        (lambda: TwoLinkArm(lengths=0.3), "lengths must hold"),
        (lambda: TwoLinkArm(masses=(1, -1)), "masses must be"),
        (lambda: Recurrent(TwoLinkArm())(torch.zeros(4, 3, 1)), "takes 2 input features"),
    ],
)
def test_impossible_plants_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
