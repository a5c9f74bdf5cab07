"""A frame of pandas, polars or Arrow, opened as one NumPy array for each column.

For a few rows, opening a frame is most of the work of a prediction, and the hash of each
row needs the same arrays. Inside `opened_once`, it can reuse the model's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .containers import as_frame, cells_in
from .types import Features

_EXACT_FLOATS = 2**53  # From here on, a float may be another integer, rounded.
_NESTED = frozenset([nw.List, nw.Array, nw.Struct])


class FrameColumn(NamedTuple):
    """One column's values, and what its dtype says that they do not show."""

    values: np.ndarray  # (rows,). It may be the user's memory, so never write into it.
    has_zone: bool = False  # NumPy's dates have none, so such values are in UTC.
    is_categorical: bool = False
    is_integer: bool = False  # Beside a null, integers come as floats.


class OpenFrame(NamedTuple):
    """The columns of a frame, in its order."""

    names: list[Any]  # In pandas they need not be strings.
    n_rows: int
    columns: list[FrameColumn]


@dataclass
class _Shared:
    """The X of an `opened_once` block, and its latest opening."""

    X: Features
    opened: OpenFrame | None = None


_SHARED: ContextVar[_Shared | None] = ContextVar("shared_frame", default=None)


@contextmanager
def opened_once(X: Features) -> Iterator[None]:
    """Remember what `open_frame` gives for this same object, within the block.

    Nothing is kept afterwards, since the user may then change the frame.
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

    With `reuse`, take an earlier opening in an `opened_once` block. A model never does,
    since a step of a pipeline before it may have changed the frame in place.
    """
    shared = _SHARED.get()
    if shared is None or shared.X is not X:
        return _open(X)
    if shared.opened is None or not reuse:
        shared.opened = _open(X)
    return shared.opened


def _open(X: Features) -> OpenFrame | None:
    frame = as_frame(X)
    if frame is None:
        return None
    schema = frame.schema
    columns = list(map(_open_column, _native_columns(frame), schema.values()))
    return OpenFrame(list(schema), len(frame), columns)


def _native_columns(frame: nw.DataFrame) -> list[Any]:
    """Return the library's own series. To wrap each in narwhals would triple the work."""
    native = frame.to_native()
    if frame.implementation.is_polars():
        return native.get_columns()
    if frame.implementation.is_pyarrow():
        return native.columns
    return [series for _, series in native.items()]


def _open_column(series: Any, dtype: Any) -> FrameColumn:
    """Return a column in which a null has changed no other cell."""
    kind = type(dtype)
    if kind is nw.Categorical or kind is nw.Enum:
        # `to_numpy` would round long codes in pandas, and lose the nulls in Arrow.
        return FrameColumn(_cells(series), is_categorical=True)
    if kind in _NESTED:
        return FrameColumn(_cells(series))
    if kind is nw.Datetime and dtype.time_zone is not None:
        in_utc = nw.from_native(series, series_only=True).to_numpy()
        return FrameColumn(in_utc, has_zone=True)
    values = series.to_numpy()
    is_integer = dtype.is_integer()
    if is_integer and values.dtype.kind == "f" and (abs(values) >= _EXACT_FLOATS).any():
        values = _cells(series)
    return FrameColumn(values, is_integer=is_integer)


def _cells(series: Any) -> np.ndarray:
    if hasattr(series, "to_list"):  # Far quicker than a loop over a series of polars.
        return np.fromiter(series.to_list(), object)
    return cells_in(series)
