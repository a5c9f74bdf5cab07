"""The settings that say how a queue steers. The store owns them, as Python literals."""

import ast
import json
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..._inputs.cells import text_of

# What is stored for a function, which each worker must bring itself.
FUNCTION = "<a function>"
SWITCHES = "second_opinion", "paused"  # They are True or False, whatever the model.


class Options(NamedTuple):
    """The settings, in the forms that users give."""

    max_risk: Any = None
    max_miss: Any = None
    by: Any = None
    audit: Any = 0.05
    delta: float | None = 0.1
    second_opinion: bool = True
    paused: bool = False

    @classmethod
    def from_text(cls, text: str) -> "Options":
        """Read the settings of a row of `status().changes`. A function becomes `...`."""
        call: Any = ast.parse(f"Options({text.replace(FUNCTION, '...')})", mode="eval").body
        return cls(**{k.arg: ast.literal_eval(k.value) for k in call.keywords})


class StoredOptions(NamedTuple):
    """The settings as text, which is the same in every process and runs no code."""

    texts: Mapping[str, str]  # by name, for each field of `Options`

    @staticmethod
    @lru_cache(maxsize=16)  # Most calls find the settings as the last one did.
    def from_json(text: str) -> "StoredOptions":
        return StoredOptions(_DEFAULTS | json.loads(text))

    def to_json(self) -> str:
        return json.dumps(self.texts)

    def to_text(self) -> str:
        """Return them as they would be written in a call."""
        return ", ".join(
            f"{name}={text}"
            for name, text in self.texts.items()
            if text != _DEFAULTS[name] or name in ("audit", "delta")
        )

    def with_values(self, values: Mapping[str, Any]) -> "StoredOptions":
        """Return the settings with some of them replaced."""
        for name in SWITCHES:
            if not isinstance(values.get(name, True), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, got {values[name]!r}.")
        changed = {name: written(value) for name, value in values.items()}
        return StoredOptions({**self.texts, **changed})

    def value(self, name: str, given: Mapping[str, Any] | None = None) -> Any:
        """Return one setting. `given` has the worker's own, for what is no literal."""
        text = self.texts[name]
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError):
            own = (given or {}).get(name)
            if own is not None and callable(own) == (text == FUNCTION):
                return own
            raise ValueError(
                f"The queue runs with {name}={text}, which a database cannot hold. Pass "
                f"{name} to ReviewQueue again."
            ) from None

    def values(self, given: Mapping[str, Any]) -> Options:
        """Return all settings, as `value` does."""
        return Options(*(self.value(name, given) for name in Options._fields))


def written(value: Any) -> str:
    """Return a setting as it is stored."""
    if callable(value):
        return FUNCTION
    return repr(_literal(value))


def _literal(value: Any) -> Any:
    """Return a value in Python's plain types. Others, such as dates, become text."""
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_literal, value))
    if isinstance(value, np.generic):
        return _literal(value.item())
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if np.iterable(value) and not isinstance(value, str | bytes):
        return list(map(_literal, value))
    return text_of(value)


_DEFAULTS = {name: written(value) for name, value in Options()._asdict().items()}
