"""What every recurrent layer offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from recurra.engine.interception import outside_compiler
from recurra.engine.tree import Tree
from recurra.layers.stream import Stream

Lengths = Tensor | Sequence[int] | None
Traces = dict[str, Tensor]


class Layer(nn.Module, ABC):
    """A module that runs over sequences and carries a state, which it never keeps itself."""

    batch_first: bool

    def forward(
        self,
        x: Tree,
        state: Tree = None,
        *,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        context: Tree = None,
    ) -> tuple[Tree, Tree]:
        """Run over a batch of sequences and return (outputs, final state).

        Args:
            x: (time, batch, features), or (time, batch) tokens, or a tuple of such tensors. With
                `batch_first`, the first two axes change places, in the outputs too.
            state: Where to start, batch first; by default the cell's initial state.
            lengths: (batch,) integers from 0 to time. Past a row's length, the input is not read,
                the outputs are zero and the state is held.
            resets: (time, batch) flags, laid out like `x`. Where true, the row returns to its
                initial state before that step.
            context: (batch, ...) data that both methods of the cell get as a last argument.
        """
        return outside_compiler(self._run)(x, state, lengths, resets, context, None)

    def record(
        self,
        x: Tree,
        state: Tree = None,
        *,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        context: Tree = None,
    ) -> tuple[Tree, Tree, Traces]:
        """Like a call, but return (outputs, final state, traces).

        `traces` maps each name that the cell passed to `expose` to its values at every step, laid
        out like the outputs and differentiable.
        """
        traces: Traces = {}
        outputs, state = outside_compiler(self._run)(x, state, lengths, resets, context, traces)
        return outputs, state, traces

    @abstractmethod
    def step(self, x: Tree, state: Tree = None, *, context: Tree = None) -> tuple[Tree, Tree]:
        """Take one differentiable step on x, (batch, ...), and return (output, next state)."""

    @abstractmethod
    def stream(self, *, context: Tree = None) -> Stream:
        """Freeze a copy of the weights, to take single steps at the lowest latency."""

    @property
    @abstractmethod
    def takes_context(self) -> bool:
        """Whether a cell in this layer has an argument for a context."""

    @abstractmethod
    def _run(
        self,
        x: Tree,
        state: Tree,
        lengths: Lengths,
        resets: Tensor | None,
        context: Tree,
        traces: Traces | None,
    ) -> tuple[Tree, Tree]:
        """The call itself. Exposed values go into `traces`, if it is given."""


def run_part(
    layer: Layer,
    name: str,
    x: Tree,
    state: Tree,
    lengths: Lengths,
    resets: Tensor | None,
    context: Tree,
    traces: Traces | None,
) -> tuple[Tree, Tree]:
    """Run a layer inside another, filing what it exposes under `name`."""
    if traces is None:
        return layer(x, state, lengths=lengths, resets=resets, context=context)
    outputs, state, values = layer.record(x, state, lengths=lengths, resets=resets, context=context)
    traces.update({f"{name}.{key}": value for key, value in values.items()})
    return outputs, state
