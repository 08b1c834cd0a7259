"""Drop-in replacements for torch.nn.RNN, GRU and LSTM.

Each is a subclass that changes only how the forward pass is computed, so its arguments,
parameters and initialisation are PyTorch's own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from recurra.cells.gru import reset_after_update
from recurra.cells.lstm import lstm_update
from recurra.engine import Backend, Call, Scanner, Step, Timeline
from recurra.engine.call import FLOAT_TYPES
from recurra.layers import arguments, precision

__all__ = ["GRU", "LSTM", "RNN"]

State = tuple[Tensor, ...]
"""(h,) or (h, c)."""
Weights = Sequence[Tensor]
"""w_ih and w_hh, then b_ih and b_hh if there are biases, then w_hr if there is a projection."""


def _products(x: Tensor, h: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
    b_ih, b_hh = weights[2:4] if len(weights) >= 4 else (None, None)
    return functional.linear(x, weights[0], b_ih), functional.linear(h, weights[1], b_hh)


def _tanh_step(_: Any, x: Tensor, state: State, __: Any, weights: Weights) -> tuple[Tensor, State]:
    h = torch.add(*_products(x, state[0], weights)).tanh()
    return h, (h,)


def _relu_step(_: Any, x: Tensor, state: State, __: Any, weights: Weights) -> tuple[Tensor, State]:
    h = torch.add(*_products(x, state[0], weights)).relu()
    return h, (h,)


def _gru_step(_: Any, x: Tensor, state: State, __: Any, weights: Weights) -> tuple[Tensor, State]:
    h = reset_after_update(*_products(x, state[0], weights), state[0])
    return h, (h,)


def _lstm_step(_: Any, x: Tensor, state: State, __: Any, weights: Weights) -> tuple[Tensor, State]:
    h, c = lstm_update(torch.add(*_products(x, state[0], weights)), state[1])
    if len(weights) % 2:
        h = functional.linear(h, weights[-1])
    return h, (h, c)


_STEPS: dict[str, Step] = {
    "RNN_TANH": _tanh_step,
    "RNN_RELU": _relu_step,
    "GRU": _gru_step,
    "LSTM": _lstm_step,
}
_NO_CELL = nn.Module()  # these steps read nothing but their arguments


class _Fused(nn.RNNBase):
    """Runs PyTorch's layers on the engine, and leaves to PyTorch the calls that it cannot take.

    Those include every malformed call, so that the errors are PyTorch's too.
    """

    def __init__(self, *args: Any, backend: Backend = "auto", **kwargs: Any) -> None:
        arguments.require_backend(backend)
        super().__init__(*args, **kwargs)
        self.backend = backend
        self._scanner = Scanner()

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        # Exporters know PyTorch's operators, and can keep the length dynamic with them.
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
            return super().forward(input, hx)
        return self._run(input, hx)

    def __prepare_scriptable__(self) -> nn.RNNBase:
        """TorchScript gets PyTorch's class, holding the same parameters."""
        original = {"LSTM": nn.LSTM, "GRU": nn.GRU}.get(self.mode, nn.RNN)
        twin: nn.RNNBase = object.__new__(original)
        vars(twin).update(vars(self))
        del twin._scanner
        return twin

    def _run(self, input: Any, hx: Any) -> tuple[Any, Any]:
        data = input.data if isinstance(input, PackedSequence) else input
        result = None
        # On other devices PyTorch's own kernels, such as cuDNN's, are the default.
        if isinstance(data, Tensor) and (data.is_cpu or self.backend != "auto"):
            if device := precision.autocast_device(data):
                with torch.autocast(device, enabled=False):
                    x, state = precision.widened((input, hx), precision.parameter_type(self))
                    result = self._run_fused(x, state, torch.get_autocast_dtype(device))
            else:
                result = self._run_fused(input, hx)
        return result or super().forward(input, hx)

    def _run_fused(
        self, input: Any, hx: Any, autocast: torch.dtype | None = None
    ) -> tuple[Any, Any] | None:
        """The result, or None to leave the call to PyTorch."""
        packed = isinstance(input, PackedSequence)
        x = input.data if packed else input
        if x.dtype not in FLOAT_TYPES or not x.numel():
            return None
        if x.ndim not in ((2,) if packed else (2, 3)) or x.shape[-1] != self.input_size:
            return None

        unbatched = x.ndim == 2 and not packed
        if packed:
            timeline = _packed_timeline(input.batch_sizes)
        else:
            x = x.unsqueeze(1) if unbatched else x.transpose(0, 1) if self.batch_first else x
            timeline = Timeline(x.shape[0], x.shape[1])
        order = input.sorted_indices if packed else None
        states = self._initial_states(hx, x, timeline.batch_size, unbatched, order)
        if states is None:
            return None
        # By name on each call: parametrizations and functional_call replace the attributes.
        held = self._parameters
        weights: list[Any] = [
            [held[name] if name in held else getattr(self, name) for name in names]
            for names in self._all_weights
        ]
        if weights[0][0].dtype is not x.dtype or weights[0][0].device != x.device:
            return None

        x, final = self._run_layers(x, states, weights, timeline, autocast)
        output: Any = x
        if packed:
            output = PackedSequence(output, *input[1:])
            if input.unsorted_indices is not None:
                final = [part.index_select(1, input.unsorted_indices) for part in final]
        elif unbatched:
            output, final = output.squeeze(1), [part.squeeze(1) for part in final]
        else:
            output = output.transpose(0, 1) if self.batch_first else output.contiguous()
        return output, tuple(final) if self.mode == "LSTM" else final[0]

    def _initial_states(
        self, hx: Any, x: Tensor, batch_size: int, unbatched: bool, order: Tensor | None
    ) -> Sequence[State] | None:
        """The state of each layer and direction, or None if `hx` does not fit."""
        count, paired = len(self._all_weights), self.mode == "LSTM"
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + paired]
        if hx is None:
            zeros = {size: x.new_zeros(batch_size, size) for size in set(sizes)}
            return [tuple([zeros[size] for size in sizes])] * count

        parts = hx if paired else (hx,)
        if not isinstance(parts, tuple | list | Tensor) or len(parts) != len(sizes):
            return None
        columns = []
        for part, size in zip(parts, sizes, strict=True):
            shape = (count, size) if unbatched else (count, batch_size, size)
            if not isinstance(part, Tensor) or part.shape != shape:
                return None
            if part.dtype is not x.dtype or part.device != x.device:
                return None
            if order is not None:
                part = part.index_select(1, order)
            columns.append((part.unsqueeze(1) if unbatched else part).unbind())
        return list(zip(*columns, strict=True))

    def _run_layers(
        self,
        x: Tensor,
        states: Sequence[State],
        weights: Sequence[Weights],
        timeline: Timeline,
        autocast: torch.dtype | None,
    ) -> tuple[Tensor, list[Tensor]]:
        directions = [timeline]
        if self.bidirectional:
            directions.append(timeline._replace(reverse=True))
        step = _STEPS[self.mode]
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout and self.training:
                # Contiguous, so that one seed drops the same units as in PyTorch.
                x = functional.dropout(x.contiguous(), self.dropout)
            outputs = []
            for direction in directions:
                index = len(finals)
                call = Call(
                    step, _NO_CELL, x, states[index], direction, None, weights[index], autocast
                )
                output, final = self._scanner(call, self.backend)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [torch.stack(parts) for parts in zip(*finals, strict=True)]


def _packed_timeline(batch_sizes: Tensor) -> Timeline:
    batch_size = int(batch_sizes[0])
    lengths = (batch_sizes > torch.arange(batch_size, device="cpu")[:, None]).sum(1)
    return Timeline(len(batch_sizes), batch_size, tuple(lengths.tolist()), packed=True)


class RNN(_Fused, nn.RNN):
    """torch.nn.RNN as a fused kernel. Also takes `backend`, as `Recurrent` does."""


class GRU(_Fused, nn.GRU):
    """torch.nn.GRU as a fused kernel. Also takes `backend`, as `Recurrent` does."""


class LSTM(_Fused, nn.LSTM):
    """torch.nn.LSTM as a fused kernel. Also takes `backend`, as `Recurrent` does."""
