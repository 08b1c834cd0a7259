"""Match-to-sample in plain PyTorch: the same trials, network, first weights and recipe."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.trials import whole_training
from recurra.experiments.match_to_sample import circuit

LEAK, NOISE, RATE = 0.5, 0.1, 3e-3
TUNING = 4 * torch.exp(
    2 * (torch.cos(2 * math.pi * (torch.arange(8)[:, None] / 8 - torch.arange(24) / 24)) - 1)
)
MASK = torch.tensor([1.0] * 40 + [0.0] + [2.0] * 9)


def make_batch(direction: Tensor, probe: Tensor, noise: float = 0.2) -> tuple[Tensor, Tensor]:
    inputs = noise * torch.randn(50, len(direction), 24)
    inputs[10:20] += TUNING[direction]
    inputs[40:] += TUNING[probe]
    targets = torch.zeros(50, len(direction), dtype=torch.long)
    targets[41:] = torch.where(direction == probe, 1, 2)
    return inputs, targets


def draw_batch(size: int) -> tuple[Tensor, Tensor]:
    direction = torch.randint(8, (size,))
    turn = torch.randint(1, 8, (size,)) * torch.randint(2, (size,))
    return make_batch(direction, (direction + turn) % 8)


def loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
    return losses.mean(1) @ MASK / MASK.sum()


class Loop(nn.Module):
    """The step's equation inside a loop over time."""

    def __init__(self, start: nn.Module) -> None:
        super().__init__()
        cell, self.readout = start[0].cell, start[1]
        self.input, self.weight, self.signs = cell.input, cell.weight, cell.signs

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight.abs() * self.signs
        v = rate = torch.zeros(inputs.shape[1], len(weight))
        rates = []
        for x in inputs:
            v = (1 - LEAK) * v + LEAK * (self.input(x) + functional.linear(rate, weight))
            if self.training:
                v = v + NOISE * math.sqrt(2 * LEAK) * torch.randn_like(v)
            rates.append(rate := v.relu())
        return self.readout(torch.stack(rates))


class TunedLoop(Loop):
    """All that can be is done before the loop, which leaves three operations a step."""

    def forward(self, inputs: Tensor) -> Tensor:
        weight = (self.weight.abs() * (LEAK * self.signs)).T
        drives = functional.linear(inputs, LEAK * self.input.weight, LEAK * self.input.bias)
        if self.training:
            drives = drives.add(torch.randn_like(drives), alpha=NOISE * math.sqrt(2 * LEAK))
        v = rate = torch.zeros(inputs.shape[1], len(weight))
        rates = []
        for drive in drives.unbind():
            v = torch.addmm(drive, rate, weight).add_(v, alpha=1 - LEAK)
            rates.append(rate := v.relu())
        return self.readout(torch.stack(rates))


def match_to_sample(case: Case, kind: type[Loop] = Loop) -> Variants:
    def train(updates: int) -> float:
        torch.manual_seed(0)
        network = kind(circuit(case.shape.units))
        optimizer = torch.optim.Adam(network.parameters(), RATE, (0.9, 0.99), fused=True)
        for update in range(updates):
            done = (update + 0.5) / updates
            optimizer.param_groups[0]["lr"] = RATE * min(done / 0.02, 1, (1 - done) / 0.3)
            inputs, targets = draw_batch(case.shape.batch)
            optimizer.zero_grad()
            loss(network(inputs), targets).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
        inputs, targets = draw_batch(1024)
        with torch.no_grad():
            return (network.eval()(inputs).argmax(2) == targets)[41:].float().mean().item()

    return {"": whole_training(train)}


def tuned_match_to_sample(case: Case) -> Variants:
    return match_to_sample(case, TunedLoop)
