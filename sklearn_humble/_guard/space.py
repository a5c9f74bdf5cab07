"""The space in which the guard, `NoveltyAbstainer`, compares rows of any units.

A number counts by its distance from the column's median, in spreads. A cell that is
missing in only one of two rows adds 1 to their squared distance, as does a category in
which they differ. But what training never showed counts for more, if that raises few false
alarms: a change in a constant column, or a gap in a column that was always filled.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._encode.scaling import LARGEST, Runs, centered, distance_runs, runs_of
from .._encode.time_order import TRENDING, rank_correlations
from .._inputs.containers import cells_and_columns, side_by_side, with_cells
from .._inputs.plain import saved
from .._inputs.types import Matrix

# Values this close, relative to their size, differ only by a trip through float32.
NOISE = 1e-6
INDICATOR = 0.5**0.5  # Two categories differ in two indicators, which must add up to 1.
_SPREAD_QUANTILE = 0.95
# A constant column has no spread, so a large change is measured in its own units.
_CONSTANT_SCALE = 10.0
_DECISIVE_JUMP = 1e6
# New rows come after the training rows, which does not make them unfamiliar: neither
# by a date up to ten years later, nor by a row number up to ten tables further on.
_DATE_LEEWAY, _COUNTER_LEEWAY = 10 * 365.25 * 24 * 3600, 10
# Among n amounts in a range r, about n**2 / 2r pairs are equal. Where this many are
# expected and none is found, the column numbers the rows.
_REPEATS_BY_CHANCE = 20
# With this share of zeros, the cells are taken for counts of what a row has, such as words.
_ZEROS_OF_COUNTS = 0.25
# A sentinel, such as -999, is one of a column's few outermost values. It repeats, and a
# gap parts it from the others. For normal values this gap is four standard deviations.
_MOST_SENTINELS_A_SIDE = 3
_GAP_IN_QUARTILES = 6


class Points(NamedTuple):
    """Rows in the space."""

    values: Matrix  # Dense or CSR: the numbers, the marks of missing cells, the indicators.
    # (rows,): what a row's squared distance to every training row gains, by being empty or
    # by missing cells in columns that had none.
    surplus: np.ndarray
    newly_missing: np.ndarray  # (rows,): one such column, or -1.


@saved
@dataclass(frozen=True)
class Space:
    """Unless a comment says otherwise, an array has one entry for each column."""

    center: np.ndarray
    scale: np.ndarray  # Infinite where the numbers do not count.
    has_missing: np.ndarray
    sentinels: np.ndarray  # (any, columns) centred values that mean missing, or NaN.
    constant: np.ndarray
    jump: float  # The least that a change in a constant column counts.
    # In a column that moves with time, a centred value counts as the anchor if it lies
    # within the leeway beyond it. The leeway is negative where the column falls.
    anchor: np.ndarray
    leeway: np.ndarray
    indicators: np.ndarray  # (2, any): a column and a code, with -1 for a rare category.
    refuses_empty: bool  # Whether a row of nothing but zeros is infinitely far away.
    # What a missing cell adds to the squared distance, in a column that had none.
    gap: float
    # (2, any): a column of categories that had no missing cell, and its code for missing.
    gap_codes: np.ndarray

    @cached_property
    def source_columns(self) -> np.ndarray:
        """The column of X behind each column of the points' `values`."""
        numbers, marks = np.arange(len(self.center)), np.flatnonzero(self.has_missing)
        return np.concatenate([numbers, marks, self.indicators[0]])

    @cached_property
    def noise(self) -> np.ndarray:
        """The change in each column that is too small to count as a jump."""
        return np.where(self.constant, NOISE * np.maximum(abs(self.center), 0.1), np.inf)

    @np.errstate(over="ignore")
    def to_points(self, X: Matrix) -> Points:
        """Return the points of a table's matrix. Sparse rows stay sparse."""
        n_rows, Z = X.shape[0], _centered(X, self.center, self.sentinels)
        if self.leeway.any():  # Take back what lies between the anchor and the leeway.
            Z -= (Z - self.anchor).clip(self.leeway.clip(max=0), self.leeway.clip(min=0))
        cells, columns = cells_and_columns(Z)
        is_missing = np.isnan(cells)
        cells[is_missing] = 0
        jumped = abs(cells) > self.noise[columns]
        cells /= self.scale[columns]
        cells.clip(-LARGEST, LARGEST, out=cells)
        cells[jumped] = np.maximum(abs(cells[jumped]), self.jump)

        blocks, surplus, newly_missing = [Z], np.zeros(n_rows), np.full(n_rows, -1)
        if is_missing.any() or self.has_missing.any():
            marks = with_cells(Z, is_missing)
            rows, where = marks.nonzero()
            is_new = ~self.has_missing[where] & np.isfinite(self.scale[where])
            surplus += self.gap * np.bincount(rows[is_new], minlength=n_rows)
            newly_missing[rows[is_new]] = where[is_new]
            blocks.append(marks[:, np.flatnonzero(self.has_missing)])
        if self.gap_codes.size:
            positions, codes = self.gap_codes
            rows, where = np.nonzero(X[:, positions] == codes)
            surplus += self.gap * np.bincount(rows, minlength=n_rows)
            newly_missing[rows] = positions[where]
        if self.indicators.size:
            positions, codes = self.indicators
            blocks.append(INDICATOR * (np.fmax(X[:, positions], -1) == codes))
        if self.refuses_empty:
            surplus[_count_filled(X) == 0] = np.inf
        return Points(side_by_side(*blocks), surplus, newly_missing)


