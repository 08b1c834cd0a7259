"""A text for each picture."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from recurra.data.labelled import Dataset
from recurra.data.pairs import read_pictures
from recurra.models.attention import Memory
from recurra.models.front_ends import shifted
from recurra.models.images import ImageEncoder
from recurra.models.one_to_many import OneToMany
from recurra.models.stacking import CellFactory
from recurra.tasks.inputs.media import Image
from recurra.tasks.options.caption import SHIFT, CaptionOptions
from recurra.tasks.writing import Writer
from recurra.training.devices import send


class Captioner(Writer[CaptionOptions]):
    """Learns to see and to write together, with no pretrained part."""

    task = "caption"
    naive_method = "the commonest training caption"
    network: OneToMany
    pictures: Image

    _read = staticmethod(read_pictures)

    @classmethod
    def _learn_inputs(cls, data: Dataset, options: CaptionOptions) -> dict[str, Any]:
        counts = Counter(text for each in data.require_targets() for text in each)
        return {"pictures": Image.learn(data).describe(), "commonest": counts.most_common(1)[0][0]}

    def _build(self, cell: CellFactory, **sizes: Any) -> OneToMany:
        self.pictures = Image(**self.description["pictures"])
        encoder = ImageEncoder(self.pictures.channels, self.pictures.size, sizes["width"])
        return OneToMany(cell, encoder, len(self.tokenizer.labels), **sizes)

    def _inputs(self, data: Dataset) -> list[np.ndarray]:
        return self.pictures.encode(data)

    def _memory(self, inputs: list[np.ndarray]) -> Memory:
        pictures = send(torch.from_numpy(np.stack(inputs, 1)), self.device)
        most = round(SHIFT * self.pictures.size) if self.network.training else 0
        return self.network.encode(shifted(pictures, most)[0])

    def _naive(self, data: Dataset) -> Sequence[str]:
        return [self.description["commonest"]] * len(data)
