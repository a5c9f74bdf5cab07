"""Measure, slice and join X as the user holds it, and dense or sparse matrices."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .cells import EXACT_INTEGERS
from .names import shown
from .types import Features, Labels, Matrix

_SAMPLE_ROWS = 2048


def count_rows(X: Features) -> int:
    """Return the number of rows, which a sparse matrix does not give as its length."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def table_shape(X: Features) -> tuple[int, ...]:
    """Return the shape of a frame, an array or lists, without converting them."""
    if hasattr(X, "shape"):
        return X.shape
    if not hasattr(X, "__len__"):
        return np.asarray(X).shape
    return len(X), *np.shape(np.asarray(X[:1], dtype=object))[1:]


def is_ragged(X: Features) -> bool:
    """Tell a list whose rows differ in their shape, as lists of words do."""
    return isinstance(X, list | tuple) and len(set(map(_row_shape, X))) > 1


def _row_shape(row: object) -> tuple[int, ...]:
    if isinstance(row, np.ndarray):
        return row.shape
    if isinstance(row, list | tuple):
        return (len(row),)
    return ()


def columns_in(X: Features) -> list[Any]:
    """Return the names of a frame's columns, of whatever type; none for an array."""
    if _is_arrow(X):
        return list(getattr(X, "column_names", ()))
    return list(getattr(X, "columns", ()))


def column_names(X: Features) -> list[str] | None:
    """Return the names of a frame's columns, if they are all strings."""
    names = columns_in(X)
    if names and all(isinstance(name, str) for name in names):
        return list(map(str, names))
    return None


def cells_in(values: Labels) -> np.ndarray:
    """Return one column as Python's objects. NumPy would round or merge some of them."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")  # Nanoseconds would be ints.
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    return np.fromiter(values.tolist() if hasattr(values, "tolist") else values, object)


def as_frame(X: Features) -> nw.DataFrame | None:
    """Return a frame of any library as one of narwhals, and None for anything else."""
    if isinstance(X, np.ndarray | list):  # narwhals would ask each library and plugin.
        return None
    refuse_lazy(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def refuse_lazy(X: Features) -> None:
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame. Collect it first, with X.collect().")


def refuse_bare_row(X: Features, columns: list[Any]) -> None:
    """Refuse a dict, or a pandas Series that is one row of a table with these columns."""
    if isinstance(X, dict):
        raise ValueError(
            "X must be a table of rows, got a dict. For one row, pass pd.DataFrame([row])."
        )
    if columns and hasattr(X, "iloc") and X.ndim == 1 and set(columns) <= set(X.index):
        raise ValueError(
            "X must be a table of rows, got one row as a Series. Select it with two pairs "
            "of brackets, as in frame.iloc[[0]]."
        )


def as_array(X: Features) -> np.ndarray:
    """Return anything but a frame as a dense array, with no number turned into text."""
    if sparse.issparse(X):
        return X.toarray()
    if not isinstance(X, list | tuple):
        array = np.asarray(X)
        return array.astype(object) if array.dtype.kind in "US" else array
    # NumPy would give every cell the room of the longest text, and round long codes.
    cells = np.array(X, dtype=object)
    types = set(map(type, cells.flat))
    if cells.size and all(issubclass(kind, Real | np.bool_) for kind in types):
        array = np.asarray(X)
        is_rounded = array.dtype.kind == "f" and (abs(array) >= EXACT_INTEGERS).any()
        if is_rounded and any(issubclass(kind, Integral) for kind in types):
            return cells
        return array
    if cells.ndim == 1 and types & {list, tuple}:
        raise ValueError("The rows of X must all have the same number of cells.")
    return cells


def take_rows(data: Features, rows: np.ndarray) -> Features:
    """Select rows by position, and keep the container and its column names."""
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if isinstance(data, list | tuple | range):
        return [data[i] for i in rows]
    if _is_arrow(data):
        return data.take(rows)
    if sparse.issparse(data):
        return data.tocsr()[rows]
    return data[rows]


def take_columns(X: Features, positions: Any) -> Features:
    """Return some columns in X's own container, or one column for a single position."""
    if hasattr(X, "iloc"):
        return X.iloc[:, positions]
    if (frame := as_frame(X)) is not None:
        return frame[:, positions].to_native()
    if sparse.issparse(X):
        return X.tocsr()[:, positions]
    return as_array(X)[:, positions]


def aligned(table: Features, X: Features, what: str) -> Features:
    """Return the table with the columns of X, in their order and their time zones."""
    ours, theirs = columns_in(X), columns_in(table)
    if ours and theirs and ours != theirs:
        if lacking := [name for name in ours if name not in theirs]:
            raise ValueError(
                f"{what} lacks the columns {shown(lacking)}, and has {shown(theirs)}."
            )
        table = take_columns(table, [theirs.index(name) for name in ours])
    if _library(table) != _library(X):
        raise ValueError(
            f"{what} must be held as X is, in {_library(X)}, but it is in "
            f"{_library(table)}."
        )
    if table_shape(table)[1:] != table_shape(X)[1:]:
        raise ValueError(
            f"{what} must have the columns of X, which has shape {table_shape(X)}, "
            f"got shape {table_shape(table)}."
        )
    frame, other = as_frame(X), as_frame(table)
    if frame is None or other is None:
        return table
    return _in_zones_of(frame, other, what).to_native()


