"""Decisions with their reasons, as columns of a table."""

import numpy as np

from .._estimator.base import BaseAbstainer
from .._inputs.checks import check_number
from .._inputs.labels import label_table
from .._inputs.types import Estimator, Features
from .._rules.decisions import Decisions, reason_names
from .nesting import outermost
from .reading import decisions_of, predicted_labels

_REASONS = reason_names()


def decide(
    model: Estimator, X: Features, *, n_candidates: int = 3
) -> dict[str, np.ndarray]:
    """Return each row's answer, the reason for an abstention, and the likeliest classes.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        An abstainer, also at the end of a :class:`~sklearn.pipeline.Pipeline`, in a
        search or in a :class:`~sklearn.frozen.FrozenEstimator`. Any other classifier
        answers every row.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        The rows to decide on, in any form that the model takes.
    n_candidates : int, default=3
        How many of the likeliest classes to list, if the model has that many.

    Returns
    -------
    dict of ndarray of shape (n_samples,)
        Columns for ``pandas.DataFrame(...)`` or ``polars.DataFrame(...)``.

        answer
            What ``model.predict`` returns.
        abstained
            True for an abstention.
        reason
            ``""`` for an answer; otherwise ``"unsure"``, ``"unfamiliar"``,
            ``"never_answer"``, ``"cost"``, ``"reviewer"`` or ``"error"``. See
            :doc:`/decisions`.
        detail
            For an unfamiliar row, the column that is most to blame; otherwise ``""``.
        confidence
            The top probability, or the `confidence` of a :class:`ThresholdAbstainer`.
            Where that answers below a chance of one half, it is the answer's chance.
        stage
            Only for a :class:`CascadeAbstainer`: the last stage that saw the row.
        candidate_1, probability_1, candidate_2, ...
            The likeliest classes. Like the confidence, they are the model's own
            opinion, even of an unfamiliar row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer, decide
    >>> model = ThresholdAbstainer(NoveltyAbstainer(GaussianNB()), threshold=0.9)
    >>> model = model.fit(*load_iris(return_X_y=True))
    >>> rows = [[5.0, 3.4, 1.5, 0.2], [6.0, 2.9, 4.9, 1.6], [50, 34, 15, 2]]
    >>> decisions = decide(model, rows)
    >>> decisions["answer"]
    array([ 0, -1, -1])
    >>> decisions["reason"].tolist()
    ['', 'unsure', 'unfamiliar']
    """
    check_number(n_candidates, "n_candidates", "[0, inf)", integer=True)
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"decide needs a classifier with predict_proba, got {model!r}.")
    decisions = decisions_of(model, X)
    final = outermost(model).model
    classes = np.asarray(final.classes_)
    if isinstance(final, BaseAbstainer):
        answer = label_table(classes, final.abstain_label_)[decisions.codes]
    else:
        answer = predicted_labels(model, X)
    return decision_columns(decisions, classes, answer, n_candidates)


def decision_columns(
    decisions: Decisions, classes: np.ndarray, answer: np.ndarray, n_candidates: int
) -> dict[str, np.ndarray]:
    """Return the columns of `decide`. `answer` is the decisions as (n_rows,) labels."""
    codes, opinion = decisions.codes, decisions.opinion
    columns = {
        "answer": answer,
        "abstained": codes == len(classes),
        "reason": _REASONS[decisions.reason],
        "detail": opinion.detail.astype(str),
        "confidence": decisions.confidence,
    }
    if opinion.stage is not None:
        columns["stage"] = opinion.stage.astype(str)
    # A stable sort puts tied classes in the order in which `predict` prefers them.
    ranked = np.argsort(-opinion.proba, axis=1, kind="stable")[:, :n_candidates]
    for rank, candidate in enumerate(ranked.T, start=1):
        columns[f"candidate_{rank}"] = classes[candidate]
        columns[f"probability_{rank}"] = opinion.proba[np.arange(len(codes)), candidate]
    return columns
