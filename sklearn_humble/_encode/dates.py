"""Columns of dates and times, read as seconds since 1970, and their cycles."""

from dataclasses import dataclass

import numpy as np

from .._inputs.cells import DATE, MOMENT
from .._inputs.plain import saved
from .column import Column, Reader
from .numbers import NumberReader

DAY = 86_400.0
YEAR = 365.2425 * DAY
# A date has three cycles: the time of day, the day of the week and the time of year. These
# arrays have an entry for each, in seconds.
PERIODS = np.array([DAY, 7 * DAY, YEAR])
# Each is rounded down to a whole step, so that a Saturday is one value.
STEPS = np.array([1, DAY, DAY])
# 1970 began on a Thursday. The week begins on Monday, so that the weekend is at its end.
SHIFTS = np.array([0, 3 * DAY, 0])

_UNIX_RANGE = 6.3e8, 2.5e9  # The years 1990 to 2050, in seconds since 1970.
_UNIX_UNITS = 1.0, 1e3, 1e6, 1e9  # Seconds, milliseconds, microseconds and nanoseconds.


@saved
@dataclass(frozen=True)
class DateReader(NumberReader):
    """Reads dates as seconds since 1970, in UTC if they have a zone."""

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        if column.numeric_kind not in (DATE, MOMENT):
            return None
        return cls(column.numeric_kind).admit(column)


@saved
@dataclass(frozen=True)
class UnixTimeReader(DateReader):
    """Reads numbers as dates. Only the column that the rows follow in time is read so."""

    unit: float = 1.0  # How many of the column's units make a second.

    def read(self, column: Column) -> np.ndarray:
        return super().read(column).astype(np.float64) / self.unit


def unix_unit(times: np.ndarray) -> float | None:
    """Return the unit in which these finite times are all Unix times, if there is one."""
    low, high = _UNIX_RANGE
    for unit in _UNIX_UNITS:
        if low * unit < times.min() and times.max() < high * unit:
            return unit
    return None


def cycles(seconds: np.ndarray) -> np.ndarray:
    """Turn (rows, dates) into (rows, 3 * dates), with each date's cycles side by side."""
    # floor(((seconds + shift) mod period) / step), in operations that ONNX has too.
    shifted = seconds[..., None] + SHIFTS
    into_period = shifted - np.floor(shifted / PERIODS) * PERIODS
    return np.floor(into_period / STEPS).reshape(len(seconds), -1)
