"""Video files as a few small square frames."""

import os
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from recurra.data.containers import open_stream
from recurra.data.spacing import evenly_spaced
from recurra.errors import RecurraError

SUFFIXES = frozenset(
    {".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
)

LONGEST_CLIP = 250_000
"""Frames: over two hours at 30 a second."""


def read_video(
    path: str | os.PathLike[str], size: int, channels: int, most_frames: int
) -> NDArray[np.uint8]:
    """(frames, channels, size, size), upright and stretched; a long clip is sampled evenly.

    `channels` is 1 for grey or 3 for RGB. Only the frames that are kept are held in memory.
    """
    wanted = set(evenly_spaced(_count_frames(path), most_frames).tolist())
    frames = []
    with open_stream(path, "video") as stream:
        for position, frame in enumerate(stream.container.decode(stream)):
            if position in wanted:
                pixels = frame.to_ndarray(
                    width=size,
                    height=size,
                    format="rgb24" if channels == 3 else "gray",
                    interpolation="AREA",
                )
                frames.append(np.rot90(pixels.reshape(size, size, -1), round(frame.rotation / 90)))
    if not frames:
        raise RecurraError(f"{path} is damaged: none of its frames can be decoded.")
    return np.stack(frames).transpose(0, 3, 1, 2).copy()


def _count_frames(path: str | os.PathLike[str]) -> int:
    """Many headers lack the number, so this counts packets, without decoding them."""
    with open_stream(path, "video") as stream:
        shown = (
            each for each in stream.container.demux(stream) if each.size and not each.is_discard
        )
        count = sum(1 for _ in islice(shown, LONGEST_CLIP + 1))
    if count > LONGEST_CLIP:
        raise RecurraError(f"{path} has more than {LONGEST_CLIP:,} frames. Cut it up.")
    if count == 0:
        raise RecurraError(f"{path} is empty: there are no frames in it.")
    return count
