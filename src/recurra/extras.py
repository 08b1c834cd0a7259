"""Optional libraries, imported when they are needed."""

from importlib import import_module
from typing import Any

from recurra.errors import RecurraError

EXTRAS = {
    "av": "video",
    "Bio": "dna",
    "cloudpickle": "neurogym",
    "gymnasium": "neurogym",
    "matplotlib": "plot",
    "mido": "midi",
    "neurogym": "neurogym",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "PIL": "images",
    "pyarrow": "parquet",
    "rapidfuzz": "audio",
    "sacrebleu": "translate",
    "soundfile": "audio",
    "soxr": "audio",
    "tokenizers": "subword",
}
"""The extra of pyproject.toml that brings each library."""


def require(module: str, purpose: str, extra: str | None = None) -> Any:
    """Import `module`, or say how to install it. `extra` is for work that needs a wider one."""
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        command = f'pip install "recurra[{extra or EXTRAS[library]}]"'
        raise RecurraError(f"{purpose} needs {library}: {command}") from error
