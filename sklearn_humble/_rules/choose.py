"""A threshold for scores that come without a model."""

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number, check_weights
from .._inputs.types import Numbers, Weights
from ..metrics._curves import check_scores
from .evidence import Evidence
from .grouped import Layout, choose_rule
from .target import RANGES, Target


def choose_threshold(
    correct: Numbers,
    confidence: Numbers,
    *,
    gamma: float = 0.7,
    coverage: float | None = None,
    max_risk: float | None = None,
    delta: float | None = 0.1,
    sample_weight: Weights = None,
) -> Bunch:
    """Choose a threshold for a score on any scale, such as a log-probability.

    Answer where ``confidence >= threshold``. Give at most one of `coverage` and
    `max_risk`; with neither, the threshold is the best one for the objective at `gamma`.
    The rows must be new to the model that scored them.

    Parameters
    ----------
    correct : array-like of bool, of shape (n_samples,), or None
        Whether each answer was right. A budget does not need it.
    confidence : array-like of shape (n_samples,)
        Finite scores; higher means safer.
    gamma : float in [0, 1], default=0.7
        What an abstention is worth.
    coverage : float in (0, 1], default=None
        A budget: the share of rows to answer.
    max_risk : float in (0, 1), default=None
        The highest error rate among answered rows. See :doc:`/guarantee`.
    delta : float in (0, 1) or None, default=0.1
        The chance that the risk is above `max_risk`. With None there is no guarantee,
        and `max_risk` is met on average.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights. A guarantee refuses them.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        threshold : float
            ``inf`` abstains on every row, and ``-inf`` on none.
        coverage : float
            The share of these rows that it answers.
        risk : float
            The error rate among those; NaN if there are none, or without `correct`.
        n_rows : int
            The number of rows, without those of weight zero.

    Examples
    --------
    >>> from sklearn_humble import choose_threshold
    >>> log_probability = [-0.1, -0.5, -1.0, -2.0, -4.0]
    >>> choose_threshold([True, True, True, False, True], log_probability, coverage=0.6)
    {'threshold': -1.5, 'coverage': 0.6, 'risk': 0.0, 'n_rows': 5}
    """
    levels = {"coverage": coverage, "max_risk": max_risk}
    for name, level in levels.items():
        if level is not None:
            check_number(level, name, RANGES[name])
    target = Target.of(gamma, delta, **levels)
    target.check_metadata(sample_weight=sample_weight)
    if correct is None and target.needs_labels:
        raise ValueError("correct is None, and only coverage can be met without it.")
    known = np.ones(np.size(confidence)) if correct is None else correct
    wrong, confidence = check_scores(known, confidence)
    right = np.full(len(wrong), np.nan) if correct is None else 1.0 - wrong
    rows = Evidence.of(confidence, right, check_weights(sample_weight, len(wrong)))
    one_class = Layout([0], np.zeros(1, dtype=bool), None)
    return choose_rule(target, rows, one_class, floor=-np.inf).operating_point
