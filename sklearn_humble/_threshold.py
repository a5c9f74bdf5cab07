"""Abstain below a threshold on any classifier's confidence."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy, deepcopy
from typing import Any, ClassVar

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from ._estimator.offers import rule_is_used
from ._estimator.progress import CallbackSupportMixin, with_callbacks
from ._inputs.checks import check_option
from ._inputs.containers import count_rows, table_shape, take_columns
from ._inputs.groups import By, distinct_groups, group_codes, locate_by, read_groups
from ._inputs.labels import choose_marker, class_mask
from ._inputs.types import Estimator, Features, Label, Labels, Seed, Weights
from ._rules.cuts import Cuts, Scale
from ._rules.decisions import (
    Confidence,
    Decisions,
    Opinion,
    Reason,
    Request,
    check_confidence,
    confidences,
)
from ._rules.limits import RANGES, Layout, Level, Limits, Target
from ._rules.scored import ScoredRows
from ._rules.shortfalls import warn_of_missed_classes, warn_of_percentages
from ._rules.thresholds import choose_rule
from ._wrapping.cross_fit import (
    FitJob,
    FoldAverage,
    Splitter,
    calibration_split,
    cross_fit,
    is_pairwise,
    make_splits,
)
from ._wrapping.held_out import (
    ConfidenceScorer,
    check_rows_are_new,
    known_rows,
    score_by_own_folds,
    score_folds,
    score_held_out,
    true_codes,
)
from ._wrapping.progress import Progress, reporting
from ._wrapping.reading import admit, opinion_of
from ._wrapping.wrapper import BaseWrapper


class ThresholdAbstainer(CallbackSupportMixin, BaseWrapper):
    """Make any classifier abstain when its confidence is below a threshold.

    Say what you need with one of these. The other parameters can usually stay as they are.

    - `gamma`, a price: what an abstention is worth. This is the default.
    - `coverage`, a budget: the share of rows to answer.
    - `max_risk` or `max_miss` or both, a guarantee: how many answers may be wrong.
    - `threshold`, if you already have one.

    **The whole pipeline goes inside.** A step before this estimator that learns from the
    labels, such as a feature selection, has seen the held-out rows, and a guarantee no
    longer holds. The wrapped estimator's own abstentions are ignored, except on unfamiliar
    rows and on classes that it never answers. Read more in :doc:`/operating_point`.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, or "precomputed"
        A classifier or pipeline. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted, and all rows given to `fit`, which must be new to it, go to choosing
        the threshold. With ``"precomputed"``, X holds the probabilities of such rows.
        The classes are then a frame's column names, or else the sorted labels of y. One
        column is the chance of the class that it is named for, or else of the second.
    gamma : float in [0, 1], default=None
        What an abstention is worth, where a right answer earns 1 and a wrong one 0. With
        no other target, the threshold is the best one at this price. None takes the
        gamma of a model inside, or else 0.7.
    threshold : float or dict, default=None
        A fixed threshold. A row is answered at or above it. A dict goes by predicted
        class. Of two classes, one whose own threshold is under 0.5 is answered wherever
        its chance reaches that. See :ref:`two-cuts`.
    coverage : float in (0, 1] or dict, default=None
        A budget: the share of rows to answer. If tied confidences make it
        unreachable, more rows are answered and a warning says how many.
    max_risk : float in (0, 1) or dict, default=None
        A guarantee: with probability ``1 - delta``, the error rate among answered
        rows is at most this. A dict goes by predicted class, whose risk is one minus its
        precision; a class that it leaves out has no limit. Of two classes, one whose own
        limit is above 0.5 may be answered below a chance of one half. Where nothing can be
        certified, it warns and abstains. See :doc:`/guarantee`.
    delta : float in (0, 1) or None, default=0.1
        The chance that any of the limits fails. One split of `cv` gives the training and
        the calibration rows, and there is no refit. With None there is no guarantee: the
        limits are met on average, from all folds, and the model is trained on all rows.
    by : str, int, list of str or callable, default=None
        Gives each group of rows a threshold of its own. It is the name or the position
        of a column of X, a list of names, or a function from X to group labels. Missing
        values form the group None. The target applies to each group, or is a dict by
        group; in that, the entries of `threshold` and `max_risk` may be dicts by class. A
        group that `fit` did not see takes the threshold of all rows together, but is
        abstained on under `max_risk`, `max_miss` or a dict of fixed thresholds by group.
    never_answer : list of labels, default=None
        Classes that are learnt but never given as an answer, such as "out of scope". A
        row that would be answered with one of them is abstained on.
    confidence : {"max_proba", "entropy", "margin"} or callable, default="max_proba"
        The top probability; one minus the entropy over ``log(n_classes)``; the gap
        between the top two; or a function from the probabilities, of shape
        (n_samples, n_classes), to one number per row, where higher is safer.
    cv : int, cross-validation splitter or iterable of splits, default=5
        A number means shuffled, stratified folds that keep `groups` and copies whole. For
        a guarantee they are not stratified, so that the rows stay independent; for any
        other target, the network and the ensemble use the folds of their own fit instead.
        If X is sorted by a date column, they are blocks of time, each held out from a
        model of the earlier ones. See :doc:`/time`.
    n_jobs : int, default=None
        The number of folds to fit in parallel.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds. The wrapped estimator keeps its own seed.
    max_miss : dict, default=None
        A guarantee by true class: with ``{"fraud": 0.1}``, at most a tenth of the frauds
        are answered wrongly. An abstention is no miss. It shares `delta` with `max_risk`,
        and holds in each group of `by`, for which it may be a dict of such dicts. Alone,
        it answers all that it may, so a class that no limit restrains is never referred.
    calibration : {"split", "cross"}, default="split"
        Which rows a guarantee is set on. ``"split"`` holds out one split of `cv`, and is
        proved. ``"cross"`` uses the out-of-fold scores of all rows, and the mean of the
        folds' models then decides. On a small table it answers far more rows, but it is
        measured and not proved. It does nothing without a guarantee or a model to train.

    Attributes
    ----------
    threshold_ : float or dict
        The threshold in use. It is a dict by group with `by`, and a dict by class wherever
        the target is one. ``inf`` abstains on every row. The laxest is shown as the
        confidence of a blind guess, such as 0.5 for two classes; a row of exactly flat
        probabilities may then still be abstained on. ``set_params`` does not move the
        threshold; `retune` does, and so does assigning to it.
    operating_point_ : :class:`~sklearn.utils.Bunch`
        The ``threshold``, and the ``coverage`` and ``risk`` to expect, as measured on
        ``n_rows`` held-out rows of all groups together. The risk is NaN without labels.
        A fixed threshold holds out no rows of an estimator that is trained here, so
        both are NaN until `retune` is given some. With thresholds by class,
        ``never_referred`` lists the classes that are answered however unsure the model is.
    estimator_ : classifier
        The fitted estimator. With ``calibration="cross"`` it is the mean of the folds'
        models, which are in its attribute ``models``.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    n_features_in_ : int
        As on `estimator_`, if it has it.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import ThresholdAbstainer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ThresholdAbstainer(GaussianNB(), coverage=0.8, random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.0, 2.9, 4.9, 1.6]])
    array([ 0, -1])
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _allows_precomputed = True
    _never_answer: np.ndarray
    # After a split, the columns of X that a model of distances or kernels was trained on.
    _training_columns: np.ndarray | None = None

    def __init__(
        self,
        estimator: Estimator,
        *,
        gamma: float | None = None,
        threshold: Level | None = None,
        coverage: Level | None = None,
        max_risk: Level | None = None,
        delta: float | None = 0.1,
        by: By = None,
        never_answer: Iterable[Label] | None = None,
        confidence: str | Confidence = "max_proba",
        cv: Splitter = 5,
        n_jobs: int | None = None,
        abstain_label: Label = "auto",
        random_state: Seed = None,
        max_miss: Mapping | None = None,
        calibration: str = "split",
    ) -> None:
        self.estimator = estimator
        self.gamma = gamma
        self.threshold = threshold
        self.coverage = coverage
        self.max_risk = max_risk
        self.delta = delta
        self.by = by
        self.never_answer = never_answer
        self.confidence = confidence
        self.cv = cv
        self.n_jobs = n_jobs
        self.abstain_label = abstain_label
        self.random_state = random_state
        self.max_miss = max_miss
        self.calibration = calibration

    @with_callbacks
    def fit(
        self,
        X: Features,
        y: Labels = None,
        sample_weight: Weights = None,
        groups: Labels = None,
        **fit_params: Any,
    ) -> "ThresholdAbstainer":
        """Fit the estimator and choose the threshold.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in any form that the wrapped estimator takes.
        y : array-like of shape (n_samples,), default=None
            Class labels. A budget or a fixed threshold on a frozen or precomputed model
            does not need them.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the target, and for the estimator (of a pipeline, its last
            step). A guarantee refuses them.
        groups : array-like of shape (n_samples,), default=None
            Labels of related rows, such as those of one patient, which share a fold.
            A guarantee then holds for a random row of a new group. They also reach an
            estimator whose ``fit`` takes them, and are unrelated to `by`.
        **fit_params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self
            The fitted estimator.
        """
        with reporting(self) as progress, self._all_or_nothing():
            target = self._target(sample_weight, groups)
            labelled = self._trains or target.needs_labels
            X, y, weight = self._check_fit_input(X, y, sample_weight, needs_labels=labelled)
            params = self._inner_params(fit_params, sample_weight, groups)
            job = FitJob(self.estimator, X, y, params)
            known = known_rows(job, weight, target, groups, are_new=not self._trains)
            known = known._replace(group=self._set_groups(X))
            self._training_columns = None

            if not self._trains:
                self._fit_estimator(X, y, params, self._by)
                calibration, rows = "given", self._score_new_rows(X, y, known, target)
            elif target.kind == "threshold":  # Nothing is chosen, so no row is held out.
                progress.run("model", self._fit_estimator, X, y, params)
                calibration, rows = "given", known.take(np.arange(0))
            elif not target.is_guarantee:
                calibration = "folds"
                rows = self._fit_on_all_rows(job, known, groups, progress)
            elif self.calibration == "cross":
                calibration = "cross"
                rows = self._fit_fold_average(job, known, groups, progress)
            else:
                calibration = "split"
                rows = self._fit_on_one_split(job, known, groups, progress)
            self._warn_of_an_unused_threshold()
            self._set_rule(target, rows, calibration)
        return self

    def retune(
        self,
        X: Features,
        y: Labels = None,
        *,
        sample_weight: Weights = None,
        groups: Labels = None,
        **params: Any,
    ) -> "ThresholdAbstainer":
        """Return a copy with another target, which shares the trained model.

        Nothing is trained, and this estimator stays as it is. **The rows must be new to
        the model.** On its training rows it is too sure and too often right, so a
        guarantee from them is refused, and a budget answers too few new rows.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The rows to choose the threshold on.
        y : array-like of shape (n_samples,), default=None
            Their labels. A budget or a fixed threshold does not need them.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. A guarantee refuses them.
        groups : array-like of shape (n_samples,), default=None
            Labels of related rows, as in `fit`. A guarantee then holds for a random row of
            a new group. These groups, and not only their rows, must be new to the model.
        **params : dict
            New values for this estimator's own parameters. Any of `gamma`, `threshold`,
            `coverage`, `max_risk` and `max_miss` replaces the whole old target. With none
            of them, the old target is met afresh on these rows.

        Returns
        -------
        ThresholdAbstainer
            A new, fitted estimator.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from sklearn_humble import ThresholdAbstainer
        >>> X, y = load_iris(return_X_y=True)
        >>> model = ThresholdAbstainer(GaussianNB(), coverage=0.8).fit(X[::2], y[::2])
        >>> model.retune(X[1::2], coverage=0.6).operating_point_.coverage
        0.6
        """
        check_is_fitted(self)
        if refused := [name for name in params if name.split("__")[0] == "estimator"]:
            raise ValueError(f"retune keeps the trained model, so it cannot set {refused}.")
        if params.keys() & {"gamma", *RANGES}:
            params = dict.fromkeys(RANGES) | params
        return copy(self).set_params(**params)._retune(X, y, sample_weight, groups)

    def _retune(
        self, X: Features, y: Labels, sample_weight: Weights, groups: Labels
    ) -> "ThresholdAbstainer":
        target = self._target(sample_weight, groups)
        X, y, weight = self._check_fit_input(
            X, y, sample_weight, needs_labels=target.needs_labels
        )
        self.abstain_label_ = choose_marker(self.abstain_label, self.classes_)
        job = FitJob(FrozenEstimator(self), X, y, {})
        known = known_rows(job, weight, target, groups, are_new=True)
        known = known._replace(group=self._set_groups(X))
        self._set_rule(target, self._score_new_rows(X, y, known, target), "given")
        return self

    def _apply_rule(self, opinion: Opinion, X: Features, request: Request) -> Decisions:
        proba, cuts, group = opinion.proba, self._cuts(), self._group_codes(X)
        choice = cuts.choose(proba, group)
        confidence = confidences(self._confidence, proba)
        is_by_low_cut = choice != proba.argmax(axis=1)
        confidence = np.where(is_by_low_cut, proba.min(axis=1), confidence)
        threshold = cuts.table[group, choice]
        codes = np.where(confidence < threshold, len(self.classes_), choice)
        return Decisions.of(opinion, codes, Reason.UNSURE, confidence, threshold)

    def _cuts(self) -> Cuts:
        """Return the thresholds that were chosen, or that the user has assigned since."""
        if not self._is_overridden():
            return Cuts(self._thresholds, self._low_class)
        target = Target.of(0, None, threshold=self.threshold_)
        no_rows = ScoredRows.unscored(np.empty(0))
        scale = Scale.of(self._confidence, len(self.classes_))
        cuts = choose_rule(target, no_rows, self._layout, scale, "given").cuts
        # The last entry is for new groups, of which a dict by group says nothing.
        if self._layout.is_by_group(target):
            cuts.table[-1], cuts.low_class[-1] = self._thresholds[-1], self._low_class[-1]
        return cuts

    def _shown_thresholds(self) -> Level:
        return self.threshold_

    def _is_overridden(self) -> bool:
        return hasattr(self, "threshold_") and self.threshold_ != self._chosen

    def _own_limits(self) -> list[str]:
        return [
            name for name in ("max_risk", "max_miss") if getattr(self, name) is not None
        ]

    @property
    def _groups(self) -> list[Hashable] | None:
        return self._limits.groups

    @property
    def _layout(self) -> Layout:
        return Layout(self.classes_.tolist(), self._never_answer, self._groups)

    def _group_codes(self, X: Features) -> np.ndarray | int:
        if self._groups is None:
            return 0
        return group_codes(read_groups(self._by, X), self._groups)

    def _check_predict_input(self, X: Features) -> Features:
        # X may hold distances to all rows of fit. Keep those to the rows that trained.
        columns = self._training_columns
        if columns is not None and table_shape(X)[1:] == (self.n_features_in_,):
            X = take_columns(X, columns)
        return super()._check_predict_input(X)

    def _target(self, sample_weight: Weights, groups: Labels) -> Target:
        check_confidence(self.confidence)
        check_option(self.calibration, "calibration", ("split", "cross"))
        levels = {name: getattr(self, name) for name in RANGES}
        target = Target.of(self._price(), self.delta, **levels).with_related_rows(groups)
        target.check_weights(sample_weight)
        if target.kind == "threshold" and isinstance(self.confidence, str):
            warn_of_percentages(target.level)
        return target

    def _set_groups(self, X: Features) -> np.ndarray:
        """Store where the groups of `by` are, and which there are. Return each row's."""
        self._by, self._limits = locate_by(self.by, X), Limits()
        if self._by is None:
            return np.zeros(count_rows(X), dtype=np.intp)
        labels = read_groups(self._by, X)
        groups = distinct_groups(labels)
        self._limits = Limits(groups=groups)
        return group_codes(labels, groups)

    def _scorer(self, y: Labels, known: ScoredRows) -> ConfidenceScorer:
        never = class_mask(self.never_answer, self.classes_, "never_answer")
        return ConfidenceScorer(self.confidence, never, true_codes(y, self.classes_), known)

    def _score_new_rows(
        self, X: Features, y: Labels, known: ScoredRows, target: Target
    ) -> ScoredRows:
        """Score rows that the user gives as new to the fitted estimator."""
        scorer = self._scorer(y, known)
        opinion = opinion_of(self.estimator_, self._check_predict_input(X))
        check_rows_are_new(self, X, target)
        return scorer(opinion, np.arange(known.n_rows))

    def _fit_on_one_split(
        self, job: FitJob, known: ScoredRows, groups: Labels, progress: Progress
    ) -> ScoredRows:
        """Fit on the training rows of one split, and score the others."""
        splits = make_splits(job, self.cv, self.random_state, groups=groups, guarantee=True)
        split = calibration_split(splits)
        train, _ = split
        _, X, y, params = job.part(train)
        progress.run("model", self._fit_estimator, X, y, params)
        if is_pairwise(self.estimator):
            self._training_columns, self.n_features_in_ = train, len(job.y)
        else:
            admit(self.estimator_, job.X)
        scorer = self._scorer(job.y, known)
        return score_held_out(job, self.estimator_, split, self.classes_, scorer)

    def _fit_fold_average(
        self, job: FitJob, known: ScoredRows, groups: Labels, progress: Progress
    ) -> ScoredRows:
        """Keep the model of each fold, and score each row with the one that held it out."""
        if is_pairwise(self.estimator):
            raise ValueError(
                'calibration="cross" needs an estimator that takes rows. This one takes '
                f"distances or a kernel: {self.estimator!r}."
            )
        splits = make_splits(job, self.cv, self.random_state, groups=groups, guarantee=True)
        held_out = np.concatenate([test for _, test in splits])
        if len(np.unique(held_out)) < len(held_out):
            raise ValueError(
                'calibration="cross" needs a cv that holds out no row twice, since the '
                f"test would count it twice. Got {self.cv!r}."
            )
        models = cross_fit(job, splits, self.n_jobs, progress)
        classes = np.unique(np.concatenate([model.classes_ for model in models]))
        self._set_estimator(FoldAverage(models, classes), job.X, job.y)
        scorer = self._scorer(job.y, known)
        return ScoredRows.joined(
            [
                score_held_out(job, model, split, classes, scorer)
                for model, split in zip(models, splits, strict=True)
            ]
        )

    def _fit_on_all_rows(
        self, job: FitJob, known: ScoredRows, groups: Labels, progress: Progress
    ) -> ScoredRows:
        """Fit on all rows, and score each with a model that did not see it."""
        splits = make_splits(job, self.cv, self.random_state, groups=groups)
        progress.run("model", self._fit_estimator, job.X, job.y, job.params)
        model, scorer = self.estimator_, self._scorer(job.y, known)
        is_budget = self.coverage is not None
        rows = score_by_own_folds(
            job, model, self.cv, self.classes_, scorer, for_budget=is_budget
        )
        if rows is not None:
            return rows
        return score_folds(
            job,
            splits,
            self.classes_,
            [scorer] * len(splits),
            final=(model, scorer) if is_budget else None,
            n_jobs=self.n_jobs,
            progress=progress,
        )

    def _set_rule(self, target: Target, rows: ScoredRows, calibration: str) -> None:
        """Choose the thresholds on these rows, and store them."""
        self._confidence = self.confidence  # The thresholds hold on this scale only.
        self._never_answer = class_mask(self.never_answer, self.classes_, "never_answer")
        if target.is_guarantee:
            rows = rows.one_of_each_unit()
        scale = Scale.of(self.confidence, len(self.classes_), target.gamma)
        quiet = not rule_is_used()
        rule = choose_rule(target, rows, self._layout, scale, calibration, quiet=quiet)
        if not quiet:
            held_out = rows.take(rows.held_out)
            warn_of_missed_classes(
                held_out, rule.codes, target.kind, rule.limits, self._layout
            )
        self._thresholds, self._low_class = rule.cuts
        self._limits = rule.limits
        self.threshold_, self.operating_point_ = rule.threshold, rule.operating_point
        self._chosen = deepcopy(self.threshold_)  # To tell if the user changes it.
