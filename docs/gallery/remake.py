"""Redraws the figures that docs/gallery.md shows: all of them, or those named as arguments."""

import re
import sys
from pathlib import Path

from recurra.experiments import demonstrate

FOLDER = Path(__file__).parent
SHOWN = re.findall(r"\(gallery/([\w-]+)\.png\)", FOLDER.with_suffix(".md").read_text("utf-8"))

for name in sys.argv[1:] or SHOWN:
    print(demonstrate(name, plot=FOLDER / f"{name}.png"), end="\n\n")
