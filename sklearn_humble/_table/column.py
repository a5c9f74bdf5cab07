"""One column of a table: what it is taken for at fit, and how it is read from then on.

A column's *description* is saved. It is a dict with its `index` and its `kind`, and

- for `CATEGORY`: `levels`, from each spelling of a category to its code, and `n_levels`;
- otherwise: `blanks`, the texts such as "n/a" that stand for a missing value.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._inputs.cells import (
    MISSING,
    MOMENT,
    NUMBER,
    TEXT,
    parse,
    spellings,
    text_of,
    times_in_seconds,
)
from .._inputs.checks import warn
from .._inputs.types import State

CATEGORY = "categories"

_FEWEST_ROWS = 2  # A category of fewer rows is rare.
_SMALL_BATCH = 100  # In a smaller batch of a stream, even a common category may come once.
# A column holds ids or free text if most of its cells, and more than this many, are unique.
_FEWEST_IDS = 20
_COMMON_AMONG_IDS = 0.05  # A value with this share of such a column is still a category.
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
# Text among numbers stands for missing values if it has few spellings or few cells.
_MOST_BLANKS, _MOST_BLANK_SHARE = 10, 0.05


@dataclass(frozen=True)
class Column:
    """A column as it came. `name` is its position where it has none."""

    name: object
    values: np.ndarray
    has_zone: bool = False  # NumPy's dates have none, so these are in UTC.
    is_categorical: bool = False  # By its dtype.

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


def describe(column: Column, is_category: bool) -> State:
    """Decide what a training column holds, and warn where that is a guess."""
    if is_category:
        return _describe_categories(column)
    floats, kinds = column.parsed
    texts = kinds.get(TEXT, [])
    others = [kind for kind in kinds if kind != TEXT]
    if texts and not _are_blanks(column, texts, sum(len(kinds[k]) for k in others)):
        return _describe_categories(column)
    if len(others) > 1:
        examples = " and ".join(f"{k}, such as {kinds[k][0]!r}," for k in others[:2])
        raise ValueError(f"Column {column.name!r} mixes {examples} in its cells.")
    if others == [NUMBER] and _are_numeric_ids(column.name, floats):
        return _describe_categories(column)
    if texts:
        warn(
            f"Column {column.name!r} is read as {others[0]}, and its text, such as "
            f"{texts[0]!r}, as missing values. Clean it to say so, or name it in "
            "categorical_features if it holds categories."
        )
    return {"kind": (others or [MISSING])[0], "blanks": sorted(map(text_of, texts))}


def read(column: Column, description: State) -> np.ndarray:
    """Return the (rows,) values, or codes of categories, with NaN for what is missing."""
    kind = description["kind"]
    if kind == CATEGORY:
        cells, rows = column.distinct
        return np.array([_code(cell, description["levels"]) for cell in cells])[rows]
    if kind == MISSING:  # Nothing was learnt from it, so it may hold anything.
        return np.full(len(column.values), np.nan)
    floats, kinds = column.parsed
    for other in kinds.keys() - {kind}:
        blanks = set(description["blanks"])
        if strays := [cell for cell in kinds[other] if text_of(cell) not in blanks]:
            raise ValueError(
                f"Column {column.name!r} held {kind} at fit, but now holds {other}, such "
                f"as {strays[0]!r}. Give {kind}, and None for a missing value."
            )
    return floats


def with_new_levels(column: Column, description: State, most: int) -> State:
    """Give codes to the new categories of a stream's batch, up to `most` codes in all."""
    levels, n_levels = dict(description["levels"]), description["n_levels"]
    fewest = _FEWEST_ROWS if len(column.values) >= _SMALL_BATCH else 1
    for names, count in _counted(column):
        if n_levels < most and count >= fewest and not levels.keys() & set(names):
            levels |= dict.fromkeys(names, n_levels)
            n_levels += 1
    return description | {"levels": levels, "n_levels": n_levels}


def _code(cell: object, levels: dict[str, int]) -> float:
    if type(cell) is str and cell in levels:
        return float(levels[cell])
    return next((float(levels[name]) for name in spellings(cell) if name in levels), np.nan)


def _counted(column: Column) -> list[tuple[list[str], int]]:
    """Return each category's spellings and rows: commonest first, and ties by name."""
    cells, rows = column.distinct
    counts: Counter[str] = Counter()
    names = {}
    for cell, count in zip(cells, np.bincount(rows).tolist(), strict=True):
        if spelt := spellings(cell):
            counts[spelt[0]] += count
            names[spelt[0]] = spelt
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return [(names[name], counts[name]) for name in ranked]


def _describe_categories(column: Column) -> State:
    counted = _counted(column)
    n_cells, n_unique = sum(n for _, n in counted), sum(n == 1 for _, n in counted)
    fewest: float = _FEWEST_ROWS
    if n_unique > max(_FEWEST_IDS, n_cells / 2):
        fewest = max(fewest, _COMMON_AMONG_IDS * len(column.values))
        warn(
            f"Column {column.name!r} looks like ids or free text: {n_unique:,} of its "
            f"{n_cells:,} values, such as {counted[-1][0][0][:40]!r}, occur once. They are "
            "ignored. Drop the column, or turn it into features first."
        )
    kept = [names for names, count in counted if count >= fewest]
    levels = {names[0]: code for code, names in enumerate(kept)}
    for code, names in enumerate(kept):
        levels.setdefault(names[-1], code)
    return {"kind": CATEGORY, "levels": levels, "n_levels": len(kept)}


def _are_blanks(column: Column, texts: list[Any], n_other_values: int) -> bool:
    """Tell whether these texts are a few marks of missing values among numbers."""
    if n_other_values <= len(texts):
        return False
    cells, rows = column.distinct
    marks = set(texts)
    share = np.array([cell in marks for cell in cells])[rows].mean()
    return len(texts) <= _MOST_BLANKS or share <= _MOST_BLANK_SHARE


def _are_numeric_ids(name: object, floats: np.ndarray) -> bool:
    """Distinct whole numbers may well be amounts, so the name must say "id" too."""
    if not (isinstance(name, str) and _ID_NAME.search(name)):
        return False
    whole = bool((floats == np.round(floats.astype(float))).all())
    return whole and len(np.unique(floats)) == len(floats) > _FEWEST_IDS
