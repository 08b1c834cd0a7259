"""Continues a prompt with an exported character model, a token at a time.

    recurra train lm book.txt --out model && recurra export model model.onnx
    python onnx_generate.py model.onnx "Once upon" --temperature 0.8

It needs only `pip install onnxruntime`.
"""

import argparse
import json
import unicodedata
from collections.abc import Iterator
from itertools import islice

import numpy as np
import onnxruntime


def generate(path: str, prompt: str, temperature: float) -> Iterator[str]:
    session = onnxruntime.InferenceSession(path)
    entries = session.get_modelmeta().custom_metadata_map
    facts = {name: json.loads(text) for name, text in entries.items()}
    if facts.get("level") != "char":
        raise SystemExit(f"{path} is not a character model.")
    vocabulary, special = facts["vocabulary"], facts["special_tokens"]
    numbers = {character: number for number, character in enumerate(vocabulary)}
    barred = [special["unknown"], special["start"]] + [special["end"]] * (not facts["by_line"])

    state = {name: np.array(rows, np.float32) for name, rows in facts["initial_state"].items()}
    outputs = ["logits", *(f"next_{name}" for name in state)]
    characters = unicodedata.normalize("NFC", prompt)
    tokens = [facts["opening"], *(numbers.get(each, special["unknown"]) for each in characters)]
    random = np.random.default_rng()
    while True:
        inputs = {"tokens": np.array(tokens, np.int64)[:, None], **state}
        logits, *following = session.run(outputs, inputs)
        state = dict(zip(state, following, strict=True))
        scores = logits[-1, 0] + temperature * random.gumbel(size=len(vocabulary))
        scores[barred] = -np.inf
        tokens = [scores.argmax()]
        if tokens[0] == special["end"]:
            return
        yield vocabulary[tokens[0]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("prompt", nargs="?", default="")
    parser.add_argument("--length", type=int, default=500)
    parser.add_argument("--temperature", type=float, default=1.0)
    given = parser.parse_args()
    print(given.prompt, end="")
    for token in islice(generate(given.model, given.prompt, given.temperature), given.length):
        print(token, end="", flush=True)
    print()
