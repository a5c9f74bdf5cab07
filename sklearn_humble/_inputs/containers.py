"""Measure and slice X as the user holds it, without reading its cells."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .types import Features


def count_rows(X: Features) -> int:
    """Return the number of rows, which a sparse matrix does not give as its length."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def table_shape(X: Features) -> tuple[int, ...]:
    """Return the shape of a frame, an array or lists, without converting them."""
    if hasattr(X, "shape"):
        return X.shape
    return len(X), *np.shape(np.asarray(X[:1], dtype=object))[1:]


def column_names(X: Features) -> list[str] | None:
    """Return the names of a frame's columns, if they are all strings."""
    names = list(getattr(X, "columns", ()))
    if names and all(isinstance(name, str) for name in names):
        return list(map(str, names))
    return None


def as_frame(X: Features) -> nw.DataFrame | None:
    """Return a frame of any library as one of narwhals, and None for anything else."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def as_array(X: Features) -> np.ndarray:
    """Return anything but a frame as a dense array, with no number turned into text."""
    if sparse.issparse(X):
        return X.toarray()
    array = np.asarray(X)
    return np.array(X, dtype=object) if array.dtype.kind in "US" else array


def take_rows(data: Features, rows: np.ndarray) -> Features:
    """Select rows by position, and keep the container and its column names."""
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if isinstance(data, list | tuple | range):
        return [data[i] for i in rows]
    return data.tocsr()[rows] if sparse.issparse(data) else data[rows]


def take_columns(X: Features, positions: Any) -> Features:
    """Return some columns in X's own container, or one column for a single position."""
    if hasattr(X, "iloc"):
        return X.iloc[:, positions]
    if (frame := as_frame(X)) is not None:
        return frame[:, positions].to_native()
    return (X.tocsr() if sparse.issparse(X) else as_array(X))[:, positions]


def as_ticks(X: Features, centers: np.ndarray) -> Features:
    """Turn a polars frame's times into integers, and leave any other X as it is."""
    if (frame := as_frame(X)) is None or not frame.implementation.is_polars():
        return X
    pairs = zip(frame.iter_columns(), centers, strict=False)
    ticks = [
        _ticks(column, center) for column, center in pairs if column.dtype.is_temporal()
    ]
    return frame.with_columns(ticks).to_native()


def _ticks(column: Any, center: float) -> Any:
    """The unit of training was not saved, but only one brings a date near its centre."""
    if column.dtype != nw.Datetime:
        return column.cast(nw.Int64)
    options = [column.dt.timestamp(unit) for unit in ("ms", "us", "ns")]
    sizes = np.log1p([abs(option.mean() or 0) for option in options])
    return options[abs(sizes - np.log1p(abs(center))).argmin()]
