"""Long short-term memory."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from recurra.cells._checks import require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import chrono_bias, input_linear, recurrent_linear


class LSTMState(NamedTuple):
    """`(hidden, cell)`: h and c, each (batch, hidden_size)."""

    hidden: Tensor
    cell: Tensor


def lstm_update(
    drive: Tensor, c: Tensor, cell_norm: Callable[[Tensor], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The next (h, c), from the (batch, 4 * hidden) preactivations of i, f, g and o."""
    i, f, g, o = drive.chunk(4, -1)
    i = expose("input_gate", i.sigmoid())
    f = expose("forget_gate", f.sigmoid())
    g = expose("candidate", g.tanh())
    o = expose("output_gate", o.sigmoid())
    c = expose("cell", f * c + i * g)
    return o * (c if cell_norm is None else cell_norm(c)).tanh(), c


class LSTM(nn.Module):
    """Hochreiter and Schmidhuber (1997), with the forget gate of Gers et al. (2000).

        i, f, g, o = W x + U h + b
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    x is (batch, input_size). The output is h and the state is (h, c), each (batch, hidden_size)
    and at first zero. Exposes `input_gate`, `forget_gate`, `candidate`, `output_gate` and `cell`.

    `layer_norm` normalises W x, U h and the c under the tanh (Ba, Kiros and Hinton, 2016).
    The forget bias starts at 1, unless `chrono` gives the longest dependency to expect, in steps.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        bias: bool = True,
        layer_norm: bool = False,
        chrono: float | None = None,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.layer_norm = input_size, hidden_size, layer_norm
        self.input = input_linear(input_size, 4 * hidden_size, bias=bias and not layer_norm)
        self.recurrent = recurrent_linear(hidden_size, gates=4)
        if layer_norm:
            # b comes after the normalisation, which would otherwise rescale it.
            self.input_norm = nn.LayerNorm(4 * hidden_size, bias=bias)
            self.recurrent_norm = nn.LayerNorm(4 * hidden_size, bias=False)
            self.cell_norm = nn.LayerNorm(hidden_size, bias=bias)

        memory = None if chrono is None else chrono_bias(hidden_size, chrono, bias=bias)
        if bias:
            biases = self.input_norm.bias if layer_norm else self.input.bias
            input_bias, forget_bias, _, _ = biases.detach().chunk(4)
            if memory is None:
                forget_bias.fill_(1)
            else:
                forget_bias.copy_(memory)
                input_bias.copy_(-memory)

    def initial_state(self, batch_size: int) -> LSTMState:
        zeros = self.input.weight.new_zeros
        return LSTMState(zeros(batch_size, self.hidden_size), zeros(batch_size, self.hidden_size))

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, LSTMState]:
        h, c = state
        if self.layer_norm:
            drive = self.input_norm(self.input(x)) + self.recurrent_norm(self.recurrent(h))
            h, c = lstm_update(drive, c, self.cell_norm)
        else:
            h, c = lstm_update(self.input(x) + self.recurrent(h), c)
        return h, LSTMState(h, c)
