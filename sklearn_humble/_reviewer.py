"""Abstain where a reviewer is likelier to be right than the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_consistent_length, indexable

from ._estimator.progress import CallbackSupportMixin, with_callbacks
from ._inputs.checks import check_number, warn
from ._inputs.containers import take_rows
from ._inputs.groups import group_labels
from ._inputs.labels import as_column, check_labels, check_same_type, encode, positions
from ._inputs.names import is_missing, shown
from ._inputs.types import Estimator, Features, Label, Labels, Seed, Weights
from ._inputs.weights import check_weights, row_weights
from ._mlp import HumbleMLPClassifier
from ._rules.budget import meet_budget
from ._rules.decisions import FULL, Decisions, Opinion, Reason, Request, answer_or_abstain
from ._rules.limits import Limit, Limits
from ._rules.scored import ScoredRows
from ._wrapping.cross_fit import FitJob, Splitter, make_splits
from ._wrapping.fit_params import gives_probabilities, group_params, weight_params
from ._wrapping.held_out import score_by_own_folds, score_folds
from ._wrapping.nesting import column_settings, innermost
from ._wrapping.progress import Progress, reporting
from ._wrapping.reading import admit, check_column_order, opinion_of, trained_order
from ._wrapping.wrapper import BaseWrapper

_FEWEST_REVIEWS = 30


class ReviewerAbstainer(CallbackSupportMixin, BaseWrapper):
    """Leave a row to a reviewer where past reviews show that they do better.

    Reviewers err too, and more on some rows than on others. A second model learns their
    accuracy from past reviews, and a row is abstained on where that accuracy, less
    `review_cost`, is above the classifier's top probability. That probability should be
    calibrated.

    Past reviews are rarely a random sample, and the accuracy is only known for the kinds
    of rows that were reviewed. Read more in :ref:`reviewers`.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``
        A classifier or pipeline. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted. Its own abstentions are ignored, except on unfamiliar rows and on
        classes that it never answers.
    reviewer_model : classifier with ``predict_proba``, default=None
        Learns from X whether the reviewer was right (1) or wrong (0). None means a small
        :class:`HumbleMLPClassifier`, which reads a table as it is, and documents as the
        pipeline in `estimator` encodes them.
    review_cost : float in [0, 1], default=0.0
        The cost of a review, as a share of the cost of an error.
    coverage : float in (0, 1], default=None
        A budget: the least share of rows to answer. Reviewers get the rows where they
        gain the most, and none where the model does better, even if there is room.
    cv : int, cross-validation splitter or iterable of splits, default=5
        The folds in which a budget is met, as in :class:`ThresholdAbstainer`. Both models
        are fitted once more for each, unless the estimator has folds of its own and the
        reviewer model is the default.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the default `reviewer_model`.

    Attributes
    ----------
    estimator_ : classifier
        The fitted estimator.
    reviewer_model_ : classifier
        The fitted `reviewer_model`. If the reviews were all right or all wrong, it is a
        :class:`~sklearn.dummy.DummyClassifier`.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    n_features_in_ : int
        As on `estimator_`, if it has it.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    References
    ----------
    Narasimhan, Jitkrittum, Menon, Rawat and Kumar, "Post-hoc estimators for learning to
    defer to an expert", NeurIPS 2022.

    Examples
    --------
    These reviewers are right where the second feature is positive, and guess elsewhere:

    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble import ReviewerAbstainer
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 2))
    >>> y = (X[:, 0] + rng.normal(size=500) > 0).astype(int)
    >>> answers = np.where(X[:, 1] > 0, y, rng.integers(2, size=500))
    >>> model = ReviewerAbstainer(LogisticRegression(), random_state=0).fit(X, y, answers)
    >>> model.predict([[0.7, 1.5], [0.7, -1.5]])
    array([-1,  1])
    """

    __metadata_request__fit: ClassVar = {
        "reviewer_answers": True,
        "groups": True,
        "review_weight": True,
    }
    _has_gamma = False

    def __init__(
        self,
        estimator: Estimator,
        *,
        reviewer_model: Estimator = None,
        review_cost: float = 0.0,
        coverage: float | None = None,
        cv: Splitter = 5,
        abstain_label: Label = "auto",
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.reviewer_model = reviewer_model
        self.review_cost = review_cost
        self.coverage = coverage
        self.cv = cv
        self.abstain_label = abstain_label
        self.random_state = random_state

    @with_callbacks
    def fit(
        self,
        X: Features,
        y: Labels,
        reviewer_answers: Labels = None,
        *,
        sample_weight: Weights = None,
        groups: Labels = None,
        review_weight: Weights = None,
        **fit_params: Any,
    ) -> "ReviewerAbstainer":
        """Fit the estimator on all rows, and the reviewer model on the reviewed ones.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in a form that both models take.
        y : array-like of shape (n_samples,)
            The true labels, which must not be copied from the reviewers' answers.
        reviewer_answers : array-like of shape (n_samples,), default=None
            The label that a reviewer gave, and None or NaN where no one reviewed the
            row. Without it, `fit` warns and takes reviewers to guess.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for both models and for the budget.
        groups : array-like of shape (n_samples,), default=None
            Labels of related rows, which share a fold. They also reach a model whose
            ``fit`` takes them.
        review_weight : array-like of shape (n_samples,), default=None
            Weights for the reviewer model alone, on top of `sample_weight`. Give one over
            each row's chance of being reviewed, where reviews were no random sample.
        **fit_params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        X, y, weight = self._check_fit_input(X, y, sample_weight)
        review_weight = _weight_of_reviews(sample_weight, review_weight, len(y))
        is_frozen = isinstance(self.reviewer_model, FrozenEstimator)
        if reviewer_answers is None and not is_frozen:
            warn(
                "fit got no reviewer_answers, so reviewers are taken to guess, and no row "
                "is left to them."
            )
        reviews = Reviews.of(reviewer_answers, y, review_weight, indexable(groups, y)[0])
        params = self._inner_params(fit_params, sample_weight, groups)
        with reporting(self) as progress, self._all_or_nothing():
            progress.run("model", self._fit_estimator, X, y, params)
            self._warn_of_an_unused_threshold()
            self._review_cost, self._least_lead = float(self.review_cost), 0.0
            features = progress.run("reviewer model", self._fit_reviewer_model, X, reviews)
            self._limits = Limits()
            if self.coverage is not None:
                job = FitJob(self.estimator, X, y, params)
                self._meet_budget(job, self.coverage, reviews, features, weight, progress)
        return self

    def predict_reviewer_accuracy(self, X: Features) -> np.ndarray:
        """Return the chance that a reviewer gets each row right.

        It plays the part of ``gamma``, row by row.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in the form that `fit` was given.

        Returns
        -------
        ndarray of shape (n_samples,)
            Probabilities.
        """
        return self._accuracy(self._check_predict_input(X), FULL)

    def score(self, X: Features, y: Labels, sample_weight: Weights = None) -> float:
        """Return the expected accuracy of model and reviewers, less the cost of reviews.

        The reviewers' part is this estimator's own estimate, so the score can compare
        settings of `estimator`, but not of `reviewer_model`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.
        y : array-like of shape (n_samples,)
            True labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
            The mean of 1 for a right answer, 0 for a wrong one, and for an abstention
            `predict_reviewer_accuracy` less `review_cost`.
        """
        codes, true = self._codes(X), encode(check_labels(y), self.classes_)
        check_consistent_length(codes, true)
        review = self.predict_reviewer_accuracy(X) - self._review_cost
        reward = np.where(codes == len(self.classes_), review, codes == true)
        return float(np.average(reward, weights=check_weights(sample_weight, len(true))))

    def _apply_rule(self, opinion: Opinion, X: Features, request: Request) -> Decisions:
        review = self._accuracy(X, request) - self._review_cost
        behind = opinion.proba.max(axis=1) - review < self._least_lead
        codes = answer_or_abstain(opinion.proba, behind)
        threshold = review + self._least_lead
        return Decisions.of(opinion, codes, Reason.REVIEWER, threshold=threshold)

    def _check_parameters(self) -> None:
        check_number(self.review_cost, "review_cost", "[0, 1]")
        if self.coverage is not None:
            check_number(self.coverage, "coverage", "(0, 1]")
        model = self.reviewer_model
        if model is not None and not gives_probabilities(model):
            raise TypeError(f"reviewer_model must have predict_proba, got {model!r}.")

    def _accuracy(self, X: Features, request: Request) -> np.ndarray:
        # The estimator may find its columns by name while the reviewer model does not.
        check_column_order(self.reviewer_model_, X, self._reviewer_columns)
        return _chance_of_right(self.reviewer_model_, self._features(X), request)

    def _features(self, X: Features) -> Features:
        """Return X as the reviewer model reads it."""
        if self._needs_table:
            return _as_table(self.estimator_, X)
        return X

    def _fit_reviewer_model(self, X: Features, reviews: "Reviews") -> Features:
        """Learn from all reviews, and return X as that model reads it."""
        self._needs_table = self.reviewer_model is None
        features, rows = self._features(X), np.arange(len(reviews.right))
        self.reviewer_model_ = self._learn(reviews, features, rows)
        self._reviewer_columns = trained_order(self.reviewer_model_, X)
        return features

    def _learn(self, reviews: "Reviews", features: Features, rows: np.ndarray) -> Estimator:
        model = self.reviewer_model
        if model is None:  # One yes-or-no question with noisy answers needs few units.
            model = HumbleMLPClassifier((32, 32), gamma=0, random_state=self.random_state)
            model.set_params(**column_settings(self.estimator_))
        return reviews.learn(model, features, rows, len(self.classes_))

    def _meet_budget(
        self,
        job: FitJob,
        coverage: float,
        reviews: "Reviews",
        features: Features,
        weight: np.ndarray,
        progress: Progress,
    ) -> None:
        """Set the least lead at which a row is answered, so that the budget is met.

        A row's lead is the model's chance of being right, less what a review is worth. Rows
        are answered from a lead of 0, or from a lower one if reviewers have no room.
        """

        def scorer(model: Estimator) -> LeadScorer:
            accuracy = _chance_of_right(model, features, FULL)
            return LeadScorer(accuracy - self._review_cost, weight)

        splits = make_splits(job, self.cv, self.random_state, groups=reviews.groups)
        final_scorer = scorer(self.reviewer_model_)
        final = self.estimator_, final_scorer
        rows = None
        # A reviewer model of the user's may know its rows by heart, and so needs the folds.
        if self.reviewer_model is None or isinstance(self.reviewer_model, FrozenEstimator):
            rows = score_by_own_folds(
                job, self.estimator_, self.cv, self.classes_, final_scorer, for_budget=True
            )
        if rows is None:
            models = (self._learn(reviews, features, train) for train, _ in splits)
            scorers = progress.collect("reviewer's fold", map(scorer, models), len(splits))
            rows = score_folds(
                job, splits, self.classes_, scorers, final=final, progress=progress
            )
        threshold, shortfall, _ = meet_budget(rows, coverage)
        if threshold < 0 and shortfall:
            warn(shortfall())
        self._least_lead = min(threshold, 0.0)
        self._limits = Limits(
            [Limit("min_coverage", float(coverage))],
            calibration="folds",
            weighted=len(np.unique(weight[weight > 0])) > 1,
            n_rows=int(np.count_nonzero(rows.weight[rows.held_out])),
        )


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
        reviewed = ~is_missing(answers)
        if weight is not None:
            reviewed &= weight > 0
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
            fitted = FitJob(model, take_rows(features, rows), right, params).fit()
        admit(fitted, features)
        return fitted


