"""Any one-way layer as a map from an input and one flat state vector to the next vector."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from recurra.analysis.arguments import full_lengths, plain_copy, require_layer
from recurra.engine import Backend, tree
from recurra.engine.tree import Tree
from recurra.layers import Bidirectional, Recurrent, Stack, arguments
from recurra.layers.layer import Layer, Lengths
from recurra.layers.recurrent import swap_leading_axes
from recurra.layers.steps import cell_step

# Below this many steps, the plain loop is done before a new kernel has compiled.
COMPILED_FROM = 500


class Dynamics(nn.Module):
    """A cell whose state and output are (batch, size): all of a layer's state, side by side.

    Integer parts of the state ride along as floats, and have no derivative.
    """

    def __init__(self, parts: list[nn.Module], example: Tree) -> None:
        super().__init__()
        self.parts = nn.ModuleList(x.cell if isinstance(x, Recurrent) else x for x in parts)
        self.is_cell = [isinstance(part, Recurrent) for part in parts]
        self.takes_context = [isinstance(x, Recurrent) and x.takes_context for x in parts]
        tensors, self.structure = tree.flatten(example)
        self.layout = [(tuple(tensor.shape[1:]), tensor.dtype) for tensor in tensors]
        self.sizes = [tensor.shape[1:].numel() for tensor in tensors]
        floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
        if not floats:
            raise ValueError("the layer's state holds no floats, so it has no dynamics to analyse")
        self.size, self.dtype = sum(self.sizes), floats[0]

    def initial_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, self.size, dtype=self.dtype)

    def forward(self, x: Tree, flat: Tensor, context: Tree = None) -> tuple[Tensor, Tensor]:
        states, following = iter(self.unflatten(flat)), []
        for part, is_cell, reads in zip(self.parts, self.is_cell, self.takes_context, strict=True):
            if is_cell:
                x, state = cell_step(part, x, next(states), context if reads else None, None)
                following.append(state)
            else:
                x = part(x)
        flat = self.flatten(following)
        return flat, flat

    def flatten(self, state: Tree) -> Tensor:
        parts = [x.unsqueeze(-1).flatten(1).to(self.dtype) for x in tree.leaves(state)]
        return torch.cat(parts, 1)

    def unflatten(self, flat: Tensor) -> tuple[Tree, ...]:
        """One state for each cell."""
        parts = [
            (part if dtype.is_floating_point else part.round()).to(dtype).reshape(len(flat), *shape)
            for part, (shape, dtype) in zip(flat.split(self.sizes, 1), self.layout, strict=True)
        ]
        return tree.unflatten(self.structure, parts)

    def continuous(self) -> Tensor:
        """Which places of the flat state hold floats."""
        flags = torch.tensor([dtype.is_floating_point for _, dtype in self.layout])
        return flags.repeat_interleave(torch.tensor(self.sizes))

    def pull_back(self, x: Tree, flat: Tensor, context: Tree, vectors: Tensor) -> Tensor:
        """Each row's (count, size) `vectors` times its Jacobian d next state / d state."""
        count = vectors.shape[1]
        # Copies of rows, unlike vmap, suit every cell, such as one with a surrogate derivative.
        x, flat, context = tree.map_tensors(
            lambda tensor: tensor.repeat_interleave(count, 0), (x, flat, context)
        )
        with torch.enable_grad():
            following, _ = self(x, flat.requires_grad_(), context)
        return gradient(following, flat, vectors.flatten(0, 1)).view(vectors.shape)


class _Nudged(nn.Module):
    """Adds an input to the state before the step, so that its gradient is the state's."""

    def __init__(self, dynamics: Dynamics) -> None:
        super().__init__()
        self.dynamics = dynamics

    def initial_state(self, batch_size: int) -> Tensor:
        return self.dynamics.initial_state(batch_size)

    def forward(self, x: Tree, flat: Tensor, context: Tree = None) -> tuple[Tensor, Tensor]:
        return self.dynamics(x[0], flat + x[1], context)


