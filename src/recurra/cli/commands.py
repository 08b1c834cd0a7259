"""One function a command. Each calls the Python interface, prints, and returns the exit status."""

import json
from typing import Any

from recurra import tasks
from recurra.errors import RecurraError
from recurra.tasks.options import flag

INTERRUPTED = 130


def train(**arguments: Any) -> int:
    ending = tasks.train(**arguments).outcome.ending
    return {"finished": 0, "diverged": 1, "interrupted": INTERRUPTED}[ending]


def evaluate(data: str, last: float | None = None, as_json: bool = False, **loading: Any) -> int:
    scores = tasks.load(**loading).evaluate(data, last=last)
    if as_json:
        print(json.dumps(scores))
    else:
        width = max(map(len, scores))
        for name, value in scores.items():
            print(f"{name:{width}}  {value:{',.5g' if isinstance(value, float) else ','}}")
    return 0


def predict(data: str, as_json: bool = False, **loading: Any) -> int:
    for answer in tasks.load(**loading).predict(data):
        if as_json:
            print(json.dumps(answer))
        else:
            print(
                *(_quote(each) for each in answer.values() if not isinstance(each, dict)), sep="\t"
            )
    return 0


def generate(
    folder: str,
    prompt: str = "",
    count: int | None = None,
    trust_code: bool = False,
    device: str = "cpu",
    **sampling: Any,
) -> int:
    if count is not None and sampling:
        raise RecurraError(f"--next samples nothing, so {flag(min(sampling))} does not apply.")
    model = tasks.load(folder, trust_code=trust_code, device=device)
    if count is None:
        print(model.generate(prompt, **sampling))
    else:
        for token, probability in model.next_tokens(prompt, count).items():
            print(f"{probability:.4f}  {_quote(token)}")
    return 0


def _quote(value: Any) -> str:
    """In quotes where spaces or line ends would otherwise be lost on the reader."""
    text = str(value)
    plain = text.isprintable() and text == text.strip()
    return text if plain else json.dumps(text, ensure_ascii=False)
