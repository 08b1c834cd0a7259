"""What the numbers were measured on."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def describe() -> dict[str, str]:
    information = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", information)
    vectors = [flag for flag in ("avx512f", "avx2", "asimd") if flag in information.split()]
    name = model[1] if model else platform.machine()
    host = {"CPU": f"{name} ({vectors[0]})" if vectors else name}
    host["Python"] = platform.python_version()
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        host["GPU"] = subprocess.run(query, capture_output=True, text=True).stdout.split("\n")[0]
    for package in ("recurra", "llvmlite", "triton", "torch", "jax", "onnxruntime", "reservoirpy"):
        with suppress(PackageNotFoundError):
            host[package] = version(package)
    return host
