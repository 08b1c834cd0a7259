"""What a local rule is, and what it can see."""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor, nn

from recurra.engine.tree import Tree
from recurra.layers.arguments import describe
from recurra.neuro.plasticity.wiring import Wiring

Setting = float | Tensor
"""One number, one for each postsynaptic unit, or a [post, pre] matrix. It may be a parameter."""


class Local(NamedTuple):
    """What each synapse knows at one step.

    The tensors have three axes, batch first, and broadcast against each other. Their other two
    axes depend on the mask, so a rule does elementwise work and leaves sums to the methods here.
    """

    pre: Tensor
    post: Tensor
    weight: Tensor
    """Under Dale's law, its size."""
    dt: float
    """The length of a step: the cell's `dt`, or 1 if it has none."""
    wiring: Wiring
    exposed: Mapping[str, Tensor]

    def incoming(self, values: Tensor) -> Tensor:
        """Sum `values` over the synapses onto each unit. They must be zero where `weight` is."""
        return values.sum(1, keepdim=True)

    def outgoing(self, values: Tensor) -> Tensor:
        """Sum `values` over the synapses from each unit. They must be zero where `weight` is."""
        return self.wiring.outgoing(values)

    def each(self, setting: Setting) -> Setting:
        """Bring a number, a (post,) vector or a [post, pre] matrix to the synapses."""
        units, inputs = self.wiring.units, self.wiring.inputs
        if not isinstance(setting, Tensor) or setting.shape in ((), (1,), (units,)):
            return setting
        if setting.shape != (units, inputs):
            raise ValueError(
                f"a rule's setting must be one number, ({units},) or ({units}, {inputs}), "
                f"got {describe(setting)}"
            )
        return self.wiring.pack(setting)

    def signal(self, name: str) -> Tensor:
        """A value that the cell has exposed: one for the row, or one for each postsynaptic unit."""
        value, units = exposed_named(self.exposed, name), self.wiring.units
        if value.shape[1:] not in ((), (1,), (units,)):
            raise ValueError(
                f"a rule reads {name!r}, which must hold 1 or {units} numbers a row, "
                f"got {describe(value)}"
            )
        return value.reshape(len(value), 1, -1).to(self.weight.dtype)


def exposed_named(exposed: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in exposed:
        raise ValueError(
            f"plasticity needs {name!r}, which the cell does not expose; besides a rule's pre, "
            f"post and weight there is {', '.join(map(repr, exposed)) or 'nothing'}"
        )
    return exposed[name]


class LocalRule(nn.Module):
    """A rule, written like a cell: `forward(local, traces)` gives (new weight, new traces)."""

    only_scales = False
    """True if the weight is only multiplied by positive numbers, which breaks no constraint."""

    def initial_state(self, local: Local) -> Tree:
        """The first traces. `local` has the first weights, and zeros for `pre` and `post`."""
        return ()

    def hold(self, **settings: Setting) -> None:
        """Set attributes. Tensors among them are moved, converted and saved with the module."""
        for name, value in settings.items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)


class Formula(LocalRule):
    """A function that gives the weight's change, and names its arguments as it needs them."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"a rule is a LocalRule object or a function, got {function!r}")
        self.function = function
        is_module = isinstance(function, nn.Module)
        signature = inspect.signature(function.forward if is_module else function)  # type: ignore[attr-defined]
        self.needs = tuple(
            name
            for name, parameter in signature.parameters.items()
            if parameter.default is parameter.empty
        )

    def forward(self, local: Local, traces: Tree) -> tuple[Tensor, Tree]:
        own = {"pre": local.pre, "post": local.post, "weight": local.weight}
        arguments = {name: own[name] if name in own else local.signal(name) for name in self.needs}
        return local.weight + self.function(**arguments), traces
