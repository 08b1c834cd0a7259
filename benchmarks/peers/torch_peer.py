"""PyTorch: `torch.nn` for the stock cells, and a plain loop for a user's."""

import torch
from torch import Tensor, nn

from benchmarks.cases import Case
from benchmarks.peers import Variants, torch_work
from benchmarks.peers.torch_cells import CELLS


class Loop(nn.Module):
    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, inputs: Tensor) -> tuple:
        with inputs.device:
            state, outputs = self.cell.initial_state(inputs.shape[1]), []
        for x in inputs.unbind():
            output, state = self.cell(x, state)
            outputs.append(output)
        return torch.stack(outputs), state


def build(case: Case) -> nn.Module:
    sizes = case.shape.inputs, case.shape.units
    return Loop(CELLS[case.cell](*sizes)) if case.cell in CELLS else getattr(nn, case.cell)(*sizes)


def train(case: Case) -> Variants:
    return torch_work.train(build(case), case)


def ragged(case: Case) -> Variants:
    return torch_work.ragged(getattr(nn, case.cell), case)


def infer(case: Case) -> Variants:
    return torch_work.infer(build(case), case)
