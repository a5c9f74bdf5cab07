"""What the guard reads from a column's sorted values: spread, sentinels, row numbers."""

import numpy as np

from .._table.scaling import Runs

# A sentinel, such as -999, is one of a column's few outermost values. It repeats, and a
# gap parts it from the others. For normal values this is four standard deviations.
_MOST_SENTINELS_A_SIDE = 3
_GAP_IN_QUARTILES = 6
_SPREAD_QUANTILE = 0.95
# Among n amounts in a range r, about n**2 / 2r pairs are equal. This many never fail to be.
_REPEATS_BY_CHANCE = 20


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
    totals, spans = runs.totals(), runs.quantiles(1) - runs.quantiles(0)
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
