"""Each column's centre, spread and stand-ins for missing values, dense or sparse alike."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._inputs.types import Matrix

# A sentinel, such as -999, is one of a column's few outermost values. It repeats, and a
# gap parts it from the others. For normal values this is four standard deviations.
_MOST_SENTINELS_A_SIDE = 3
_GAP_IN_QUARTILES = 6
_SPREAD_QUANTILE = 0.95
# Among n amounts in a range r, about n**2 / 2r pairs are equal. This many never fail to be.
_REPEATS_BY_CHANCE = 20


class Runs(NamedTuple):
    """The distinct values of each column, without NaN, sorted by column and then value."""

    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    n_columns: int

    def where(self, keep: np.ndarray) -> "Runs":
        """Return the runs that a mask keeps."""
        return Runs(
            self.columns[keep], self.values[keep], self.counts[keep], self.n_columns
        )

    def totals(self) -> np.ndarray:
        """Return the number of cells in each column."""
        return np.bincount(self.columns, self.counts, self.n_columns).astype(np.intp)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """Return each column's cell of this rank from 0, or 0 if it has no cells."""
        totals = self.totals()
        cells = np.cumsum(totals) - totals + ranks
        runs = np.searchsorted(np.cumsum(self.counts), cells, side="right")
        return np.where(totals > 0, np.append(self.values, 0)[runs], 0)


def runs_of(X: Matrix) -> Runs:
    """Sort and count the cells of a float matrix."""
    n_rows, n_columns = X.shape
    every = np.arange(n_columns)
    if sparse.issparse(X):
        n_zeros = n_rows - np.bincount(X.indices, minlength=n_columns)
        columns, values = np.append(X.indices, every), np.append(X.data, 0.0 * every)
        order = np.lexsort((values, columns))
        counts = np.append(np.ones(X.nnz, np.intp), n_zeros)
        cells = Runs(columns, values, counts, n_columns).where(order)
    else:
        ones = np.broadcast_to(1, X.size)
        cells = Runs(every.repeat(n_rows), np.sort(X.T).ravel(), ones, n_columns)
    columns, values, counts, _ = cells.where((cells.counts > 0) & ~np.isnan(cells.values))
    first = np.ones(len(values), dtype=bool)
    first[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    starts = np.flatnonzero(first)
    return Runs(columns[starts], values[starts], np.add.reduceat(counts, starts), n_columns)


def sentinel_runs(runs: Runs, n_rows: int) -> np.ndarray:
    """Mark the runs whose value stands for a missing one."""
    values, sizes = runs.values, np.bincount(runs.columns, minlength=runs.n_columns)
    in_pair = sizes[runs.columns] == 2
    first, sizes = (np.cumsum(sizes) - sizes)[sizes >= 3], sizes[sizes >= 3]
    middle, quarter = first + sizes // 2, np.maximum(1, sizes // 4)
    # Distinct values count once, so even a sentinel in most cells has no say in this.
    quartile = np.minimum(
        values[middle + quarter] - values[middle], values[middle] - values[middle - quarter]
    )
    far = np.zeros(len(values), dtype=bool)
    for end, inward in [(first, 1), (first + sizes - 1, -1)]:
        beyond_gap = np.zeros(len(end), dtype=bool)
        for depth in reversed(range(_MOST_SENTINELS_A_SIDE)):
            outer = depth < abs(middle - end)
            run = np.where(outer, end + inward * depth, middle)
            gap = abs(values[run + inward] - values[run])
            beyond_gap |= outer & (gap > _GAP_IN_QUARTILES * quartile)
            far[run[beyond_gap]] = True
    # A column that is mostly zero is sparse, not empty.
    far &= (values != 0) | (2 * runs.counts < n_rows)
    # A value that is alone, or has only a constant beside it, goes by the other columns.
    repeated = values[far & (runs.counts > 1)]
    far |= in_pair & (values != 0)
    far[far] = np.isin(values[far], repeated)
    return far


def counter_spans(runs: Runs) -> np.ndarray:
    """Return the range of each column that numbers the rows, and 0 for the others.

    Such a column holds whole numbers that lie too close never to repeat by chance.
    """
    totals = runs.totals()
    spans = runs.at(np.maximum(totals - 1, 0)) - runs.at(0 * totals)
    other = runs.where((runs.counts > 1) | (runs.values % 1 != 0)).totals() > 0
    return np.where(~other & (spans <= totals**2 / 2 / _REPEATS_BY_CHANCE), spans, 0)


def spreads(distances: Runs, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's spread, from its distances to the centre that are not zero.

    The spread is a high quantile, so wild cells have no say and a rare flag or word is
    not blown up. With one row left out it takes one of two values: `wide`, or `narrow`
    if that row lies at or beyond `wide`. Return their mean over the rows, and both.
    """
    totals = distances.totals()
    ranks = (_SPREAD_QUANTILE * np.maximum(totals - 1, 0)).astype(np.intp)
    wide, narrow = distances.at(ranks), distances.at(np.maximum(ranks - 1, 0))
    return wide - (wide - narrow) * ((totals - ranks) / n_rows), wide, narrow
