"""Columns of categories, read as codes: 0 for the commonest, and NaN for a rare one."""

from collections import Counter

import numpy as np

from .._inputs.cells import spellings
from .._inputs.checks import warn
from .column import FEWEST_IDS, Column, Description

CATEGORY = "categories"
KINDS = (CATEGORY,)
_FEWEST_ROWS = 2  # A category of fewer rows is rare.
_SMALL_BATCH = 100  # In a smaller batch of a stream, even a common category may come once.
_COMMON_AMONG_IDS = 0.05  # A value with this share of such a column is still a category.


def recognise(column: Column) -> Description:
    """Describe the column. Any column can be read as categories."""
    counted = _counted(column)
    n_cells, n_unique = sum(n for _, n in counted), sum(n == 1 for _, n in counted)
    fewest: float = _FEWEST_ROWS
    if n_unique > max(FEWEST_IDS, n_cells / 2):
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


def read(column: Column, description: Description) -> np.ndarray:
    """Return the (rows,) codes."""
    cells, rows = column.distinct
    return np.array([_code(cell, description["levels"]) for cell in cells])[rows]


def with_new_levels(column: Column, description: Description, most: int) -> Description:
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
