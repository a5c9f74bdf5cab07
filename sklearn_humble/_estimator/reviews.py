"""Learn from past reviews how likely a reviewer is to get a row right."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_consistent_length

from .._inputs.checks import warn
from .._inputs.containers import take_rows
from .._inputs.groups import group_labels
from .._inputs.labels import as_column, check_labels, check_same_type, encode, positions
from .._inputs.names import is_missing, shown
from .._inputs.types import Estimator, Features, Labels
from .._rules.decisions import Opinion
from .._rules.evidence import Evidence
from .fit_params import group_params, weight_params
from .reading import admit, probabilities, transform
from .wrapper import innermost

_FEWEST_REVIEWS = 30


class Reviews(NamedTuple):
    """Past reviews, as columns of shape (n_rows,)."""

    reviewed: np.ndarray
    right: np.ndarray  # 1 or 0
    weight: np.ndarray | None
    groups: Labels

    @classmethod
    def of(
        cls, answers: Labels, y: np.ndarray, weight: np.ndarray | None, groups: Labels
    ) -> "Reviews":
        """Check the reviewers' answers, which are missing where no one reviewed."""
        right = np.zeros(len(y), dtype=np.intp)
        if answers is None:
            return cls(np.zeros(len(y), dtype=bool), right, weight, groups)
        answers = as_column(answers, "reviewer_answers").astype(object)
        check_consistent_length(answers, y)
        reviewed = ~is_missing(answers) & (True if weight is None else weight > 0)
        if not reviewed.any():
            raise ValueError("reviewer_answers is missing for every row that has weight.")
        given = check_labels(answers[reviewed], "reviewer_answers")
        check_same_type(given, y, "reviewer_answers", "y")
        classes = np.unique(y)
        codes = encode(given, classes)
        if len(unknown := np.unique(given[codes == len(classes)])):
            warn(
                f"reviewer_answers has {shown(unknown)}, which are not in y and count "
                "as wrong. Mark a row that no one reviewed with None or NaN."
            )
        right[reviewed] = codes == positions(y[reviewed], classes)
        _warn_of_thin_reviews(right[reviewed], len(y))
        return cls(reviewed, right, weight, groups)

    def learn(
        self, model: Estimator, features: Features, rows: np.ndarray, n_classes: int
    ) -> Estimator:
        """Return a classifier of "the reviewer is right", from the reviewed of `rows`."""
        if isinstance(model, FrozenEstimator):
            return model
        rows = rows[self.reviewed[rows]]
        right = self.right[rows]
        if len(np.unique(right)) < 2:
            # Nothing to tell apart. One more row, a guess, keeps the estimate off 0 and 1.
            chance = (right.sum() + 1 / n_classes) / (len(rows) + 1)
            return DummyClassifier().fit([[0], [0]], [0, 1], [1 - chance, chance])
        weight = None if self.weight is None else self.weight[rows]
        groups = None if self.groups is None else take_rows(self.groups, rows)
        if groups is not None and len(set(group_labels(groups, len(rows), "groups"))) == 1:
            groups = None  # No group could be held out.
        with config_context(enable_metadata_routing=False):
            params = weight_params(model, weight) | group_params(model, groups)
            fitted = clone(model).fit(take_rows(features, rows), right, **params)
        admit(fitted, features)
        return fitted


def _warn_of_thin_reviews(right: np.ndarray, n_rows: int) -> None:
    if len(right) < _FEWEST_REVIEWS:
        warn(
            f"Only {len(right)} of the {n_rows:,} rows were reviewed, too few to tell "
            f"where reviewers do better. Give at least {_FEWEST_REVIEWS} reviews, and best "
            "some hundreds, or use ThresholdAbstainer."
        )
    elif right.all():
        warn(
            f"All {len(right):,} of reviewer_answers equal y, so reviewers seem never to "
            "err and get nearly every row. If the labels were copied from the reviews, "
            "take y from an independent source, or use ThresholdAbstainer."
        )


def chance_of_right(model: Estimator, features: Features) -> np.ndarray:
    """Return the (n_rows,) accuracy that a result of `Reviews.learn` expects."""
    return probabilities(model, features)[:, 1]


def as_table(estimator: Estimator, X: Features) -> Features:
    """Return X if it is a table, and documents as the estimator's pipeline encodes them."""
    if isinstance(X, list | tuple):
        is_table = not isinstance(X[0], str | bytes | Mapping)
    else:
        is_table = not hasattr(X, "shape") or len(X.shape) == 2
    return X if is_table else transform(innermost(estimator)[0], X)


def lead(opinion: Opinion, accuracy: np.ndarray, review_cost: float) -> np.ndarray:
    """Return by how much the model's answer is worth more than a review, for each row."""
    return opinion.proba.max(axis=1) - (accuracy - review_cost)


@dataclass(frozen=True)
class LeadJudge:
    """Ranks rows for a budget. The reviewers' `accuracy` is given for all rows."""

    accuracy: np.ndarray
    review_cost: float
    weight: np.ndarray

    def __call__(self, opinion: Opinion, rows: np.ndarray) -> Evidence:
        answerable = opinion.answerable(opinion.proba.argmax(axis=1))
        leads = lead(opinion, self.accuracy[rows], self.review_cost)
        unknown = np.full(len(rows), np.nan)
        return Evidence.of(np.where(answerable, leads, -np.inf), unknown, self.weight[rows])
