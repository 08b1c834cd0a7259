"""A tuned language model in plain PyTorch, to measure Recurra against. It imports none of Recurra.

    python benchmarks/lm_baseline.py TRAIN TEST [--level word --valid FILE] [--minutes 2]

Characters are one running text. Words are a sentence a line, split at spaces, with an end token;
those seen once in training are one unknown token. Prints one JSON object.
"""

import argparse
import copy
import json
import math
import random
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

UNITS, BATCH_SIZE, STEPS = 256, 32, 50
UNKNOWN, START, END, PADDING = 0, 1, 2, -100
SETTINGS = {
    "char": {"embedding_size": 64, "dropout": 0.0, "rate": 1e-2, "min_count": 1},
    "word": {"embedding_size": 128, "dropout": 0.3, "rate": 5e-3, "min_count": 2},
}


class Network(nn.Module):
    def __init__(self, vocabulary_size, embedding_size, dropout):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding_size)
        self.lstm = nn.LSTM(embedding_size, UNITS)
        self.dropout = nn.Dropout(dropout)
        self.readout = nn.Linear(UNITS, vocabulary_size)

    def losses(self, batches):
        """The loss of each token, a batch at a time."""
        state = None
        for inputs, targets, continues in batches:
            state = tuple(part.detach() for part in state) if continues else None
            outputs, state = self.lstm(self.dropout(self.embedding(inputs)), state)
            scored = targets != PADDING
            logits = self.readout(self.dropout(outputs[scored]))
            yield functional.cross_entropy(logits, targets[scored], reduction="none")


def read(path, level):
    text = Path(path).read_text(encoding="utf-8")
    if level == "char":
        return [text]
    return [line.split() for line in text.split("\n") if line.strip()]


def running_batches(sequences, training):
    """Training reads rows side by side. Scoring reads the text as one row, which is exact."""
    (tokens,) = sequences
    rows, steps = (BATCH_SIZE, STEPS) if training else (1, 2000)
    length = (len(tokens) - 1) // rows
    inputs, targets = (tokens[k : k + rows * length].view(rows, length).T for k in (0, 1))
    for first in range(0, length, steps):
        yield inputs[first : first + steps], targets[first : first + steps], first > 0


def sentence_batches(sequences, training):
    ordered = sorted(sequences, key=lambda sentence: len(sentence) + random.random())
    groups = [ordered[first : first + BATCH_SIZE] for first in range(0, len(ordered), BATCH_SIZE)]
    if training:
        random.shuffle(groups)
    for group in groups:
        inputs = pad_sequence([sentence[:-1] for sentence in group])
        targets = pad_sequence([sentence[1:] for sentence in group], padding_value=PADDING)
        yield inputs, targets, False


@torch.no_grad()
def score(network, batches):
    network.eval()
    loss = torch.cat(list(network.losses(batches))).double().mean().item()
    network.train()
    return loss


@torch.inference_mode()
def sample(network, token, length):
    """Draws `length` tokens after `token`, each fed back."""
    network.eval()
    token, state, tokens = torch.tensor([[token]]), None, []
    for _ in range(length):
        outputs, state = network.lstm(network.embedding(token), state)
        token = torch.multinomial(network.readout(outputs[0]).softmax(-1), 1)
        tokens.append(token.item())
    return tokens


def sampling_speed(draw, length=2000):
    """Tokens a second of `draw(length)`, at the best of five turns."""
    return length / min(timeit.repeat(lambda: draw(length), number=1, repeat=5))


def train(network, epoch, validate, rate, seconds):
    """Returns tokens a second. With `validate`, keeps the best of the epochs."""
    began = time.monotonic()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    best_loss, best_weights, tokens, progress = math.inf, None, 0, 0.0
    while progress < 1:
        for losses in network.losses(epoch()):
            optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - progress))
            optimizer.zero_grad()
            losses.mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            tokens += len(losses)
            progress = (time.monotonic() - began) / seconds
            if progress >= 1:
                break
        if validate and (loss := validate()) < best_loss:
            best_loss, best_weights = loss, copy.deepcopy(network.state_dict())
        progress = (time.monotonic() - began) / seconds
    if best_weights:
        network.load_state_dict(best_weights)
    return tokens / (time.monotonic() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--valid")
    parser.add_argument("--level", choices=SETTINGS, default="char")
    parser.add_argument("--minutes", type=float, default=2.0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    random.seed(arguments.seed)
    level, settings = arguments.level, SETTINGS[arguments.level]

    counts = Counter(token for sequence in read(arguments.train, level) for token in sequence)
    kept = [token for token, count in counts.most_common(20_000) if count >= settings["min_count"]]
    numbers = {token: number for number, token in enumerate(kept, END + 1)}
    before, after = ([numbers.get("\n", START)], []) if level == "char" else ([START], [END])
    batches = running_batches if level == "char" else sentence_batches

    def encode(path):
        return [
            torch.tensor([*before, *(numbers.get(token, UNKNOWN) for token in sequence), *after])
            for sequence in read(path, level)
        ]

    network = Network(len(kept) + END + 1, settings["embedding_size"], settings["dropout"])
    training, test = encode(arguments.train), encode(arguments.test)
    valid = arguments.valid and encode(arguments.valid)
    speed = train(
        network,
        lambda: batches(training, True),
        valid and (lambda: score(network, batches(valid, False))),
        settings["rate"],
        60 * arguments.minutes,
    )
    loss = score(network, batches(test, False))
    result = {
        "perplexity": math.exp(loss),
        "tokens": sum(len(sequence) - 1 for sequence in test),
        "unknown_tokens": sum(int((sequence == UNKNOWN).sum()) for sequence in test),
        "tokens_per_second": speed,
    }
    if level == "char":
        result["bits_per_char"] = loss / math.log(2)
        result["samples_per_second"] = sampling_speed(partial(sample, network, before[0]))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
