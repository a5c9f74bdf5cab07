"""Costs that come with the rows: a column of amounts, or what a function makes of X."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .checks import as_floats
from .containers import cells_in, count_rows
from .groups import read_column
from .types import Features, Numbers


def read_amounts(X: Features, name: str, position: int) -> np.ndarray:
    """Return one column as (n_rows,) finite numbers of at least 0."""
    column = read_column(X, name, position)
    cells = cells_in(np.ravel(column) if isinstance(column, np.ndarray) else column)
    try:
        amounts = cells.astype(np.float64)
    except (TypeError, ValueError):
        amounts = np.array([_number(cell) for cell in cells])
    if len(bad := np.flatnonzero(~np.isfinite(amounts) | (amounts < 0))):
        i = int(bad[0])
        label = column.index[[i]].tolist()[0] if hasattr(column, "iloc") else i
        where = f"row {i}" if label == i else f"row {i} (index {label!r})"
        raise ValueError(
            f"The column {name!r} is a cost, so it must hold finite numbers of at least 0, "
            f"got {cells[i]!r} in {where}."
        )
    return amounts


def _number(cell: Numbers) -> float:
    with suppress(TypeError, ValueError):
        return float(cell)
    return np.nan


def call_costs(
    function: Callable[[Features], Numbers], X: Features, name: str, *shape: int
) -> np.ndarray:
    """Return a function's finite costs, of the shape (n_rows, *shape)."""
    values, wanted = function(X), (count_rows(X), *shape)
    if np.shape(values) != wanted:
        raise ValueError(f"{name} must return shape {wanted}, got {np.shape(values)}.")
    try:
        return as_floats(values, name)
    except ValueError as error:
        cells = np.asarray(values, dtype=object).reshape(wanted[0], -1)
        is_sound = np.isfinite(np.vectorize(_number)(cells)).all(axis=1)
        raise ValueError(f"In row {is_sound.argmin()}, {error}") from error
