"""The options and defaults of `transcribe`."""

from dataclasses import dataclass
from typing import Any

from recurra.tasks.options import NAME, SWITCH, Values, option, up_to
from recurra.tasks.options.tables import TableOptions

DEFAULTS: dict[str, Any] = {
    "layers": 2,
    "bidirectional": True,
    "dropout": 0.1,
    "optimizer": "muon",
    "learning_rate": 1e-2,
    "weight_decay": 0.1,
    "batch_size": 16,
}

# The first row that has at least as many minutes as the training data applies.
UNITS_BY_MINUTES = (30, 64), (180, 128), (float("inf"), 256)
EPOCHS = 20
# CTC emits only blanks at first, however few the recordings are.
LEAST_UPDATES = 600
# The first of these that leaves every text enough steps.
STRIDES = 3, 2
# The files' median rate is kept within these. Speech has little above 8 kHz.
RATE_LIMITS = 1000, 16_000

# Without --valid, this share is set aside, unless it would be too few recordings to go by.
VALIDATION_SHARE = 0.1
VALIDATION_LIMITS = 10, 500

# In training, each recording is made longer or shorter by up to this share.
STRETCH = 0.15

_RATE = Values(int, "HZ", "a whole number from 1000 to 96000", lambda rate: 1000 <= rate <= 96_000)
_STRIDE = up_to(16)


@dataclass(frozen=True, kw_only=True)
class TranscribeOptions(TableOptions):
    own_defaults = DEFAULTS

    audio: str | None = option(NAME, "the column of paths to sound files")
    text: str | None = option(NAME, "the column of what is said")
    bidirectional: bool = option(SWITCH, "read each recording in both directions")
    sample_rate: int = option(_RATE, "the rate that files are resampled to, and that arrays have")
    stride: int = option(_STRIDE, "frames of 10 ms in a step, which writes at most one character")
