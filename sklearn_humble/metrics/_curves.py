"""How well a confidence ranks right answers above wrong ones."""

import numpy as np
from scipy.integrate import trapezoid
from sklearn.utils import check_consistent_length, column_or_1d

from .._inputs.checks import as_floats
from .._inputs.types import Numbers, Weights
from .._inputs.weights import check_weights


def risk_coverage_curve(
    correct: Numbers, confidence: Numbers, *, sample_weight: Weights = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return coverage and selective risk at every distinct confidence.

    Rows of equal confidence enter together, so the order of the rows has no effect.

    Parameters
    ----------
    correct : array-like of bool, of shape (n_samples,)
        Whether the model's best guess is right, had it answered every row.
    confidence : array-like of shape (n_samples,)
        Finite scores; higher means safer.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    coverage : ndarray of shape (n_thresholds,)
        The share of rows with ``confidence >= threshold``, rising to 1.
    risk : ndarray of shape (n_thresholds,)
        The error rate among those rows.
    thresholds : ndarray of shape (n_thresholds,)
        The distinct confidences, falling.

    Examples
    --------
    >>> risk_coverage_curve([True, False, True, False], [0.9, 0.8, 0.8, 0.4])
    (array([0.25, 0.75, 1.  ]), array([0. , 0.333..., 0.5 ]), array([0.9, 0.8, 0.4]))
    """
    wrong, confidence = check_scores(correct, confidence)
    # Answer the rows one by one, from the most confident down, and keep running sums.
    order = np.argsort(confidence)[::-1]
    if sample_weight is None:
        answered = np.arange(1.0, len(order) + 1)
        errors = np.cumsum(wrong[order], dtype=float)
    else:
        weight = check_weights(sample_weight, len(order))
        order = order[weight[order] > 0]
        answered, errors = np.cumsum(weight[order]), np.cumsum((weight * wrong)[order])
    ranked = confidence[order]
    last_of_tie = np.append(ranked[:-1] != ranked[1:], True)
    if not last_of_tie.all():
        answered, errors, ranked = (a[last_of_tie] for a in (answered, errors, ranked))
    return answered / answered[-1], errors / answered, ranked


def check_scores(correct: Numbers, confidence: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows are wrong, and their finite confidences, both (n_rows,)."""
    correct = column_or_1d(as_floats(correct, "correct"))
    confidence = column_or_1d(as_floats(confidence, "confidence"))
    check_consistent_length(correct, confidence)
    if len(correct) == 0:
        raise ValueError("correct and confidence are empty.")
    wrong = correct == 0
    if (other := ~wrong & (correct != 1)).any():
        raise ValueError(
            f"correct must hold True or False for each row, got {correct[other][0]:g}. "
            "Pass y_true == y_pred, not the labels."
        )
    return wrong, confidence


def aurc(correct: Numbers, confidence: Numbers, *, sample_weight: Weights = None) -> float:
    """Return the area under the risk-coverage curve.

    It is the mean, over the rows, of the selective risk at the row's own confidence.
    That is a sum of steps. Libraries that join the points of the curve by straight
    lines, such as fd-shifts, give another area, above all where many confidences tie.

    Parameters
    ----------
    correct, confidence : array-like of shape (n_samples,)
        As in :func:`risk_coverage_curve`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
        The area. Lower is better.

    Examples
    --------
    >>> aurc([True, False], [0.9, 0.6])
    0.25
    """
    coverage, risk, _ = risk_coverage_curve(
        correct, confidence, sample_weight=sample_weight
    )
    # Each step's width times its risk. The first step starts at a coverage of 0.
    return float(coverage[0] * risk[0] + np.diff(coverage) @ risk[1:])


def augrc(correct: Numbers, confidence: Numbers, *, sample_weight: Weights = None) -> float:
    """Return the area under the generalised risk-coverage curve.

    The generalised risk is the share of *all* rows that get a wrong answer, so one
    confident error weighs less than in :func:`aurc`. For an error rate ``e`` the area
    is ``(1 - AUROC) * e * (1 - e) + e**2 / 2``.

    Parameters
    ----------
    correct, confidence : array-like of shape (n_samples,)
        As in :func:`risk_coverage_curve`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
        The area, in [0, 0.5]. Lower is better.

    Examples
    --------
    >>> augrc([True, False], [0.9, 0.6])
    0.125
    """
    coverage, risk, _ = risk_coverage_curve(
        correct, confidence, sample_weight=sample_weight
    )
    generalised_risk = risk * coverage
    triangle_from_origin = coverage[0] * generalised_risk[0] / 2
    return float(triangle_from_origin + trapezoid(generalised_risk, coverage))
