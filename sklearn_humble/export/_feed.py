"""Rows as users hold them, turned into the doubles and strings that a graph takes."""

from typing import Any

import numpy as np

from .._inputs.cells import text_of
from .._inputs.containers import as_array, as_frame, cells_in, exact_values
from .._inputs.names import is_null
from .._inputs.types import Features
from .._table.column import Column

EXACT_INTEGERS = 2**53  # From here on, a double cannot tell one code from the next.
_FAR = 100


def names_of(X: Features) -> list[str] | None:
    """Return a frame's column names as text."""
    frame = as_frame(X)
    return None if frame is None else list(map(str, frame.columns))


def columns_of(X: Features) -> list[np.ndarray]:
    """Return the columns. A list of documents is one column."""
    if (frame := as_frame(X)) is not None:
        return [_values(series) for series in frame.iter_columns()]
    array = as_array(X)
    return [array] if array.ndim == 1 else list(array.T)


def named_columns(X: Features) -> list[Column]:
    """Return `columns_of`, with their names and whether they have a time zone."""
    values = columns_of(X)
    if (frame := as_frame(X)) is None:
        return list(map(Column, range(len(values)), values))
    zones = [
        getattr(dtype, "time_zone", None) is not None for dtype in frame.schema.dtypes()
    ]
    return list(map(Column, frame.columns, values, zones))


def holds_text(values: np.ndarray) -> bool:
    """Tell whether a column is fed as strings, unless a model knows better."""
    if values.dtype.kind not in "OUST":
        return False
    cells = values[~is_null(values)]
    return not len(cells) or any(isinstance(cell, str | bytes) for cell in cells)


def as_numbers(values: np.ndarray) -> np.ndarray:
    return Column(None, values).parsed[0].astype(np.float64)


def as_text(values: np.ndarray) -> np.ndarray:
    cells = values.astype(object)
    return np.where(is_null(cells), "", np.array(list(map(text_of, cells)), object))


def as_block(columns: list[np.ndarray], is_text: list[bool]) -> np.ndarray:
    """Return one (rows, columns) input. Beside any text, numbers are spelt out too."""
    read = [
        as_text(c) if t else as_numbers(c) for c, t in zip(columns, is_text, strict=True)
    ]
    return np.column_stack(list(map(as_text, read)) if any(is_text) else read)


def unseen_value(values: np.ndarray) -> str | float:
    """Return a value of a column's type that it does not hold."""
    if holds_text(values):
        return "a category never seen"
    return np.floor(np.nanmax(as_numbers(values), initial=0)) * 2 + _FAR


def _values(series: Any) -> np.ndarray:
    values = exact_values(series)
    has_holes = series.dtype.is_integer() and values.dtype.kind == "f"
    return cells_in(series.to_list()) if has_holes else values  # 7 is not spelt "7.0".
