"""A frame of pandas, polars or Arrow, opened as one NumPy array for each column.

For a few rows, opening a frame is most of the work of a prediction. The hash of each row
needs the same arrays, so inside `keeping_opened` it reuses those that the model opened.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .cells import EXACT_INTEGERS
from .containers import as_frame, cells_in
from .types import Features

_NESTED = frozenset([nw.List, nw.Array, nw.Struct])


class FrameColumn(NamedTuple):
    """One column's values, and what its dtype says that they do not show."""

    values: np.ndarray  # (rows,). It may be the user's memory, so never write into it.
    has_zone: bool = False  # NumPy's dates have no time zone, so `values` are then UTC.
    is_categorical: bool = False
    is_integer: bool = False  # Beside a null, integers come as floats.


class OpenFrame(NamedTuple):
    """The columns of a frame, in its order."""

    names: list[Any]  # In pandas they need not be strings.
    n_rows: int
    columns: list[FrameColumn]


@dataclass
class _Shared:
    """The X of a `keeping_opened` block, and its columns as they were last opened."""

    X: Features
    opened: OpenFrame | None = None


_SHARED: ContextVar[_Shared | None] = ContextVar("shared_frame", default=None)


@contextmanager
def keeping_opened(X: Features) -> Iterator[None]:
    """Keep the columns that `open_frame` last gave for this same X, within the block.

    Only a call with `reuse` gets them back, and any other opens X anew. Nothing is kept
    afterwards, since the user may then change the frame.
    """
    shared = _SHARED.get()
    if shared is None or shared.X is not X:
        shared = _Shared(X)
    token = _SHARED.set(shared)
    try:
        yield
    finally:
        _SHARED.reset(token)


def open_frame(X: Features, *, reuse: bool = False) -> OpenFrame | None:
    """Return the columns of a frame, or None if X is no frame.

    With `reuse`, take the columns that a `keeping_opened` block has kept. A model never
    reuses them, since an earlier step of its pipeline may have changed the frame in place.
    """
    shared = _SHARED.get()
    if shared is None or shared.X is not X:
        return _open(X)
    if shared.opened is None or not reuse:
        shared.opened = _open(X)
    return shared.opened


def _open(X: Features) -> OpenFrame | None:
    """Open the library's own series. To wrap each in narwhals would triple the work."""
    if nw.dependencies.is_pandas_like_dataframe(X) and X.columns.is_unique:
        names, columns = [], []
        for name, series in X.items():
            names.append(name)
            columns.append(_open_column(series, _pandas_dtype(series)))
        return OpenFrame(names, len(X), columns)
    frame = as_frame(X)  # It refuses names that repeat.
    if frame is None:
        return None
    schema, native = frame.schema, frame.to_native()
    if frame.implementation.is_polars():
        all_series = native.get_columns()
    else:  # Arrow.
        all_series = native.columns
    columns = list(map(_open_column, all_series, schema.values()))
    return OpenFrame(list(schema), len(frame), columns)


def _pandas_dtype(series: Any) -> Any:
    """Return a type of narwhals, which is only as exact as `_open_column` needs it."""
    dtype = series.dtype
    if dtype.kind == "M" or hasattr(dtype, "pyarrow_dtype"):
        return nw.from_native(series, series_only=True).dtype
    if hasattr(dtype, "categories"):
        return nw.Categorical()
    if dtype.kind in "iu":
        return nw.Int64()
    return nw.Unknown()


def _open_column(series: Any, dtype: Any) -> FrameColumn:
    """Return a column in which a null has changed no other cell."""
    kind = type(dtype)
    if kind is nw.Categorical or kind is nw.Enum:
        return FrameColumn(_categories(series), is_categorical=True)
    if kind in _NESTED:
        return FrameColumn(_cells(series))
    if kind is nw.Datetime and dtype.time_zone is not None:
        in_utc = nw.from_native(series, series_only=True).to_numpy()
        return FrameColumn(in_utc, has_zone=True)
    values = series.to_numpy()
    is_integer = dtype.is_integer()
    if is_integer and values.dtype.kind == "f" and (abs(values) >= EXACT_INTEGERS).any():
        values = _cells(series)
    return FrameColumn(values, is_integer=is_integer)


def _categories(series: Any) -> np.ndarray:
    """Return the cells of a categorical column as objects."""
    is_arrow = hasattr(series, "to_pylist") or hasattr(series.dtype, "pyarrow_dtype")
    if is_arrow:  # Arrow's `to_numpy` may put a category in the place of a null.
        return _cells(series)
    values = series.to_numpy()
    if values.dtype != object:  # Beside a null, `to_numpy` rounds integers to floats.
        return _cells(series)
    return values


def _cells(series: Any) -> np.ndarray:
    """Return a series as an array of Python objects, which is slow but exact."""
    if hasattr(series, "to_list"):  # Far quicker than a loop over a series of polars.
        return np.fromiter(series.to_list(), object)
    return cells_in(series)
