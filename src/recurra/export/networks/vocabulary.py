"""A tokeniser as metadata."""

from typing import Any

from recurra.data.tokens import END, FIRST_ORDINARY, START, UNKNOWN, SubwordTokenizer, Tokenizer

SPECIAL_TOKENS = {"unknown": UNKNOWN, "start": START, "end": END, "first_ordinary": FIRST_ORDINARY}


def describe_tokens(tokenizer: Tokenizer, prefix: str = "") -> dict[str, Any]:
    described = {f"{prefix}vocabulary": tokenizer.labels, "special_tokens": SPECIAL_TOKENS}
    if isinstance(tokenizer, SubwordTokenizer):
        described[f"{prefix}tokenizer"] = tokenizer.describe()
    return described