def _in_zones_of(frame: nw.DataFrame, other: nw.DataFrame, what: str) -> nw.DataFrame:
    """Return `other` with its times in the zones of the same columns of `frame`."""
    for name, kind in frame.schema.items():
        other_kind = other.schema[name]
        if not (isinstance(kind, nw.Datetime) and isinstance(other_kind, nw.Datetime)):
            continue
        if kind.time_zone and other_kind.time_zone:
            times = other.get_column(name).dt.convert_time_zone(kind.time_zone)
            other = other.with_columns(times)
        elif kind.time_zone or other_kind.time_zone:
            raise ValueError(
                f"The times in {name!r} have the zone {kind.time_zone} in X, and "
                f"{other_kind.time_zone} in {what}. Give both a zone, or neither."
            )
    return other


def _library(X: Features) -> str:
    frame = as_frame(X)
    return "an array" if frame is None else f"a {frame.implementation} frame"


def stacked(top: Features, bottom: Features) -> Features:
    """Return one table with the rows of both, in column types that hold both."""
    if sparse.issparse(top):
        return sparse.vstack([top, sparse.csr_matrix(bottom)], format="csr")
    if (frame := as_frame(top)) is None:
        return np.concatenate([as_array(top), as_array(bottom)])
    library = nw.get_native_namespace(frame)
    if frame.implementation.is_polars():
        return library.concat([top, bottom], how="vertical_relaxed")
    if frame.implementation.is_pyarrow():
        return library.concat_tables([top, bottom], promote_options="permissive")
    return library.DataFrame({c: _stacked_series(library, top[c], bottom[c]) for c in top})


def _stacked_series(pd: Any, *parts: Any) -> Any:
    kinds = [part.dtype for part in parts]
    if kinds[0] == kinds[1]:
        return pd.concat(parts, ignore_index=True)
    # One row alone, or a column without values, often has a type of its own.
    column = pd.concat([part.astype(object) for part in parts], ignore_index=True)
    if any(isinstance(kind, pd.CategoricalDtype) for kind in kinds):
        return column.astype("category")
    if all(pd.api.types.is_numeric_dtype(kind) for kind in kinds):
        return pd.to_numeric(column)
    return column.infer_objects()


def _is_arrow(data: object) -> bool:
    return type(data).__module__.startswith("pyarrow")


def count_missing(X: Matrix) -> np.ndarray:
    """Return the number of missing cells in each column."""
    if sparse.issparse(X):
        return np.bincount(X.indices[np.isnan(X.data)], minlength=X.shape[1])
    counts = np.zeros(X.shape[1], np.intp)
    for rows in chunks(X):
        holes = np.isnan(X[rows])
        if holes.any():
            counts += holes.sum(axis=0)
    return counts


def side_by_side(*blocks: Matrix) -> Matrix:
    """Join columns, sparsely if the first block is sparse."""
    if sparse.issparse(blocks[0]):
        parts = [sparse.csr_array(block) for block in blocks]
        return sparse.csr_array(sparse.hstack(parts, format="csr"))
    return np.hstack(blocks)


def stored_cells(X: Matrix) -> np.ndarray:
    """Return the values to write into, for a function that maps 0 to 0."""
    return X.data if sparse.issparse(X) else X


def cells_and_columns(X: Matrix) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the stored cells, and the index that lines up a value per column with them."""
    return (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))


def with_cells(X: Matrix, cells: np.ndarray) -> Matrix:
    """Return a matrix like X that holds other values in its stored cells."""
    if sparse.issparse(X):
        return sparse.csr_array((cells, X.indices, X.indptr), shape=X.shape)
    return cells


def sample_rows(X: Matrix) -> Matrix:
    """Return enough rows for quantiles, the same ones on every call."""
    if X.shape[0] <= _SAMPLE_ROWS:
        return X
    return X[np.sort(np.random.RandomState(0).permutation(X.shape[0])[:_SAMPLE_ROWS])]


def chunks(X: Matrix, cells: int = 2**16) -> Iterator[slice]:
    """Yield slices of rows with about this many cells; by default they fit the cache."""
    if sparse.issparse(X):  # Each step on sparse rows also takes time by the column.
        cells = max(cells, X.shape[1])
    step = max(1, X.shape[0] * cells // max(1, X.size))
    return (slice(start, start + step) for start in range(0, X.shape[0], step))


def dense(values: Matrix) -> np.ndarray:
    """Return a sparse matrix as an array, and an array as it is."""
    return values.toarray() if sparse.issparse(values) else values
