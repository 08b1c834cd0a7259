"""The Python state that a step can read, and a quick check that it has not changed."""

import builtins
import dis
import functools
import numbers
import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain, filterfalse, product, repeat
from operator import attrgetter, is_
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    EllipsisType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    NotImplementedType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from recurra.engine.call import PLAIN_TYPES
from recurra.engine.errors import CompileError
from recurra.engine.replica import tensor_slots

_MISSING = object()
_LARGEST_CONTAINER = 512
_ATOMS = (
    *(numbers.Number, np.generic, np.ufunc, str, bytes, range, slice, CodeType, NoneType),
    type(np.where),  # NumPy's other functions
    *(
        EllipsisType,
        NotImplementedType,
        torch.dtype,
        torch.device,
        torch.layout,
        torch.memory_format,
    ),
)
# Code in these packages reads nothing but its arguments.
_PURE_PACKAGES = frozenset(
    {"torch", "numpy", "einops", "builtins", "math", "cmath", "operator", "_operator", "abc"}
    | {"functools", "_functools", "itertools", "collections", "typing", "contextlib", "dataclasses"}
    | {"enum", "warnings", "_warnings"}
)
_PURE_MODULES = ("recurra.engine", "recurra.cells._expose")
_IMPURE_MODULES = ("random", "_random", "secrets", "time", "numpy.random")
_SIDE_EFFECTS = (builtins.print, builtins.open, builtins.input, builtins.breakpoint)
_REFLECTION = frozenset(
    {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "asdict", "astuple"}
)
_HIDDEN_READS = frozenset({"globals", "eval", "exec", "__import__"})
_CONSTRUCTION = frozenset({"__init__", "__new__", "__init_subclass__", "__post_init__"})
_UNCALLED = frozenset({"__repr__", "__str__", "__getstate__", "__setstate__", "__deepcopy__"})
_STEP_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Snapshot:
    """Everything reachable from a cell by the names that its code mentions.

    The tensors in the modules' slots may be replaced freely; their description is what counts.
    """

    def __init__(self, cell: nn.Module) -> None:
        walk = _Walk(cell)
        self.opaque = walk.opaque
        """True if the step can read something whose changes are invisible."""
        self.impurity = walk.impurity
        """What the step uses that differs each time it runs, if anything."""
        self.reaches_gradients = any(tensor.requires_grad for tensor in walk.tensors)
        slots = tensor_slots(cell)
        self._slot_tables = [table for table, _ in slots]
        self._slot_names = [name for _, name in slots]
        in_slots = {(id(table), name) for table, name in slots}
        places = [(table, key) for table, key in walk.places if (id(table), key) not in in_slots]
        self._owners = [table for table, _ in places]
        self._tables = [
            vars(o) if isinstance(o, type) else MappingProxyType(o) for o in self._owners
        ]
        self._keys = [key for _, key in places]
        self._sized, self._sequences, self._cells = walk.sized, walk.sequences, walk.cells
        self._functions, self._foreign = walk.functions, walk.tensors
        self._contents = [(container, container.copy()) for container in walk.mutable]
        self._values, self._facts = self._read_values(), self._read_facts()

    def tensors(self) -> list[Any]:
        return list(map(dict.get, self._slot_tables, self._slot_names))

    def holds(self) -> bool:
        return self._read_facts() == self._facts and all(
            map(is_, self._read_values(), self._values)
        )

    def restore(self) -> None:
        """Undo what a step has written, so that tracing leaves no mark."""
        for container, contents in self._contents:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(contents)
        for owner, table, key, value in zip(
            self._owners, self._tables, self._keys, self._values, strict=False
        ):
            if table.get(key, _MISSING) is value:
                continue
            if isinstance(owner, type):
                delattr(owner, key) if value is _MISSING else setattr(owner, key, value)
            else:
                owner.pop(key) if value is _MISSING else owner.update({key: value})
        for cell, value in zip(self._cells, self._values[len(self._keys) :], strict=False):
            cell.cell_contents = value

    def _read_values(self) -> list[Any]:
        values = list(map(MappingProxyType.get, self._tables, self._keys, repeat(_MISSING)))
        values += map(_cell_contents, self._cells)
        for group in chain(map(_function_body, self._functions), self._sequences):
            values += group
        return values

    def _read_facts(self) -> list[Any]:
        try:
            facts = describe(self.tensors() + self._foreign)
        except AttributeError:  # a slot has lost its tensor
            return []
        facts += map(len, self._sized)
        facts += map(Tensor.data_ptr, self._foreign)
        return facts


