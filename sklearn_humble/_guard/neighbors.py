"""The guard's default detector: the distance to the nearest mean of three training rows.

The *guard* is `NoveltyAbstainer`. It keeps no row itself, so none can be read from a saved
model or an exported graph. `space.py` turns rows into the *points* that are compared.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from .._folds import assign_folds
from .._hashes import hash_rows
from .._inputs.containers import cells_and_columns, dense, with_cells
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .means import ROWS_A_MEAN, Averager, find_partners
from .space import INDICATOR, NOISE, ColumnRoles, Points, Space, fit_space

MAX_ROWS = 10_000  # More would slow every prediction and swell every saved model.
# Each fold is measured against the means of the others. With fewer folds those are so
# much sparser than the final ones that the threshold comes out too high.
_N_FOLDS = 30
TIME_BLOCKS = 10  # The folds of rows in time order are long, as new rows come much later.
DECIMALS = 5  # Rounding keeps equal distances, as between discrete rows, on one side.
# Folds are measured until they hold so many rows, and so many beyond the threshold.
_FEWEST_MEASURED, _FEWEST_ALARMS = 4000, 40
# The first block of means holds about this many cells, and each next one four times as
# many. Most ordinary rows find a near enough mean early, and stop there.
_FIRST_CELLS, _FEWEST_FIRST_ROWS, _GROWTH = 2**15, 128, 4
_CHUNK_ROWS, _CHUNK_CELLS = 256, 2**22


@saved
@dataclass(frozen=True)
class Neighbors:
    """The points that new rows are compared with."""

    space: Space
    stored: np.ndarray | tuple  # The points; if sparse, the three arrays of a CSR matrix.
    repeated: np.ndarray  # The `_fingerprints` of rows that came several times in training.
    n_neighbors: int = 1  # A row's distance is the mean over so many nearest points.

    @cached_property
    def points(self) -> Matrix:
        if not isinstance(self.stored, tuple):
            return self.stored
        _, _, indptr = self.stored
        shape = len(indptr) - 1, len(self.space.source_columns)
        return sparse.csr_array(self.stored, shape=shape)

    def far_rows(self, X: Matrix, limit: float) -> np.ndarray:
        """Return the positions of the rows whose distance is above the limit."""
        far = [
            rows.start + self._far(points, limit)
            for rows, points in self._chunks_as_points(X)
        ]
        return np.concatenate(far)

    def blame(self, X: Matrix) -> np.ndarray:
        """Return the column that adds most to each row's distance; -1 for an empty row."""
        return np.concatenate(
            [self._blame(points) for _, points in self._chunks_as_points(X)]
        )

    def _chunks_as_points(self, X: Matrix) -> Iterator[tuple[slice, Points]]:
        """Yield chunks of rows as points, dense or sparse as the stored ones are."""
        is_sparse, step = sparse.issparse(self.points), _CHUNK_ROWS
        if not (is_sparse and sparse.issparse(X)):
            step = min(step, 1 + _CHUNK_CELLS // X.shape[1])
        for rows in gen_batches(X.shape[0], step):
            if is_sparse:
                yield rows, self.space.to_points(sparse.csr_array(X[rows], dtype=float))
            else:
                yield rows, self.space.to_points(dense(X[rows]))

    def _far(self, points: Points, limit: float) -> np.ndarray:
        """Go through the blocks of means with the rows that have no near one so far."""
        values, k = points.values, self.n_neighbors
        rows, own = np.arange(values.shape[0]), _squared_norms(values) + points.surplus
        nearest = np.full((len(rows), k), np.inf)
        for block in self._blocks:
            squares = block.relative_squares(values[rows])
            if k == 1:
                squares = squares.min(axis=1, keepdims=True)
            nearest = np.partition(np.hstack([nearest, squares]), k - 1)[:, :k]
            is_far = _distances(own[rows, None] + nearest) > limit
            rows, nearest = rows[is_far], nearest[is_far]
            if not len(rows):
                return rows
        return rows[~np.isin(_fingerprints(points)[rows], self.repeated)]

    def _blame(self, points: Points) -> np.ndarray:
        """Split each row's squared distance to its nearest means by the columns of X."""
        k = self.n_neighbors
        squares = np.hstack(
            [block.relative_squares(points.values) for block in self._blocks]
        )
        nearest = np.argpartition(squares, k - 1)[:, :k]
        gaps: Matrix = sum((points.values - self.points[rows]) ** 2 for rows in nearest.T)
        by_column = gaps @ self._blame_weights / k
        # A newly missing cell adds `gap`, and is blamed unless another column adds more.
        columns = np.asarray(by_column.argmax(axis=1)).ravel()
        is_minor = dense(by_column.max(axis=1)).ravel() <= self.space.gap
        columns = np.where(is_minor & (points.surplus > 0), points.newly_missing, columns)
        return np.where(np.isinf(points.surplus), -1, columns)

    @cached_property
    def _blame_weights(self) -> sparse.csr_array:
        """Sum the points' columns into those of X.

        A category weighs less where two rows seldom agree, as a difference is then usual.
        """
        sources, categories = self.space.source_columns, self.space.indicators[0]
        weights, first = np.ones(len(sources)), len(sources) - len(categories)
        if len(categories):
            shares = self.points[:, first:].mean(axis=0) / INDICATOR
            agreement = np.bincount(categories, shares**2)[categories]
            weights[first:] = np.minimum(2 * agreement, 1 - NOISE)  # A number wins a tie.
        return sparse.csr_array((weights, (np.arange(len(sources)), sources)))

    @cached_property
    def _blocks(self) -> list["_PointBlock"]:
        n_points, n_cells = self.points.shape[0], self.points.size + 1
        edges = [0, max(_FEWEST_FIRST_ROWS, _FIRST_CELLS * n_points // n_cells)]
        while edges[-1] < n_points:
            edges.append(_GROWTH * edges[-1])
        return [_PointBlock(self.points[start:stop]) for start, stop in pairwise(edges)]


class _PointBlock:
    """Points, laid out for taking distances to them."""

    def __init__(self, points: Matrix) -> None:
        self._squared_norms = _squared_norms(points)
        self._transposed = points.T.tocsr() if sparse.issparse(points) else points.T

    def relative_squares(self, values: Matrix) -> np.ndarray:
        """Return the (rows, points) squared distances, less each row's squared length."""
        squares = dense((-2 * values) @ self._transposed)
        squares += self._squared_norms
        return squares


def fit_neighbors(
    X: Matrix, roles: ColumnRoles, groups: np.ndarray | None, rate: float
) -> tuple[Neighbors, np.ndarray]:
    """Fit on a table's matrix, for this false alarm rate. Copies of a row count once.

    Also return held-out distances: of rows to the means that were made without their fold.
    """
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(X.shape[0])
    X, firsts, copies = _distinct(X[shuffled])
    rows, n_folds = shuffled[firsts], _N_FOLDS
    if roles.times is not None:
        roles, n_folds = roles._replace(times=roles.times[rows]), TIME_BLOCKS
    if groups is not None:
        groups = np.unique(groups[rows], return_inverse=True)[1]
    one_class = np.zeros(len(rows), np.intp)
    folds = assign_folds(one_class, n_folds, rng, groups=groups, times=roles.times)

    space, wide, narrow = fit_space(X, copies, roles, rate)
    points = space.to_points(X)
    partners = find_partners(points.values, groups)
    means = Averager(points.values, partners).means(np.ones(len(rows), dtype=bool))
    if sparse.issparse(means):
        means = means.data, means.indices, means.indptr
    repeated = np.unique(_fingerprints(points)[copies >= ROWS_A_MEAN])
    neighbors = Neighbors(space, means, repeated)
    if rate == 0 or not np.ptp(folds):
        return neighbors, np.zeros(len(rows))

    measured = np.unique(folds)
    if groups is None and roles.times is None:  # Then one fold is as good as another.
        n_wanted = max(_FEWEST_MEASURED, _FEWEST_ALARMS / rate)
        measured = measured[: math.ceil(n_folds * n_wanted / len(rows))]
    values = replace(space, scale=wide).to_points(X).values
    stretch = np.ones(values.shape[1])
    np.divide(wide, narrow, out=stretch[: len(wide)], where=narrow < wide)
    held_out = [folds == fold for fold in measured]
    return neighbors, _held_out_distances(values, stretch.clip(max=1e6), partners, held_out)


def _held_out_distances(
    values: Matrix,
    stretch: np.ndarray,
    partners: list[list[int]],
    held_out: list[np.ndarray],
) -> np.ndarray:
    """Return the distances of each mask's rows to the nearest mean of the other rows.

    A row at 1 or beyond in a column has widened that column's scale, by `stretch`. Over
    thousands of columns that would make it look nearer than a new row, so it is undone.
    Such a cell gets the weight 1 + extra = stretch^2, and the square for a mean m is

        sum((1 + extra) * (x - m)^2) = w.x + (|m|^2 - 2 w.m) + extra.m^2

    with w = (1 + extra) * x.
    """
    cells, columns = cells_and_columns(values)
    # A copy, since SciPy sorts in place the indices that two sparse matrices would share.
    extra = with_cells(values, (abs(cells) >= 1) * (stretch[columns] ** 2 - 1)).copy()
    weighted = values + values * extra
    own = np.asarray((weighted * values).sum(axis=1)).ravel()
    stretched = np.flatnonzero(stretch > 1)
    extra = extra[:, stretched]

    averager, squares = Averager(values, partners), []
    for mask in held_out:
        means, rows = averager.means(~mask), np.flatnonzero(mask)
        block, squared_means = _PointBlock(means), (means[:, stretched] ** 2).T
        for part in np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS):
            rest = block.relative_squares(weighted[part])
            rest += dense(extra[part] @ squared_means)
            squares.append(own[part] + rest.min(axis=1))
    return _distances(np.concatenate(squares)[:, None])


def _distinct(X: Matrix) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Return the distinct rows as floats, where each first occurs, and how often."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.eliminate_zeros()
        X.sort_indices()
    else:
        X = np.add(X, 0.0, dtype=np.float64)  # -0.0 becomes 0.0.
    _, firsts, copies = np.unique(hash_rows(X), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    return X[firsts[order]], firsts[order], copies[order]


def fingerprint_weights(width: int) -> np.ndarray:
    """Return fixed weights, no sum of which equals another."""
    return np.cos(np.arange(1, width + 1))


def _fingerprints(points: Points) -> np.ndarray:
    """Reduce each row to one float32, which tells it from others and cannot restore it."""
    weights = fingerprint_weights(points.values.shape[1])
    return (points.values @ weights + points.surplus).astype(np.float32)


def _distances(squares: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(squares, 0)).mean(axis=1).round(DECIMALS)


def _squared_norms(values: Matrix) -> np.ndarray:
    return row_norms(values, squared=True)
