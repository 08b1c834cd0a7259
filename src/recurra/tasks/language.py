"""Language modelling: predict the next character, word or subword of a text."""

import math
from collections import Counter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.batches import STRETCH, RunningText, Sentences
from recurra.data.text import TextSource, lines_of, read_text, standardize
from recurra.data.token_store import StoredTokens
from recurra.data.tokenized import Reading, read_scored, read_training
from recurra.data.tokens import END, START, TOKENIZERS, UNKNOWN, Tokenizer
from recurra.errors import RecurraError
from recurra.models.language import LanguageNetwork
from recurra.models.stacking import CellFactory
from recurra.tasks.model import Model, scored_end
from recurra.tasks.next_token import Corpus, NextTokenObjective, checked_sampler, total_loss
from recurra.tasks.options import COUNT, TEXT
from recurra.tasks.options.language import SHAMPOO_STRETCH, LanguageOptions
from recurra.tasks.options.language_sizing import sized

# Scoring does not depend on how the model was trained. Rows of running text overlap by the lead.
SCORING_ROWS, SCORING_STEPS, SCORING_LEAD = 32, 64, 128


class LanguageModel(Model[LanguageOptions]):
    """Predicts each next token of a text."""

    task = "lm"
    network: LanguageNetwork
    token_counts: list[int] | None
    """In the training text, for the baseline. Older saved models have none."""

    def __init__(self, tokenizer: Tokenizer, options: LanguageOptions, cell: CellFactory) -> None:
        self.tokenizer, self.options = tokenizer, options
        self.network = LanguageNetwork(
            cell,
            len(tokenizer.labels),
            embedding_size=options.embedding_size,
            units=options.units,
            layers=options.layers,
            dropout=options.dropout,
        )
        self.by_line = options.sequences == "lines"
        # Running text has one start but many line ends, so the model knows those far better.
        line_end = int(tokenizer.encode("\n")[0])
        self.opening = START if self.by_line or line_end == UNKNOWN else line_end

    @classmethod
    def prepare(
        cls, data: TextSource, valid: TextSource | None, options: LanguageOptions, cell: CellFactory
    ) -> tuple[Self, NextTokenObjective]:
        by_line = options.sequences == "lines"
        reading = Reading(options.level, by_line, options.vocabulary_size, options.holdout)
        text = read_training(data, valid, reading)
        if options.level == "char":
            options = sized(options, len(text.tokens), len(text.counts))
        model = cls(text.tokenizer, options, cell)
        model.token_counts = text.counts
        model._start_from_frequencies()
        return model, NextTokenObjective(
            model.network,
            model._corpus(text.tokens, options.batch_size, options.bptt),
            model._scoring_corpus(text.validation) if len(text.validation) else None,
        )

    @classmethod
    def restore(cls, description: Any, options: LanguageOptions, cell: CellFactory) -> Self:
        model = cls(TOKENIZERS[options.level](description["vocabulary"]), options, cell)
        model.token_counts = description.get("token_counts")
        return model

    def describe(self) -> dict[str, Any]:
        return {"vocabulary": self.tokenizer.describe(), "token_counts": self.token_counts}

    @property
    def vocabulary(self) -> list[str]:
        """Each token as text, in the order of `step`'s probabilities."""
        return self.tokenizer.labels

    def evaluate(self, data: TextSource, *, last: float | None = None) -> dict[str, Any]:
        """Score a file or a list of lines, or that `last` fraction of it.

        `perplexity` is by token and counts an unknown one as the single token that the model
        predicts, which is the convention. `bits_per_char` and `open_perplexity` also pay for
        spelling it out, so that a smaller vocabulary cannot flatter them.
        """
        tokens, counts, characters, spelling_bits = read_scored(
            data, scored_end(last), self.tokenizer, by_line=self.by_line
        )
        corpus = self._scoring_corpus(tokens)

        def rates(nats: float) -> dict[str, Any]:
            bits = nats / math.log(2)
            return {
                "bits_per_char": (bits + spelling_bits) / characters,
                "perplexity": _perplexity(bits / corpus.target_count),
                "open_perplexity": _perplexity((bits + spelling_bits) / corpus.target_count),
            }

        scores = rates(total_loss(self.network, corpus)) | {
            "characters": characters,
            "tokens": corpus.target_count,
            "unknown_tokens": counts[UNKNOWN],
        }
        if self.token_counts is not None:
            nats = -float(np.array(counts) @ self._unigram_log_probabilities())
            scores["baseline"] = {"method": "unigram"} | rates(nats)
        return scores

    def predict(self, data: TextSource) -> list[dict[str, Any]]:
        """Take each line that is not blank as a prompt, and give its likeliest next tokens."""
        answers = []
        for prompt in lines_of(read_text(data)):
            likeliest = self.next_tokens(prompt, 5)
            answers.append(
                {"prompt": prompt, "label": next(iter(likeliest)), "probabilities": likeliest}
            )
        return answers

    def next_tokens(self, prompt: str = "", count: int = 10) -> dict[str, float]:
        """The likeliest tokens after `prompt` and their probabilities, in falling order."""
        count = COUNT.convert("next", count)
        # Subwords that are each part of a character look alike, and are listed as one.
        totals: Counter[str] = Counter()
        for label, probability in zip(self.vocabulary, self.step(prompt)[0].tolist(), strict=True):
            totals[label] += probability
        return dict(totals.most_common(count))

    def step(self, text: str = "", state: Any = None) -> tuple[Tensor, Any]:
        """Read `text`, and return the next token's probabilities and the state to go on from.

        The probabilities follow `vocabulary`. With no state, `text` is the start of a sequence.
        """
        logits, state = self._read(text, state)
        return logits[0].softmax(-1), state

    @torch.no_grad()
    def generate(
        self,
        prompt: str = "",
        *,
        length: int = 500,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """The prompt and up to `length` sampled tokens. A sentence model stops at its end token."""
        length = COUNT.convert("length", length)
        sample = checked_sampler(temperature, top_k, top_p, seed)
        barred = np.zeros(len(self.vocabulary), np.float32)
        barred[[UNKNOWN, START] if self.by_line else [UNKNOWN, START, END]] = -np.inf
        advance = self.network.stream()
        first, state = self._read(prompt, None)
        logits = first[0].numpy(force=True)
        tokens: list[int] = []
        while len(tokens) < length:
            token = sample(logits + barred)
            if token == END:
                break
            tokens.append(token)
            logits, state = advance(token, state)
        return self.tokenizer.extend(prompt, tokens)

    @torch.no_grad()
    def _read(self, text: str, state: Any) -> tuple[Tensor, Any]:
        text = standardize(TEXT.convert("prompt", text))
        if self.by_line and "\n" in text:
            # Training never showed this model a line end: each line began afresh.
            text, state = text.rpartition("\n")[2], None
        tokens = self.tokenizer.encode(text).tolist()
        if state is None:
            tokens.insert(0, self.opening)
        if not tokens:
            raise RecurraError(f"A step from a state needs a token, and {text!r} holds none.")
        inputs = torch.tensor(tokens, device=self.device)[:, None]
        features, state = self.network.features(inputs, state)
        return self.network.readout(features[-1]), state

    def _corpus(self, tokens: StoredTokens, rows: int, steps: int, lead: int = 0) -> Corpus:
        if self.by_line:
            return Sentences(tokens, rows, steps)
        stretch = SHAMPOO_STRETCH if self.options.optimizer == "shampoo" and not lead else STRETCH
        return RunningText(tokens, self.opening, rows, steps, lead, stretch)

    def _scoring_corpus(self, tokens: StoredTokens) -> Corpus:
        return self._corpus(tokens, SCORING_ROWS, SCORING_STEPS, SCORING_LEAD)

    def _unigram_log_probabilities(self) -> np.ndarray:
        counts = np.array(self.token_counts) + 0.5
        return np.log(counts / counts.sum())

    @torch.no_grad()
    def _start_from_frequencies(self) -> None:
        """Begin as the unigram model, so that no updates are spent on learning it."""
        logits = torch.from_numpy(self._unigram_log_probabilities())
        self.network.readout.bias.copy_(logits - logits.mean())
        # Training may never meet an unknown token, and then one should not jolt the state.
        self.network.embedding.weight[UNKNOWN] = 0


def _perplexity(bits: float) -> float:
    # Capped where a float would overflow, which one huge unknown word is enough for.
    return 2 ** min(bits, 1023)