def describe(tensors: list[Tensor]) -> list[Any]:
    """All that a trace assumes about tensors."""
    return [(type(x) in PLAIN_TYPES, *_facts(x)) for x in tensors]


_facts = attrgetter("shape", "dtype", "requires_grad", "device", "layout")
_cell_contents, _function_body = attrgetter("cell_contents"), attrgetter("__code__", "__defaults__")


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__


def _is_pure(value: Any) -> bool:
    module = _module_of(value)
    return module.partition(".")[0] in _PURE_PACKAGES or module.startswith(_PURE_MODULES)


def _is_library(module: ModuleType | None) -> bool:
    """Only what a step names in such a module counts, even if it is imported on first use."""
    return _is_pure(module) or _module_of(module).partition(".")[0] == "recurra"


@functools.lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The attribute names, global names and imports in some code and the functions inside it."""
    attributes = {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}
    instructions = list(dis.get_instructions(code))
    globals_ = {i.argval for i in instructions if i.opname.endswith("_GLOBAL")}
    imports = {i.argval for i in instructions if i.opname == "IMPORT_NAME"}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for mine, theirs in zip(
                (attributes, globals_, imports), _read_code(inner), strict=True
            ):
                mine |= theirs
    return frozenset(attributes), frozenset(globals_), frozenset(imports)


class _Walk:
    """Finds the places that a step can read, following only names that occur in its code."""

    def __init__(self, cell: nn.Module) -> None:
        self.places: list[tuple[Any, Any]] = []  # (dict or class, key)
        self.sized: list[Any] = []
        self.mutable: list[Any] = []
        self.sequences: list[Any] = []
        self.cells: list[CellType] = []
        self.functions: list[FunctionType] = []
        self.tensors: list[Tensor] = []
        self.opaque = False
        self.impurity: str | None = None
        self._names = {"forward", "backward", "setup_context"}
        self._namespaces: list[tuple[Any, set[str]]] = []  # with the names looked up so far
        self._seen: dict[int, Any] = {}
        self._registered = set(map(id, cell.modules()))
        self._visit(cell)
        for hooks in _STEP_HOOKS:
            self._visit(getattr(nn.modules.module, f"_global{hooks}"))
        while self._follow_names():
            pass
        self.opaque |= not self._names.isdisjoint(_HIDDEN_READS)

    def _follow_names(self) -> bool:
        found = False
        for owner, followed in self._namespaces:  # grows while it is read
            table = vars(owner) if isinstance(owner, type) else owner
            is_library = "__spec__" in table and _is_library(sys.modules.get(table["__name__"]))
            everything = not is_library and not self._names.isdisjoint(_REFLECTION)
            names = table.keys() & self._names if not everything else set(table)
            for name in sorted(names - followed - _CONSTRUCTION - _UNCALLED):
                if name.startswith("__") and (is_library or name not in self._names):
                    continue
                found = True
                followed.add(name)
                self._watch(owner, name, table[name])
        return found

    def _watch(self, owner: Any, key: Any, value: Any) -> None:
        self.places.append((owner, key))
        self._visit(value)
        # The step may make an instance of a class that it names, though hardly of a module.
        if isinstance(value, type) and not issubclass(value, nn.Module):
            for kind in filterfalse(_is_pure, value.__mro__):
                for name in sorted(_CONSTRUCTION.intersection(vars(kind))):
                    self._watch(kind, name, vars(kind)[name])

    def _visit(self, value: Any) -> None:
        if isinstance(value, _ATOMS) or type(value) is object or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if _is_impure(value):
            self.impurity = getattr(value, "__name__", type(value).__name__)
        elif isinstance(value, torch.ScriptFunction):  # it rewrites itself as it runs
            self.impurity = "TorchScript"
        elif isinstance(value, Tensor):
            self.tensors += [value] if value.layout == torch.strided else []
        elif isinstance(value, nn.Module):
            self._visit_module(value)
        elif isinstance(value, tuple | frozenset | list | set | deque | dict):
            self._visit_container(value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, ModuleType):
            self._namespaces.append((vars(value), set()))
            self.opaque |= not _is_library(value) and "__getattr__" in vars(value)
        else:
            self._visit_object(value)

    def _visit_module(self, module: nn.Module) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            raise CompileError("the cell holds a TorchScript module")
        if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            raise CompileError("the cell holds a lazy module, which its first call initialises")
        table = vars(module)
        self._visit(type(module))
        self.sized.append(table)
        for name in ("_parameters", "_buffers"):
            self.sized.append(table[name])
            self.places += [(table[name], key) for key in table[name]]
        for name in ("_parameters", "_buffers", "_modules", *_STEP_HOOKS):
            self.places.append((table, name))
        for name in ("_modules", *_STEP_HOOKS):
            self._visit(table[name])
        own = [name for name in table if name not in _MODULE_INTERNALS]
        tensors = {name for name in own if isinstance(table[name], Tensor)}
        # PyTorch's code is not read for names, so all that it might use counts.
        inherits = any(_is_pure(base) for base in type(module).__mro__ if base not in _BASES)
        followed = {*_MODULE_INTERNALS, *tensors, *(own if inherits else ["training"])}
        for name in followed.intersection(own) - tensors:
            self._watch(table, name, table[name])
        self._namespaces.append((table, followed))
        if id(module) not in self._registered:  # a trace holds on to these very tensors
            for owner, name in tensor_slots(module):
                self._watch(owner, name, owner[name])

    def _visit_container(self, container: Any) -> None:
        if not isinstance(container, tuple | frozenset):
            self.sized.append(container)
            self.mutable.append(container)
        if len(container) > _LARGEST_CONTAINER:
            self.opaque = True
            return
        if isinstance(container, dict):
            self.places += [(container, key) for key in container]
        if not isinstance(container, tuple | frozenset) and container:
            self.sequences.append(container)
        for item in list(container.values() if isinstance(container, dict) else container):
            self._visit(item)
        if not _is_pure(type(container)):
            self._visit((type(container), getattr(container, "__dict__", None)))

    def _visit_function(self, function: FunctionType) -> None:
        self._visit(getattr(function, "__wrapped__", None))
        if _is_pure(function) and _is_pure(
            sys.modules.get(function.__globals__.get("__name__", ""))
        ):
            return
        attributes, globals_, imports = _read_code(function.__code__)
        self._names |= attributes
        self.functions.append(function)
        self._namespaces.append((vars(function), set()))
        self._visit((function.__defaults__, function.__kwdefaults__))
        package = (function.__globals__.get("__package__") or "").split(".")
        for depth, name in product(range(len(package) + 1), imports):  # any may be relative
            self._visit(sys.modules.get(".".join([*package[:depth], name]).strip(".")))
        for name in sorted(globals_):
            value = function.__globals__.get(name, getattr(builtins, name, None))
            self._watch(function.__globals__, name, value)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name != "__class__" and cell != CellType():
                self.cells.append(cell)
                self._visit(cell.cell_contents)

    def _visit_class(self, kind: type) -> None:
        if _is_pure(kind):
            self.places += [(kind, "forward")] if "forward" in vars(kind) else []
            # A parametrization puts a class of PyTorch's in front of the user's.
            self._visit(tuple(filterfalse(_is_pure, kind.__mro__)))
            return
        self._names.update(name for name in vars(kind) if _is_operator(name, vars(kind)[name]))
        self.sized.append(vars(kind))
        self._namespaces.append((kind, set()))
        self._visit(kind.__bases__)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, MethodType | staticmethod | classmethod):
            self._visit((value.__func__, getattr(value, "__self__", None)))
        elif isinstance(value, property):
            self._visit(value.fget)
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords))
        elif isinstance(value, MemberDescriptorType):  # a slot, though there may be a dict too
            self.opaque = True
        elif isinstance(value, BuiltinFunctionType):
            self.opaque |= not _is_pure(value)
            self._visit(None if isinstance(value.__self__, ModuleType) else value.__self__)
        elif hasattr(value, "__dict__") and not isinstance(value, Mapping | np.ndarray):
            self._visit(type(value))
            if _is_pure(type(value)):
                self._visit(vars(value) if not _module_of(value).startswith(_STATIC) else None)
            else:
                self.sized.append(vars(value))
                self._namespaces.append((vars(value), set()))
        else:
            self._visit(type(value))
            is_accessor = hasattr(value, "__get__")  # such as a NamedTuple's field
            self.opaque |= not (is_accessor or (callable(value) and _is_pure(value)))


_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
_BASES = nn.Module, object
_STATIC = ("torch._ops", "torch.ops", "typing", "recurra.engine")


def _is_operator(name: str, value: Any) -> bool:
    """Methods such as __call__ and __getitem__ run without being named."""
    return name.startswith("__") and isinstance(value, FunctionType)


def _is_impure(value: Any) -> bool:
    if isinstance(value, Iterator | random.Random | np.random.Generator | np.random.RandomState):
        return True
    if any(value is function for function in _SIDE_EFFECTS):
        return True
    return callable(value) and (_module_of(value) + ".").startswith(
        tuple(f"{module}." for module in _IMPURE_MODULES)
    )
