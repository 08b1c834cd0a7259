"""One sentence from another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.data.examples import pad
from recurra.data.labelled import Dataset
from recurra.data.pairs import read_sentences
from recurra.data.tokens import END, SentenceTokenizer
from recurra.models.attention import Memory
from recurra.models.encoder_decoder import EncoderDecoder
from recurra.models.stacking import CellFactory
from recurra.tasks.options.translate import TranslateOptions
from recurra.tasks.options.writing import MIN_COUNT
from recurra.tasks.writing import Writer
from recurra.training.devices import send


class Translator(Writer[TranslateOptions]):
    """Reads and writes subwords, with a vocabulary for each language."""

    task = "translate"
    naive_method = "the source, unchanged"
    network: EncoderDecoder
    source_tokenizer: SentenceTokenizer

    _read = staticmethod(read_sentences)

    @classmethod
    def _learn_inputs(cls, data: Dataset, options: TranslateOptions) -> dict[str, Any]:
        tokenizer = SentenceTokenizer.learn(data.inputs, options.vocabulary_size, MIN_COUNT)
        return {"source_tokenizer": tokenizer.describe()}

    def _build(self, cell: CellFactory, **sizes: Any) -> EncoderDecoder:
        self.source_tokenizer = SentenceTokenizer(self.description["source_tokenizer"])
        source_size, target_size = len(self.source_tokenizer.labels), len(self.tokenizer.labels)
        return EncoderDecoder(cell, source_size, target_size, **sizes)

    def _inputs(self, data: Dataset) -> list[np.ndarray]:
        return self.source_tokenizer.encode_all(data.inputs, after=[END])

    def _memory(self, inputs: list[np.ndarray]) -> Memory:
        tokens, lengths = pad(inputs)
        return self.network.encode(send(tokens, self.device), lengths)

    def _naive(self, data: Dataset) -> Sequence[str]:
        return data.inputs

    def _write(self, data: Dataset, beam: int) -> list[str]:
        # Given nothing, the network would make a sentence up.
        texts = zip(data.inputs, super()._write(data, beam), strict=True)
        return [text if source else "" for source, text in texts]
