"""One self-contained page about what a trained model's recurrent layers do."""

import os
from pathlib import Path
from typing import Any

from recurra.errors import RecurraError, file_errors
from recurra.extras import require
from recurra.tasks.inspection.findings import examine
from recurra.tasks.inspection.report import report
from recurra.tasks.inspection.samples import sample_layers
from recurra.tasks.model import AnyModel

__all__ = ["inspect"]


def inspect(model: AnyModel, data: Any, out: str | os.PathLike[str]) -> Path:
    """Run `model` on a sample of `data`, and write every analysis that applies to the page `out`.

    The data needs no targets. An earlier page is replaced.
    """
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise RecurraError(f"The report is a web page, so its name must end in .html, not {path}.")
    if not os.path.isdir(path.parent):
        raise RecurraError(f"Cannot write {path}: there is no folder {path.parent}.")
    require("matplotlib", "A report")
    layers = [examine(sample) for sample in sample_layers(model, data)]
    source = Path(data).name if isinstance(data, str | os.PathLike) else "the given data"
    page = report(model, source or str(data), layers)
    with file_errors("write", path):
        path.write_text(page, encoding="utf-8", errors="replace")
    return path
