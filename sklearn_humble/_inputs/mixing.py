"""Rows that are put together from the cells of other rows, in the user's own container."""

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .containers import as_array, as_frame, columns_in, table_shape, take_columns
from .names import shown
from .types import Features


def aligned(background: Features, X: Features) -> Features:
    """Return the background with the columns of X, in their order."""
    ours, theirs = columns_in(X), columns_in(background)
    if ours and theirs and ours != theirs:
        if lacking := [name for name in ours if name not in theirs]:
            raise ValueError(
                f"background lacks the columns {shown(lacking)}, and has {shown(theirs)}."
            )
        background = take_columns(background, [theirs.index(name) for name in ours])
    if _library(background) != _library(X):
        raise ValueError(
            f"background must be held as X is, in {_library(X)}, but it is in "
            f"{_library(background)}."
        )
    if table_shape(background)[1:] != table_shape(X)[1:]:
        raise ValueError(
            f"background must have the columns of X, which has shape {table_shape(X)}, "
            f"got shape {table_shape(background)}."
        )
    return background


def _library(X: Features) -> str:
    return f"a {type(X).__module__.split('.')[0]} frame" if columns_in(X) else "an array"


def stacked(top: Features, bottom: Features) -> Features:
    """Return one table with the rows of both, in column types that hold both."""
    if hasattr(top, "iloc"):
        return _stacked_in_pandas(top, bottom)
    if (frame := as_frame(top)) is None:
        if sparse.issparse(top):
            return sparse.vstack([top, sparse.csr_matrix(bottom)], format="csr")
        return np.concatenate([as_array(top), as_array(bottom)])
    library = nw.get_native_namespace(frame)
    if frame.implementation.is_polars():
        return library.concat([top, bottom], how="vertical_relaxed")
    return library.concat_tables([top, bottom], promote_options="permissive")


def _stacked_in_pandas(top: Features, bottom: Features) -> Features:
    pd, columns = nw.dependencies.get_pandas(), []
    for j in range(top.shape[1]):
        parts = [top.iloc[:, j], bottom.iloc[:, j]]
        kinds = [part.dtype for part in parts]
        if kinds[0] == kinds[1]:
            columns.append(pd.concat(parts, ignore_index=True))
            continue
        # One row alone, or a column without values, often has a type of its own.
        column = pd.concat([part.astype(object) for part in parts], ignore_index=True)
        if any(isinstance(kind, pd.CategoricalDtype) for kind in kinds):
            column = column.astype("category")
        elif all(pd.api.types.is_numeric_dtype(kind) for kind in kinds):
            column = pd.to_numeric(column)
        columns.append(column.infer_objects())
    return pd.concat(columns, axis=1)


def mixed(table: Features, sources: np.ndarray) -> Features:
    """Return the rows whose cell (i, j) is that of `table` at ``(sources[i, j], j)``."""
    if hasattr(table, "iloc"):
        parts = [
            table.iloc[:, j].take(rows).reset_index(drop=True)
            for j, rows in enumerate(sources.T)
        ]
        return nw.dependencies.get_pandas().concat(parts, axis=1)
    if (frame := as_frame(table)) is not None:
        parts = [frame[:, [j]][rows] for j, rows in enumerate(sources.T.copy())]
        return nw.concat(parts, how="horizontal").to_native()
    columns = np.arange(sources.shape[1])
    if not sparse.issparse(table):
        return table[sources, columns]
    used, places = np.unique(sources, return_inverse=True)
    return type(table)(table[used].toarray()[places.reshape(sources.shape), columns])
