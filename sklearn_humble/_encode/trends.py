"""Which trends a model may use, when its rows are in time order.

A *trend* is a numeric feature that rises or falls with time, such as the date itself. It
lets a model memorise each period's labels, and new rows lie beyond all that it has seen. So
a trend is set aside, unless a trial with small trees shows that it helps on later rows.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.isotonic import isotonic_regression
from threadpoolctl import ThreadpoolController

from .._folds import forward_splits, time_blocks
from .._inputs.types import Matrix
from .dates import PERIODS, YEAR
from .scaling import NumericFeatures
from .time_order import TRENDING, rank_correlations

# The trial cuts the rows into blocks of time, and judges each of the last few by trees that
# learnt from the blocks before it.
_BLOCKS, _LATER_BLOCKS = 6, 3
_MOST_ROWS, _MOST_CLASSES = 6000, 4
# As shares of the log-loss: the least gain in the mean, and the most harm to any block.
_LEAST_GAIN, _MOST_HARM = 0.02, 0.05

# The label's *level* is its mean in each of so many blocks of time. It may change steadily,
# or swing up and down.
_LEVELS = 12
# As shares of the label's variance: a steady change that tells much, and harmless swings.
_TELLING, _SMALL_SWINGS = 0.2, 0.01
_MOST_SWINGS = 0.1  # Larger swings may be this share of the steady change.


def drop_or_clip_trends(
    X: Matrix,
    y: np.ndarray,
    weight: np.ndarray,
    times: np.ndarray,
    features: NumericFeatures,
    categories: list[int],
) -> NumericFeatures:
    """Return the features of a matrix without the trends, unless they help on later rows.

    A trend that is kept is clipped to the values of training, so that no later date makes
    a model surer.
    """
    if sparse.issparse(X):
        return features
    evenly = np.linspace(0, len(times) - 1, min(len(times), _MOST_ROWS)).astype(np.intp)
    rows = np.argsort(times, kind="stable")[evenly]
    values = features.of(X[rows]).astype(np.float64)
    is_usable = ~_is_part_of_a_year(X[:, features.dates], n_features=values.shape[1])
    is_trend = is_usable & (abs(rank_correlations(values, times[rows])) > TRENDING)
    is_other = is_usable & ~is_trend

    rest = np.hstack([values[:, is_other], X[rows][:, categories]])
    labels = _common_classes(y)[rows]
    if not is_trend.any() or not _helps(
        values[:, is_trend], rest, labels, weight[rows], times[rows]
    ):
        return features.keeping(is_other)
    low = np.where(is_trend, np.fmin.reduce(values), -np.inf)
    high = np.where(is_trend, np.fmax.reduce(values), np.inf)
    return replace(features, bounds=np.array([low, high])).keeping(is_usable)


def label_follows_time(y: np.ndarray, times: np.ndarray) -> bool:
    """Tell whether a steady rise or fall in time explains much of the label."""
    one_hot = np.eye(_MOST_CLASSES)[_common_classes(y)]
    steady, swings = _changes_of_level(one_hot, times)
    return steady > _TELLING and swings < _MOST_SWINGS * steady


def _is_part_of_a_year(dates: np.ndarray, n_features: int) -> np.ndarray:
    """Mark the feature "time of year" of each of the (rows, dates) that spans no year.

    It has never come round, so it is a trend, and one that will jump back at New Year.
    """
    spans = np.fmax.reduce(dates) - np.fmin.reduce(dates)
    # (dates, cycles), flattened as the cycles are. They follow the plain numbers.
    cycles = np.outer(spans < YEAR, PERIODS == YEAR).ravel()
    numbers = np.zeros(n_features - len(cycles), dtype=bool)
    return np.concatenate([numbers, cycles])


def _common_classes(y: np.ndarray) -> np.ndarray:
    """Return each row's class by its rank in size, with the small classes merged."""
    rank_by_size = np.argsort(np.argsort(-np.bincount(y), kind="stable"))
    return np.minimum(rank_by_size[y], _MOST_CLASSES - 1)


def _helps(
    trend: np.ndarray,
    rest: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    times: np.ndarray,
) -> bool:
    """Tell whether trees do clearly better on later blocks with the (rows, any) trend.

    A level that swings up and down passes that trial by luck one time in ten, and then
    misleads. So what the other columns leave unexplained must also change steadily.
    """
    with_trend = np.hstack([rest, trend])
    without = np.hstack([rest, np.zeros((len(y), 1))])  # There may be no other column.
    splits = forward_splits(y, times, _BLOCKS, np.random.default_rng(0))
    # On so few rows, threads only wait. Without `select`, BLAS's limit would be reset too.
    with ThreadpoolController().select(user_api="openmp").limit(limits=1):
        gains = []
        for train, test in splits[-_LATER_BLOCKS:]:
            if not np.ptp(y[train]):  # One class.
                continue
            loss_with = _loss(_trees(with_trend, y, train, test), y[test], weight[test])
            loss_without = _loss(_trees(without, y, train, test), y[test], weight[test])
            gains.append(1 - loss_with / loss_without)
            if gains[-1] <= -_MOST_HARM:
                return False
        if not gains or np.mean(gains) <= _LEAST_GAIN:
            return False
        every = np.arange(len(y))
        residuals = np.eye(_MOST_CLASSES)[y] - _trees(without, y, every, every)
    steady, swings = _changes_of_level(residuals, times)
    return swings < max(_SMALL_SWINGS, _MOST_SWINGS * steady)


def _trees(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return the (test rows, `_MOST_CLASSES`) probabilities, by small boosted trees."""
    X = np.where(np.isnan(X[train]).all(axis=0), 0, X)  # They fail on an empty column.
    trees = HistGradientBoostingClassifier(
        learning_rate=0.2, max_iter=25, max_depth=3, early_stopping=False, random_state=0
    ).fit(X[train], y[train])
    proba = np.zeros((len(test), _MOST_CLASSES))
    proba[:, trees.classes_] = trees.predict_proba(X[test])
    return proba


def _loss(proba: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the log-loss, clipped so that it is neither infinite nor zero."""
    likelihood = proba[np.arange(len(y)), y].clip(1e-3, 1 - 1e-3)
    return float(-np.average(np.log(likelihood), weights=weight / weight.max()))


def _changes_of_level(values: np.ndarray, times: np.ndarray) -> tuple[float, float]:
    """Split the variance of (rows, K) values between blocks of time, as shares of all.

    Return the part that a monotonic curve explains, and the part that swings around it.
    """
    blocks = time_blocks(times, _LEVELS)
    sizes = np.bincount(blocks)
    between, swings = 0.0, 0.0  # Sums of squares.
    for column in (values - values.mean(axis=0)).T:
        levels = np.bincount(blocks, column) / sizes
        rising = isotonic_regression(levels, sample_weight=sizes, increasing=True)
        falling = isotonic_regression(levels, sample_weight=sizes, increasing=False)
        between += float(sizes @ levels**2)
        swings += min(sizes @ (levels - rising) ** 2, sizes @ (levels - falling) ** 2)
    total = len(values) * values.var(axis=0).sum() + 1e-12
    by_chance = _LEVELS / len(values)  # Even noise differs so much between blocks.
    return (between - swings) / total - by_chance, swings / total - by_chance
