"""Each supported operation, with its gradient, against PyTorch's own."""

import pytest
import torch
from engine_checks import Formula, assert_compiles_and_matches, sequence
from random_cells import Spike
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from recurra import CompileError, Recurrent


def _assigned(z):
    result = torch.zeros_like(z)
    result[:, :4], result[:, 5] = z[:, -4:], z[:, 0]
    result[:, 2:9] += 1
    result[z > 0.4] = 0.25
    return result.mul_(z).clamp_(-1, 1)


def _assigned_by_list(z):
    result = z.clone()
    result[:, [7, -1, 0]] = z[:, 2:5].sin()
    result[:, [3, 4]] = 0.5
    return result


def _matrices(z, size):
    """Their diagonal is small or zero, so a solve has to exchange rows."""
    entries = z[:, : size * size].reshape(-1, size, size).tanh() / size
    return entries * (z[:, :1, None] > 0) + 2 * torch.eye(size, dtype=z.dtype).roll(1, 0)


def _filled(z, *parts):
    """As wide as `z`, and beginning with the parts."""
    return torch.cat([*(part.reshape(len(z), -1) for part in parts), z], 1)[:, : z.shape[1]]


# Several to a kernel, which keeps the suite quick.
ELEMENTWISE = {
    "exponentials": lambda z: z.exp() + z.expm1() + z.exp2() + 2.5**z + z.sinh() + z.cosh(),
    "logarithms": lambda z: (p := z.abs() + 0.1).log() + p.log1p() + p.log2() + p.log10(),
    "powers": lambda z: (
        (p := z * z + 0.5).sqrt() + p.rsqrt() + p**-2 + z**3 + p**1.7 + p**z + 1 / p
    ),
    "waves": lambda z: (
        z.sin() + z.cos() + (z / 9).tan() + z.atan() + (z / 9).asin() + (z / 9).acos()
    ),
    "two arguments": lambda z: (
        torch.atan2(z, z.cos()) + z % 0.7 + z.fmod(0.3) + z.erf() + z.erfc() * 2
    ),
    "rounding": lambda z: z * ((3 * z).floor() + (3 * z).ceil() + z.round() + z.trunc() + z.sign()),
    "rectifiers": lambda z: F.relu(z) + F.leaky_relu(z, 0.2) + F.elu(z) + F.selu(z) + F.celu(z, 2),
    "smooth": lambda z: (
        F.gelu(z) + F.gelu(z, approximate="tanh") + F.silu(z) + F.mish(z) + F.softplus(z, 2)
    ),
    "whole quotients": lambda z: (
        z
        * (z.detach() // 0.3 + (9 * z).long() // -2 + (9 * z).long().div(2, rounding_mode="trunc"))
        / 9
    ),
    "running sums": lambda z: (
        z.softmax(1).cumsum(1)
        + torch.logaddexp(z, z * z)
        + (z[:, None] * z[..., None]).tril().mean(1)
    ),
    "repairs": lambda z: (
        z.masked_fill(z > 0.3, torch.nan).masked_fill(z < -0.3, -torch.inf).nan_to_num(0.5, 2, -2)
        * torch.add(*torch.std_mean(z, 1, keepdim=True))
    ),
    # The parts have 11 and 13 columns, as the batches that a step is traced at have rows.
    "prime parts": lambda z: z.roll(8, 1) + z.roll(6, 1),
    "hard": lambda z: (
        F.hardtanh(z) + F.relu6(z) + F.hardswish(z) + F.threshold(z, 0.1, 2) + F.softsign(z)
    ),
    "sigmoids": lambda z: F.logsigmoid(z) + F.hardsigmoid(z.detach()) + F.tanhshrink(z),
    "comparisons": lambda z: torch.where((z > 0) & ~(z >= 0.5) | (z < -1) ^ (z <= -0.5), z, -2.0),
    "extremes": lambda z: (
        z.maximum(-z / 2) + z.minimum(z * z) + z.clamp(min=0.1) + z.clamp(-z.abs() / 2, z * z)
    ),
    "fills": lambda z: (
        z.masked_fill(z > 0.2, 0.3) + torch.full_like(z, 0.4) * z.new_ones(z.shape[1])
    ),
    "fused": lambda z: (
        torch.addcmul(z, z, z, value=2) + torch.lerp(z, z * z, 0.3) + torch.add(1 - z, z, alpha=3)
    ),
    "casts": lambda z: (z > 0).float() * z + (3 * z).long() + z.bool() + Spike.apply(z),
    "softmax": lambda z: z.softmax(-1) + z.log_softmax(1) + z.logsumexp(-1, keepdim=True),
    "norms": lambda z: (
        F.layer_norm(z, [19]) + F.rms_norm(z, [19]) + F.normalize(z) + z.norm(1, -1, True)
    ),
    "moments": lambda z: (
        z * (z.var(1) + z.std(1, correction=0) + z.mean(1) + z.sum(-1))[:, None] / 9
    ),
    "positions": lambda z: (
        z * (z.max(1).values + z.amin(1) + z.argmin(1) + (z > 1).any(1))[:, None] / 9
    ),
    "winner": lambda z: z + F.one_hot(z.argmax(-1), 19),
    "rearranged": lambda z: (
        z.roll(3, 1) + z.flip(1) + F.pad(z[:, 2:], (1, 1)) + z[:, :10].repeat(1, 2)[:, 1:]
    ),
    "strided": lambda z: torch.cat([z[:, 1::2], z[:, ::2]], 1) + F.pad(F.glu(z[:, 1:]), (0, 10)),
    "batch inside": lambda z: (
        torch.stack([z, z * z]).sum(0) + z.t().tanh().t() + torch.stack([z, -z]).relu()[1]
    ),
    "in place": _assigned,
    "listed columns": lambda z: _filled(
        _assigned_by_list(z),
        z[:, [1, -2, 1]],
        z.index_select(1, torch.tensor([4, 4, 0])),
        z.gather(1, torch.stack([z.argmax(1), z.argmin(1)], 1)),
    ).add(_assigned_by_list(z)),
    "filled columns": lambda z: z.index_fill(1, torch.tensor([4, -1, 4]), 0.5),
    "geometry": lambda z: _filled(
        z,
        torch.linalg.cross(z[:, :3], z[:, 3:6]),
        torch.hypot(z[:, :2], z[:, 2:4]) * z[:, :2].isfinite(),
        z[:, 0].deg2rad() + z[:, 1].rad2deg() / 50,
        torch.diag_embed(z[:, :2], -1).cos()
        @ z[:, :12].reshape(-1, 3, 4).diagonal(1, 1, 2)[..., None],
    ),
    "solves": lambda z: _filled(
        z,
        torch.linalg.solve(_matrices(z, 2), z[:, 9:11]),
        torch.linalg.solve(_matrices(z, 3), z[:, 9:15].reshape(-1, 3, 2)),
        torch.linalg.solve(torch.eye(2, dtype=z.dtype) + 0.2, z[:, :2].T).T,
        _matrices(z, 2).inverse(),
        torch.linalg.det(_matrices(z, 3)),
    ),
    "per-row products": lambda z: torch.einsum("bi,bj,bj->bi", z, z.tanh(), z.cos()) / 9,
    "noise": lambda z: (
        z + torch.rand_like(z) * torch.randn(z.shape, dtype=z.dtype) + torch.normal(z.detach(), 0.1)
    ),
    "choices": lambda z: (
        F.dropout(z, 0.4) + torch.bernoulli(z.sigmoid()) + F.gumbel_softmax(z, hard=True)
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_operations_on_the_batch(name):
    function = ELEMENTWISE[name]
    assert_compiles_and_matches(
        Formula(lambda cell, x, h: function(cell.drive(x, h.tanh()))).double()
    )


def test_hypot_keeps_its_extremes():
    sides = torch.tensor([0.0, 1e-30, -3.0, 1e30, torch.inf, torch.nan])
    x = torch.cartesian_prod(sides, sides)[None]
    cell = Formula(lambda cell, x, h: torch.hypot(x[:, :1], x[:, 1:]), units=1)
    with torch.no_grad():
        found = Recurrent(cell)(x)[0]
    torch.testing.assert_close(
        found[..., 0], torch.hypot(*x.unbind(2)), equal_nan=True, atol=0, rtol=1e-6
    )


@pytest.mark.parametrize(
    "choose",
    [
        lambda z: z[z[:, 0].long() * 0],
        lambda z: z.gather(0, z.long() * 0),
        lambda z: z.index_select(0, z[:, 0].long() * 0),
    ],
)
def test_choosing_among_rows_is_refused(choose):
    cell = Formula(lambda cell, x, h: choose(cell.drive(x, h))).double()
    with pytest.raises(CompileError, match=r"mixes the rows|not a supported"):
        Recurrent(cell, backend="compiled")(sequence())


class Rounded(torch.autograd.Function):
    """Quantises a weight, and passes its gradient straight through."""

    @staticmethod
    def forward(ctx, weight):
        return (8 * weight).round() / 8

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 0.5


def _without_diagonal(weight):
    weight = weight.clone()
    weight.fill_diagonal_(0)
    return weight


WITH_PARAMETERS = {
    "masked": lambda c, x, h: c.input(x) + h @ (c.recurrent.weight.abs().tril() * c.gain).t(),
    "weight on the left": lambda c, x, h: c.input(x) + (c.recurrent.weight @ h.t()).t(),
    "column vectors": lambda c, x, h: c.input(x) + (c.recurrent.weight @ h[..., None])[..., 0],
    "used twice": lambda c, x, h: c.recurrent(c.drive(x, h).tanh()) + h @ c.recurrent.weight,
    "low rank": lambda c, x, h: c.input(x) + (h @ c.gain)[:, None] * c.recurrent.bias / 19,
    "joined": lambda c, x, h: (
        torch.cat([h, x], 1) @ torch.cat([c.recurrent.weight, c.input.weight.t()])
    ),
    "sliced": lambda c, x, h: c.input(x) + h[:, ::2] @ c.recurrent.weight[::2],
    "expanded": lambda c, x, h: torch.cat([c.gain[:4].expand(len(x), 4), c.drive(x, h)[:, 4:]], 1),
    "repeated": lambda c, x, h: c.gain.repeat(len(x), 1).add_(c.drive(x, h)),
    "time constants": lambda c, x, h: h + (c.drive(x, h) - h) * torch.exp(-1 / c.gain) * c.gain[0],
    "straight through": lambda c, x, h: c.input(x) + h @ Rounded.apply(c.recurrent.weight),
    "edited copy": lambda c, x, h: c.input(x) + h @ _without_diagonal(c.recurrent.weight),
    "matrix exponential": lambda c, x, h: c.input(x) + h @ torch.matrix_exp(c.recurrent.weight),
    "literal": lambda c, x, h: (
        c.drive(x, h) * torch.tensor([0.5] * 19, dtype=h.dtype) * (c.gain > 1)
    ),
    "read into Python": lambda c, x, h: c.drive(x, h) * c.gain[0].item(),
    "einsum": lambda c, x, h: c.input(x) + torch.einsum("bi,ij->bj", h, c.recurrent.weight),
    "heads": lambda c, x, h: (
        c.input(x)
        + F.pad(
            torch.einsum(
                "bhi,hij->bhj", h[:, 1:].view(-1, 3, 6), c.recurrent.weight[1:, :6].view(3, 6, 6)
            ).flatten(1),
            (0, 1),
        )
    ),
    "reshaped in place": lambda c, x, h: (
        c.drive(x, h) * (c.gain @ c.recurrent.weight) * c.gain.exp().mul(2).unsqueeze_(0)
    ),
    "prelu": lambda c, x, h: F.prelu(c.drive(x, h), c.gain),
}


@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_expressions_of_parameters(name):
    function = WITH_PARAMETERS[name]
    assert_compiles_and_matches(Formula(lambda *args: function(*args).tanh()).double())


@pytest.mark.parametrize("constrain", [parametrizations.weight_norm, parametrizations.orthogonal])
def test_parametrized_weights(constrain):
    cell = Formula(lambda cell, x, h: cell.drive(x, h).tanh()).double()
    constrain(cell.recurrent)
    assert_compiles_and_matches(cell)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.key, self.query, self.score = nn.Linear(6, 9), nn.Linear(6, 9), nn.Linear(9, 1)
        self.core, self.readout = nn.GRUCell(5 + 6, 6), nn.Linear(12, 4)

    def initial_state(self, batch_size, context):
        return context[0].mean(1)

    def forward(self, x, h, context):
        memory, padding = context
        scores = self.score((self.key(memory) + self.query(h)[:, None]).tanh())[..., 0]
        scores = scores + torch.einsum("bsd,bd->bs", memory, h)
        weights = scores.masked_fill(padding, -torch.inf).softmax(-1)
        glimpse = torch.bmm(weights[:, None], memory)[:, 0]
        following = self.core(torch.cat([x, glimpse], -1), h)
        return (self.readout(torch.cat([following, h], -1)).relu() + h[:, :4], weights), following


def test_attention_over_a_context():
    memory = torch.randn(3, 21, 6, dtype=torch.float64, requires_grad=True)
    padding = torch.arange(21) >= torch.tensor([[21], [4], [17]])
    assert_compiles_and_matches(Attending().double(), context=(memory, padding), lengths=[6, 2, 5])


class Plastic(nn.Module):
    """Each row has weights of its own, and an integer clock."""

    def __init__(self):
        super().__init__()
        self.input, self.rate = nn.Linear(5, 9), nn.Parameter(torch.rand(9, 9))

    def initial_state(self, batch_size):
        return (
            torch.zeros(batch_size, 9),
            torch.zeros(batch_size, 9, 9),
            torch.zeros(batch_size).long(),
        )

    def forward(self, x, state):
        h, trace, clock = state
        new = (self.input(x) + torch.bmm(h[:, None], self.rate * trace)[:, 0]).tanh()
        new = torch.where(clock[:, None] % 3 == 2, h, new)
        return (new, new > 0), (new, 0.9 * trace + h[:, :, None] * new[:, None], clock + 1)


def test_states_of_any_rank_and_type():
    assert_compiles_and_matches(Plastic().double())


@pytest.mark.parametrize("shape", [(6, 3), (6, 3, 2)])
@pytest.mark.parametrize("indexed", [False, True])
def test_token_inputs(shape, indexed):
    def step(cell, tokens, h):
        rows = cell.table.weight[tokens - 7] if indexed else cell.table(tokens)
        return cell.drive(rows if rows.ndim == 2 else rows.sum(1), h).tanh()

    cell = Formula(step)
    cell.table = nn.Embedding(7, 5, padding_idx=2)
    assert_compiles_and_matches(cell.double(), torch.randint(7, shape))


@pytest.mark.parametrize("token", [-1, 7, 2**40])
def test_a_token_outside_the_table_is_an_index_error(token):
    cell = Formula(lambda cell, tokens, h: cell.drive(cell.table(tokens), h).tanh())
    cell.table = nn.Embedding(7, 5)
    with pytest.raises(IndexError):
        Recurrent(cell)(torch.tensor([[1, token]]))


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_pytorch_s_own_cells(kind):
    def step(cell, x, h):
        return torch.add(*cell.core(x, (h, h / 2))) if kind is nn.LSTMCell else cell.core(x, h)

    cell = Formula(step)
    cell.core = kind(5, 19)
    assert_compiles_and_matches(cell.double(), sequence(batch_size=1))
