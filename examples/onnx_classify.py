"""Labels each line of standard input with an exported text classifier.

    recurra train classify reviews.csv --out model && recurra export model model.onnx
    echo "A wonderful film" | python onnx_classify.py model.onnx

It needs only `pip install onnxruntime`.
"""

import json
import re
import sys
import unicodedata
from itertools import pairwise

import numpy as np
import onnxruntime


class TextClassifier:
    def __init__(self, path: str) -> None:
        self.session = onnxruntime.InferenceSession(path)
        entries = self.session.get_modelmeta().custom_metadata_map
        self.facts = {name: json.loads(text) for name, text in entries.items()}
        if (self.facts.get("task"), self.facts.get("input")) != ("classify", "text"):
            raise SystemExit(f"{path} is not a text classifier.")
        self.numbers = {piece: number for number, piece in enumerate(self.facts["vocabulary"], 1)}

    def __call__(self, text: str) -> dict[str, object]:
        pieces = self._encode(text)
        inputs = {"pieces": pieces[:, None], "lengths": np.array([len(pieces)], np.int64)}
        (batch,) = self.session.run(["probabilities"], inputs)
        probabilities = dict(zip(self.facts["labels"], batch[0].tolist(), strict=True))
        return {"label": self.facts["labels"][batch[0].argmax()], "probabilities": probabilities}

    def _encode(self, text: str) -> np.ndarray:
        """For each word, the numbers of its parts and of its pair with the word before."""
        text = unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'")
        parts, steps = self.facts["word_parts"], []
        for last, word in pairwise(["", *re.findall(self.facts["word_pattern"], text)]):
            pieces = [mark + word[start:stop] for mark, start, stop in parts]
            steps.append([self.numbers.get(piece, 0) for piece in [*pieces, f"+{last} {word}"]])
        return np.array(steps or [[0] * (len(parts) + 1)], np.int64)


if __name__ == "__main__":
    classify = TextClassifier(sys.argv[1])
    for line in sys.stdin:
        print(json.dumps(classify(line)), flush=True)
