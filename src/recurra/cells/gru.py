"""The gated recurrent unit, in both of its forms."""

from collections.abc import Callable

from torch import Tensor, nn

from recurra.cells._checks import require_sizes
from recurra.cells._expose import expose
from recurra.cells._initialisation import chrono_bias, input_linear, recurrent_linear


def reset_before_update(
    from_input: Tensor, from_state: Tensor, h: Tensor, candidate_product: Callable[[Tensor], Tensor]
) -> Tensor:
    """The textbook form's next h, from W x + b for (r, u, c) and U h for (r, u)."""
    input_r, input_u, input_c = from_input.chunk(3, -1)
    state_r, state_u = from_state.chunk(2, -1)
    r = expose("reset_gate", (input_r + state_r).sigmoid())
    u = expose("update_gate", (input_u + state_u).sigmoid())
    c = expose("candidate", (input_c + candidate_product(r * h)).tanh())
    return u * c + (1 - u) * h


def reset_after_update(from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
    """PyTorch's form's next h, from W x + b and U h + d for (r, z, c)."""
    input_r, input_z, input_c = from_input.chunk(3, -1)
    state_r, state_z, state_c = from_state.chunk(3, -1)
    r = expose("reset_gate", (input_r + state_r).sigmoid())
    z = expose("update_gate", (input_z + state_z).sigmoid())
    c = expose("candidate", (input_c + r * state_c).tanh())
    return (1 - z) * c + z * h


class GRU(nn.Module):
    """Cho et al. (2014). No change of weights turns one form into the other.

    The textbook form, the default, resets before the matrix:

        r, u = sigmoid(W x + U h + b)
        c = tanh(W_c x + U_c (r * h) + b_c)
        h = u * c + (1 - u) * h

    `reset_after=True` is PyTorch's form, whose update gate z = 1 - u is the share that is kept:

        r, z = sigmoid(W x + b + U h + d)
        c = tanh(W_c x + b_c + r * (U_c h + d_c))
        h = (1 - z) * c + z * h

    x is (batch, input_size). The output and the state are h, (batch, hidden_size), at first zero.
    Exposes `reset_gate`, `update_gate` and `candidate`. `chrono` is the longest dependency to
    expect, in steps, and sets the update gate's bias.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        reset_after: bool = False,
        bias: bool = True,
        chrono: float | None = None,
    ) -> None:
        super().__init__()
        require_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.reset_after = input_size, hidden_size, reset_after
        self.input = input_linear(input_size, 3 * hidden_size, bias=bias)
        if reset_after:
            self.recurrent = recurrent_linear(hidden_size, gates=3, bias=bias)
        else:
            self.recurrent = recurrent_linear(hidden_size, gates=2)
            self.candidate = recurrent_linear(hidden_size)
        if chrono is not None:
            memory = chrono_bias(hidden_size, chrono, bias=bias)
            _, update_bias, _ = self.input.bias.detach().chunk(3)
            update_bias.copy_(memory if reset_after else -memory)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.input.weight.new_zeros(batch_size, self.hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        if self.reset_after:
            h = reset_after_update(self.input(x), self.recurrent(h), h)
        else:
            h = reset_before_update(self.input(x), self.recurrent(h), h, self.candidate)
        return h, h
