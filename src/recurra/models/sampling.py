"""Choosing the next token from logits."""

import numpy as np


class Sampler:
    """Divides by the temperature, keeps the top k, then the top p, and draws.

    The top p are the fewest likeliest tokens whose probabilities reach p (Holtzman et al., 2020).
    Temperature 0 always takes the likeliest. NumPy does this several times faster than torch at
    these sizes, and has a generator that disturbs nobody else's.
    """

    def __init__(
        self,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p
        self.random = np.random.default_rng(seed)

    def __call__(self, logits: np.ndarray) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        # At these sizes `max` and `cumsum` spend most of their time in wrappers.
        weights = (logits - logits[logits.argmax()]).astype(np.float64)
        if self.temperature != 1:
            weights /= self.temperature
        np.exp(weights, out=weights)
        if self.top_k is None and self.top_p is None:
            return self._draw(np.add.accumulate(weights))
        order = np.argsort(-weights)[: self.top_k]
        totals = weights[order].cumsum()
        if self.top_p is not None:
            totals = totals[: totals.searchsorted(self.top_p * totals[-1]) + 1]
        return int(order[self._draw(totals)])

    def _draw(self, totals: np.ndarray) -> int:
        return int(totals.searchsorted(self.random.random() * totals[-1], side="right"))
