"""The cell that feeds its output back."""

from torch import Tensor, nn

from recurra.cells._checks import require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import input_linear
from recurra.cells._nonlinearities import nonlinearity_named


class Jordan(nn.Module):
    """Jordan (1986), "Serial order: a parallel distributed processing approach".

        h = g(W_xh x + W_sh s + b_h)
        y = f(W_hy h + b_y)
        s = decay * s + y

    x is (batch, input_size). The output y and the state s, a decaying sum of past outputs that
    starts at zero, are (batch, output_size); `output_size` defaults to `hidden_size`.
    `nonlinearity` names g and `output_nonlinearity` names f. Exposes `hidden` and `context` (s).
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        output_size: int | None = None,
        *,
        decay: float = 0.5,
        nonlinearity: str = "tanh",
        output_nonlinearity: str = "identity",
        bias: bool = True,
    ) -> None:
        super().__init__()
        output_size = hidden_size if output_size is None else output_size
        require_sizes(input_size=input_size, hidden_size=hidden_size, output_size=output_size)
        if not 0 <= decay <= 1:
            raise ValueError(f"decay must be from 0 to 1, got {decay!r}")
        self.input_size, self.hidden_size, self.output_size = input_size, hidden_size, output_size
        self.decay = decay
        self.activation = nonlinearity_named(nonlinearity)
        self.output_activation = nonlinearity_named(output_nonlinearity)
        self.input = input_linear(input_size, hidden_size, bias=bias)
        self.feedback = nn.Linear(output_size, hidden_size, bias=False)
        self.readout = input_linear(hidden_size, output_size, bias=bias)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.input.weight.new_zeros(batch_size, self.output_size)

    def forward(self, x: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        h = expose("hidden", self.activation(self.input(x) + self.feedback(s)))
        y = self.output_activation(self.readout(h))
        return y, expose("context", self.decay * s + y)
