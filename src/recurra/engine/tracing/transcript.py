"""Lists the torch functions that a step calls, and catches what never reaches ATen."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.engine.tracing.recorder import Recorder, map_arguments, refusal, user_location
from recurra.engine.tracing.substitutes import SUBSTITUTES


class Transcript(TorchFunctionMode):
    _READS = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "data_ptr"})
    _READS |= {"__float__", "__index__"}  # as torch.Tensor([x]) calls them
    _CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
    _EFFECTS = frozenset({"register_hook", "retain_grad", "backward", "grad", "__set__"})

    def __init__(self, recorder: Recorder, given: list[Tensor]) -> None:
        super().__init__()
        self.recorder = recorder
        self._names = {id(tensor): str(number) for number, tensor in enumerate(given)}
        self.calls: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in self._EFFECTS:
            raise refusal(name, user_location(), "is a side effect")
        if read := self._read_unseen(name, [*args, *kwargs.values()]):
            self.recorder.note(name, read, {}, None)
        result = SUBSTITUTES.get(name, func)(*args, **kwargs)
        if name not in ("__get__", "size", "dim", "__len__", "numel"):
            call = name, args, list(kwargs.items()), result
            self.calls.append(map_arguments(call, Tensor, self._outline))
        return result

    def _outline(self, tensor: Tensor) -> list[Any]:
        return [self._names.get(id(tensor), ""), *tensor.shape]

    def _read_unseen(self, name: str, arguments: list[Any]) -> list[Tensor]:
        """The tensors whose values this call reads without dispatching an operation."""
        if name in self._CONSTRUCTORS:
            arguments = [item for item in arguments if isinstance(item, tuple | list)]
        elif name == "tensor_split":
            arguments = arguments[1:]
        elif name not in self._READS:
            return []
        read: list[Tensor] = []
        map_arguments(arguments, Tensor, read.append)
        return read
