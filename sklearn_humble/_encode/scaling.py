"""The numeric features of a table's matrix, and their robust scaling.

    z = (x - center) / scale,  and then the soft clip  z / sqrt(1 + (z / SOFT_CLIP)^2)

A feature's centre is its median, and its scale is a quantile of the distances from the
median that are not zero. So a rare flag or word is not blown up, wild cells have no say,
and a column that is mostly zero has centre zero and stays sparse. Dense and sparse rows
give the same numbers.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._inputs.containers import (
    chunks,
    count_missing,
    dense,
    sample_rows,
    side_by_side,
    stored_cells,
    with_cells,
)
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .dates import PERIODS, cycles

# This quantile of a column's distances from its median is scaled to this spread.
_QUANTILE, _SPREAD = 0.9, 1.6
SOFT_CLIP = 3.0  # Scaled values approach this limit.
# Far beyond any ordinary scaled value, and its square still fits in float32.
LARGEST = 1e15
_COLUMNS_AT_ONCE = 32  # So that sorting a wide table takes little memory.


@saved
@dataclass(frozen=True)
class NumericFeatures:
    """The matrix's columns of numbers, and then three cycles for each column of dates."""

    numbers: np.ndarray | None  # Positions in the matrix; None for all.
    dates: np.ndarray  # The positions of those among them that are dates.
    kept: np.ndarray | None = None  # Places among the numbers and cycles; None for all.
    bounds: np.ndarray | None = None  # (2, kept): what each feature is clipped to.

    def of(self, X: Matrix) -> Matrix:
        """Return the (rows, kept) features of a matrix."""
        features = X
        if self.numbers is not None:
            features = X[:, self.numbers]
        if len(self.dates):
            features = np.hstack([features, cycles(X[:, self.dates])])
        if self.kept is not None:
            features = features[:, self.kept]
        if self.bounds is None:
            return features
        return np.clip(dense(features), *self.bounds)

    def columns(self, width: int) -> np.ndarray:
        """Return the column behind each kept feature, in a matrix of this width."""
        columns = np.arange(width)
        if self.numbers is not None:
            columns = self.numbers
        columns = np.append(columns, np.repeat(self.dates, len(PERIODS)))
        if self.kept is None:
            return columns
        return columns[self.kept]

    def keeping(self, mask: np.ndarray) -> "NumericFeatures":
        """Keep only the masked ones of the kept features."""
        if mask.all():
            return self
        kept, bounds = np.flatnonzero(mask), None
        if self.kept is not None:
            kept = self.kept[mask]
        if self.bounds is not None:
            bounds = self.bounds[:, mask]
        return replace(self, kept=kept, bounds=bounds)


@saved
@dataclass(frozen=True)
class Scaling:
    """What was learnt of the numeric features. Each array is (features,)."""

    center: np.ndarray
    scale: np.ndarray
    varies: np.ndarray  # Whether it had more than one value.
    empty: np.ndarray  # Whether it had none.
    has_missing: np.ndarray  # False where every cell is missing, since that says nothing.
    signs: np.ndarray | None = None  # Monotonic constraints, 1, -1 or 0, if there are any.

    @property
    def informs(self) -> np.ndarray:
        """Mark the features that tell rows apart, by their value or by being missing."""
        return self.varies | self.has_missing

    def inputs(self, X: Matrix) -> Matrix:
        """Return float32 rows: softly clipped features, marks of missing ones, and a 1."""
        n_rows, n_features = X.shape
        marked = np.flatnonzero(self.has_missing)
        if sparse.issparse(X):
            part = X[:, marked]
            marks = with_cells(part, np.isnan(part.data))
            Z = side_by_side(self._clipped(X), marks, np.ones((n_rows, 1), bool))
            return Z.astype(np.float32, copy=False)
        Z = np.empty((n_rows, n_features + len(marked) + 1), dtype=np.float32)
        for rows in chunks(X):
            Z[rows, :n_features] = self._clipped(X[rows])
            if len(marked):
                Z[rows, n_features:-1] = np.isnan(X[rows][:, marked])
        Z[:, -1] = 1
        return Z

    def scaled(self, X: Matrix) -> Matrix:
        """Return a scaled float32 copy, with 0 for a missing cell."""
        with np.errstate(over="ignore"):
            Z = centered(X, self.center)
            if sparse.issparse(Z):
                Z.data /= self.scale[Z.indices]
            else:
                Z /= self.scale
            Z = Z.astype(np.float32, copy=False)
        cells = stored_cells(Z)
        cells[np.isnan(cells)] = 0
        np.minimum(cells, LARGEST, out=cells)
        np.maximum(cells, -LARGEST, out=cells)
        return Z

    def _clipped(self, X: Matrix) -> Matrix:
        """Return z / sqrt(1 + (z / SOFT_CLIP)^2) of the scaled values z."""
        Z = self.scaled(X)
        if self.signs is not None:  # In float32, rounding would let it fall here and there.
            Z = Z.astype(np.float64)
        # Each step is in place, since this runs over every cell of every row.
        z = stored_cells(Z)
        root = np.square(z)
        root *= SOFT_CLIP**-2
        root += 1
        z /= np.sqrt(root, out=root)
        return Z


