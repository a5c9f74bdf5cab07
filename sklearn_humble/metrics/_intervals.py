"""The confidence interval of a share of rows, which may be weighted or come in groups.

A *unit* is what was drawn independently: a group of related rows, such as the visits of one
patient, or else a single row.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from .._inputs.groups import group_labels, group_numbers
from .._inputs.types import Labels, Numbers

LEVEL = 0.95
_TAIL = (1 - LEVEL) / 2


class Share(NamedTuple):
    """The share of some rows that have a property, with its interval. NaN for no rows."""

    value: float
    low: float
    high: float
    n_hits: int  # These two count rows, whatever they weigh.
    n_rows: int
    n_effective: float  # So many independent rows of equal weight would be as informative.


def unit_numbers(groups: Labels, n_rows: int) -> np.ndarray:
    """Return each row's unit, numbered from 0, from a user's `groups` or None."""
    if groups is None:
        return np.arange(n_rows)
    labels = group_labels(groups, n_rows, "groups")
    if len(set(labels)) == 1 and labels[0] is not None:
        raise ValueError(f"groups must have at least 2 groups, got only {labels[0]!r}.")
    return np.asarray(group_numbers(groups, np.ones(n_rows, dtype=bool)))


def share_interval(count: Numbers, total: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the exact (Clopper-Pearson) interval; NaN for a total of 0."""
    count, total = np.asarray(count, dtype=float), np.asarray(total, dtype=float)
    rest = total - count
    low = np.where(count > 0, betaincinv(count, rest + 1, _TAIL), 0)
    high = np.where(rest > 0, betaincinv(count + 1, rest, 1 - _TAIL), 1)
    return np.where(total > 0, low, np.nan), np.where(total > 0, high, np.nan)


def counted_share(n_hits: int, n_rows: int) -> Share:
    """Return the share of some independent rows of equal weight."""
    low, high = share_interval(n_hits, n_rows)
    value = np.nan
    if n_rows:
        value = n_hits / n_rows
    return Share(value, float(low), float(high), n_hits, n_rows, n_rows)


def estimated_share(value: float, low: float, high: float) -> Share:
    """Return an estimate, with the size of a plain sample that would be as precise.

    It is no count of rows, so `n_hits` and `n_rows` are 0.
    """
    sizes = np.geomspace(1, 1e9, 200)
    lows, highs = share_interval(value * sizes, sizes)
    return Share(value, low, high, 0, 0, sizes[np.argmax(highs - lows <= high - low)])


def share(
    hit: np.ndarray, among: np.ndarray, weight: np.ndarray, units: np.ndarray | None = None
) -> Share:
    """Return the weighted share of the rows `among` that are a `hit`.

    All arrays are (n_rows,). Without `units`, each row is a unit.
    """
    return shares_by(np.zeros(len(hit), dtype=np.intp), 1, hit, among, weight, units)[0]


def shares_by(
    keys: np.ndarray,
    n_keys: int,
    hit: np.ndarray,
    among: np.ndarray,
    weight: np.ndarray,
    units: np.ndarray | None = None,
) -> list[Share]:
    """Return `share` for the rows of each key from 0 to ``n_keys - 1``."""
    counted = among & (weight > 0) & (keys < n_keys)
    keys, hit, weight = keys[counted], hit[counted], weight[counted]
    n_rows = np.bincount(keys, minlength=n_keys)
    n_hits = np.bincount(keys[hit], minlength=n_keys)

    hits, others = weight * hit, weight * ~hit
    if units is not None:  # Sum the rows that have both their unit and their key in common.
        pairs, pair = np.unique(units[counted] * n_keys + keys, return_inverse=True)
        keys = pairs % n_keys
        hits, others = np.bincount(pair, hits), np.bincount(pair, others)

    with np.errstate(divide="ignore", invalid="ignore"):  # A key without rows gets NaN.
        whole = np.bincount(keys, hits + others, n_keys)
        value = np.bincount(keys, hits, n_keys) / whole
        hits, others = hits / whole[keys], others / whole[keys]
        high, size = _upper_end(keys, n_keys, hits, others)
        high_of_others, size_of_others = _upper_end(keys, n_keys, others, hits)
    low = 1 - high_of_others
    n_effective = np.nan_to_num(np.fmin(size, size_of_others))
    columns = value, low, high, n_hits, n_rows, n_effective
    return list(map(Share, *(column.tolist() for column in columns)))


def _upper_end(
    keys: np.ndarray, n_keys: int, hits: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper end of each key's interval, and its effective number of rows.

    The arrays are (n_units,): a unit's key, and the weights of its hits and its other rows.
    The weights of each key have a sum of 1.

    For x hits in n rows, Clopper and Pearson's upper end is a quantile of Beta(x + 1,
    n - x), which is the sample with one more hit. Here the sample gets one more *unit* of
    hits, and the beta distribution is the one with the mean and the cluster-robust
    variance of that sample. For single rows of equal weight, the two are the same.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(keys, values, n_keys)

    # The added unit is as heavy as the one in which an average row lies.
    weight = hits + others
    added = total(weight**2)
    whole = total(weight) + added
    rest = total(others) / whole
    mean = 1 - rest

    # The variance of a ratio is sum((hits - mean * weight) ** 2) / whole ** 2.
    residuals = hits - mean[keys] * weight
    variance = (total(residuals**2) + (rest * added) ** 2) / whole**2
    size = mean * rest / variance  # as for a binomial share
    high = betaincinv(mean * size, rest * size, 1 - _TAIL)
    return np.where(mean == 1, 1.0, high), size - 1
