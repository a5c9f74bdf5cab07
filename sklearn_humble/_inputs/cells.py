"""What one cell holds, whichever library or text it came in."""

import math
import re
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

# The kinds of cells and columns. They are saved, and they read well in messages.
MISSING = "nothing"
NUMBER = "numbers"
DATE = "dates"  # Seconds since 1970.
MOMENT = "times with a zone"  # Seconds since 1970 in UTC.
DURATION = "durations"  # Seconds.
TEXT = "text"

EXACT_INTEGERS = 2**53  # From here on, a float64 may be another integer, rounded.

_WORDS = {"": math.nan, "true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*)?)(Z|[+-]\d\d:?\d\d)?")
_SECOND = timedelta(seconds=1)


def parse(cell: object) -> tuple[str, float]:
    """Return a cell's kind and its value as a number, which is NaN for text."""
    if isinstance(cell, str | bytes):
        kind, value = _parse_text(text_of(cell).strip())
    elif cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None):
        kind, value = MISSING, math.nan
    elif isinstance(cell, np.datetime64 | np.timedelta64):
        kind, seconds = times_in_seconds(np.asarray(cell))
        value = float(seconds)
    elif isinstance(cell, Real | Decimal | np.bool_):
        kind, value = NUMBER, float(cell)
    else:
        kind, value = _parse_time(cell)
    if kind != TEXT and math.isnan(value):
        return MISSING, value
    return kind, value


def times_in_seconds(times: np.ndarray) -> tuple[str, np.ndarray]:
    """Return the kind and the seconds of NumPy's dates or durations, in any unit."""
    if times.dtype.kind == "m":
        return DURATION, times / np.timedelta64(1, "s")
    since = times.astype("datetime64[us]") - np.datetime64(0, "us")
    return DATE, since / np.timedelta64(1, "s")


def spellings(cell: object) -> list[str]:
    """Return the names that a category may go by, its own first; "" if it is missing.

    A reader of CSV files turns "07" into 7 or 7.0 in a batch that has no other text.
    """
    kind, value = parse(cell)
    is_written = isinstance(cell, str | bytes)
    if kind == MISSING:
        if is_written and text_of(cell).strip():  # "Nan" may be a name.
            return [text_of(cell)]
        return [""]
    # A pandas Interval. A missing row in its column turns its ends into floats.
    if hasattr(cell, "closed_left"):
        return [text_of(cell), re.sub(r"\.0\b", "", text_of(cell))]
    if kind == TEXT:
        return [text_of(cell)]
    if isinstance(cell, Integral) and kind == NUMBER:
        return [str(int(cell))]  # Exact, where a float would round a long code.
    # Seven digits are those on which float32 and float64 agree.
    number = str(int(value)) if value.is_integer() else f"{value:.7g}"
    if not is_written:
        return [number]
    if abs(value) >= EXACT_INTEGERS:  # As a float it may equal another code.
        return [text_of(cell)]
    return [text_of(cell), number]


def text_of(cell: object) -> str:
    """Return a cell as a plain string."""
    if isinstance(cell, str):
        return str.__str__(cell)  # A member of an enum would give its class's name.
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _parse_text(text: str) -> tuple[str, float]:
    if text.lower() in _WORDS:
        return NUMBER, _WORDS[text.lower()]
    try:
        if match := _ISO_DATE.fullmatch(text):
            value = float(times_in_seconds(np.asarray(np.datetime64(match[1])))[1])
            if match[2] is None:
                return DATE, value
            offset = datetime.strptime(match[2], "%z").utcoffset() or timedelta()
            return MOMENT, value - offset / _SECOND
        if "_" not in text:  # Python would read the code "1_2" as twelve.
            return NUMBER, float(text)
    except ValueError:
        pass
    return TEXT, math.nan


def _parse_time(cell: object) -> tuple[str, float]:
    if cell != cell:  # pandas' NaT passes for a datetime.
        return MISSING, math.nan
    if hasattr(cell, "to_timestamp"):  # A period counts as its start.
        cell = cell.to_timestamp()
    if isinstance(cell, datetime):
        if cell.tzinfo is None:
            return DATE, (cell - datetime(1970, 1, 1)) / _SECOND
        return MOMENT, (cell - datetime(1970, 1, 1, tzinfo=timezone.utc)) / _SECOND
    if isinstance(cell, date):
        return DATE, (cell - date(1970, 1, 1)) / _SECOND
    if isinstance(cell, time):  # A time of day counts as the duration since midnight.
        cell = datetime.combine(date.min, cell, tzinfo=None) - datetime.min
    if isinstance(cell, timedelta):
        return DURATION, cell / _SECOND
    return TEXT, math.nan
