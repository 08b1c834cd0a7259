"""What a learning rule is given for a batch of trials: a layer, its inputs and a loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from recurra.engine import tree
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.layers import Layer, Recurrent, Stack, arguments
from recurra.learning import BPTT, Rule, TruncatedBPTT
from recurra.learning.rule import Loss
from recurra.neuro.trials import step_losses, trial_loss


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    mask: Tensor
    """It sums to 1, unless no step has a target."""
    lengths: list[int]


@dataclass
class Lesson:
    """The gradient of a network's loss on trials, plus `rate_penalty` times its mean squared rate.

    A plain circuit under BPTT has its readout and its loss compiled into the step, which spares
    writing out the rates and reading in their gradients.
    """

    network: Layer
    rule: Rule
    loss: Loss
    rate_penalty: float
    output_size: int

    def __post_init__(self) -> None:
        self._layer, self._readout = self.network, nn.Module()
        if self.rate_penalty:
            *layers, self._readout = _parts(self.network)
            self._layer = Stack(*layers)
        self._is_fused = self._can_fuse()
        if self._is_fused:
            layer: Any
            layer, readout = _parts(self.network)
            judged = _Judged(layer.cell, readout, bool(self.rate_penalty))
            self._layer = Recurrent(judged, backend=layer.backend)

    def backward(self, batch: Batch) -> Tensor:
        """Add the gradient to each parameter's, and return the loss."""
        inputs = (batch.inputs, batch.targets) if self._is_fused else batch.inputs
        lengths = batch.lengths if min(batch.lengths) < len(batch.inputs) else None
        loss = partial(self._loss, self.rate_penalty / max(sum(batch.lengths), 1))
        targets = batch.targets, batch.mask
        try:
            return self.rule.backward(self._layer, inputs, targets, loss, lengths=lengths)[0]
        except (RuntimeError, TypeError):
            self.network(batch.inputs[:1])  # if the inputs do not fit, the network says how
            raise

    def _loss(self, penalty: float, outputs: Tree, targets: tuple[Tensor, Tensor]) -> Tensor:
        if self._is_fused:
            losses, squares = outputs
            total = losses.flatten() @ targets[1].flatten()
        else:
            if penalty:
                outputs, squares = self._readout(outputs), outputs.square().mean(2)
            outputs = answers(outputs, self.output_size) if self.loss is trial_loss else outputs
            total = self.loss(outputs, targets)
        return total + penalty * squares.sum() if penalty else total

    def _can_fuse(self) -> bool:
        network: Any = self.network
        if type(network) is not Stack or list(map(type, network)) != [Recurrent, nn.Linear]:
            return False
        layer, readout = network
        hooks = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
        return bool(
            self.loss is trial_loss
            and type(self.rule) in (BPTT, TruncatedBPTT)
            and readout.out_features == self.output_size
            and readout.weight.is_cpu
            and not (network.dropout or layer.recurrent_dropout or layer.reverse)
            and layer.initial_offsets is None
            and not any(getattr(part, name) for part in (network, *network) for name in hooks)
        )


class _Judged(nn.Module):
    """A cell from (input, target) to the step's loss and, if `penalised`, its mean squared rate."""

    def __init__(self, cell: nn.Module, readout: nn.Module, penalised: bool) -> None:
        super().__init__()
        self.cell: Any = cell
        self.readout, self.penalised = readout, penalised

    def initial_state(self, batch_size: int) -> Tree:
        return self.cell.initial_state(batch_size)

    def forward(self, x: tuple[Tensor, Tensor], state: Tree) -> tuple[Tree, Tree]:
        rates, state = self.cell(x[0], state)
        squares = rates.square().mean(1) if self.penalised else ()
        return (step_losses(self.readout(rates), x[1]), squares), state

    def _get_name(self) -> str:
        """As a warning calls it."""
        return self.cell._get_name()


def answers(outputs: Tree, size: int) -> Tensor:
    """The first tensor of a network's outputs: in a closed loop, the plant's position."""
    first = tree.leaves(outputs)[0]
    if first.shape[2:] != (size,):
        raise RecurraError(
            f"this task needs {size} outputs a step, and the network gave "
            f"{arguments.describe(outputs)}; end it with nn.Linear(units, task.output_size)"
        )
    return first


def _parts(network: Layer) -> list[nn.Module]:
    if not isinstance(network, Stack) or not isinstance(network[-1], nn.Linear) or network.dropout:
        raise RecurraError("rate_penalty needs a Stack without dropout that ends in an nn.Linear")
    return list(network)
