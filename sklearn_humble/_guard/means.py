"""Means of three neighbouring rows, which `NoveltyAbstainer` keeps in place of rows."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._inputs.containers import cells_and_columns, dense, stored_cells, with_cells
from .._inputs.types import Matrix

ROWS_A_MEAN = 3
RARE_SHARE = 0.01  # A category or a word that a smaller share of the rows has is rare.
_CANDIDATES = 32  # A row is averaged only with rows that are among its so many nearest.
_REGION_ROWS = 1250  # Those are sought in its own region, which has at most so many rows.
_POWER_STEPS = 3


def find_partners(values: Matrix, groups: np.ndarray | None) -> list[list[int]]:
    """List the rows that each row may be averaged with, nearest first.

    Two rows must be among each other's nearest, so an outlier finds no partners and is left
    out. Rows of other groups come first, since a mean of one person's rows describes them.
    """
    partners: list[list[int]] = [[] for _ in range(values.shape[0])]
    for rows in _regions(values, np.arange(values.shape[0])):
        nearest = _nearest(values[rows], None if groups is None else groups[rows])
        own = np.arange(len(rows))[:, None]
        is_near = np.zeros((len(rows), len(rows)), dtype=bool)
        is_near[own, nearest] = True
        is_mutual = is_near[nearest, own]
        for row, others, mask in zip(rows.tolist(), rows[nearest], is_mutual, strict=True):
            partners[row] = others[mask].tolist()
    return partners


def _regions(values: Matrix, rows: np.ndarray) -> list[np.ndarray]:
    """Halve the rows along their first principal axis, until each part is small.

    A row at a border may then miss a neighbour, which makes its mean a little wider. But
    the search takes time by the number of rows, and not by its square.
    """
    if len(rows) <= _REGION_ROWS:
        return [rows]
    part = values[rows]
    part = with_cells(part, stored_cells(part).clip(-1, 1))  # Outliers must not dominate.
    along = np.random.default_rng(0).normal(size=len(rows))
    for _ in range(_POWER_STEPS):
        along = part @ (part.T @ (along - along.mean()))
    halves = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return [region for half in halves for region in _regions(values, np.sort(half))]


def _nearest(values: Matrix, groups: np.ndarray | None) -> np.ndarray:
    """Return the (rows, candidates) numbers of each row's nearest others, in order."""
    n_rows = values.shape[0]
    n_nearest = min(_CANDIDATES, (n_rows + 1) // 2, n_rows - 1)
    # |a - b|^2 = |a|^2 - 2 a.b + |b|^2, of which |a|^2 does not change the order.
    squares = dense((-2 * values) @ values.T)
    squares += row_norms(values, squared=True)
    if groups is not None:
        squares[groups[:, None] == groups] = np.finfo(float).max
    np.fill_diagonal(squares, np.inf)
    found = np.argpartition(squares, n_nearest)[:, :n_nearest]
    order = np.take_along_axis(squares, found, axis=1).argsort(axis=1)
    return np.take_along_axis(found, order, axis=1)


class Averager:
    """Makes the means of all the rows, or of those outside a fold."""

    def __init__(self, values: Matrix, partners: list[list[int]]) -> None:
        self._values, self._partners = values, partners
        # Outer rows have the least choice of partners, so they choose first.
        self._order = np.argsort(-row_norms(values, squared=True)).tolist()
        self._is_filled = (values != 0).astype(float)
        n_filled = np.asarray(self._is_filled.sum(axis=0)).ravel()
        self._is_common = n_filled >= max(ROWS_A_MEAN, RARE_SHARE * values.shape[0])

    def means(self, usable: np.ndarray) -> Matrix:
        """Return the means of disjoint sets of neighbours, among the usable rows."""
        sets = self._sets(usable)
        ends = np.arange(0, sets.size + 1, sets.shape[1])
        parts = np.ones(sets.size), sets.ravel(), ends
        adding = sparse.csr_array(parts, shape=(len(sets), len(usable)))

        # A rare word or category that only one of the rows has would point to that row.
        counts = adding @ self._is_filled
        cells, columns = cells_and_columns(counts)
        is_kept = with_cells(counts, (cells > 1) | self._is_common[columns])
        return (adding @ self._values) * is_kept / sets.shape[1]

    def _sets(self, usable: np.ndarray) -> np.ndarray:
        """Let each free row take its two nearest free partners. Return (sets, rows)."""
        is_free = usable.tolist()
        found: list[int] = []
        for row in self._order:
            if not is_free[row]:
                continue
            first = None
            for other in self._partners[row]:
                if not is_free[other]:
                    continue
                if first is not None:
                    found += row, first, other
                    is_free[row] = is_free[first] = is_free[other] = False
                    break
                first = other
        if not found:  # Then all the usable rows form one set.
            return np.flatnonzero(usable)[None]
        # Sorting restores the rows' random order, so that the first means cover all kinds.
        sets = np.array(found).reshape(-1, ROWS_A_MEAN)
        return sets[np.argsort(sets[:, 0])]
