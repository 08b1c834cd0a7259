"""What each kind of saved model's `description` may hold, as shapes for `stored.conform`.

A missing key, or a size that the weights contradict, shows in building the network. These are for
what would otherwise fail only when the model is used.
"""

import math
import pkgutil
from base64 import b64decode
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any

from recurra.stored import between, conform

_COUNT = Annotated[int, between(0, math.inf)]
_POSITIVE = Annotated[float, between(1e-300, 1e300)]


def _named(path: str) -> Any:
    """So that a task imports only its own modules."""
    return pkgutil.resolve_name(f"recurra.{path}")


def _is_numbered(vocabulary: dict[str, int]) -> bool:
    return sorted(vocabulary.values()) == list(range(len(vocabulary)))


_SUBWORDS = {"model": {"vocab": _is_numbered}} | dict.fromkeys(
    ("padding", "truncation", "post_processor"), NoneType
)
_VOCABULARIES = {
    "char": list[Annotated[str, lambda character: len(character) == 1]],
    "word": list[str],
    "subword": _SUBWORDS,
}


def _language(model: Any) -> Any:
    return {
        "vocabulary": _VOCABULARIES.get(model.options.level, Any),
        "token_counts": (
            list[_COUNT] | None,
            lambda counts: counts is None or len(counts) == len(model.vocabulary),
        ),
    }


def _notes(model: Any) -> Any:
    shares = list[Annotated[float, between(0, 1)]]
    return {"key_frequencies": (shares, lambda keys: len(keys) == len(model.vocabulary))}


def _many_to_one(model: Any) -> Any:
    moments = {"mean": float, "deviation": _POSITIVE}, lambda keys: {"mean", "deviation"} <= {*keys}
    return {
        "layout": type(model.layout),
        "encoder": (type(model.encoder), lambda _: model.encoder.is_consistent()),
        "targets": moments if model.numeric else dict[str, _COUNT],
    }


def _tag(model: Any) -> Any:
    tag = Annotated[int, between(0, len(model.lexicon.tags) - 1)]
    return type(model.lexicon), {"usual_tags": dict[str, tag]}


def _writing(model: Any) -> Any:
    needed = {"columns", "stretch", *(["commonest"] if model.task == "caption" else [])}
    return (
        {
            "columns": (list[str], lambda names: len(names) <= 2),
            # A text of the longest kind, in bytes, for an input of one step.
            "stretch": Annotated[float, between(0, 4 * _named("data.pairs:LONGEST_TEXT"))],
            "pictures": _named("tasks.inputs.media:Image") if model.task == "caption" else Any,
            "commonest": str,
            "tokenizer": _SUBWORDS,
            "source_tokenizer": _SUBWORDS,
        },
        lambda description: needed <= description.keys(),
    )


def _forecast(model: Any) -> Any:
    columns, scaling = model.format.columns, model.scaling

    def fits_columns(_: Any) -> bool:
        lengths = {len(each) for each in (scaling.units, scaling.noise, scaling.floored)}
        return lengths == {len(columns.targets)} and all(
            each.name in (columns.numbers if each.categories is None else columns.categories)
            for each in scaling.covariates
        )

    marks = Annotated[str, lambda text: b64decode(text) is not None]
    return {
        "columns": type(columns),
        "clock": (type(model.format.clock), lambda _: model.format.clock.is_consistent()),
        "scaling": (type(scaling), fits_columns),
        "seen": dict[str, list[tuple[int, marks]]],
    }


SHAPES: dict[str, Callable[[Any], Any]] = {
    "LanguageModel": _language,
    "NoteModel": _notes,
    "Classifier": _many_to_one,
    "Regressor": _many_to_one,
    "Tagger": _tag,
    "Translator": _writing,
    "Captioner": _writing,
    "Transcriber": lambda model: {"alphabet": str, "commonest_text": str},
    "Forecaster": _forecast,
}


# Training fills these in from the data, and only using the model reads them.
_SETTLED = "season", "sample_rate"


def check_loaded(model: Any, description: Any) -> None:
    """Raise ValueError if `model`, restored from `description`, would fail in use."""
    conform(description, SHAPES.get(type(model).__name__, lambda _: Any)(model), "description")
    conform(vars(model.options), dict.fromkeys(_SETTLED, int), "options")
