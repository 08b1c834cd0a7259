"""Reaching in a PyTorch loop: the same arm, first weights, pushes and recipe.

The controller is `nn.GRUCell`, the delay a list, and the hand's motion is found after the loop.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.reach import EULER, whole_training
from recurra import cells
from recurra.experiments.reach import ARRIVAL, DELAY, DISTANCE, PUSH_STEPS, SCHEDULE, STEPS, WEIGHTS

DT, FRICTION = 0.01, 0.05
LENGTHS, REST = torch.tensor([0.309, 0.333]), torch.tensor([math.pi / 4, math.pi / 2, 0, 0])
A, B, C = 0.051 + 1.82 * 0.135**2 + 1.43 * 0.309**2, 1.43 * 0.309 * 0.165, 0.057 + 1.43 * 0.165**2


def slope(state: Tensor, torque: Tensor) -> Tensor:
    _, angle, shoulder, elbow = state.unbind(1)
    first, second = torque.sub(state[:, 2:], alpha=FRICTION).unbind(1)
    m12, coupling = (B * angle.cos()) + C, B * angle.sin()
    m11 = 2 * m12 + (A - C)
    first = first.addcmul(coupling * elbow, elbow.add(shoulder, alpha=2))
    second = second.addcmul(coupling, shoulder.square(), value=-1)
    determinant = C * m11 - m12.square()
    changes = (C * first - m12 * second) / determinant, (m11 * second - m12 * first) / determinant
    return torch.stack([shoulder, elbow, *changes], 1)


def advance(state: Tensor, torque: Tensor, is_euler: bool) -> Tensor:
    k1 = slope(state, torque)
    if is_euler:
        return state.add(k1, alpha=DT)
    k2 = slope(state.add(k1, alpha=DT / 2), torque)
    k3 = slope(state.add(k2, alpha=DT / 2), torque)
    k4 = slope(state.add(k3, alpha=DT), torque)
    return state.add((k1 + k4).add(k2 + k3, alpha=2), alpha=DT / 6)


def hand(states: Tensor) -> tuple[Tensor, Tensor]:
    headings, spins = states[..., :2].cumsum(-1), states[..., 2:].cumsum(-1)
    x, y = LENGTHS * headings.cos(), LENGTHS * headings.sin()
    return torch.stack([x, y], -2).sum(-1), torch.stack([-y * spins, x * spins], -2).sum(-1)


class Loop(nn.Module):
    def __init__(self, units: int, is_euler: bool) -> None:
        super().__init__()
        first = cells.GRU(6, units, reset_after=True)
        self.readout, self.is_euler = nn.Linear(units, 2, bias=False), is_euler
        nn.init.zeros_(self.readout.weight)
        with torch.random.fork_rng():
            self.core = nn.GRUCell(6, units)
        self.core.weight_ih, self.core.bias_ih = first.input.parameters()
        self.core.weight_hh, self.core.bias_hh = first.recurrent.parameters()

    def forward(self, cue: Tensor, pushes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The hand's miss and velocity from the time of arrival on, and all the torques."""
        states, torques, h = [REST.expand(len(cue), 4)] * (DELAY + 1), [], None
        for push in pushes:
            h = self.core(torch.cat([cue, states[-1 - DELAY]], 1), h)
            torques.append(self.readout(h))
            states.append(advance(states[-1], torques[-1] + push, self.is_euler))
        position, velocity = hand(torch.stack(states[ARRIVAL - STEPS :]))
        return position - hand(REST)[0] - DISTANCE * cue, velocity, torch.stack(torques)


def directions(count: int) -> Tensor:
    return torch.view_as_real(torch.exp(2j * math.pi * torch.arange(count) / count))


def worst_error(case: Case, updates: int) -> float:
    torch.manual_seed(0)
    loop, cue = Loop(case.shape.units, case.cell == EULER), directions(8).repeat(2, 1)
    for rate, share in SCHEDULE:
        optimizer = torch.optim.Adam(loop.parameters(), rate, fused=True)
        for _ in range(round(share * updates)):
            since = torch.arange(STEPS)[:, None] - torch.randint(ARRIVAL // 2, (len(cue),))
            pushes = ((since >= 0) & (since < PUSH_STEPS))[..., None] * torch.randn(len(cue), 2)
            miss, velocity, torques = loop(cue, pushes)
            terms = miss, velocity, torques.diff(dim=0, prepend=torch.zeros(1, len(cue), 2))
            optimizer.zero_grad()
            sum(w * term.square().mean() for w, term in zip(WEIGHTS, terms, strict=True)).backward()
            nn.utils.clip_grad_norm_(loop.parameters(), 0.1, foreach=True)
            optimizer.step()
    with torch.no_grad():
        miss, _, _ = loop(directions(64), torch.zeros(STEPS, 1, 2))
    return 100 * miss[-1].norm(dim=1).max().item()


def reach(case: Case) -> Variants:
    return whole_training(partial(worst_error, case))
