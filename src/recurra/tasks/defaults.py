"""Every default of training. Later tables override earlier ones."""

from typing import Any

COMMON: dict[str, Any] = {
    "cell": "lstm",
    "layers": 1,
    "batch_size": 32,
    "clip": 1.0,
    "holdout": 0.0,
    "seed": 0,
    "device": "cpu",
}

LANGUAGE: dict[str, Any] = {"level": "char", "bptt": 50}

LANGUAGE_BY_LEVEL: dict[str, dict[str, Any]] = {
    "char": {
        "sequences": "running",
        "vocabulary_size": 10_000,
        "units": 384,
        "embedding_size": 64,
        "dropout": 0.1,
        "learning_rate": 7e-3,
        "weight_decay": 0.12,
    },
    "word": {
        "sequences": "lines",
        "vocabulary_size": 20_000,
        "units": 256,
        "embedding_size": 128,
        "dropout": 0.3,
        "learning_rate": 5e-3,
        "weight_decay": 0.1,
    },
    "subword": {
        "sequences": "running",
        "vocabulary_size": 2_000,
        "units": 256,
        "embedding_size": 128,
        "dropout": 0.2,
        "learning_rate": 5e-3,
        "weight_decay": 0.1,
    },
}

# The learning rate rises over the first share of a run, holds, and falls over the last.
WARM_UP = 0.02
COOL_DOWN = 0.8
ADAM_BETAS = 0.9, 0.99

# With neither minutes nor epochs: this many epochs, or more if small data needs them.
EPOCHS = 10
LEAST_UPDATES = 300

# A text of fewer characters is all trained on, and keeps its rare words.
SMALL_TEXT = 20_000
# In a larger one, rarer words become the unknown token, which teaches the model its frequency.
MIN_COUNT = 2
# Without --valid, this share is set aside in blocks, up to the limit in characters.
VALIDATION_SHARE = 0.05
VALIDATION_LIMIT = 32_000
VALIDATION_BLOCKS = 16
