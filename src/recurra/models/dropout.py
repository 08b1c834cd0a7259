"""Dropout for the tasks' networks, outside their cells."""

import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Dropout):
    """On a CPU, one 64-bit random number decides four elements, where PyTorch draws one for each.

    That is several times faster, and rounds `p` down to a multiple of 1 / 65,536.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and input.is_cpu):
            return super().forward(input)
        size, lost = input.numel(), int(self.p * LEVELS)
        words = torch.empty(-(-size // 4), dtype=torch.int64, device="cpu").random_(-(2**63), None)
        draws = words.view(torch.int16)[:size].view(input.shape).float()
        scales = draws.ge_(lost - LEVELS // 2).mul_(LEVELS / (LEVELS - lost))
        return input * scales.to(input.dtype)
