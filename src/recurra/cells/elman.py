"""The vanilla recurrent cell."""

from torch import Tensor, nn

from recurra.cells._checks import require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import input_linear, recurrent_linear
from recurra.cells._nonlinearities import nonlinearity_named


class Elman(nn.Module):
    """h = g(W_xh x + W_hh h + b). Elman (1990), "Finding structure in time".

    x is (batch, input_size). The output and the state are h, (batch, hidden_size), at first zero.
    `nonlinearity` names g. Exposes `preactivation`.
    """

    def __init__(
        self, input_size: int, hidden_size: int, nonlinearity: str = "tanh", *, bias: bool = True
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.activation = nonlinearity_named(nonlinearity)
        self.input = input_linear(input_size, hidden_size, bias=bias)
        self.recurrent = recurrent_linear(hidden_size)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.input.weight.new_zeros(batch_size, self.hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        h = self.activation(expose("preactivation", self.input(x) + self.recurrent(h)))
        return h, h
