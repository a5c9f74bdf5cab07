"""The folds of a stream's rows.

A row must land in the same fold on every pass, or its judge would have trained on it. So
its fold follows from a hash of its values, unless it is among those that are remembered.
"""

import math

import numpy as np
from scipy import sparse

from ..._folds import REMEMBERED_ROWS, copy_numbers, row_keys
from ..._inputs.types import Matrix
from ..training.state import Seen

# In a stream, a row that comes again is the same row on a later pass. It is a new copy if
# there are very few distinct rows, or if they fill this share of the grid of their values.
_FEW_ROWS, _FILLED_SHARE, _GRID_COLUMNS = 100, 0.25, 16


def later_folds(
    X: Matrix, hashes: np.ndarray, seen: Seen | None, n_folds: int
) -> tuple[np.ndarray, np.ndarray, Seen]:
    """Return the folds and keys of a stream's batch, and the rows to remember after it."""
    distinct, first, pattern, counts = np.unique(hashes, True, True, True)
    seen = seen or _nothing_seen(X)
    _, here, there = np.intersect1d(distinct, seen["hashes"], True, return_indices=True)
    start = (distinct % np.uint64(n_folds)).astype(np.intp)
    start[here] = seen["folds"][there]
    copy = copy_numbers(pattern)
    totals = seen["counts"].copy()
    if _has_few_rows(seen):
        earlier = np.zeros_like(counts)
        earlier[here] = totals[there]
        copy += earlier[pattern]
    totals[there] += counts[here]

    new = np.delete(np.arange(len(distinct)), here)[: REMEMBERED_ROWS - len(totals)]
    grid = seen["grid"]
    if grid is not None and len(totals) + len(new) < REMEMBERED_ROWS:
        grid = _widened(grid, X[first[new]])
    else:
        grid = None
    seen = {
        "hashes": np.append(seen["hashes"], distinct[new]),
        "folds": np.append(seen["folds"], start[new]),
        "counts": np.append(totals, counts[new]),
        "grid": grid,
    }
    return (start[pattern] + copy) % n_folds, row_keys(hashes, copy), seen


def _nothing_seen(X: Matrix) -> Seen:
    empty = np.zeros(0, np.intp)
    grid = [np.zeros(0)] * X.shape[1] if X.shape[1] <= _GRID_COLUMNS else None
    return {
        "hashes": empty.astype(np.uint64),
        "folds": empty,
        "counts": empty,
        "grid": grid,
    }


def _widened(grid: list[np.ndarray], rows: Matrix) -> list[np.ndarray] | None:
    """Add to each column's distinct values, or give up once rows could never fill them."""
    columns = (rows.toarray() if sparse.issparse(rows) else rows).T
    grid = [np.union1d(known, new) for known, new in zip(grid, columns, strict=True)]
    return grid if _FILLED_SHARE * math.prod(map(len, grid)) <= REMEMBERED_ROWS else None


def _has_few_rows(seen: Seen) -> bool:
    n_rows, grid = len(seen["hashes"]), seen["grid"]
    filled = grid is not None and n_rows >= _FILLED_SHARE * math.prod(map(len, grid))
    return n_rows < _FEW_ROWS or filled
