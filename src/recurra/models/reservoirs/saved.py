"""A reservoir estimator in the saved-model format."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import numpy as np
import torch

from recurra.engine import tree
from recurra.models.estimators import storage
from recurra.stored import between, conform

if TYPE_CHECKING:
    from recurra.models.reservoirs.estimator import ReservoirEstimator

Estimator = TypeVar("Estimator", bound="ReservoirEstimator")

# What a saved estimator may set, beside its settings and weights.
_ARRAYS = {"coef_", "intercept_", "inverse_", "classes_", "feature_names_in_"}
_COUNTS = "_inputs", "_outputs", "_seed", "_fits", "n_features_in_", "warmup_"
_FLAGS = "_single", "_pooled", "_flat"
_FITTED = (
    dict.fromkeys(_ARRAYS, np.ndarray)
    | dict.fromkeys(_COUNTS, Annotated[int, between(0, np.inf)])
    | dict.fromkeys(_FLAGS, bool)
    | {"ridge_": float, "_drawn_with": dict}
)


def write(model: "ReservoirEstimator", folder: Path, *, overwrite: bool) -> None:
    apart = {*model.get_params(deep=False), "reservoir_", "_layer", "_joined", "state_"}
    fitted = {name: value for name, value in vars(model).items() if name not in apart}
    content = {
        "settings": model.get_params(deep=False),
        "fitted": fitted,
        "weights": model.reservoir_.state_dict(),
        "state": None if model.state_ is None else tree.leaves(model.state_),
    }
    storage.write(folder, type(model).__name__, content, overwrite=overwrite)


def read(kind: type[Estimator], folder: Path) -> Estimator:
    with storage.reading(folder, kind.__name__) as content:
        fitted, weights = content["fitted"], content["weights"]
        conform(fitted, (_FITTED, lambda keys: {*_COUNTS, *_FLAGS} <= {*keys}), "fitted")
        model = kind(**fitted["_drawn_with"])
        for name in fitted.keys() & _FITTED.keys():
            setattr(model, name, fitted[name])
        units, inputs = weights["input_weight"].shape
        if model._units() != units or model._inputs > inputs:
            raise ValueError("the sizes in the manifest are not those of the weights")
        model._draw()
        model.reservoir_.load_state_dict(weights)
        _check_fitted(model)
        model.set_params(**content["settings"])
        if content["state"] is not None:
            parts = iter(content["state"])
            rest = model.reservoir_.initial_state(1)
            model.state_ = tree.map_tensors(lambda each: next(parts).view_as(each), rest)
    return model


def _check_fitted(model: "ReservoirEstimator") -> None:
    """That what was loaded agrees with the reservoir."""
    cell = model.reservoir_
    cell(torch.zeros_like(cell.input_weight[:1]), cell.initial_state(1))
    shapes: dict[str, tuple[int, ...]]
    shapes = {"feature_names_in_": (model._inputs,), "classes_": (model._outputs,)}
    if model._outputs:
        width = model._width()
        shapes |= {"coef_": (model._outputs, width), "intercept_": (model._outputs,)}
        shapes |= {"inverse_": (width + 1, width + 1)}
    for name in _ARRAYS & vars(model).keys():
        if getattr(model, name).shape != shapes.get(name):
            raise ValueError(f"{name} cannot have the shape {getattr(model, name).shape}")
    if hasattr(model, "coef_"):
        model._readout()
