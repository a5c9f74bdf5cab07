"""Which columns of a wide table show no sign of use, alone or in a pair.

Hundreds of useless columns make a network learn noise. Each column is cut into bins and
tested against the label, at a bounded false discovery rate. One that fails may still stay
for an interaction with another. If in doubt, all columns stay.
"""

import numpy as np
from scipy.stats import chi2, rankdata

from .._folds.copies import benjamini_hochberg
from .._hashes import copy_numbers
from .._inputs.containers import dense
from .._inputs.types import Matrix
from .scaling import NumericFeatures

FEW_COLUMNS = 48  # A table with no more is not screened.
_MOST_ROWS = 10_000
_BINS = 8  # For a number. Missing values have one more.
_CATEGORY_BINS = 32  # All rarer categories share one more.
_FALSE_DISCOVERY_RATE = 0.1
# A column of mostly zeros, such as a word's, has too few rows to show its use. So only one
# with this share of other values is tested.
_LEAST_FILLED = 0.2
# If more than this share would stay, all do. So few useless columns do little harm, and
# may show that a row is noisy.
_MOST_KEPT = 0.5
# The test of pairs takes so many factors and classes, and errs with this chance in all.
_MOST_FACTORS, _PAIRED_CLASSES, _PAIR_CHANCE = 1500, 4, 0.05


def useful_columns(
    X: Matrix, y: np.ndarray, features: NumericFeatures, categories: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the numeric features and of the columns of categories to keep."""
    rows = _balanced_sample(y)
    X, y = X[rows], np.unique(y[rows], return_inverse=True)[1]
    numbers, codes = features.of(X), X[:, categories]
    n_numeric = numbers.shape[1]

    # These masks and places run over the numbers, and then the categories.
    keep = np.ones(n_numeric + len(categories), dtype=bool)
    n_filled = np.asarray((numbers != 0).sum(axis=0)).ravel()
    filled = np.flatnonzero(n_filled >= _LEAST_FILLED * len(y))
    tested = np.append(filled, np.arange(n_numeric, len(keep)))
    if len(tested) > (1 - _MOST_KEPT) * len(keep):  # Or else all would stay anyway.
        bins = [_binned(column) for column in dense(numbers[:, filled]).T]
        bins += list(np.fmin(dense(codes), _CATEGORY_BINS).T.astype(np.int8))
        keep[tested] = _passing(np.array(bins), y, n_numeric=len(filled))
    if keep.mean() > _MOST_KEPT:
        keep[:] = True
    return keep[:n_numeric], keep[n_numeric:]


def _balanced_sample(y: np.ndarray) -> np.ndarray:
    """Return a bounded number of random rows, by taking the classes in turn."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    place_in_class = copy_numbers(y[shuffled])
    return shuffled[np.argsort(place_in_class, kind="stable")[:_MOST_ROWS]]


def _binned(values: np.ndarray) -> np.ndarray:
    """Return (rows,) bins of about equal size, in which ties stay together."""
    is_missing = np.isnan(values)
    ranks = rankdata(np.where(is_missing, np.inf, values))
    bins = (ranks - 0.5) * _BINS // max(1, (~is_missing).sum())
    return np.where(is_missing, _BINS, bins).astype(np.int8)


def _passing(bins: np.ndarray, y: np.ndarray, n_numeric: int) -> np.ndarray:
    """Mark those of the (columns, rows) of bins that are to stay. Numbers come first."""
    p_values = np.array([_p_value(column.astype(np.intp), y) for column in bins])
    is_constant = np.isnan(p_values)  # It costs little, and may vary in a stream.
    keep, tested = is_constant.copy(), p_values[~is_constant]
    keep[~is_constant] = benjamini_hochberg(tested, len(tested), _FALSE_DISCOVERY_RATE)
    if keep.mean() <= _MOST_KEPT:
        keep |= _in_an_interaction(bins, y, p_values, n_numeric)
    none_stands_out = (keep == is_constant).all()
    if none_stands_out or _say_something_together(p_values[~keep]):
        keep[:] = True
    return keep


def _p_value(bins: np.ndarray, y: np.ndarray) -> float:
    """Test one column's (rows,) bins against the classes. It is NaN for a constant."""
    n_classes = y.max() + 1
    counts = np.bincount(bins * n_classes + y, minlength=(bins.max() + 1) * n_classes)
    counts = counts.reshape(-1, n_classes)
    counts = counts[counts.any(axis=1)]  # (bins that occur, classes)
    if len(counts) < 2:
        return np.nan
    class_sizes = counts.sum(axis=0)

    # Pearson's chi-squared test finds any dependence.
    expected = np.outer(counts.sum(axis=1), class_sizes) / len(y)
    pearson = ((counts - expected) ** 2 / expected).sum()
    p_any = chi2.sf(pearson, (len(counts) - 1) * (n_classes - 1))

    # A test of the classes' mean bins, like Kruskal and Wallis's, is keener on a slope.
    sums = np.bincount(y, (bins - bins.mean()) / bins.std())
    p_slope = chi2.sf((sums**2 / class_sizes).sum(), n_classes - 1)

    return 1 - (1 - min(p_any, p_slope)) ** 2  # Sidak's correction for two tests.


def _in_an_interaction(
    bins: np.ndarray, y: np.ndarray, p_values: np.ndarray, n_numeric: int
) -> np.ndarray:
    """Mark the columns whose product with another depends on the class, as in a parity."""
    z, columns = _factors(bins, np.argsort(p_values), n_numeric)
    # A number times itself is a bend. Two indicators of one column make no interaction.
    is_pair = (columns[:, None] != columns) | (columns < n_numeric)
    largest_classes = np.argsort(-np.bincount(y))[: min(y.max(), _PAIRED_CLASSES)]
    n_tests = len(largest_classes) * len(z) ** 2
    limit = chi2.isf(_PAIR_CHANCE / n_tests, 1)  # Bonferroni's correction.

    marks = np.zeros(len(bins), dtype=bool)
    for k in largest_classes:
        # A score test. With r the centred indicator of the class and t = z_i * z_j * r on
        # each row, sum(t)^2 / sum(t^2) is chi-squared if the pair says nothing.
        zr = z * ((y == k) - (y == k).mean()).astype(np.float32)
        is_telling = (zr @ z.T) ** 2 > limit * (zr**2 @ (z**2).T)
        marks[columns[(is_telling & is_pair).any(axis=1)]] = True
    return marks


def _factors(
    bins: np.ndarray, order: np.ndarray, n_numeric: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centred (factors, rows) of the first columns, and each one's column.

    A number is one factor. Categories have no order, so each is its own indicator.
    """
    factors: list[np.ndarray] = []
    columns: list[int] = []
    for column in order:
        if len(factors) >= _MOST_FACTORS:
            break
        own = [bins[column]]
        if column >= n_numeric:
            own = [bins[column] == code for code in np.unique(bins[column])]
        factors += own
        columns += [column] * len(own)
    z = np.array(factors, np.float32)
    z -= z.mean(axis=1, keepdims=True)
    return z, np.array(columns)


def _say_something_together(p_values: np.ndarray) -> bool:
    """Tell many weak columns from noise, among those that did not pass alone.

    The p-values of noise are uniform from the least of them up to 1. Stretched to start at
    0, n of them have a mean of 1/2, with a standard error of 1 / sqrt(12 n).
    """
    if not len(p_values):
        return False
    stretched = (p_values - p_values.min()) / max(1 - p_values.min(), 1e-9)
    standard_errors_below = (0.5 - stretched.mean()) * np.sqrt(12 * len(stretched))
    return bool(standard_errors_below > 3)
