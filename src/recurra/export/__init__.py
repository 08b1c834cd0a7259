"""Layers and trained models as ONNX files, which run with no PyTorch."""

import os
import pkgutil
from pathlib import Path
from typing import Any

import torch
from torch import nn

from recurra import tasks
from recurra.engine.tree import Tree
from recurra.errors import RecurraError
from recurra.export.calls import draft_layer
from recurra.export.drafts import Draft, frozen, write_checked
from recurra.layers import Layer
from recurra.saving import read_model

__all__ = ["open_saved", "to_onnx"]

# By name, so that exporting a layer imports none of them.
_ESTIMATORS = "EchoStateNetwork", "LiquidStateMachine"
_MODULES = {
    "lm": "language",
    "classify": "many_to_one",
    "regress": "many_to_one",
    "tag": "tag",
    "transcribe": "transcribe",
    "translate": "writing",
    "caption": "writing",
    "forecast": "forecast",
}


def to_onnx(
    model: Any,
    path: str | os.PathLike[str],
    example: Tree = None,
    *,
    context: Tree = None,
    state: bool = True,
    lengths: bool = False,
    resets: bool = False,
) -> list[Path]:
    """Write a layer or a trained model, as in eval mode, for any length and batch size.

    Nothing is written unless ONNX Runtime reproduces PyTorch's results. Returns the files: `path`,
    and for a model that writes texts, its decoder beside it. The other arguments are for layers.

    Args:
        example: An input of any length and batch size, which gives the other sizes and the types.
        context: An example of the context, for as many rows.
        state: Take the first state as inputs. Otherwise each run starts from the initial state.
        lengths: Take an input `lengths`, as the layer's call does.
        resets: Take an input `resets`, likewise.
    """
    path, subject = Path(path), type(model).__name__
    if path.suffix != ".onnx":
        raise RecurraError(f"The name of an ONNX file ends in .onnx, and {str(path)!r} does not.")
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        if isinstance(model, Layer | nn.RNNBase):
            options = {"state": state, "lengths": lengths, "resets": resets}
            drafts = [draft_layer(frozen(model), example, context, **options)]
        else:
            drafts = _draft_model(model)
            if example is not None or context is not None or lengths or resets or not state:
                raise RecurraError(f"A {subject} sets its own inputs. Give only the path.")
        paths = [path, path.with_suffix(".decoder.onnx")][: len(drafts)]
        write_checked(dict(zip(paths, drafts, strict=True)), subject)
    return paths


def open_saved(folder: str | os.PathLike[str], **loading: Any) -> Any:
    """`recurra.load`, for a saved estimator too."""
    name = read_model(Path(folder))[0].get("estimator")
    if name in _ESTIMATORS:
        return pkgutil.resolve_name(f"recurra:{name}").load(folder)
    if name is not None:
        raise _unexportable(name)
    return tasks.load(folder, **loading)


def _draft_model(model: Any) -> list[Draft]:
    if any(kind.__name__ in _ESTIMATORS for kind in type(model).__mro__):
        return [pkgutil.resolve_name(f"{__name__}.reservoirs:draft")(model)]
    if isinstance(model, nn.Module) or getattr(model, "task", None) not in _MODULES:
        raise _unexportable(type(model).__name__)
    draft = pkgutil.resolve_name(f"{__name__}.networks.{_MODULES[model.task]}:draft")
    drafts = draft(model, frozen(model.network))
    return [each._replace(metadata={"task": model.task} | each.metadata) for each in drafts]


def _unexportable(name: str) -> RecurraError:
    return RecurraError(
        f"Cannot export {name}: it is not a layer, a reservoir or the model of a task. In Python, "
        "put a cell in Recurrent, and layers with the modules around them in a Stack."
    )