def _weight_of_reviews(
    sample_weight: Weights, review_weight: Weights, n_rows: int
) -> np.ndarray | None:
    """Return the product of the weights that are given, or None if neither is."""
    if sample_weight is None and review_weight is None:
        return None
    check_weights(review_weight, n_rows, "review_weight")  # It refuses all zeros.
    return row_weights(sample_weight, n_rows) * row_weights(review_weight, n_rows)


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


def _chance_of_right(model: Estimator, features: Features, request: Request) -> np.ndarray:
    """Return the (n_rows,) accuracy that a result of `Reviews.learn` expects."""
    return opinion_of(model, features, request).flattened()[:, 1]  # Class 1 is "right".


def _as_table(estimator: Estimator, X: Features) -> Features:
    """Return X if it is a table, and documents as the estimator's pipeline encodes them."""
    if isinstance(X, list | tuple):
        is_table = not isinstance(X[0], str | bytes | Mapping)
    else:
        is_table = not hasattr(X, "shape") or len(X.shape) == 2
    return X if is_table else innermost(estimator).transform(X)


@dataclass(frozen=True)
class LeadScorer:
    """Scores rows by how much more the model's answer is worth than a review."""

    review: np.ndarray  # What a review of each row is worth, after its cost.
    weight: np.ndarray

    def __call__(self, opinion: Opinion, rows: np.ndarray) -> ScoredRows:
        answerable = opinion.answerable(opinion.proba.argmax(axis=1))
        lead = np.where(answerable, opinion.proba.max(axis=1) - self.review[rows], -np.inf)
        return ScoredRows.of(lead, np.full(len(rows), np.nan), self.weight[rows])
