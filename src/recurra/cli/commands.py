"""One function a command. Each calls the Python interface, prints, and returns the exit status."""

import gc
import json
import os
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any

from recurra import tasks
from recurra.cli import printing
from recurra.errors import EchoedError, RecurraError
from recurra.tasks.options import flag

INTERRUPTED = 130


def train(**arguments: Any) -> int:
    if os.environ.get("RANK", "0") != "0":
        warnings.simplefilter("ignore")  # the job's first process gives the same ones
    _import_torch()
    try:
        ending = tasks.train(**arguments).outcome.ending
    except EchoedError:
        return 1
    return {"finished": 0, "diverged": 1, "interrupted": INTERRUPTED}[ending]


def evaluate(data: str, as_json: bool = False, **options: Any) -> int:
    scores = _method(_load(options), "evaluate", options)(data, **options)
    print(*[json.dumps(scores)] if as_json else printing.scores(scores), sep="\n")
    return 0


def predict(data: str, as_json: bool = False, csv: str | None = None, **options: Any) -> int:
    sources = [each for each in (data, options.get("future")) if each and os.path.exists(each)]
    if csv and os.path.exists(csv) and any(os.path.samefile(csv, each) for each in sources):
        raise RecurraError(f"--csv would overwrite the input, {csv}. Give it another name.")
    answers = _method(_load(options), "predict", options)(data, **options)
    if csv is not None:
        from recurra.data.spreadsheet import write_csv

        write_csv(answers, csv)
        print(f"Saved in {csv}.", file=sys.stderr)
    if as_json or csv is None:
        for line in map(json.dumps, answers) if as_json else printing.answers(answers):
            print(line)
    return 0


def generate(count: int | None = None, **options: Any) -> int:
    sampling = options.keys() - {"folder", "trust_code", "device", "prompt"}
    if count is not None and sampling:
        raise RecurraError(f"--next samples nothing, so {flag(min(sampling))} does not apply.")
    model = _load(options)
    method = _method(model, "generate", options)
    if count is None:
        sample = method(**options)
        print(sample if isinstance(sample, str) else json.dumps(sample))
    else:
        for token, probability in model.next_tokens(options.get("prompt", ""), count).items():
            print(f"{probability:.4f}  {printing.quoted(token)}")
    return 0


def inspect(data: str, out: str, **loading: Any) -> int:
    _import_torch()
    from recurra.tasks import inspection

    print(f"Saved in {inspection.inspect(_load(loading), data, out)}.", file=sys.stderr)
    return 0


def export(out: str, **loading: Any) -> int:
    _import_torch()
    from recurra.export import open_saved, to_onnx

    paths = to_onnx(open_saved(**loading), out)
    print(f"Saved in {' and '.join(map(str, paths))}.", file=sys.stderr)
    return 0


def _import_torch() -> None:
    """Its objects last as long as the process. Searching them for garbage, during the import and
    again at exit, would take half a second."""
    if "torch" not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module("torch")
            gc.freeze()
        finally:
            gc.enable()


def _load(options: dict[str, Any]) -> Any:
    """Takes its own options out of `options`."""
    _import_torch()
    names = "folder", "trust_code", "device"
    return tasks.load(**{name: options.pop(name) for name in names if name in options})


def _method(model: Any, name: str, options: dict[str, Any]) -> Callable[..., Any]:
    if not hasattr(model, name):
        raise RecurraError(f"A {model.task} model cannot {name}. Use recurra predict.")
    method = getattr(model, name)
    if foreign := options.keys() - signature(method).parameters.keys():
        raise RecurraError(f"{flag(min(foreign))} does not apply to this {model.task} model.")
    return method