class ColumnRoles(NamedTuple):
    """What the space must know of a matrix besides its numbers."""

    n_levels: dict[int, int]  # For each column of categories.
    dates: list[int]
    times: np.ndarray | None  # Each row's time, if the rows are in time order.


@np.errstate(over="ignore")
def fit_space(
    X: Matrix, copies: np.ndarray, roles: ColumnRoles, rate: float
) -> tuple[Space, np.ndarray, np.ndarray]:
    """Learn from distinct float rows, each with so many copies, at a false alarm rate.

    Also return the `wide` and `narrow` scales of `_spreads`.
    """
    n_rows, n_columns = X.shape
    runs = runs_of(X)  # Each column's distinct values, with their counts.
    runs = runs.where(~np.isin(runs.columns, list(roles.n_levels)))
    is_sentinel = _sentinel_runs(runs, n_rows)
    sentinels, runs = _by_column(runs.where(is_sentinel)), runs.where(~is_sentinel)
    n_known, center = runs.totals(), runs.medians()
    sentinels -= center

    distances = distance_runs(_centered(X, center, sentinels))
    scales = np.array(_spreads(distances, n_rows))  # (3, n_columns)
    mean_scale, wide, narrow = scales  # These are views, which follow the changes below.
    constant = (mean_scale == 0) & (n_known > 0)
    scales[:, constant] = _CONSTANT_SCALE
    scales[:, n_known == 0] = np.inf
    # Good and Turing: the columns in which a single row differs tell how often a new row
    # will be the first to differ in one. And so for the first gap.
    n_first_changes = min(constant.sum(), (distances.totals() == 1).sum())
    n_first_gaps = ((n_known == n_rows - 1) & (n_known > 0)).sum()

    n_filled = _count_filled(X)
    has_many_zeros = n_filled.mean() <= (1 - _ZEROS_OF_COUNTS) * n_columns
    are_counts = has_many_zeros and not roles.n_levels
    if are_counts and np.allclose((X**2).sum(axis=1)[n_filled > 0], 1):
        # Rows of length 1, as from TF-IDF, have had their columns weighted already.
        scales[:], constant[:] = 1, False
    empty_share = np.average(n_filled == 0, weights=copies)

    pairs = [(i, code) for i, n in roles.n_levels.items() for code in range(-1, n)]
    # A code that no row has is the reader's code for missing.
    gaps = [(i, n - 1) for i, n in roles.n_levels.items() if n and n - 1 not in X[:, i]]
    space = Space(
        center=center,
        scale=mean_scale.copy(),
        has_missing=(n_known > 0) & (n_known < n_rows),
        sentinels=sentinels,
        constant=constant,
        jump=_size_of_unseen_event(n_first_changes / n_rows, rate),
        anchor=np.zeros(n_columns),
        leeway=np.zeros(n_columns),
        indicators=np.array(pairs, np.intp).reshape(-1, 2).T,
        refuses_empty=bool(are_counts and empty_share <= rate),
        gap=_size_of_unseen_event(n_first_gaps / n_rows, rate) ** 2,
        gap_codes=np.array(gaps, np.intp).reshape(-1, 2).T,
    )
    if not sparse.issparse(X):
        space = _with_leeway(space, X, runs, roles)
    return space, wide, narrow


def _size_of_unseen_event(chance: float, rate: float) -> float:
    """Return how many spreads an event counts that training never showed.

    If an ordinary row has so small a `chance` of it, every such row can be flagged.
    """
    if chance <= rate / 2:
        return _DECISIVE_JUMP
    return 1.0


