"""What is done alike to dense and to sparse matrices of numbers."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .types import Matrix

_SAMPLE_ROWS = 2048


def count_missing(X: Matrix) -> np.ndarray:
    """Return the number of missing cells in each column."""
    if sparse.issparse(X):
        return np.bincount(X.indices[np.isnan(X.data)], minlength=X.shape[1])
    return np.sum([np.isnan(X[rows]).sum(axis=0) for rows in chunks(X)], axis=0)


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
    return values.toarray() if sparse.issparse(values) else values
