"""Cells as a user would write them, in plain PyTorch and with no thought for the compiler."""

import torch
from torch import nn


class Cell(nn.Module):
    """Starts from zeros: one tensor, or a tuple of `parts` of them."""

    def __init__(self, units, parts=1):
        super().__init__()
        self.units, self.parts = units, parts

    def initial_state(self, batch_size):
        state = tuple(torch.zeros(batch_size, self.units) for _ in range(self.parts))
        return state if self.parts > 1 else state[0]


class LayerNormLSTM(Cell):
    """Ba, Kiros and Hinton (2016)."""

    def __init__(self, inputs, units):
        super().__init__(units, parts=2)
        self.input = nn.Linear(inputs, 4 * units, bias=False)
        self.recurrent = nn.Linear(units, 4 * units, bias=False)
        self.input_norm, self.recurrent_norm = nn.LayerNorm(4 * units), nn.LayerNorm(4 * units)
        self.cell_norm = nn.LayerNorm(units)

    def forward(self, x, state):
        h, c = state
        gates = self.input_norm(self.input(x)) + self.recurrent_norm(self.recurrent(h))
        i, f, g, o = gates.chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * self.cell_norm(c).tanh()
        return h, (h, c)


class DaleCTRNN(Cell):
    """Song, Yang and Wang (2016): noisy rate units, four excitatory to one inhibitory."""

    def __init__(self, inputs, units):
        super().__init__(units)
        self.input = nn.Linear(inputs, units)
        self.strength = nn.Parameter(torch.rand(units, units) / units**0.5)
        self.register_buffer("signs", torch.where(torch.arange(units) % 5 == 0, -4.0, 1.0))

    def forward(self, x, voltage):
        recurrent = nn.functional.linear(voltage.relu(), self.strength.abs() * self.signs)
        drive = self.input(x) + recurrent + 0.05 * torch.randn_like(voltage)
        voltage = 0.8 * voltage + 0.2 * drive
        return voltage.relu(), voltage


class TwoProductGRU(Cell):
    """Cho and others (2014): the reset comes before the matrix, so one product awaits the other."""

    def __init__(self, inputs, units):
        super().__init__(units)
        self.gates = nn.Linear(inputs + units, 2 * units)
        self.candidate = nn.Linear(inputs + units, units)

    def forward(self, x, h):
        reset, update = self.gates(torch.cat([x, h], -1)).sigmoid().chunk(2, -1)
        candidate = self.candidate(torch.cat([x, reset * h], -1)).tanh()
        h = update * candidate + (1 - update) * h
        return h, h


class PeepholeLSTM(Cell):
    """Gers and Schmidhuber (2000)."""

    def __init__(self, inputs, units):
        super().__init__(units, parts=2)
        self.input = nn.Linear(inputs, 4 * units)
        self.recurrent = nn.Linear(units, 4 * units, bias=False)
        self.input_peephole = nn.Parameter(torch.zeros(units))
        self.forget_peephole = nn.Parameter(torch.zeros(units))
        self.output_peephole = nn.Parameter(torch.zeros(units))

    def forward(self, x, state):
        h, c = state
        i, f, g, o = (self.input(x) + self.recurrent(h)).chunk(4, -1)
        i = (i + self.input_peephole * c).sigmoid()
        f = (f + self.forget_peephole * c).sigmoid()
        c = f * c + i * g.tanh()
        h = (o + self.output_peephole * c).sigmoid() * c.tanh()
        return h, (h, c)


class ZoneoutLSTM(Cell):
    """Krueger and others (2017), in training: each unit may keep its last value."""

    def __init__(self, inputs, units):
        super().__init__(units, parts=2)
        self.lstm = nn.LSTMCell(inputs, units)

    def forward(self, x, state):
        h, c = (
            torch.where(torch.rand_like(old) < 0.15, old, new)
            for old, new in zip(state, self.lstm(x, state), strict=True)
        )
        return h, (h, c)


class Spike(torch.autograd.Function):
    """A step function with the surrogate slope of Zenke and Ganguli (2018)."""

    @staticmethod
    def forward(context, excess):
        context.save_for_backward(excess)
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(context, gradient):
        (excess,) = context.saved_tensors
        return gradient / (1 + 10 * excess.abs()) ** 2


class RecurrentLIF(Cell):
    """Leaky integrate-and-fire units with a threshold of 1, reset by subtraction."""

    def __init__(self, inputs, units):
        super().__init__(units, parts=2)
        self.input = nn.Linear(inputs, units)
        self.recurrent = nn.Linear(units, units, bias=False)

    def forward(self, x, state):
        spikes, voltage = state
        voltage = 0.9 * voltage + self.input(x) + self.recurrent(spikes) - spikes
        spikes = Spike.apply(voltage - 1)
        return spikes, (spikes, voltage)


CELLS = {
    "layer-norm LSTM": LayerNormLSTM,
    "Dale CTRNN": DaleCTRNN,
    "two-product GRU": TwoProductGRU,
    "peephole LSTM": PeepholeLSTM,
    "zoneout LSTM": ZoneoutLSTM,
    "recurrent LIF": RecurrentLIF,
}
