"""The regular grid of steps on which a series' times lie."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from recurra.errors import RecurraError

SECOND = 10**6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
WEEK, YEAR = 7 * DAY, round(365.2425 * DAY)
MONDAY = 4 * DAY  # the first after 1970-01-01
ALL_WEEK = tuple(range(7))

MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
DURATIONS = {"second": SECOND, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK}
# A weekday or time of day is no part of the grid if it was absent this many times running.
ABSENCES = 3
# Sine and cosine pairs for each cycle.
HARMONICS = {DAY: 3, WEEK: 3, YEAR: 2}


@dataclass(frozen=True)
class Clock:
    """Turns times into whole steps, and back. Dates are microseconds since 1970."""

    unit: Literal["number", "duration", "month"]
    step: float = 1
    origin: float = 0
    """The time of step 0. For months it is a month's number, and `day` is the day in it."""
    day: int = 1
    nearest: bool = True
    """Whether a time goes to the nearest step, or to the period that holds it."""
    weekdays: tuple[int, ...] = ALL_WEEK
    slots: tuple[int, ...] = ()
    """The steps of a day that exist, where some steps of the week do not."""
    cycles: tuple[int, ...] = ()
    """The lengths of the calendar's cycles that a model may use."""
    dated: bool = True
    """False for times of day alone, whose days count from the file's first row."""
    days: tuple[int, ...] = ()
    """For two or three steps a month, their days in it. 31 is any month's last."""

    def is_consistent(self) -> bool:
        """Whether a clock that was loaded can count."""
        least = 1e-300 if self.unit == "number" else 1
        in_week = not self.slots or (self.unit == "duration" and self.step <= DAY and self.weekdays)
        return (
            least <= self.step < np.inf
            and abs(self.origin) < np.inf
            and bool(in_week)
            and all(1 <= day <= 31 for day in (self.day, *self.days))
            and all(day in ALL_WEEK for day in self.weekdays)
            and all(0 <= slot < DAY / self.step for slot in self.slots)
        )

    def steps(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's step, and whether it falls on a weekday and time of day that exist."""
        if self.days:
            place = abs(_days_of_month(times)[:, None] - np.array(self.days)).argmin(1)
            steps = (_months(times) - int(self.origin)) * len(self.days) + place
        elif self.unit == "month":
            steps = (_months(times) - int(self.origin)) // int(self.step)
        else:
            slack = self.step / 2 if self.unit == "number" else self.step // 2
            steps = ((times - self.origin + self.nearest * slack) // self.step).astype(np.int64)
        if not self.slots:
            return steps, np.ones(len(steps), bool)
        week, place = np.divmod(steps, WEEK // int(self.step))
        existing = self._existing()
        return week * len(existing) + existing.searchsorted(place), np.isin(place, existing)

    def times(self, steps: np.ndarray) -> np.ndarray:
        if self.unit == "month":
            days = np.array(self.days or [self.day])
            steps, place = np.divmod(steps, len(days))
            months = (self.origin + steps * self.step).astype("datetime64[M]")
            first, after = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]")
            return as_microseconds(np.minimum(first + days[place] - 1, after - 1))
        if self.slots:
            existing = self._existing()
            week, place = np.divmod(steps, len(existing))
            steps = week * (WEEK // int(self.step)) + existing[place]
        return self.origin + steps * self.step

    def write(self, times: np.ndarray) -> list[str] | list[float]:
        """Numbers as numbers, and dates in ISO 8601 with no more detail than the grid has."""
        if self.unit == "number":
            return [int(x) if float(x).is_integer() else float(f"{x:.12g}") for x in times]
        sizes = np.append(times, DAY if self.unit == "month" else int(self.step))
        detail = "D" if not (sizes % DAY).any() else "us" if (sizes % SECOND).any() else "s"
        written = times.astype("datetime64[us]").astype(f"datetime64[{detail}]").astype(str)
        return [text if self.dated else text.partition("T")[2] for text in written.tolist()]

    def spanning(self, steps: int) -> "Clock":
        """This clock, with the cycles that it resolves and that so many steps cover twice."""
        if self.unit == "number":
            return self
        span = np.ptp(self.times(np.array([0, steps])))
        step = self.step * (YEAR / 12 / max(len(self.days), 1) if self.unit == "month" else 1)
        cycles = HARMONICS if self.dated else [DAY]
        return replace(self, cycles=tuple(x for x in cycles if 3 * step < x <= span / 2))

    @property
    def season(self) -> int | None:
        """The steps in the shortest cycle of the calendar, if there is one."""
        if self.unit == "number":
            return None
        if self.unit == "month":
            return 12 * len(self.days) or max(1, 12 // int(self.step))
        if self.step < DAY:
            return len(self.slots) or round(DAY / self.step)
        return {DAY: len(self.weekdays), WEEK: 52}.get(int(self.step))

    def calendar(self, steps: np.ndarray) -> np.ndarray:
        """Waves that give each step's place in the day, week and year: (steps, features)."""
        times = self.times(steps)
        angles = [
            2 * np.pi * harmonic * (times % cycle / cycle)
            for cycle in self.cycles
            for harmonic in range(1, HARMONICS[cycle] + 1)
        ]
        waves = [np.sqrt(2) * wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return np.array(waves).reshape(len(waves), len(steps)).T

    @property
    def calendar_groups(self) -> list[int]:
        """How many of the calendar's features belong to each cycle."""
        return [2 * HARMONICS[cycle] for cycle in self.cycles]

    def _existing(self) -> np.ndarray:
        return np.add.outer(np.array(self.weekdays) * (DAY // int(self.step)), self.slots).ravel()


def as_microseconds(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[us]").astype(np.int64)


def find_clock(times: np.ndarray, series: np.ndarray, every: str | None) -> Clock:
    """The grid of `times`, which are integers if they are dates, and sorted within `series`."""
    gaps = np.diff(times)[np.diff(series) == 0]
    gaps = gaps[gaps > 0]
    if times.dtype.kind == "f":
        if every is not None:
            raise RecurraError("--every needs a column of dates. Name it with --time.")
        return Clock("number", _number_step(gaps), float(times[0]))
    return _find_dates(times, gaps) if every is None else _periods(every)


def _number_step(gaps: np.ndarray) -> float:
    if not len(gaps):
        return 1.0
    if not (gaps % 1).any():
        return float(_usual_gap(gaps.astype(np.int64)))
    # Printed decimals are rounded, and only their mean gives the step.
    usual = np.quantile(gaps, 0.25, method="lower")
    return float(gaps[abs(gaps / usual - 1) < 0.5].mean())


def _usual_gap(gaps: np.ndarray) -> int:
    """The commonest gap, or for times that jitter, the median in round figures."""
    values, counts = np.unique(gaps, return_counts=True)
    commonest, divisor = int(values[counts.argmax()]), int(np.gcd.reduce(values))
    if divisor == values[0] and counts[0] >= counts.max() / 10 and commonest <= 7 * divisor:
        return divisor
    if counts.max() >= len(gaps) / 2:
        return commonest
    median = float(np.median(gaps))
    rounded = [round(median / unit) * unit for unit in (DAY, HOUR, MINUTE, SECOND, 1000)]
    return next((gap for gap in rounded if abs(gap / median - 1) < 0.03), round(median))


def _find_dates(times: np.ndarray, gaps: np.ndarray) -> Clock:
    if not len(gaps):
        return Clock("duration", DAY, int(times[0]))
    if 8 * DAY <= gaps.min() < 25 * DAY and len(np.unique(times)) > 6:
        fixed = np.unique(_days_of_month(times))
        if len(fixed) <= 3:
            return Clock("month", 1, int(_months(times)[0]), days=tuple(fixed.tolist()))
    if gaps.min() >= 25 * DAY:
        days = _days_of_month(times)
        if np.ptp(days) == 0 or (gaps % gaps.min()).any():
            step = _usual_gap(np.rint(gaps / (YEAR / 12)).astype(np.int64))
            return Clock("month", step, int(_months(times)[0]), day=int(np.median(days)))
    step = _usual_gap(gaps)
    phases, counts = np.unique((times - MONDAY) % step, return_counts=True)
    clock = Clock("duration", step, MONDAY + int(phases[counts.argmax()]))
    return clock if DAY % step else _without_closed_times(clock, times)


def _without_closed_times(clock: Clock, times: np.ndarray) -> Clock:
    """Business days and opening hours: what never occurs is not a gap."""
    per_day, span = DAY // int(clock.step), np.ptp(times)
    days, slots = np.divmod(np.unique(clock.steps(times)[0]), per_day)
    if span < (ABSENCES - 1) * DAY:
        return clock
    weekdays = np.unique(days % 7) if span >= (ABSENCES - 1) * WEEK else np.arange(7)
    slots = np.unique(slots)
    if len(weekdays) == 7 and len(slots) == per_day:
        return clock
    closed = replace(clock, weekdays=tuple(weekdays.tolist()), slots=tuple(slots.tolist()))
    # Sparse data also leaves some times unused, but then it does not fill the others.
    return closed if len(days) >= 0.8 * np.ptp(closed.steps(times)[0]) else clock


def _periods(every: str) -> Clock:
    if every in MONTHS_IN:
        return Clock("month", MONTHS_IN[every], nearest=False)
    try:
        step = DURATIONS.get(every) or pd.Timedelta(every) // pd.Timedelta(microseconds=1)
    except ValueError:
        step = 0
    if not step > 0:
        names = ", ".join([*DURATIONS, *MONTHS_IN])
        raise RecurraError(f"--every must be {names} or a duration such as 15min, not {every!r}.")
    return Clock("duration", step, MONDAY, nearest=False)


def _days_of_month(times: np.ndarray) -> np.ndarray:
    dates = pd.DatetimeIndex(times.astype("datetime64[us]"))
    return np.where(dates.is_month_end, 31, dates.day)


def _months(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
