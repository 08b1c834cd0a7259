"""The network and the letters that every peer starts from."""

import torch

from benchmarks.cases import Case
from recurra.experiments import sorn


def problem(case: Case) -> tuple[sorn.Network, torch.Tensor]:
    torch.manual_seed(0)
    return sorn.Network(case.shape.units), sorn.draw_letters(case.shape.steps)
