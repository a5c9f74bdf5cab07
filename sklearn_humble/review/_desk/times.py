"""Users' times as stored ones, which are microseconds since 1970 in UTC, and back."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ..._inputs.cells import DATE, DURATION, MOMENT, parse
from ..._inputs.checks import warn
from .._store.schema import Period

_LONGEST_SECONDS = 1e11  # In microseconds, twice this still fits the database's integers.


def as_times(moments: Sequence[int | None]) -> np.ndarray:
    """Return stored times as NumPy's, which are in UTC. None becomes NaT."""
    return np.array(moments, "datetime64[us]")


def as_moment(value: Any, name: str) -> int | None:
    """Return a user's time as it is stored. Without a zone, it is in UTC."""
    if value is None:
        return None
    kind, seconds = parse(value)
    if kind not in (DATE, MOMENT):
        raise ValueError(
            f"{name} must be a date or a time, such as '2025-03-01' or a datetime, got "
            f"{value!r}."
        )
    # datetime.now() has no zone, and is in local time.
    if type(value) is datetime and kind == DATE and datetime.now().astimezone().utcoffset():
        warn(
            f"{name}={value!r} has no time zone, so it is taken for UTC, and not for this "
            "machine's local time. Say which you mean, as in datetime.now(timezone.utc)."
        )
    return round(seconds * 1e6)


def as_zoned_moment(value: Any, name: str) -> int:
    """Return a user's time for a step that cannot be undone, so it must have a zone."""
    kind, seconds = parse(value)
    if kind != MOMENT:
        raise ValueError(
            f"{name} must be a time with a zone, such as '2025-03-01T00:00Z' or "
            f"datetime.now(timezone.utc), got {value!r}. Nothing was erased."
        )
    return round(seconds * 1e6)


def as_period(start: Any, stop: Any) -> Period:
    """Return the period between a user's two times."""
    period = Period(as_moment(start, "start"), as_moment(stop, "stop"))
    if period.start is not None and period.stop is not None and period.start > period.stop:
        raise ValueError(f"start must not be after stop, got {start!r} and {stop!r}.")
    return period


def as_duration(value: timedelta, name: str) -> int:
    """Return a user's span of time in microseconds."""
    kind, seconds = parse(value)
    if kind != DURATION or not 0 < seconds < _LONGEST_SECONDS:
        raise ValueError(
            f"{name} must be a positive timedelta, such as timedelta(minutes=30), got "
            f"{value!r}."
        )
    return round(seconds * 1e6)
