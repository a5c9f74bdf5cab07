"""How names, numbers and times are written."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..._inputs.names import distinct_names
from ..._inputs.types import Label
from ..._rules.limits import Level
from ...metrics._intervals import Share
from .markup import MOST_LINES, Content, Html, aside, fill, joined, small_print, unbroken

_LONGEST_NAME = 48
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}  # in seconds
_MINUS = "\N{MINUS SIGN}"


def names(labels: Sequence[Label]) -> list[Html]:
    """Return classes, groups or columns, as short as they can be and still differ."""
    long_names = distinct_names(labels)
    short_names = list(map(_shortened, long_names))
    uses, shown = Counter(short_names), []
    for label, long_name, name in zip(labels, long_names, short_names, strict=True):
        if label is None:
            shown.append(fill("<i>missing</i>"))
            continue
        if uses[name] > 1:
            name = long_name
        # The element keeps a right-to-left name from reordering the figures beside it.
        shown.append(fill("<bdi>{}</bdi>", name))
    return shown


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{name[:half]}…{name[-half:]}"


def quoted(name: Content) -> Html:
    return fill("“{}”", name)


def listed(entries: Sequence[Content]) -> Html:
    shown = list(entries[:MOST_LINES])
    if len(entries) > MOST_LINES:
        shown.append(f"and {len(entries) - MOST_LINES:,} more")
    return joined(shown, ", ")


def flattened(levels: Level) -> list[tuple[float, Content]]:
    """Return each number in nested dicts, with words such as ` for “north” and “ill”`."""
    entries: list[tuple[float, Content]] = []

    def visit(inner: Level, path: list[Html]) -> None:
        if isinstance(inner, Mapping):
            for name, value in zip(names(list(inner)), inner.values(), strict=True):
                visit(value, [*path, quoted(name)])
        elif path:
            entries.append((inner, fill(" for {}", joined(path, " and "))))
        else:
            entries.append((inner, ""))

    visit(levels, [])
    return entries


def counted(number: int, noun: str = "case") -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def level(share: float) -> str:
    """Write a target as it was given."""
    return f"{100 * share:.4g}%"


def percent(share: float, if_none: str = "no answers") -> Content:
    """Round, but never to none or all."""
    if np.isnan(share):
        return small_print(if_none)
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.0001:
        return "<0.01%"
    if share < 0.001:
        return f"{share:.2%}"
    if share > 0.999:
        return ">99.9%"
    return f"{share:.1%}"


def likely_range(share: Share) -> Html:
    return fill("{} to {}", percent(share.low), percent(share.high))


def with_range(share: Share, if_none: str = "no answers") -> Html:
    if np.isnan(share.value):
        return small_print(if_none)
    return aside(percent(share.value), likely_range(share))


def count_of(share: Share) -> str:
    return f"{share.n_hits:,} of {share.n_rows:,}"


def with_range_and_count(share: Share, if_none: str) -> Html:
    """Write a share with its range, and with its counts unless it is only an estimate."""
    if not share.n_rows:
        return with_range(share, if_none)
    return joined([with_range(share), small_print(count_of(share))], " ")


def in_points(difference: float, sign: str = "+") -> str:
    """Write a difference of shares in percentage points."""
    if difference == 0:
        return "0"
    digits = 1
    if abs(difference) < 0.001:
        digits = 2
    return f"{100 * difference:{sign}.{digits}f}".replace("-", _MINUS)


def amount(cost: float, sign: str = "") -> str:
    """Write a cost with at least two decimals and two significant digits."""
    magnitude = int(np.floor(np.log10(abs(cost) or 1)))
    digits = max(2, 1 - magnitude)
    return f"{cost:{sign},.{digits}f}".replace("-", _MINUS)


def spans(ends: np.ndarray) -> list[list[str]]:
    """Write (n_periods, 2) times, dates in the coarsest unit that tells periods apart."""
    if ends.dtype.kind != "M":
        return [[f"{time:.12g}" for time in span] for span in ends]
    for unit in ("D", "m", "s", "ms"):
        written = ends.astype(f"datetime64[{unit}]").astype(str)
        if len(set(written[:, 0])) == len(set(ends[:, 0])):
            break
    return np.char.replace(written, "T", " ").tolist()


def moment(time: np.datetime64) -> Html:
    if np.isnat(time):
        return small_print("unknown")
    return unbroken(str(np.datetime_as_string(time, "m")).replace("T", " "))


def duration(seconds: float) -> str:
    """Write a length of time in the largest unit of which it has at least two."""
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(round(seconds), "second")
