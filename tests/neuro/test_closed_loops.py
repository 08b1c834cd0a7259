"""A closed loop against a loop written out by hand, and under each tool that takes a cell."""

import pytest
import torch
from engine_checks import assert_compiles_and_matches, relative_error, sequence
from torch import nn

import recurra
from recurra import Recurrent, analysis, cells, learning
from recurra.neuro import ClosedLoop, Motion, PointMass, TwoLinkArm


class Pendulum(nn.Module):
    """Hides its speed, has a parameter, and may be given each row's first angle and load."""

    def __init__(self):
        super().__init__()
        self.gravity = nn.Parameter(torch.tensor(3.0))
        self.sensor = nn.Linear(1, 1)

    def initial_state(self, batch_size, context=None):
        angle = self.gravity.new_full((batch_size, 1), 0.5) if context is None else context
        return torch.cat([angle, torch.zeros_like(angle)], 1)

    def observe(self, state):
        return self.sensor(state[:, :1])

    def forward(self, torque, state, context=None):
        angle, speed = state.unbind(1)
        load = 0 if context is None else context[:, 0]
        speed = speed + 0.1 * (torque[:, 0] + load - self.gravity * angle.sin())
        state = torch.stack([angle + 0.1 * speed, speed], 1)
        return state, state


def pendulum_loop(delay=2):
    controller = cells.Elman(5 + 1, 7)
    return ClosedLoop(controller, Pendulum(), readout=nn.Linear(7, 1), delay=delay).double()


def arm_loop():
    controller = cells.GRU(5 + 4, 7, reset_after=True)
    return ClosedLoop(controller, TwoLinkArm(), readout=nn.Linear(7, 2), delay=3).double()


@pytest.mark.parametrize("delay", [0, 1, 4])
def test_the_controller_senses_the_plant_late(delay):
    loop, cues, pushes = pendulum_loop(delay), sequence(9), sequence(9, inputs=1)
    (outputs, actions), _, traces = Recurrent(loop).record((cues, pushes))
    h, past = loop.controller.initial_state(3), [loop.plant.initial_state(3).double()]
    for step, (cue, push) in enumerate(zip(cues, pushes, strict=True)):
        feedback = loop.plant.observe(past[max(step - delay, 0)])
        _, h = loop.controller(torch.cat([cue, feedback], 1), h)
        past.append(loop.plant(loop.readout(h) + push, past[-1])[1])
        torch.testing.assert_close(
            [outputs[step], actions[step], traces["feedback"][step], traces["activity"][step]],
            [past[-1], loop.readout(h), feedback, h],
        )


def test_the_arm_compiles_with_the_reference_loops_gradients():
    assert_compiles_and_matches(arm_loop(), sequence(8), lengths=[8, 2, 5])


def test_a_context_reaches_the_cell_that_takes_it():
    loop, context = pendulum_loop(), sequence(inputs=1)[0].detach().requires_grad_()
    assert_compiles_and_matches(loop, context=context)
    assert torch.equal(loop.initial_state(3, context).plant[:, :1], context)
    with pytest.raises(TypeError, match="neither controller nor plant"):
        Recurrent(arm_loop())(sequence(), context=context)


def test_a_loop_starts_where_it_is_put():
    loop = ClosedLoop(cells.Jordan(1 + 4, 6, 2), PointMass(), delay=2)
    start = Motion(torch.randn(3, 2), torch.randn(3, 2))
    layer = Recurrent(loop, backend="reference")
    _, _, traces = layer.record(torch.ones(4, 3, 1), loop.state_at(start))
    is_first = (traces["feedback"] == torch.cat(start, 1)).flatten(1).all(1)
    assert is_first.tolist() == [True, True, True, False]


def test_check_and_streams_take_a_loop():
    loop, x = pendulum_loop(), sequence().detach()
    report = recurra.check(loop, x)
    assert report.passed
    assert report.path == "compiled"
    layer = Recurrent(loop)
    stream, state = layer.stream(), None
    for step, expected in zip(x, layer(x)[0].plant, strict=True):
        output, state = stream(step, state)
        torch.testing.assert_close(output.plant, expected)


def _loss(outputs, targets):
    return (outputs.plant - targets).square().sum() + outputs.action.square().sum()


def _gradient(rule, layer, x, targets):
    layer.zero_grad()
    _, carry = rule.backward(layer, x[:4], targets[:4], _loss)
    rule.backward(layer, x[4:], targets[4:], _loss, carry)
    return torch.cat([parameter.grad.flatten() for parameter in layer.parameters()])


def test_online_rules_follow_the_gradient_through_the_plant():
    torch.manual_seed(0)
    layer, x, targets = Recurrent(pendulum_loop()), sequence(7).detach(), sequence(7, inputs=2)
    targets = targets.detach()
    exact = torch.autograd.grad(_loss(layer(x)[0], targets), list(layer.parameters()))
    exact = torch.cat([each.flatten() for each in exact])
    assert relative_error(_gradient(learning.RTRL(), layer, x, targets), exact) < 1e-10

    def error_of_mean(count):
        copies = [each.repeat(1, count, 1) for each in (x, targets)]
        return relative_error(_gradient(learning.UORO(), layer, *copies) / count, exact)

    assert error_of_mean(3000) < error_of_mean(30) / 3  # ten times less, without bias


def test_eprop_refuses_a_loop():
    layer, targets = Recurrent(pendulum_loop()), sequence(inputs=2).detach()
    with pytest.raises(recurra.RecurraError, match="RTRL, UORO and TruncatedBPTT"):
        _gradient(learning.EProp(), layer, sequence().detach(), targets)


class Spring(nn.Module):
    """A controller with no memory: force = 4 (cue - position) - 2 velocity."""

    def initial_state(self, batch_size):
        return ()

    def forward(self, x, state):
        return 4 * (x[:, :1] - x[:, 1:2]) - 2 * x[:, 2:], state


@pytest.mark.parametrize(("delay", "stable"), [(0, True), (2, True), (8, False)])
def test_the_analyses_find_that_delay_unsettles_a_servo(delay, stable):
    layer = Recurrent(ClosedLoop(Spring(), PointMass(1, dt=0.1), delay=delay))
    cue = torch.full((40, 2, 1), 0.3, dtype=torch.float64)
    starts = analysis.state_trajectories(layer, cue).sample(4)
    found = analysis.fixed_points(layer, cue[0, :1], starts)
    assert found.points[:, :2].tolist() == [pytest.approx([0.3, 0], abs=1e-6)]
    assert found.stable.tolist() == [stable]


def test_a_disturbance_is_not_broadcast():
    with pytest.raises(ValueError, match="shaped like the action"):
        Recurrent(arm_loop())((sequence(), sequence(inputs=1)))


@pytest.mark.parametrize(
    ("controller", "options", "message"),
    [
        (cells.GRU(5, 2), {}, "takes 5 inputs, but gets 9: 5 of the cue and 4 of feedback"),
        (cells.GRU(9, 7), {}, "give a readout"),
        (cells.GRU(9, 2), {"delay": 0.05}, "whole number of steps"),
        (cells.GRU(9, 2), {"delay": -1}, "whole number of steps"),
    ],
)
def test_parts_that_do_not_fit_are_explained(controller, options, message):
    with pytest.raises(ValueError, match=message):
        Recurrent(ClosedLoop(controller, TwoLinkArm(), **options))(torch.zeros(4, 3, 5))
