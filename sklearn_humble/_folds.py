"""Which network holds out which row.

A row must land in the same fold on every pass of a stream, or its judge would have
trained on it. So its fold follows from a hash of its values, unless it is among the few
that are remembered: those of a small table, whose folds are stratified by class.

Copies of a row take the folds in turn. Otherwise, in a table of few distinct rows, each
would be unknown to the network that judges it.
"""

import math

import numpy as np
from scipy import sparse

from ._inputs.types import Matrix, State
from ._table.scaling import chunks, stored_cells

# One network that is to be calibrated holds out one of this many folds.
_VALIDATION_FOLDS = 5
_REMEMBERED_ROWS = 2048
# In a stream, a row that comes again is the same row on a later pass. It is a new copy if
# there are very few distinct rows, or if they fill this share of the grid of their values.
_FEW_ROWS, _FILLED_SHARE, _GRID_COLUMNS = 100, 0.25, 16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


def count_folds(n_networks: int) -> int:
    """Return the number of folds."""
    return n_networks if n_networks > 1 else _VALIDATION_FOLDS


def class_lies_in_one_fold(y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Mark the rows whose class has no row in any other fold."""
    present = np.zeros((y.max() + 1, folds.max() + 1), dtype=bool)
    present[y, folds] = True
    return (present.sum(axis=1) == 1)[y]


def row_hashes(X: Matrix, seed: int, dtype: type = np.float64) -> np.ndarray:
    """Return a 64-bit hash of each row, the same if it is stored sparsely."""
    factors = np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64)
    parts = []
    for rows in chunks(X):
        part = X[rows]
        cells = stored_cells(part).astype(dtype) + dtype(0)  # -0.0 + 0 is 0.0.
        cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        bits = _folded(cells.view(f"u{cells.itemsize}").astype(np.uint64))
        if sparse.issparse(part):
            bits = sparse.csr_array((bits, part.indices, part.indptr), shape=part.shape)
        parts.append(bits @ factors)
    return _folded(_folded(np.concatenate(parts)) * _GOLDEN)


def first_folds(
    X: Matrix, y: np.ndarray, groups: np.ndarray | None, n_folds: int, seed: int
) -> tuple[np.ndarray, np.ndarray, State]:
    """Return the folds and keys of the rows of a `fit`, and the rows to remember."""
    hashes = row_hashes(X, seed)
    _, first, pattern = np.unique(hashes, return_index=True, return_inverse=True)
    folds, keys, seen = later_folds(X, hashes, None, n_folds)
    rng = np.random.default_rng([seed, 0])
    if groups is not None:
        # A group counts as its rarest class, and the largest groups are dealt first.
        rarity = np.argsort(np.argsort(np.bincount(y)))[y]
        kind = np.full(groups.max() + 1, len(y))
        np.minimum.at(kind, groups, rarity)
        folds = _dealt([rng.random(len(kind)), -np.bincount(groups), kind], n_folds)[groups]
    elif len(first) <= _REMEMBERED_ROWS:
        folds = _dealt([rng.random(len(y))[first[pattern]], y], n_folds)
    return folds, keys, seen | {"folds": folds[first[:_REMEMBERED_ROWS]]}


def later_folds(
    X: Matrix, hashes: np.ndarray, seen: State | None, n_folds: int
) -> tuple[np.ndarray, np.ndarray, State]:
    """Return the folds and keys of a stream's batch, and the rows to remember after it."""
    distinct, first, pattern, counts = np.unique(hashes, True, True, True)
    seen = seen or _nothing_seen(X)
    _, here, there = np.intersect1d(distinct, seen["hashes"], True, return_indices=True)
    start = (distinct % np.uint64(n_folds)).astype(np.intp)
    start[here] = seen["folds"][there]
    copy = np.empty(len(hashes), np.intp)
    copy[np.argsort(pattern, kind="stable")] = np.arange(len(copy)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    totals = seen["counts"].copy()
    if _has_few_rows(seen):
        earlier = np.zeros_like(counts)
        earlier[here] = totals[there]
        copy += earlier[pattern]
    totals[there] += counts[here]

    new = np.delete(np.arange(len(distinct)), here)[: _REMEMBERED_ROWS - len(totals)]
    grid = seen["grid"]
    if grid is not None and len(totals) + len(new) < _REMEMBERED_ROWS:
        grid = _widened(grid, X[first[new]])
    else:
        grid = None
    seen = {
        "hashes": np.append(seen["hashes"], distinct[new]),
        "folds": np.append(seen["folds"], start[new]),
        "counts": np.append(totals, counts[new]),
        "grid": grid,
    }
    return (
        (start[pattern] + copy) % n_folds,
        hashes + copy.astype(np.uint64) * _GOLDEN,
        seen,
    )


def _nothing_seen(X: Matrix) -> State:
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
    return grid if _FILLED_SHARE * math.prod(map(len, grid)) <= _REMEMBERED_ROWS else None


def _has_few_rows(seen: State) -> bool:
    n_rows, grid = len(seen["hashes"]), seen["grid"]
    filled = grid is not None and n_rows >= _FILLED_SHARE * math.prod(map(len, grid))
    return n_rows < _FEW_ROWS or filled


def _dealt(sort_keys: list[np.ndarray], n_folds: int) -> np.ndarray:
    """Deal items to the folds in turn, in the order of the last key, then the others."""
    return np.argsort(np.lexsort(sort_keys)) % n_folds


def _folded(bits: np.ndarray) -> np.ndarray:
    """Round numbers end in zero bits, so stir the high bits into the low ones."""
    return bits ^ (bits >> np.uint64(32))
