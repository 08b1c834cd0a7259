"""Cells composed at random from the operations that the engine supports."""

import torch
from torch import nn
from torch.nn import functional

import recurra


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, voltage):
        ctx.save_for_backward(voltage)
        return (voltage > 0).to(voltage.dtype)

    @staticmethod
    def backward(ctx, gradient):
        (voltage,) = ctx.saved_tensors
        return gradient / (1 + 5 * voltage.abs()) ** 2


def _overwritten(x):
    x = x * 0.5
    x[:, : x.shape[1] // 2].tanh_()
    return x


def _grouped(x):
    groups = next(n for n in (3, 2, 1) if x.shape[1] % n == 0)
    return x.reshape(len(x), groups, x.shape[1] // groups).softmax(1).transpose(1, 2).flatten(1)


UNARY = [
    *(torch.tanh, torch.sigmoid, torch.relu, torch.sin, torch.abs, Spike.apply),
    *(functional.softplus, functional.silu, functional.elu, _overwritten, _grouped),
    lambda x: x.softmax(-1),
    lambda x: functional.layer_norm(x, x.shape[1:], eps=0.1),
    lambda x: x - x.mean(-1, keepdim=True),
    lambda x: x / (1 + x.square().sum(-1, keepdim=True)).sqrt(),
    lambda x: x + 0.1 * torch.randn_like(x),
    lambda x: functional.dropout(x, 0.3),
    lambda x: x.clamp(-0.7, 0.9),
    lambda x: x.roll(1, -1),
    lambda x: x.flip(-1),
    lambda x: x.detach() * 0.3 + x,
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.maximum),
    lambda a, b: torch.where(a > 0.01, a, b),
    lambda a, b: torch.lerp(a, b, a.sigmoid()),
    lambda a, b: a / (1 + b * b),
    lambda a, b: torch.stack([a, b], 1).amax(1),
    lambda a, b: torch.stack([a, b], -1).flatten(1)[:, : a.shape[1]],
    lambda a, b: torch.bmm(a[:, :, None] * b[:, None, :], a[:, :, None].tanh())[..., 0].tanh(),
]
WIDTHS = 1, 2, 3, 7, 8, 16, 17, 33, 70


class RandomCell(nn.Module):
    """A list of instructions, each making a value from earlier ones."""

    unary, binary = UNARY, BINARY

    def __init__(self, chance, instructions=10, more_widths=()):
        super().__init__()
        self.inputs = chance.choice(WIDTHS)
        self.sizes = [chance.choice(WIDTHS) for _ in range(chance.randint(1, 3))]
        self.linears, self.gains, self.program = nn.ModuleList(), nn.ParameterList(), []
        widths = [self.inputs, *self.sizes, *more_widths]
        for _ in range(instructions):
            self._grow(chance, widths)
        self.results = [self._fitted(chance, widths, size) for size in self.sizes]
        self.output = chance.randrange(len(widths))

    def _grow(self, chance, widths):
        first = max(chance.randrange(len(widths)) for _ in range(2))
        width = widths[first]
        kind = chance.choice(
            ["unary", "unary", "binary", "binary", "linear", "cat", "slice", "gain"]
        )
        if kind == "unary":
            instruction = kind, chance.randrange(len(self.unary)), first
        elif kind == "binary":
            instruction = (
                kind,
                chance.randrange(len(self.binary)),
                first,
                self._fitted(chance, widths, width),
            )
        elif kind == "linear":
            self._add_linear(chance, widths, first, chance.choice(WIDTHS))
            return
        elif kind == "cat":
            second = chance.randrange(len(widths))
            instruction, width = (kind, None, first, second), width + widths[second]
        elif kind == "slice":
            part = range(chance.randrange(width), width, chance.choice([1, 1, 1, 2]))
            part = part[: chance.randint(1, len(part))]
            instruction, width = (kind, slice(part.start, part.stop, part.step), first), len(part)
        else:
            self.gains.append(nn.Parameter(torch.randn(chance.choice([1, width]))))
            instruction = kind, len(self.gains) - 1, first
        self.program.append(instruction)
        widths.append(width)

    def _fitted(self, chance, widths, width):
        """A value of this width: one that exists, or a new product."""
        fitting = [index for index, each in enumerate(widths) if each == width]
        if fitting and chance.random() < 0.6:
            return chance.choice(fitting[-3:])
        return self._add_linear(chance, widths, len(widths) - 1 - chance.randrange(2), width)

    def _add_linear(self, chance, widths, source, width):
        self.linears.append(nn.Linear(widths[source], width, bias=chance.random() < 0.5))
        self.program.append(("linear", len(self.linears) - 1, source))
        widths.append(width)
        return len(widths) - 1

    def initial_state(self, batch_size):
        return tuple(torch.zeros(batch_size, size) for size in self.sizes)

    def forward(self, x, state):
        values = self._run([x, *state])
        return values[self.output], tuple(values[result].tanh() for result in self.results)

    def _run(self, values):
        for kind, detail, *sources in self.program:
            values.append(self._apply_one(kind, detail, *(values[source] for source in sources)))
        return values

    def _apply_one(self, kind, detail, *args):
        if kind in ("unary", "binary"):
            return (self.unary if kind == "unary" else self.binary)[detail](*args)
        if kind == "linear":
            return self.linears[detail](*args)
        if kind == "cat":
            return torch.cat(args, -1)
        return args[0][:, detail] if kind == "slice" else args[0] * self.gains[detail].sigmoid()


def _first(x, count):
    """That many columns, repeated if there are too few."""
    return x.repeat(1, -(-count // x.shape[1]))[:, :count]


def _dominant(x, size):
    """A matrix for each row, far from singular."""
    entries = _first(x, size * size).tanh().reshape(-1, size, size)
    return entries + (size + 1) * torch.eye(size, dtype=x.dtype).flip(0)


def _solved(a, b):
    return _first(torch.linalg.solve(_dominant(a, 3), _first(b, 3)), a.shape[1])


def _assigned(a, b):
    a, columns = a.clone(), sorted({0, a.shape[1] // 2, a.shape[1] - 1}, reverse=True)
    a[:, columns] = b[:, : len(columns)]
    return a


def _attended(a, b):
    return ((a[:, :, None] * b[:, None, :]).softmax(-1) * b[:, None, :]).sum(-1)


MORE_UNARY = [
    *(functional.gelu, functional.mish, functional.logsigmoid, functional.hardswish, torch.atan),
    lambda x: x.cumsum(-1) / x.shape[1] if x.shape[1] <= 256 else x,
    lambda x: x.log_softmax(-1),
    lambda x: x - x.logsumexp(-1, keepdim=True),
    lambda x: functional.rms_norm(x, x.shape[1:], eps=0.1),
    lambda x: functional.pad(x, (1, 0), value=0.3)[:, :-1],
    lambda x: x * x[:, [x.shape[1] - 1, 0]].sum(-1, keepdim=True).tanh(),
    lambda x: x + x.gather(1, x.argmin(-1, keepdim=True)).sin(),
    lambda x: x.masked_fill(x < -0.21, 0.1),
    lambda x: x * torch.bernoulli(torch.full_like(x, 0.7)),
    lambda x: x + torch.linalg.det(_dominant(x, 2))[:, None] / 9,
    lambda x: _first(torch.linalg.inv(_dominant(x, 2)).flatten(1), x.shape[1]),
]
MORE_BINARY = [
    *(torch.logaddexp, _solved, _assigned, _attended),
    lambda a, b: torch.atan2(a, 1 + b * b),
    lambda a, b: _first(torch.linalg.cross(_first(a, 3), _first(b, 3).cos()), a.shape[1]),
    lambda a, b: (a[:, :, None] * b[:, None, :]).tril().mean(1),
]
VOCABULARY = 11


class RichCell(RandomCell):
    """May also have tokens, a context, a sparse matrix, a matrix as state and named values."""

    unary, binary = UNARY + MORE_UNARY, BINARY + MORE_BINARY

    def __init__(self, chance):
        context, memory = (chance.choice([0, chance.choice(WIDTHS[:7])]) for _ in range(2))
        super().__init__(chance, chance.randint(3, 9), [each for each in (context, memory) if each])
        self.context, self.memory = context, memory
        self.embedding = nn.Embedding(VOCABULARY, self.inputs) if chance.random() < 0.3 else None
        weight = torch.randn(self.sizes[0], self.sizes[0])
        sparse = (weight * (weight.abs() > 1.2) / 4).to_sparse()
        self.register_buffer("sparse", sparse if chance.random() < 0.25 else None)
        self.named = -1 - chance.randrange(len(self.program))

    def initial_state(self, batch_size, context=None):
        state = tuple(torch.full((batch_size, size), 0.1) for size in self.sizes)
        if context is not None:
            state = state[0] + context[:, :1], *state[1:]
        return (*state, torch.zeros(batch_size, self.memory, self.memory)) if self.memory else state

    def forward(self, x, state, context=None):
        x = x if self.embedding is None else self.embedding(x)
        first, *others = state[:-1] if self.memory else state
        if self.sparse is not None:
            first = functional.linear(first, self.sparse)
        values = [x, first, *others] + ([context] if self.context else [])
        if self.memory:
            values.append((state[-1] * _first(x, self.memory)[:, None]).mean(2))
        values = self._run(values)
        recurra.expose("named", values[self.named])
        following = tuple(values[result].tanh() for result in self.results)
        if self.memory:
            key = _first(following[0], self.memory)
            following += (0.8 * state[-1] + key[:, :, None] * key[:, None].sigmoid(),)
        return values[self.output], following