class Driven:
    """A frozen copy of a one-way layer in eval mode, and the sequences that drive it.

    `x` is time first and in the order of reading, so a reverse layer's is turned round.
    """

    def __init__(
        self,
        layer: Layer,
        x: Tree,
        *,
        state: Tree = None,
        lengths: Lengths = None,
        context: Tree = None,
    ) -> None:
        require_layer(layer)
        self.steps, self.rows = arguments.sequence_size(x, layer.batch_first)
        self.lengths = full_lengths(lengths, self.steps, self.rows)
        backends = {part.backend for part in layer.modules() if isinstance(part, Recurrent)}
        compiles = self.steps >= COMPILED_FROM and len(backends) == 1
        self.backend: Backend = backends.pop() if compiles else "reference"

        layer = plain_copy(layer)
        parts = list(_parts(layer))
        directions = {part.reverse for part in parts if isinstance(part, Recurrent)}
        if len(directions) > 1:
            raise ValueError(
                "a layer that reads both ways has no single direction of time; analyse each of "
                "the runs that recurra.analysis.capture finds in it"
            )
        self.reverse = directions.pop()
        x, state, self.context = tree.map_tensors(Tensor.detach, (x, state, context))
        # Rows of no steps give back the state that they start from.
        _, state = layer(x, state, lengths=[0] * self.rows, context=self.context)
        self.dynamics = Dynamics(parts, tuple(_cell_states(layer, state)))
        self.start = self.dynamics.flatten(state)
        if layer.batch_first:
            x = swap_leading_axes(x)
        self.x = tree.map_tensors(self.reorder, x)

    def require_finite_inputs(self) -> None:
        real = arguments.valid_steps(self.lengths.cpu(), self.steps, batch_first=False)
        if not all(part[real].isfinite().all() for part in tree.leaves(self.x)):
            raise ValueError("x holds values that are NaN or infinite")

    def run(self, nudges: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The (time, batch, size) states after each step, and the final ones."""
        cell = self.dynamics if nudges is None else _Nudged(self.dynamics)
        x = self.x if nudges is None else (self.x, nudges)
        lengths = None if self.lengths.min() == self.steps else self.lengths
        layer = Recurrent(cell, backend=self.backend)
        return layer(x, self.start, lengths=lengths, context=self.context)

    def states_before(self) -> Tensor:
        """The (time, batch, size) states that each step starts from."""
        return torch.cat([self.start[None], self.run()[0][:-1]])

    def inputs_at(self, times: Tensor, rows: Tensor) -> tuple[Tree, Tree]:
        """The input and the context of some steps, as one batch."""
        x = tree.map_tensors(lambda tensor: tensor[times, rows], self.x)
        return x, tree.take_rows(self.context, rows)

    def reorder(self, values: Tensor) -> Tensor:
        """From the input's order of time to the order of reading, or back."""
        if not self.reverse:
            return values
        times = torch.arange(self.steps)[:, None]
        mirrored = torch.where(times < self.lengths, self.lengths - 1 - times, times)
        return values[mirrored, torch.arange(self.rows)]


def gradient(result: Tensor, source: Tensor, seed: Tensor) -> Tensor:
    """Zero where a cell ignores or detaches its state."""
    if torch.is_inference_mode_enabled():
        raise ValueError("this analysis needs gradients, so call it outside torch.inference_mode")
    if not result.requires_grad:
        return torch.zeros_like(source)
    # Passing the seed to autograd would import sympy, which takes longer than most analyses.
    with torch.enable_grad():
        total = (result * seed).sum()
    return torch.autograd.grad(total, source, retain_graph=True, materialize_grads=True)[0]


def random_directions(dynamics: Dynamics, rows: int, count: int, seed: int) -> Tensor:
    """(rows, count, size) orthonormal vectors in the state's floats; fewer if it has fewer."""
    continuous = dynamics.continuous()
    size = int(continuous.sum())
    shape, generator = (rows, size, min(count, size)), torch.Generator().manual_seed(seed)
    basis = torch.linalg.qr(torch.randn(shape, generator=generator, dtype=torch.float64)).Q
    directions = torch.zeros(rows, shape[2], dynamics.size, dtype=dynamics.dtype)
    directions[..., continuous] = basis.mT.to(dynamics.dtype)
    return directions


def _parts(layer: nn.Module) -> Iterator[nn.Module]:
    if isinstance(layer, Stack):
        for part in layer:
            yield from _parts(part)
    elif isinstance(layer, Bidirectional):
        yield from (layer.forward_layer, layer.backward_layer)
    else:
        yield layer


def _cell_states(layer: Layer, state: Tree) -> Iterator[Tree]:
    if isinstance(layer, Stack):
        for part, own in zip((x for x in layer if isinstance(x, Layer)), state, strict=True):
            yield from _cell_states(part, own)
    else:
        yield state
