"""One number for a set of predictions."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_consistent_length

from .._inputs.checks import check_number, check_weights, warn
from .._inputs.labels import (
    as_column,
    check_labels,
    check_same_type,
    is_auto,
    is_text,
    spelt_as,
    usual_marker,
)
from .._inputs.names import is_null


class Outcomes(NamedTuple):
    """Checked predictions. `answers` has the answered rows only; the rest have all."""

    y_true: np.ndarray
    answers: np.ndarray
    answered: np.ndarray
    right: np.ndarray
    weight: np.ndarray


def outcomes(y_true: Any, y_pred: Any, marker: Any, sample_weight: Any) -> Outcomes:
    """Check labels and predictions, and tell right, wrong and abstained apart."""
    y_true, y_pred = check_labels(y_true, "y_true"), as_column(y_pred, "y_pred")
    check_consistent_length(y_true, y_pred)
    if is_auto(marker):
        marker, spare = usual_marker(y_true), "abstain_" if is_text(y_true) else -2
        if spare in set(y_pred.tolist()) and not _equals(y_true, spare).any():
            raise ValueError(
                f"y_pred has {spare!r}, which marks abstentions if {marker!r} is a class, "
                "and y_true has not. Pass abstain_label=model.abstain_label_."
            )
    if not np.isscalar(marker) or marker != marker:
        raise ValueError(f"abstain_label must be a string or a number, got {marker!r}.")
    if _equals(y_true, marker).any():
        raise ValueError(
            f"The abstain marker {marker!r} occurs in y_true. Pass the marker that the "
            "model uses as abstain_label=model.abstain_label_."
        )
    if y_pred.dtype == object and (missing := is_null(y_pred)).any():
        raise ValueError(f"y_pred has a missing label: {y_pred[missing][0]!r}.")
    answered = ~_equals(y_pred, marker)
    answers, right = y_true[:0], answered.copy()
    if answered.any():
        answers = check_labels(y_pred[answered], "y_pred")
        check_same_type(y_true, answers, "y_true", "y_pred")
        y_true = spelt_as(y_true, answers, "y_true")
        right[answered] = y_true[answered] == answers
    if answered.all() and y_pred.dtype != object:
        # No array of numbers holds a string, nor the reverse: the marker is a mistake.
        check_same_type(y_pred, np.array([marker]), "y_pred", "abstain_label")
    weight = check_weights(sample_weight, len(y_true))
    return Outcomes(y_true, answers, answered, right, weight)


def _equals(labels: np.ndarray, marker: Any) -> np.ndarray:
    if labels.dtype != object and (labels.dtype.kind == "U") != isinstance(marker, str):
        return np.zeros(len(labels), dtype=bool)
    return labels == marker


def abstention_score(
    y_true: Any,
    y_pred: Any,
    *,
    gamma: float,
    abstain_label: Any = "auto",
    sample_weight: Any = None,
) -> float:
    """Return the objective: the mean of 1 if right, 0 if wrong, gamma if abstained.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_pred : array-like of shape (n_samples,)
        Predicted labels and abstentions.
    gamma : float in [0, 1]
        What an abstention is worth.
    abstain_label : str or number, default="auto"
        The marker of an abstention. ``"auto"`` is -1 for numeric labels and
        ``"abstain"`` for strings. It must not occur in `y_true`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
        The objective, in [0, 1]. Higher is better.

    Examples
    --------
    >>> abstention_score([0, 1, 1, 2], [0, 1, -1, 0], gamma=0.6)
    0.65
    """
    check_number(gamma, "gamma", "[0, 1]")
    rows = outcomes(y_true, y_pred, abstain_label, sample_weight)
    reward = np.where(rows.answered, rows.right, float(gamma))
    return float(np.average(reward, weights=rows.weight))


def coverage_score(
    y_true: Any, y_pred: Any, *, abstain_label: Any = "auto", sample_weight: Any = None
) -> float:
    """Return the share of rows that are answered.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True labels, and predicted labels and abstentions.
    abstain_label : str or number, default="auto"
        As in :func:`abstention_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
        The coverage, in [0, 1].

    Examples
    --------
    >>> coverage_score(["cat", "dog"], ["cat", "abstain"])
    0.5
    """
    rows = outcomes(y_true, y_pred, abstain_label, sample_weight)
    return float(np.average(rows.answered, weights=rows.weight))


def selective_risk(
    y_true: Any, y_pred: Any, *, abstain_label: Any = "auto", sample_weight: Any = None
) -> float:
    """Return the error rate among the answered rows.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True labels, and predicted labels and abstentions.
    abstain_label : str or number, default="auto"
        As in :func:`abstention_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
        The selective risk; lower is better. NaN, with a warning, if no row is
        answered.

    Examples
    --------
    >>> selective_risk([0, 1, 1], [0, 0, -1])
    0.5
    """
    rows = outcomes(y_true, y_pred, abstain_label, sample_weight)
    weight = rows.weight * rows.answered
    if not weight.any():
        warn(
            "No row is answered, so the selective risk is undefined (NaN).",
            UndefinedMetricWarning,
        )
        return float("nan")
    return float(np.average(~rows.right, weights=weight))


def gamma_from_costs(*, wrong: float, abstain: float, correct: float = 0) -> float:
    """Return the gamma whose objective ranks decisions as these costs do.

    Parameters
    ----------
    wrong : float
        The cost of a wrong answer.
    abstain : float
        The cost of an abstention, between the other two.
    correct : float, default=0
        The cost of a right answer. A gain is a negative cost.

    Returns
    -------
    float
        ``(wrong - abstain) / (wrong - correct)``.

    Examples
    --------
    >>> gamma_from_costs(wrong=50, abstain=5)
    0.9
    """
    for name, cost in {"wrong": wrong, "abstain": abstain, "correct": correct}.items():
        check_number(cost, name, "(-inf, inf)")
    if not correct <= abstain <= wrong or correct == wrong:
        raise ValueError(
            "Costs must satisfy correct <= abstain <= wrong and correct < wrong, got "
            f"correct={correct}, abstain={abstain}, wrong={wrong}."
        )
    return float((wrong - abstain) / (wrong - correct))
