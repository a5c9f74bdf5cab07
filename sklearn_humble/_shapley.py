"""Shapley values, from an order of the columns and its reverse for each background row.

A walk turns a background row into the explained row, one column at a time, and credits
each column with the change that it makes. The steps of a walk add up to the whole change,
and a walk with its reverse is exact where at most two columns act together.
"""

from collections.abc import Callable

import numpy as np

from ._inputs.containers import count_rows, table_shape
from ._inputs.mixing import mixed, stacked
from ._inputs.types import Features

Predict = Callable[[Features], np.ndarray]

# A smaller background is walked from several times, in other orders.
_FEWEST_ORDERS = 100
# One call of the model gets about this many cells at most, or gives that many.
_CELLS = 2**19


def shapley_values(
    predict: Predict, X: Features, background: Features, proba: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n_rows, n_columns, K) values and the (K,) base. `proba` is that of X."""
    start = predict(background)
    base, (n_rows, n_classes) = start.mean(axis=0), proba.shape
    if table_shape(X)[1:] in ((), (1,)):
        return (proba - base)[:, None], base
    n_columns, table = table_shape(X)[1], stacked(X, background)
    origins, ranks = _orders(count_rows(background), n_columns, seed)
    values = np.zeros((n_rows, n_columns, n_classes))
    n_walks = n_rows * len(origins)
    step = max(1, _CELLS // (2 * n_columns * max(n_columns, n_classes)))
    for first in range(0, n_walks, step):
        row, order = np.divmod(np.arange(first, min(first + step, n_walks)), len(origins))
        origin, rank = origins[order], ranks[order]
        between = predict(mixed(table, _sources(row, n_rows + origin, rank)))
        np.add.at(values, row, _credits(start[origin], between, proba[row], rank))
    return values / len(origins), base


def _orders(n_background: int, n_columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each walk's background row, and the step at which each column changes.

    All explained rows share them, so that none depends on its batch.
    """
    origins = np.tile(np.arange(n_background), -(-_FEWEST_ORDERS // n_background))
    ranks = np.tile(np.arange(n_columns), (len(origins), 1))
    return origins, np.random.default_rng(seed).permuted(ranks, axis=1)


def _sources(row: np.ndarray, origin: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Return where each cell comes from, for the rows between the ends of the walks."""
    n_columns = rank.shape[1]
    both_ways = np.stack([rank, n_columns - 1 - rank], axis=1)
    changed = both_ways[:, :, None] < np.arange(1, n_columns)[:, None]
    sources = np.where(changed, row.reshape(-1, 1, 1, 1), origin.reshape(-1, 1, 1, 1))
    return sources.reshape(-1, n_columns)


def _credits(
    start: np.ndarray, between: np.ndarray, end: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """Return the (n_walks, n_columns, K) mean changes of each walk and its reverse."""
    n_walks, n_columns = rank.shape
    path = np.empty((n_walks, 2, n_columns + 1, start.shape[1]))
    path[:, :, 0], path[:, :, -1] = start[:, None], end[:, None]
    path[:, :, 1:-1] = between.reshape(n_walks, 2, n_columns - 1, -1)
    changes = np.diff(path, axis=2)
    by_step = (changes[:, 0] + changes[:, 1, ::-1]) / 2
    return np.take_along_axis(by_step, rank[:, :, None], axis=1)
