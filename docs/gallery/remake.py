"""Redraws the figures that docs/gallery.md shows: all of them, or those named as arguments."""

import re
import sys
from pathlib import Path

from PIL import Image

from recurra.experiments import demonstrate

FOLDER = Path(__file__).parent
SHOWN = re.findall(r"\(gallery/([\w-]+)\.png\)", FOLDER.with_suffix(".md").read_text("utf-8"))

for name in sys.argv[1:] or SHOWN:
    path = FOLDER / f"{name}.png"
    print(demonstrate(name, plot=path), end="\n\n")
    # A palette takes a third of the space.
    small = Image.open(path).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT)
    small.save(path, optimize=True)
