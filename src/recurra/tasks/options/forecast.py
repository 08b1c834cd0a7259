"""The options and defaults of `forecast`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from recurra.errors import RecurraError
from recurra.tasks.options import COUNT, NAME, Values, one_of, option, up_to
from recurra.tasks.options.tables import COLUMNS, TableOptions

DEFAULTS: dict[str, Any] = {
    "units": 64,
    "layers": 1,
    "dropout": 0.0,
    "learning_rate": 5e-3,
    "weight_decay": 0.1,
    "batch_size": 16,
    "context": 64,
    "coverage": 0.8,
}

# The linear path reads this many lags, or two horizons or seasons, but no more than the limit or
# this share of a usual series.
LAGS, MOST_LAGS, LAG_SHARE = 96, 400, 0.25
# A series' mean and scale are taken over this many times the lags.
MEMORY = 8
# Without --valid, this end of the data is set aside.
VALIDATION_SHARE = 0.15
# A run has this many epochs, or fewer where they would pass this many updates.
EPOCHS, UPDATES = 100, 1200

_FILE = Values(str, "FILE", "a table")
_HORIZON, _LAGS = up_to(2000, placeholder="H"), up_to(2000)
_COVERAGE = Values(float, "P", "above 0 and below 1", lambda value: 0 < value < 1)


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(TableOptions):
    own_defaults = DEFAULTS

    target: str | None = option(COLUMNS, "what to forecast")
    horizon: int = option(_HORIZON, "how many steps to forecast")
    id: str | None = option(COLUMNS, "what tells the series apart, if there are several")
    time: str | None = option(NAME, "the column of dates or steps; none takes the rows in order")
    future: str | None = option(_FILE, "covariates that are known ahead, with their coming values")
    known: str | None = option(COLUMNS, "covariates in the data that are known ahead")
    ignore: str | None = option(COLUMNS, "columns that are not covariates")
    every: str | None = option(NAME, "the step, such as day, month or 15min, for irregular times")
    repeats: str | None = option(one_of("mean", "sum"), "how to combine the rows of one step")
    season: int = option(COUNT, "steps in a seasonal cycle; 1 for none")
    lags: int = option(_LAGS, "steps that the linear path reads")
    context: int = option(_LAGS, "steps that the recurrent layers read")
    coverage: float = option(_COVERAGE, "the share of values that the intervals should hold")

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        """In Python, `future` may be any table."""
        options = super().resolve({**given, "future": None})
        if options.horizon is None:
            raise RecurraError("Give --horizon: how many steps to forecast.")
        return replace(options, future=given.get("future"))
