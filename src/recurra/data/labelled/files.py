"""Examples that are a file each: sounds, pictures, clips, arrays and texts."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recurra.data import audio, events, images, video
from recurra.data.labelled.arrays import read_items
from recurra.data.labelled.dataset import Dataset, Layout
from recurra.data.text import read_text
from recurra.errors import RecurraError

MEDIA = {
    "audio": audio.SUFFIXES,
    "image": images.SUFFIXES,
    "video": video.SUFFIXES,
    "events": events.SUFFIXES,
}
FAMILIES = {
    **{suffix: kind for kind, suffixes in MEDIA.items() for suffix in suffixes},
    ".npy": "array",
    ".txt": "text",
}


def family(path: str | os.PathLike[str]) -> str | None:
    return FAMILIES.get(os.path.splitext(path)[1].lower())


def read_files(paths: Sequence[Path], layout: Layout) -> tuple[Layout, list[Any]]:
    """The inputs in `paths`, and `layout` with their kind. Media stay paths, to be read later."""
    first = family(paths[0])
    for path in paths:
        if family(path) is None:
            raise RecurraError(f"{path} is not a sound, image, video, .bin, .npy or .txt file.")
        if family(path) != first:
            raise RecurraError(f"{paths[0]} and {path} are different kinds of input.")
    if first in MEDIA:
        return replace(layout, kind=first), list(paths)
    read = load_arrays if first == "array" else _read_document
    return read_items([read(path) for path in paths], layout, lambda row: str(paths[row]))


def read_folder(folder: Path, layout: Layout) -> Dataset:
    """The files under `folder`, each labelled by the name of the subfolder that it is in."""
    paths = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link to a folder further up would be followed without end.
        above = {each.resolve() for each in Path(parent, "_").parents}
        folders[:] = [
            name for name in folders if _shown(name) and Path(parent, name).resolve() not in above
        ]
        paths += [Path(parent, name) for name in names if _shown(name) and family(name)]
    # Texts beside other files, or beside the class folders, are notes about the data.
    paths = [path for path in paths if family(path) != "text"] or paths
    if all(family(path) == "text" for path in paths):
        paths = [path for path in paths if path.parent != folder] or paths
    if not paths:
        raise RecurraError(f"{folder} holds no sounds, images, videos, .bin, .npy or .txt files.")
    paths.sort()
    relative = [path.relative_to(folder) for path in paths]
    labels = [path.parts[0] if len(path.parts) > 1 else None for path in relative]
    if {"train", "test"} <= set(labels) and all(len(path.parts) > 2 for path in relative):
        raise RecurraError(f"{folder} holds splits, not classes. Give {folder / 'train'}.")
    layout, inputs = read_files(paths, layout)
    ids = [path.as_posix() for path in relative]
    return Dataset(
        str(folder), layout, inputs, labels, ids, lambda row: str(paths[row]), in_folders=True
    )


def _shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _read_document(path: Path) -> str:
    return "" if path.is_file() and not path.stat().st_size else read_text(path)


def load_arrays(path: Path) -> Any:
    """The array in a .npy file, or those of a .npz file by name."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise RecurraError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        raise RecurraError(
            f"{path} is damaged, or holds Python objects, which are never unpickled."
        ) from error
