"""Labels, and parameters that are given by label, as values that skops can save.

It mangles keys such as False and None, and knows neither dates nor pandas. So each of
those becomes a dict of one entry, which names its type.
"""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

# By type: its module, what makes it, and the arguments for that.
_RECIPES: dict[str, tuple[str, str, Callable[[Any], list]]] = {
    "datetime": ("datetime", "datetime.fromisoformat", lambda v: [v.isoformat()]),
    "date": ("datetime", "date.fromisoformat", lambda v: [v.isoformat()]),
    "time": ("datetime", "time.fromisoformat", lambda v: [v.isoformat()]),
    "timedelta": ("datetime", "timedelta", lambda v: [v.days, v.seconds, v.microseconds]),
    "Decimal": ("decimal", "Decimal", lambda v: [str(v)]),
    "Timestamp": ("pandas", "Timestamp", lambda v: [v.isoformat()]),
    "Timedelta": ("pandas", "Timedelta", lambda v: [v.value]),
    "Period": ("pandas", "Period", lambda v: [str(v), v.freqstr]),
    "Interval": ("pandas", "Interval", lambda v: [v.left, v.right, v.closed]),
    "Series": ("pandas", "Series", lambda v: [v.tolist(), v.index.tolist()]),
    "DataFrame": (
        "pandas",
        "DataFrame",
        lambda v: [v.to_numpy().tolist(), v.index.tolist(), v.columns.tolist()],
    ),
}


def to_plain(value: Any) -> Any:
    """Return a value for saving."""
    if isinstance(value, dict):
        return {"pairs": [[to_plain(k), to_plain(v)] for k, v in value.items()]}
    if type(value) in (list, tuple):
        return type(value)(map(to_plain, value))
    name, module = type(value).__name__, type(value).__module__.partition(".")[0]
    if name in _RECIPES and _RECIPES[name][0] == module:
        return {name: to_plain(_RECIPES[name][2](value))}
    return value


def from_plain(value: Any) -> Any:
    """Undo `to_plain`."""
    if type(value) in (list, tuple):
        return type(value)(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    ((name, arguments),) = value.items()
    if name == "pairs":
        return dict(from_plain(arguments))
    module, maker, _ = _RECIPES[name]
    return attrgetter(maker)(import_module(module))(*from_plain(arguments))
