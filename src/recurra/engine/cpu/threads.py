"""Sharing a loop among PyTorch's threads, each with subnormal numbers flushed to zero."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from recurra.engine.cpu.code import INT, INT32, Code, Module, Pointer, Value

PARALLEL_FOR = "torch_parallel_for"


@contextmanager
def shared_loop(
    module: Module, name: str, signature: str, exported: bool = False
) -> Iterator[Code]:
    """Define `name(count, in_parallel, *args)`, by writing the body of `(begin, end, *args)`."""
    with module.function(f"{name}.range", f"ii{signature}") as body:
        body.function.attributes.add("noinline")
        yield body
    with module.function(f"{name}.thread", "iip") as thread:
        begin, end, packed = thread.args
        words = [packed.to(INT)[position] for position in range(len(signature))]
        args = [
            thread.pointer(w) if kind == "p" else w
            for w, kind in zip(words, signature, strict=True)
        ]
        with flushing_subnormals(thread):
            thread.call(body.name, [begin, end, *args])
    with module.function(name, f"ii{signature}", exported) as code:
        count, in_parallel, *args = code.args
        for parallel in code.cases(in_parallel.differs(0) & (count > 1), (0, 1)):
            if parallel:
                code.call(PARALLEL_FOR, [0, count, 1, thread.function, _pack(code, args)], INT32)
            else:
                code.call(body.name, [0, count, *args])


def _pack(code: Code, args: Sequence[Any]) -> Pointer:
    packed = code.stack(INT, len(args))
    for position, arg in enumerate(args):
        packed[position] = arg if isinstance(arg, Value) else arg.as_integer()
    return packed


@contextmanager
def flushing_subnormals(code: Code) -> Iterator[None]:
    """Vanishing gradients pass through the subnormal range, which is slow on many processors."""
    host = code.target.host
    if host.is_x86:
        control = code.stack(INT32, 2)
        code.call("llvm.x86.sse.stmxcsr", [control])
        control[1] = control[0] | 0x8040
        code.call("llvm.x86.sse.ldmxcsr", [control + 1])
        yield
        code.call("llvm.x86.sse.ldmxcsr", [control])
    elif host.triple.startswith(("aarch64", "arm64")):
        before = code.call("llvm.aarch64.get.fpcr", [], INT)
        code.call("llvm.aarch64.set.fpcr", [before | (1 << 24)])
        yield
        code.call("llvm.aarch64.set.fpcr", [before])
    else:
        yield
