"""Compiled kernels on disk. A cache that is damaged, shared or read-only costs only time."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_MOST_ENTRIES = 4000


def read(key: str) -> bytes | None:
    try:
        path = _entry(key)
        if not _is_private(path):
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    # Loading a truncated object would crash the process.
    digest, image = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return image if digest == _digest(key, image) else None


def write(key: str, image: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _entry(key)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            draft.write_bytes(_digest(key, image) + image)
            draft.replace(path)
        _prune(path.parent)


def private_folder() -> Path:
    """The folder of all caches, which no other user can write to."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("RECURRA_CACHE_DIR") or Path(home, "recurra"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        raise PermissionError(folder)
    return folder


def _entry(key: str) -> Path:
    return private_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"


def _is_private(path: Path) -> bool:
    status = path.stat()
    return not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )


def _digest(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def _prune(folder: Path) -> None:
    entries = list(folder.glob("*.kernel"))
    if len(entries) > _MOST_ENTRIES:
        for path in sorted(entries, key=lambda entry: entry.stat().st_atime)[: _MOST_ENTRIES // 2]:
            path.unlink()
