"""The saved-model format: a JSON manifest, and the safetensors file that it names.

The weights are written first, under a name that follows from their content. Putting the manifest
in place is then the one atomic act that switches from the old model, or none, to the new.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from recurra.errors import RecurraError

FORMAT_VERSION = 1
MANIFEST = "recurra.json"
CHECKPOINT = "recurra-checkpoint"
"""Within a model's folder, that of the run which has yet to end."""
_WEIGHTS_NAME = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
_OWN_NAME = re.compile(rf"{_WEIGHTS_NAME.pattern}|\..*\.partial")


def holds_model(folder: Path) -> bool:
    return os.path.lexists(folder / MANIFEST)


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Raise if a model could not be saved there. Leaves nothing behind."""
    if not overwrite and holds_model(folder):
        raise _occupied(folder)
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def write_model(
    folder: Path, model: Mapping[str, Any], weights: Mapping[str, Tensor], *, overwrite: bool
) -> None:
    """Save `model`, which is any JSON, and `weights`. Other files in `folder` are left alone."""
    check_destination(folder, overwrite=overwrite)
    content = pack(weights)
    checksum = _checksum(model, content)
    name = f"weights-{checksum[:16]}.safetensors"
    manifest = {"version": FORMAT_VERSION, "weights": name, "sha256": checksum, "model": model}
    replaced = _weights_in_use(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content, overwrite=True)
        text = json.dumps(manifest, indent=1) + "\n"
        write_atomically(folder / MANIFEST, text.encode(), overwrite=overwrite)
    except FileExistsError as error:
        raise _occupied(folder) from error
    except OSError as error:
        raise _unwritable(folder, error) from error
    finally:
        # Whichever way it ended, one of the two is no longer named by the manifest.
        _remove_unused(folder, {name, replaced})


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What `write_model` was given, verified against the checksum."""
    if not (folder / MANIFEST).is_file():
        if holds_model(folder / CHECKPOINT):
            raise RecurraError(
                f"There is no model in {folder} yet, only an unfinished run. If it has stopped, "
                "give its command again with --resume."
            )
        raise RecurraError(f"There is no model in {folder}: {MANIFEST} is missing.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] > FORMAT_VERSION:
            raise RecurraError(
                f"The model in {folder} has format version {manifest['version']}, and this Recurra "
                f"reads up to version {FORMAT_VERSION}. Install a newer Recurra."
            )
        if not _WEIGHTS_NAME.fullmatch(manifest["weights"]):
            raise damaged(folder, f"{MANIFEST} names no weights file")
        if not isinstance(manifest["model"], dict):
            raise damaged(folder, f"{MANIFEST} describes no model")
        # Reading a device or a pipe in its place might never end.
        if (path := folder / manifest["weights"]).exists() and not path.is_file():
            raise damaged(folder, f"{path.name} is not a file")
        content = path.read_bytes()
        if _checksum(manifest["model"], content) != manifest["sha256"]:
            raise damaged(folder, "its files were cut short or edited after saving")
        return manifest["model"], unpack(content)
    except RecurraError:
        raise
    except OSError as error:
        raise RecurraError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise damaged(folder, f"{type(error).__name__}: {error}") from error


def remove_model(folder: Path) -> None:
    """From a folder that nothing else writes to."""
    with contextlib.suppress(OSError):
        (folder / MANIFEST).unlink()
    remove_leftovers(folder)


def remove_leftovers(folder: Path) -> None:
    """What killed writers left in a folder that nothing else writes to."""
    with contextlib.suppress(OSError):
        _remove_unused(folder, set(filter(_OWN_NAME.fullmatch, os.listdir(folder))))


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """As a safetensors file, from any device."""
    # Copies, because safetensors refuses tensors that share memory.
    return safetensors.torch.save(
        {
            name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, value in tensors.items()
        }
    )


def unpack(content: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(content)


def damaged(folder: Path, reason: str) -> RecurraError:
    return RecurraError(f"The model in {folder} is damaged: {reason}.")


def _checksum(model: Mapping[str, Any], weights: bytes) -> str:
    digest = hashlib.sha256(json.dumps(model, sort_keys=True).encode())
    digest.update(weights)
    return digest.hexdigest()


def _weights_in_use(folder: Path) -> str:
    """The file that the manifest names, or "" if that cannot be told."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        name = json.loads((folder / MANIFEST).read_bytes())["weights"]
        if _WEIGHTS_NAME.fullmatch(name):
            return name
    return ""


def _remove_unused(folder: Path, names: set[str]) -> None:
    in_use = _weights_in_use(folder)
    if not in_use and holds_model(folder):
        return  # a manifest that cannot be read just now may name any of them
    for unused in names - {in_use, ""}:
        with contextlib.suppress(OSError):
            (folder / unused).unlink()


def write_atomically(path: Path, content: bytes, *, overwrite: bool) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _move_if_free(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    # So that after a power cut the renames and removals have happened in order. Not on Windows.
    with contextlib.suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _move_if_free(source: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails if another run got there first.
        os.link(source, target)
    except OSError:
        # Some file systems have no links, and there looking first is the best that can be done.
        if os.path.lexists(target):
            raise FileExistsError(target) from None
        source.replace(target)


def _occupied(folder: Path) -> RecurraError:
    return RecurraError(
        f"{folder} already holds a model. Choose another folder, or pass --overwrite to replace it "
        "(in Python, overwrite=True)."
    )


def _unwritable(folder: Path, error: OSError) -> RecurraError:
    return RecurraError(f"Cannot save a model in {folder}: {error.strerror}.")
