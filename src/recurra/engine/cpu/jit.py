"""From LLVM IR to functions in this process, by way of the disk cache."""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from recurra.engine import cache
from recurra.engine.cpu.code import Module
from recurra.engine.cpu.host import Host, Target, parallel_for_address
from recurra.engine.cpu.threads import PARALLEL_FOR

_lock = threading.RLock()
_serial = count()
_libraries: list[Any] = []  # code stays loaded: a backward pass may outlive its layer


def load(
    description: str,
    target: Target,
    emit: Callable[[], Module],
    exports: Sequence[str],
    imports: Mapping[str, int],
) -> dict[str, int]:
    """The addresses of the exported functions. `description` must determine the code."""
    key = f"{_generator_version()} {target} {description}"
    with _lock:
        image = cache.read(key)
        if image is None:
            image = compile_module(emit())
            cache.write(key, image)
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in {**imports, PARALLEL_FOR: parallel_for_address()}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        library = builder.link(_linker(), f"recurra{next(_serial)}")
        _libraries.append(library)
        return {name: library[name] for name in exports}


def compile_module(module: Module) -> bytes:
    machine = _machine(module.target.host)
    module.ir.data_layout = str(machine.target_data)
    # Without this, some processors get each 512-bit vector split in two.
    text = str(module.ir).replace(" nounwind", ' nounwind "prefer-vector-width"="512"')
    parsed = llvm.parse_assembly(text, llvm.create_context())
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


@functools.cache
def _machine(host: Host) -> Any:
    _initialise()
    target = llvm.Target.from_triple(host.triple)
    return target.create_target_machine(
        host.cpu, host.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    _initialise()
    # JITLink keeps an object's code and constants together. The older linker maps each wherever
    # there is room, and aborts if that is over 2 GB apart, but is still LLVM's choice on Windows.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)


@functools.cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@functools.cache
def _generator_version() -> str:
    """Any edit to the code that writes kernels makes the cached ones stale."""
    folder = Path(__file__).parent
    sources = [*sorted(folder.glob("*.py")), folder.parent / "noise.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{digest.hexdigest()} {llvmlite.__version__}"
