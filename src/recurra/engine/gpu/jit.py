"""From a kernel's text to something that launches it."""

import functools
import hashlib
import linecache
import threading
from collections.abc import Callable
from typing import Any

import torch

from recurra.engine.errors import CompileError
from recurra.engine.gpu.source import Listing

Launcher = Callable[..., None]
"""Takes the number of programs, then the kernel's arguments."""

_IMPORTS = "import triton.language as tl\nfrom triton.language.extra import libdevice\n"
_compiling = threading.Lock()


def require_toolchain(device: torch.device) -> None:
    """Raise CompileError without Triton, a C compiler or a card that Triton knows."""
    load(Listing("trial", (("memory", "*fp32"),), "    tl.store(memory, 0)\n", 1), device)


def load(listing: Listing, device: torch.device) -> Launcher:
    with _compiling:
        loaded = _loaded(listing, device)
    if isinstance(loaded, str):
        raise CompileError(f"Triton cannot build a GPU kernel: {loaded}")
    return loaded


@functools.cache
def _loaded(listing: Listing, device: torch.device) -> Launcher | str:
    """A failure is kept too, as its reason, since trying again would take as long."""
    try:
        import triton

        if triton.knobs.runtime.interpret:
            interpreted = _function(listing)
            return lambda programs, *arguments: interpreted[(programs,)](*arguments)
        with torch.cuda.device(device):
            kernel = build(listing)
            kernel[1, 1, 1]  # loads it, and builds its launcher with the C compiler
    except Exception as error:
        return (str(error).strip().splitlines() or [type(error).__name__])[-1]
    stream, index = triton.runtime.driver.active.get_current_stream, device.index
    return lambda programs, *arguments: kernel[programs, 1, 1](*arguments, stream=stream(index))


def build(listing: Listing, target: Any = None) -> Any:
    """Compile for a Triton GPUTarget; by default the current device's. Triton caches on disk."""
    import triton

    signature = dict(listing.parameters)
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, kind in enumerate(signature.values())
        if kind.startswith("*")
    }
    source = triton.compiler.ASTSource(_function(listing), signature, attrs=aligned)
    options = {
        "num_warps": listing.warps,
        "num_stages": 1,
        "enable_fp_fusion": True,
        "enable_reflect_ftz": False,
    }
    return triton.compile(source, target, options)


def _function(listing: Listing) -> Any:
    """Triton reads a function's text through `inspect`, which the line cache can answer."""
    import triton

    names = ", ".join(name for name, _ in listing.parameters)
    text = f"{_IMPORTS}def {listing.name}({names}):\n{listing.body}"
    file = f"<recurra {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, file, "exec"), namespace)
    return triton.jit(namespace[listing.name])
