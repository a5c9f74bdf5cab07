"""One column as it came, and the description by which it is read from then on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from .._inputs.cells import (
    MISSING,
    MOMENT,
    NUMBER,
    TEXT,
    parse,
    times_in_seconds,
)

# A column holds ids or free text if most of its cells, and more than this many, are unique.
FEWEST_IDS = 20
# Text among numbers stands for missing values if it has few spellings or few cells.
_MOST_BLANKS, _MOST_BLANK_SHARE = 10, 0.05


class Description(TypedDict, total=False):
    """What is saved of a column: its `index` and `kind`, and what that kind needs."""

    index: int
    kind: str
    blanks: list[str]  # Texts such as "n/a" that stand for a missing number or date.
    levels: dict[str, int]  # From each spelling of a category to its code.
    n_levels: int


@dataclass(frozen=True)
class Column:
    """A column as it came. `name` is its position where it has none."""

    name: object
    values: np.ndarray
    has_zone: bool = False  # NumPy's dates have none, so these are in UTC.
    is_categorical: bool = False  # By its dtype, or by the user's word.

    def take(self, rows: np.ndarray) -> "Column":
        """Return the column of these rows alone."""
        return replace(self, values=self.values[rows])

    @cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The distinct cells, and each row's place among them."""
        values, places = self.values, {}  # type: ignore[var-annotated]
        cells = list(values) if values.dtype.kind in "mM" else values.tolist()
        try:
            rows = [places.setdefault(cell, len(places)) for cell in cells]
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} holds an {error}. Each cell of the X argument must "
                "be a string, a date, a duration or a number."
            ) from error
        return list(places), np.array(rows, dtype=np.intp)

    @cached_property
    def parsed(self) -> tuple[np.ndarray, dict[str, list[Any]]]:
        """The rows as floats, with NaN for text, and for each kind the cells of it."""
        values = self.values
        if values.dtype.kind in "biufmM":
            kind, floats = NUMBER, values
            if values.dtype.kind in "mM":
                kind, floats = times_in_seconds(values)
            present = values[floats == floats][:1]
            kinds = {MOMENT if self.has_zone else kind: list(present)}
            return floats, kinds if len(present) else {}
        cells, rows = self.distinct
        numbers, kinds = [], {}
        for cell in cells:
            kind, number = parse(cell)
            numbers.append(number)
            if kind != MISSING:
                kinds.setdefault(kind, []).append(cell)
        return np.array(numbers)[rows], kinds

    @cached_property
    def measure(self) -> str | None:
        """The one kind of number or time that it holds; None for text and categories."""
        if self.is_categorical:
            return None
        kinds = dict(self.parsed[1])
        texts = kinds.pop(TEXT, [])
        if texts and not self._are_blanks(texts, sum(map(len, kinds.values()))):
            return None
        if len(kinds) > 1:
            two = [f"{k}, such as {cells[0]!r}," for k, cells in kinds.items()][:2]
            raise ValueError(
                f"Column {self.name!r} mixes {' and '.join(two)} in its cells."
            )
        return next(iter(kinds), MISSING)

    def _are_blanks(self, texts: list[Any], n_other_values: int) -> bool:
        """Tell whether these texts are a few marks of missing values among numbers."""
        if n_other_values <= len(texts):
            return False
        (cells, rows), marks = self.distinct, set(texts)
        share = np.array([cell in marks for cell in cells])[rows].mean()
        return len(texts) <= _MOST_BLANKS or share <= _MOST_BLANK_SHARE