def fit_scaling(X: Matrix) -> Scaling:
    """Learn the scaling of (rows, features), mostly from a sample of the rows."""
    sample, width = sample_rows(X), X.shape[1]
    center, distance = np.zeros((2, width))
    step = _COLUMNS_AT_ONCE
    if sparse.issparse(X):
        step = max(width, 1)
    for start in range(0, width, step):
        part = slice(start, start + step)
        center[part] = runs_of(sample[:, part]).medians()
        distances = distance_runs(centered(sample[:, part], center[part]))
        distance[part] = distances.quantiles(_QUANTILE)

    # A rare value may have escaped the sample. Then the largest distance of all counts.
    flat = np.flatnonzero(distance == 0)
    if len(flat):
        for rows in chunks(X):
            distances = distance_runs(centered(X[rows][:, flat], center[flat]))
            distance[flat] = np.maximum(distance[flat], distances.quantiles(1))

    varies, n_missing = distance > 0, count_missing(X)
    empty = n_missing == X.shape[0]
    return Scaling(
        center=center,
        scale=np.where(varies, distance, 1) / _SPREAD,
        varies=varies,
        empty=empty,
        has_missing=(n_missing > 0) & ~empty,
    )


def centered(X: Matrix, center: np.ndarray) -> Matrix:
    """Subtract in float64, so that an offset of 1e9 leaves the small differences."""
    if not sparse.issparse(X):
        return np.subtract(X, center, dtype=np.float64)
    Z = sparse.csr_array(X, dtype=np.float64, copy=True)
    if not center.any():  # Only a column that is mostly filled has a centre.
        return Z
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return Z - ones @ sparse.csr_array(center[None])


class Runs(NamedTuple):
    """A run-length encoding of each sorted column, without NaN.

    It gives the quantiles of all columns at once, and a sparse column's zeros are one run.
    The arrays are (runs,), sorted by column and then by value.
    """

    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    n_columns: int

    def where(self, keep: np.ndarray) -> "Runs":
        """Return the runs that a mask keeps, or those at some places."""
        return Runs(
            self.columns[keep], self.values[keep], self.counts[keep], self.n_columns
        )

    def totals(self) -> np.ndarray:
        """Return the number of cells in each column."""
        return np.bincount(self.columns, self.counts, self.n_columns).astype(np.intp)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """Return each column's cell of this rank from 0, or 0 if it has no cells."""
        totals = self.totals()
        # Count along all the cells, column after column.
        first_cells = np.cumsum(totals) - totals
        runs = np.searchsorted(np.cumsum(self.counts), first_cells + ranks, side="right")
        return np.where(totals > 0, np.append(self.values, 0)[runs], 0)

    def quantiles(self, quantile: float) -> np.ndarray:
        """Return each column's cell at this quantile, or just below it."""
        last_ranks = np.maximum(self.totals() - 1, 0)
        return self.at((quantile * last_ranks).astype(np.intp))

    def medians(self) -> np.ndarray:
        return self.quantiles(0.5)


def runs_of(X: Matrix) -> Runs:
    """Sort and count the cells of a matrix."""
    cells = _sorted_cells(X)
    columns, values, counts, n_columns = cells.where(
        (cells.counts > 0) & ~np.isnan(cells.values)
    )
    starts_a_run = np.ones(len(values), dtype=bool)
    starts_a_run[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    starts = np.flatnonzero(starts_a_run)
    return Runs(columns[starts], values[starts], np.add.reduceat(counts, starts), n_columns)


def _sorted_cells(X: Matrix) -> Runs:
    """Return a run for each stored cell, and one for the zeros of each sparse column."""
    n_rows, n_columns = X.shape
    every_column = np.arange(n_columns)
    if not sparse.issparse(X):
        values = np.sort(X.T.astype(np.float64)).ravel()
        ones = np.broadcast_to(1, X.size)
        return Runs(every_column.repeat(n_rows), values, ones, n_columns)
    n_zeros = n_rows - np.bincount(X.indices, minlength=n_columns)
    columns = np.append(X.indices, every_column)
    values = np.append(X.data, np.zeros(n_columns))
    counts = np.append(np.ones(X.nnz, np.intp), n_zeros)
    return Runs(columns, values, counts, n_columns).where(np.lexsort((values, columns)))


def distance_runs(Z: Matrix) -> Runs:
    """Return the runs of the distances that are not zero, in centred rows."""
    runs = runs_of(abs(Z))
    return runs.where(runs.values > 0)
