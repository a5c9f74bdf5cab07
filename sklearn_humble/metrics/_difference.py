"""The difference between two models on the same rows, with a paired interval."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit
from sklearn.utils import Bunch, check_random_state

from .._inputs.checks import blaming, check_number
from .._inputs.types import Label, Labels, Seed, Weights
from .._inputs.weights import check_weights
from ._intervals import LEVEL, unit_numbers
from ._outcomes import read_outcomes

# The rule of three: an event that a sample does not show may be expected up to three times.
_UNSEEN = 3


class Mean(NamedTuple):
    """A weighted mean of (n_rows,) values. A row of weight 0 has no part in it."""

    values: np.ndarray
    weight: np.ndarray

    @property
    def value(self) -> float:
        if not self.weight.any():
            return np.nan
        return float(np.average(self.values, weights=self.weight))


def abstention_difference(
    y_true: Labels,
    y_pred: Labels,
    y_baseline: Labels,
    *,
    gamma: float,
    groups: Labels = None,
    confidence_level: float = 0.95,
    abstain_label: Label = "auto",
    random_state: Seed = None,
    sample_weight: Weights = None,
) -> Bunch:
    """Compare two models on the same rows, with an interval for each difference.

    The intervals are paired, so rows that both models treat alike add no noise. They come
    from the jackknife, which leaves out each row or group in turn, with a correction for
    the skew of rare errors. If few rows or groups differ, the intervals are widened to
    allow for the differences that so small a sample may have missed.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred, y_baseline : array-like of shape (n_samples,)
        The labels and abstentions of the new model, and of the one to compare it with.
    gamma : float in [0, 1]
        What an abstention is worth.
    groups : array-like of shape (n_samples,), default=None
        Labels of related rows, such as those of one patient. The groups are then taken
        to be independent, and not the rows. A row without one is a group of its own.
    confidence_level : float in (0, 1), default=0.95
        How often each interval should hold the true difference.
    abstain_label : str or number, default="auto"
        The marker of both models, as in :func:`abstention_score`.
    random_state : int, RandomState or None, default=None
        Has no effect on the result, since the jackknife draws nothing.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    Bunch
        ``objective``, ``coverage`` and ``risk``, each a Bunch of ``difference`` (the new
        model's figure less the baseline's), ``low`` and ``high``. Those of the risk are
        NaN if either model answers no row.

    Examples
    --------
    >>> y_true = [0, 1, 1, 0] * 50
    >>> y_pred, y_baseline = [0, 1, -1, 0] * 50, [0, 1, 0, 0] * 50
    >>> gain = abstention_difference(y_true, y_pred, y_baseline, gamma=0.8).objective
    >>> print(f"{gain.difference:.2f}, from {gain.low:.2f} to {gain.high:.2f}")
    0.20, from 0.15 to 0.25
    """
    check_number(gamma, "gamma", "[0, 1]")
    check_number(confidence_level, "confidence_level", "(0, 1)")
    check_random_state(random_state)
    new = read_outcomes(y_true, y_pred, abstain_label)
    with blaming("Reading y_baseline in the place of y_pred"):
        old = read_outcomes(y_true, y_baseline, abstain_label)
    weight = check_weights(sample_weight, len(new.right))
    units = unit_numbers(groups, len(weight))
    ours = figures(new.answered, new.wrong, float(gamma), weight)
    theirs = figures(old.answered, old.wrong, float(gamma), weight)
    result = Bunch()
    for name in ours:
        result[name] = paired_difference(
            ours[name], theirs[name], units, float(confidence_level)
        )
    return result


def figures(
    answered: np.ndarray, wrong: np.ndarray, gamma: float, weight: np.ndarray
) -> dict[str, Mean]:
    """Return the objective, the coverage and the risk, from (n_rows,) masks."""
    return {
        "objective": Mean(np.where(answered, ~wrong, gamma), weight),
        "coverage": Mean(answered, weight),
        "risk": Mean(wrong, weight * answered),
    }


def paired_difference(
    new: Mean,
    old: Mean,
    units: np.ndarray,
    level: float = LEVEL,
    span: np.ndarray | float = 1.0,
) -> Bunch:
    """Return the ``difference`` of two means, and the ``low`` and ``high`` of its interval.

    `units` is (n_rows,), as from `unit_numbers`. `span` is the most by which the two
    values of a row can differ: one number, or one for each row.
    """
    difference = new.value - old.value
    if np.isnan(difference):
        return Bunch(difference=np.nan, low=np.nan, high=np.nan)
    weight = np.maximum(new.weight, old.weight)
    has_weight = np.bincount(units, weight) > 0
    influence = (_influence(new, units) - _influence(old, units))[has_weight]
    widest = float(np.max(span))
    if np.isnan(influence).any():  # A single unit says nothing of how units vary.
        return Bunch(difference=difference, low=-widest, high=widest)

    # 1. The jackknife's variance.
    n = len(influence)
    influence -= influence.mean()
    variance = (n - 1) / n * (influence @ influence)

    # 2. A few differing units understate the variance, so add some that the sample may have
    # missed. Each is like the mean of those seen and of one in which every row differs.
    n_differing = np.count_nonzero(np.bincount(units, weight * (new.values != old.values)))
    most_influence = span * weight / min(new.weight.sum(), old.weight.sum())  # of each row
    of_one_row = np.mean(most_influence[weight > 0] ** 2)
    of_whole_unit = np.mean(np.bincount(units, most_influence)[has_weight] ** 2)
    of_unseen_unit = (variance + of_whole_unit) / (n_differing + 1)
    n_unseen = _UNSEEN * (1 - n_differing / n)
    variance += max(n_unseen * of_unseen_unit, of_one_row, np.finfo(float).tiny)

    # 3. The variance of rare events grows with their rate, so the centre moves towards the
    # skew. Wilson's interval moves it by z**2 / 2 * third moment / variance. Half of that
    # is taken: the skew of a sample is noisy, and all of it covers less well.
    quantile = (1 + level) / 2
    third_moment = ((n - 1) / n) ** 3 * (influence**3).sum()
    shift = ndtri(quantile) ** 2 / 4 * third_moment / variance
    margin = np.hypot(stdtrit(n - 1, quantile) * np.sqrt(variance), shift)
    centre = difference + shift
    low, high = np.clip([centre - margin, centre + margin], -widest, widest)
    return Bunch(difference=difference, low=float(low), high=float(high))


def _influence(mean: Mean, units: np.ndarray) -> np.ndarray:
    """Return how much the mean falls without each unit; NaN if no other unit is left."""
    weight = np.bincount(units, mean.weight)
    rest = weight.sum() - weight
    excess = np.bincount(units, mean.weight * (mean.values - mean.value))
    return excess / np.where(rest > 0, rest, np.nan)
