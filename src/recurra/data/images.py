"""Picture files as small squares of bytes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.errors import RecurraError
from recurra.extras import require

SUFFIXES = frozenset(
    {".avif", ".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow goes by content, and would hand PostScript under any name to an outside program.
FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"


def image_shape(path: str | os.PathLike[str]) -> tuple[int, int, int]:
    """(channels, height, width) as stored, from the header; 1 channel for grey and else 3."""
    with _open(path) as image:
        is_grey = image.mode[0] in "1FIL" and image.mode != "LAB"
        return 1 if is_grey else 3, image.height, image.width


def read_image(path: str | os.PathLike[str], size: int, channels: int) -> NDArray[np.uint8]:
    """The whole picture, upright and on white, stretched to (channels, size, size).

    `channels` is 1 for grey or 3 for RGB.
    """
    with _open(path) as image:
        from PIL import Image, ImageOps

        # A JPEG decodes many times faster at a fraction of its size.
        image.draft(None, (2 * size, 2 * size))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "FI":
            image = Image.fromarray(_as_bytes(np.asarray(image), path))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB" if channels == 3 else "L")
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    return pixels.reshape(size, size, channels).transpose(2, 0, 1).copy()


def _as_bytes(pixels: np.ndarray, path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """Pillow would clip deep pixels at 255 instead of scaling them."""
    white = 1 if pixels.dtype.kind == "f" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise RecurraError(
            f"{path} has {pixels.dtype.name} pixels from {pixels.min():g} to {pixels.max():g}. "
            f"Scale them to lie between 0 and {white}."
        )
    return np.rint(pixels * np.float32(255 / white)).astype(np.uint8)


@contextmanager
def _open(path: str | os.PathLike[str]) -> Iterator[Any]:
    pillow = require("PIL.Image", f"Reading {path}")
    try:
        with pillow.open(path, formats=FORMATS) as image:
            yield image
    except RecurraError:
        raise
    except pillow.UnidentifiedImageError as error:
        raise RecurraError(
            f"{path} is damaged, or is not a picture in one of {', '.join(FORMATS)}."
        ) from error
    except pillow.DecompressionBombError as error:
        raise RecurraError(
            f"{path} has more than {2 * pillow.MAX_IMAGE_PIXELS:,} pixels. Shrink it."
        ) from error
    # Pillow's decoders raise errors of many classes.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise RecurraError(f"Cannot read {path}: {error.strerror}.") from error
        raise RecurraError(f"{path} is damaged: {error}.") from error
