"""The defaults of a character model that follow the time allowed and the length of the text.

They depend on neither the machine nor the number of processes, so a run can be resumed anywhere.
"""

import math

from recurra.tasks.options.language import LanguageOptions

# The best width for one minute on two cores, and the characters that it reads in that time.
UNITS, READ = 320, 5_600_000
LEAST_UNITS, MOST_UNITS, MOST_UNTIMED_UNITS = 128, 1024, 384
USUAL_EPOCHS = 10
# At `UNITS`. A wider layer takes less.
SHAMPOO_RATE = 0.032
# The weight decay times the peak rate times the updates of an epoch.
DECAY_AN_EPOCH, MOST_DECAY = 1.1, 0.3
# Dropout starts after this many epochs, and grows by so much each time that they double.
EPOCHS_WITHOUT_DROPOUT, DROPOUT_STEP, MOST_DROPOUT = 6, 0.07, 0.3

ADAMW_DEFAULTS = {"learning_rate": 7e-3, "weight_decay": 0.12, "dropout": 0.1, "embedding_size": 64}


def sized(options: LanguageOptions, characters: int, alphabet: int) -> LanguageOptions:
    """`options`, complete for a training text of so many characters, and kinds of them."""
    options = options.fill({"units": _units(options, characters)})
    if options.optimizer != "shampoo":
        return options.fill(ADAMW_DEFAULTS)
    if options.minutes is None:
        epochs = float(options.epochs or USUAL_EPOCHS)
    else:
        weights = options.units * (4 * options.units * options.layers + alphabet)
        epochs = READ * options.minutes * (4 * UNITS**2 / weights) / characters
    rate = SHAMPOO_RATE * min(math.sqrt(UNITS / options.units), 1.4)
    # A short run decays as much in all as one of an epoch and a half.
    updates = min(epochs / 1.5, 1) * characters / (options.batch_size * options.bptt)
    doublings = math.log2(max(epochs / EPOCHS_WITHOUT_DROPOUT, 1))
    return options.fill(
        {
            "embedding_size": 32 * min(math.ceil(math.sqrt(alphabet) / 16), 4),
            "learning_rate": round(rate, 4),
            "weight_decay": round(min(DECAY_AN_EPOCH / (rate * max(updates, 1)), MOST_DECAY), 4),
            "dropout": round(min(DROPOUT_STEP * doublings, MOST_DROPOUT), 2),
        }
    )


def _units(options: LanguageOptions, characters: int) -> int:
    """More time is shared evenly between more weights and more characters."""
    if options.minutes is None:
        read = characters * (options.epochs or USUAL_EPOCHS)
        units = min(UNITS * math.sqrt(read / READ), MOST_UNTIMED_UNITS)
    else:
        units = min(UNITS * options.minutes**0.25, MOST_UNITS)
    # An LSTM then has about one weight for each character.
    units = min(units, math.sqrt(characters) / 2)
    return max(LEAST_UNITS, 32 * round(units / 32))