def _with_leeway(space: Space, X: np.ndarray, runs: Runs, roles: ColumnRoles) -> Space:
    """Let dates, row numbers and whatever follows the time go on after training."""
    first, last = runs.quantiles(0), runs.quantiles(1)
    spans, leeway = last - first, np.zeros(len(first))
    if len(spans) > 1:  # A lone number is no row number.
        leeway = _COUNTER_LEEWAY * spans * _is_row_counter(runs)
    leeway[roles.dates] = _DATE_LEEWAY

    # A Unix time or a running total may go on for as long as the date that it follows.
    clocks = [(X[:, i], _DATE_LEEWAY / spans[i]) for i in roles.dates if spans[i]]
    if roles.times is not None:
        clocks.append((roles.times, _COUNTER_LEEWAY))
    for clock, n_spans in clocks:
        known = ~np.isnan(clock)
        numbers = _centered(X[known], space.center, space.sentinels)
        correlations = rank_correlations(numbers, clock[known])
        follows = (abs(correlations) > TRENDING) & (abs(leeway) < n_spans * spans)
        follows[roles.dates] = False
        leeway[follows] = (np.sign(correlations) * n_spans * spans)[follows]

    anchor = np.where(leeway > 0, last, first)
    if roles.times is not None:
        # New rows would all lie at one edge, with fewer neighbours than the training rows.
        # So among rows in time order, all these values count as the earliest.
        anchor = np.where(leeway > 0, first, last)
        leeway += np.sign(leeway) * spans
    return replace(space, anchor=(anchor - space.center) * (leeway != 0), leeway=leeway)


def _is_row_counter(runs: Runs) -> np.ndarray:
    """Mark the columns of whole numbers that lie close together and never repeat."""
    spans = runs.quantiles(1) - runs.quantiles(0)
    is_other = runs.where((runs.counts > 1) | (runs.values % 1 != 0)).totals() > 0
    return ~is_other & (spans <= runs.totals() ** 2 / 2 / _REPEATS_BY_CHANCE)


def _spreads(distances: Runs, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's spread, from its distances to the centre that are not zero.

    The spread is a high quantile, so wild cells have no say and a rare flag or word is
    not blown up. With one row left out it takes one of two values: `wide`, or `narrow`
    if that row lies at or beyond `wide`. Return their mean over the rows, and both.
    """
    totals = distances.totals()
    ranks = (_SPREAD_QUANTILE * np.maximum(totals - 1, 0)).astype(np.intp)
    wide, narrow = distances.at(ranks), distances.at(np.maximum(ranks - 1, 0))
    return wide - (wide - narrow) * ((totals - ranks) / n_rows), wide, narrow


def _sentinel_runs(runs: Runs, n_rows: int) -> np.ndarray:
    """Mark the runs whose value stands for a missing one.

    The runs are each column's distinct values, in rising order, one column after another.
    """
    values, sizes = runs.values, np.bincount(runs.columns, minlength=runs.n_columns)
    in_pair = sizes[runs.columns] == 2
    # The first run and the number of runs, of each column that has a middle one.
    starts = np.cumsum(sizes) - sizes
    first, sizes = starts[sizes >= 3], sizes[sizes >= 3]
    middle, quarter = first + sizes // 2, np.maximum(1, sizes // 4)
    # Distinct values count once, so even a sentinel in most cells has no say in this.
    quartile = np.minimum(
        values[middle + quarter] - values[middle], values[middle] - values[middle - quarter]
    )
    far = np.zeros(len(values), dtype=bool)
    # At either end, a value is far if a wide gap lies between it and the middle.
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


def _by_column(runs: Runs) -> np.ndarray:
    """Return (most in a column, n_columns) values, padded with NaN."""
    depth = np.arange(len(runs.columns)) - np.searchsorted(runs.columns, runs.columns)
    table = np.full((depth.max(initial=-1) + 1, runs.n_columns), np.nan)
    table[depth, runs.columns] = runs.values
    return table


@np.errstate(over="ignore", invalid="ignore")
def _centered(X: Matrix, center: np.ndarray, sentinels: np.ndarray) -> Matrix:
    """Return a centred float64 copy, with NaN for the sentinels."""
    Z = centered(X, center)
    cells, columns = cells_and_columns(Z)
    for sentinel in sentinels:
        cells[abs(cells / sentinel[columns] - 1) <= NOISE] = np.nan
    return Z


def _count_filled(X: Matrix) -> np.ndarray:
    return np.asarray((X != 0).sum(axis=1)).ravel()
