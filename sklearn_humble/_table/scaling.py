"""Robust column scaling that gives the same numbers for dense and sparse rows.

A column's centre is its median, and its scale is a quantile of the distances from
the median that are not zero. So a rare flag or word is not blown up, wild cells have
no say, and a column that is mostly zero has centre zero and stays sparse.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .._inputs.types import Matrix

_SAMPLE_ROWS = 2048
# Far beyond any ordinary scaled value, and its square still fits in float32.
LARGEST = 1e15


def fit_scaling(X: Matrix, quantile: float) -> dict[str, np.ndarray]:
    """Return each column's `center`, `scale`, and whether it `varies` or `has_missing`."""
    sample = sample_rows(X)
    center = medians(sample)
    scale = _nonzero_quantiles(abs(centered(sample, center)), quantile)
    # A rare value may have escaped the sample.
    if (flat := np.flatnonzero(scale == 0)).size:
        for rows in chunks(X):
            distances = abs(centered(X[rows][:, flat], center[flat]))
            scale[flat] = np.maximum(scale[flat], _nonzero_quantiles(distances, 1))
    varies = scale > 0
    scale[~varies] = 1
    holes = count_missing(X)
    # In a column that is always missing, a hole says nothing.
    has_missing = (holes > 0) & (holes < X.shape[0])
    return {"center": center, "scale": scale, "varies": varies, "has_missing": has_missing}


def count_missing(X: Matrix) -> np.ndarray:
    """Return the number of missing cells in each column."""
    if sparse.issparse(X):
        return np.bincount(X.indices[np.isnan(X.data)], minlength=X.shape[1])
    return np.sum([np.isnan(X[rows]).sum(axis=0) for rows in chunks(X)], axis=0)


def scaled(X: Matrix, scaling: dict[str, np.ndarray], dtype: type) -> Matrix:
    """Return a scaled copy. A missing cell becomes 0; see `missing_marks`."""
    with np.errstate(over="ignore"):
        Z = centered(X, scaling["center"])
        if sparse.issparse(Z):
            Z.data /= scaling["scale"][Z.indices]
        else:
            Z /= scaling["scale"]
        Z = Z.astype(dtype, copy=False)
    cells = stored_cells(Z)
    cells[np.isnan(cells)] = 0
    np.maximum(np.minimum(cells, LARGEST, out=cells), -LARGEST, out=cells)
    return Z


def missing_marks(X: Matrix, columns: np.ndarray) -> Matrix:
    """Return True where a cell of the masked columns is missing, sparse if X is."""
    X = X[:, np.flatnonzero(columns)]
    if not sparse.issparse(X):
        return np.isnan(X)
    return sparse.csr_array((np.isnan(X.data), X.indices, X.indptr), shape=X.shape)


def side_by_side(*blocks: Matrix) -> Matrix:
    """Join columns, sparsely if the first block is sparse."""
    if sparse.issparse(blocks[0]):
        parts = [sparse.csr_array(block) for block in blocks]
        return sparse.csr_array(sparse.hstack(parts, format="csr"))
    return np.hstack(blocks)


def stored_cells(X: Matrix) -> np.ndarray:
    """Return the values to write into, for a function that maps 0 to 0."""
    return X.data if sparse.issparse(X) else X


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


def centered(X: Matrix, center: np.ndarray) -> Matrix:
    """Subtract in float64, so that an offset of 1e9 leaves the small differences."""
    if not sparse.issparse(X):
        return np.subtract(X, center, dtype=np.float64)
    every_row = sparse.csr_array(np.ones((X.shape[0], 1)))
    return sparse.csr_array(X, dtype=np.float64) - every_row @ sparse.csr_array(
        center[None]
    )


def medians(X: Matrix) -> np.ndarray:
    """Return each column's median, or 0 where it is always missing."""
    if not sparse.issparse(X):
        return _quantiles(X.astype(np.float64), 0.5)
    # Any other column is mostly zeros. Filling these in at most doubles their cells.
    stored = np.bincount(X.indices, minlength=X.shape[1])
    filled = np.flatnonzero(2 * stored >= X.shape[0] + count_missing(X))
    center = np.zeros(X.shape[1])
    if filled.size:
        center[filled] = medians(X[:, filled].toarray())
    return center


def _quantiles(X: np.ndarray, quantile: float) -> np.ndarray:
    """Sort X in place; return each column's quantile, without NaN, or 0 if all are."""
    X.sort(axis=0)
    counts = len(X) - np.isnan(X).sum(axis=0)
    ranks = (quantile * (counts - 1)).astype(np.intp)
    return np.where(counts > 0, X[ranks, np.arange(X.shape[1])], 0)


def _nonzero_quantiles(distances: Matrix, quantile: float) -> np.ndarray:
    if not sparse.issparse(distances):
        return _quantiles(np.where(distances > 0, distances, np.nan), quantile)
    keep = distances.data > 0
    values, columns = distances.data[keep], distances.indices[keep]
    counts = np.bincount(columns, minlength=distances.shape[1])
    ranks = np.cumsum(counts) - counts + (quantile * (counts - 1)).astype(np.intp)
    by_column = np.append(values[np.lexsort((values, columns))], 0)
    return np.where(counts > 0, by_column[ranks], 0)
