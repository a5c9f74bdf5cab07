"""Ask a cheap model first, dearer ones about what it leaves, and a person last."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from ._estimator.base import BaseAbstainer, objective_of
from ._estimator.offers import rule_is_used
from ._estimator.own_rows import sketch_rows
from ._estimator.progress import CallbackSupportMixin, with_callbacks
from ._folds import Split
from ._inputs.checks import are_pairs, as_floats, check_number, check_option, warn
from ._inputs.containers import column_names, count_rows, refuse_lazy, take_rows
from ._inputs.labels import (
    check_class_count,
    check_labels,
    check_same_type,
    choose_marker,
    encode,
)
from ._inputs.names import respelt, shown
from ._inputs.types import Estimator, Features, Label, Labels, Seed, Weights
from ._inputs.weights import check_weights
from ._rules.cascade import Prices, asked, cascade_codes, choose_thresholds, outcome_of
from ._rules.cuts import Scale
from ._rules.decisions import Decisions, Opinion, Request, answer_or_abstain
from ._rules.limits import RANGES, Layout, Target
from ._rules.scored import ScoredRows
from ._rules.shortfalls import warn_of_missed_classes
from ._rules.thresholds import fitted_limits
from ._wrapping.cross_fit import (
    FitJob,
    Splitter,
    calibration_split,
    is_pairwise,
    make_splits,
)
from ._wrapping.fit_params import fit_router, gives_probabilities, inner_params
from ._wrapping.held_out import (
    ConfidenceScorer,
    check_rows_are_new,
    known_rows,
    score_by_own_folds,
    score_folds,
    score_held_out,
    true_codes,
)
from ._wrapping.nesting import check_limits_are_kept, gamma_of, never_answered
from ._wrapping.progress import Progress, reporting
from ._wrapping.reading import check_column_order, opinion_over, trained_order

_ON_ERROR = "raise", "abstain"


class CascadeAbstainer(CallbackSupportMixin, MetaEstimatorMixin, BaseAbstainer):
    """Let each row go no further down a list of models than it must.

    A stage answers the rows whose top probability reaches its threshold, and passes on
    the others, along with those that it finds unfamiliar. The last leaves its rest to a
    person. Each stage is called at most once a batch, on the rows that reach it. The
    thresholds are chosen together, for the best reward after costs. Read more in
    :ref:`cascade`.

    Parameters
    ----------
    stages : list of (str, classifier with ``predict_proba``)
        The models with their names, the cheapest first. A
        :class:`~sklearn.frozen.FrozenEstimator` is not refitted. The rows of `fit` must
        be new to it, and it is asked about each at most once.
    costs : list or dict of float, default=None
        What it costs to ask each stage about one row, where a right answer earns 1. A
        dict goes by the names. None means that all are free.
    gamma : float in [0, 1], default=None
        What an abstention is worth. None takes the gamma of a stage, or else 0.7.
    max_risk : float in (0, 1), default=None
        A guarantee: with probability ``1 - delta``, the error rate among the answers of
        all stages together is at most this. One split of `cv` gives the training and the
        calibration rows, and there is no refit. See :doc:`/guarantee`.
    delta : float in (0, 1) or None, default=0.1
        The chance that the bound fails. With None there is no guarantee: `max_risk` is
        met on the held-out rows of all folds, and the stages are trained on all rows.
    cv : int, cross-validation splitter or iterable of splits, default=5
        As in :class:`ThresholdAbstainer`. It is not used if all stages are frozen.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds. The stages keep their own seeds.
    on_error : {"raise", "abstain"}, default="raise"
        What happens when a stage raises an error on new rows, as a service that times out
        does. With ``"abstain"``, the rows that reached it get the reason ``"error"``, with
        a warning, and the answers of earlier stages stand. `fit` always raises.

    Attributes
    ----------
    thresholds_ : dict
        The threshold of each stage, by name. A stage that is not worth its cost has
        ``inf``, and is never asked. If all have, the first is still asked for its guess.
    shares_ : dict
        The share of the held-out rows that reach each stage, by name.
    operating_point_ : :class:`~sklearn.utils.Bunch`
        The ``coverage``, the ``risk`` and the mean ``cost`` on ``n_rows`` held-out rows.
    estimators_ : dict
        The fitted stages, by name.
    classes_ : ndarray of shape (n_classes,)
        The class labels that any stage knows.
    abstain_label_ : str or number
        The marker in use.
    n_features_in_ : int
        As on the first stage, if it has it.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn_humble import CascadeAbstainer
    >>> stages = [("cheap", MultinomialNB()), ("dear", KNeighborsClassifier())]
    >>> model = CascadeAbstainer(stages, costs=[0, 0.1], random_state=0)
    >>> model.fit(*load_digits(return_X_y=True)).shares_["dear"] < 0.4
    True
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _has_stages = True
    _never_answer: np.ndarray

    def __init__(
        self,
        stages: Sequence[tuple[str, Estimator]],
        *,
        costs: Sequence[float] | Mapping[str, float] | None = None,
        gamma: float | None = None,
        max_risk: float | None = None,
        delta: float | None = 0.1,
        cv: Splitter = 5,
        abstain_label: Label = "auto",
        random_state: Seed = None,
        on_error: str = "raise",
    ) -> None:
        self.stages = stages
        self.costs = costs
        self.gamma = gamma
        self.max_risk = max_risk
        self.delta = delta
        self.cv = cv
        self.abstain_label = abstain_label
        self.random_state = random_state
        self.on_error = on_error

    @with_callbacks
    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Weights = None,
        groups: Labels = None,
        **fit_params: Any,
    ) -> "CascadeAbstainer":
        """Fit the stages and choose their thresholds.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in any form that all stages take.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the reward and for the stages. A guarantee refuses them.
        groups : array-like of shape (n_samples,), default=None
            Labels of related rows, which share a fold. A guarantee then holds for a
            random row of a new group.
        **fit_params : dict
            With metadata routing on, passed to the stages that request them.

        Returns
        -------
        self
            The fitted estimator.
        """
        _check_stages(self.stages, list(self.get_params(deep=False)))
        check_option(self.on_error, "on_error", _ON_ERROR)
        costs = _stage_costs(self.costs, [name for name, _ in self.stages])
        with reporting(self) as progress, self._all_or_nothing():
            target = self._target(sample_weight, groups)
            refuse_lazy(X)
            X, y = indexable(X, check_labels(y))
            if self._unfrozen_stages():
                check_class_count(len(np.unique(y)))
            jobs = self._jobs(X, y, sample_weight, groups, fit_params)
            whole = FitJob(self, X, y, {})  # The splits follow what any stage says of X.
            weight = check_weights(sample_weight, len(y))
            all_frozen = not self._unfrozen_stages()
            known = known_rows(whole, weight, target, groups, are_new=all_frozen)
            calibration, splits = self._splits(whole, target, groups)
            for job in jobs:
                if job.is_frozen:
                    check_rows_are_new(job.estimator, X, target)
            train = None  # All rows.
            if calibration == "split":
                ((train, _),) = splits
            self._fit_stages(jobs, train, progress)
            stages = self._score_stages(
                jobs, splits, known, calibration == "folds", progress
            )
            self._set_rule(target, stages, costs, calibration)
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return each row's probabilities from the last stage that sees it.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in any form that all stages take.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``.
        """
        return self._decide(X, Request(explain=False)).opinion.proba

    def score(self, X: Features, y: Labels, sample_weight: Weights = None) -> float:
        """Return the objective at ``gamma``, less the mean cost of the stages asked.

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
            The mean reward after costs.
        """
        decisions = self._decide(X, Request(explain=False))
        codes, opinion = decisions.codes, decisions.opinion
        reward = objective_of(codes, y, self.classes_, self._price(), sample_weight)
        # A row has paid for each stage that is asked, up to the last one that saw it.
        so_far = np.cumsum(self._costs * asked(self._thresholds_in_use()))
        paid = np.select([opinion.stage == name for name in self.estimators_], so_far)
        weight = check_weights(sample_weight, len(codes))
        return reward - float(np.average(paid, weights=weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add each stage by its name, and its parameters as ``name__C``.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep)
        if not deep:
            return params
        for name, stage in self._named_stages():
            params[name] = stage
            if hasattr(stage, "get_params"):
                params |= {f"{name}__{key}": v for key, v in stage.get_params().items()}
        return params

    def set_params(self, **params: Any) -> "CascadeAbstainer":
        """Set parameters.

        Parameters
        ----------
        **params : dict
            Values for any of the names that `get_params` gives.

        Returns
        -------
        self
            This estimator.
        """
        self.stages = params.pop("stages", self.stages)
        if any(name in params for name, _ in self._named_stages()):
            self.stages = [(name, params.pop(name, old)) for name, old in self.stages]
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how the arguments of `fit` reach the stages.

        Returns
        -------
        MetadataRouter
            The routing that applies when ``enable_metadata_routing`` is on.
        """
        return fit_router(self, self._unfrozen_stages())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        stages = [stage for _, stage in self._named_stages() if gives_probabilities(stage)]
        if stages:
            inputs = [get_tags(stage).input_tags for stage in stages]
            tags.input_tags = copy(inputs[0])
            tags.input_tags.sparse = all(each.sparse for each in inputs)
            tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
            tags.input_tags.positive_only = any(each.positive_only for each in inputs)
        return tags

    def _target(self, sample_weight: Weights, groups: Labels) -> Target:
        if self.max_risk is not None:  # One bound covers all answers, so it is no dict.
            check_number(self.max_risk, "max_risk", RANGES["max_risk"])
        target = Target.of(self._price(), self.delta, max_risk=self.max_risk)
        target.check_weights(sample_weight)
        return target.with_related_rows(groups)

    def _named_stages(self) -> Sequence[tuple[str, Estimator]]:
        """Return the stages, or none if they are malformed. Only `fit` may refuse that."""
        if are_pairs(self.stages):
            return self.stages
        return []

    def _unfrozen_stages(self) -> dict[str, Estimator]:
        stages = self._named_stages()
        return {name: s for name, s in stages if not isinstance(s, FrozenEstimator)}

    def _jobs(
        self,
        X: Features,
        y: np.ndarray,
        sample_weight: Weights,
        groups: Labels,
        params: dict[str, Any],
    ) -> list[FitJob]:
        """Return each stage with the arguments of its ``fit``."""
        if params and not get_config()["enable_metadata_routing"]:
            raise TypeError(
                f"fit got {sorted(params)}, which reach a stage only by metadata routing. "
                "Use sklearn.set_config(enable_metadata_routing=True)."
            )
        routed = inner_params(self, self._unfrozen_stages(), sample_weight, groups, params)
        return [FitJob(stage, X, y, routed.get(name, {})) for name, stage in self.stages]

    def _splits(
        self, job: FitJob, target: Target, groups: Labels
    ) -> tuple[str, list[Split]]:
        """Return the kind of calibration, as in `Limits`, and the splits of all stages."""
        if not self._unfrozen_stages():
            return "given", [(np.arange(0), np.arange(len(job.y)))]
        if not target.is_guarantee:
            return "folds", make_splits(job, self.cv, self.random_state, groups=groups)
        splits = make_splits(job, self.cv, self.random_state, groups=groups, guarantee=True)
        return "split", [calibration_split(splits)]

    def _fit_stages(
        self, jobs: list[FitJob], train: np.ndarray | None, progress: Progress
    ) -> None:
        """Train the stages on the rows `train`, or with None on all of them."""

        def fit(job: FitJob) -> Estimator:
            if train is None or job.is_frozen:
                return job.fit()
            return job.fit_on(train)

        models = progress.collect("stage", map(fit, jobs), len(jobs))
        own_limits = [] if self.max_risk is None else ["max_risk"]
        for model in models:
            check_limits_are_kept(self, model, own_limits)
        _, X, y, _ = jobs[0]
        self.estimators_ = {n: m for (n, _), m in zip(self.stages, models, strict=True)}
        self.classes_ = _common_classes(models, y)
        self.abstain_label_ = choose_marker(self.abstain_label, self.classes_)
        forbidden = [never_answered(model, self.classes_) for model in models]
        self._never_answer = np.logical_or.reduce(forbidden)
        self._column_orders = [trained_order(model, X) for model in models]
        self._own_rows = None
        if train is not None:
            self._own_rows = sketch_rows(take_rows(X, train), y[train])
        elif self._unfrozen_stages():
            self._own_rows = sketch_rows(X, y)
        if hasattr(models[0], "n_features_in_"):
            self.n_features_in_ = models[0].n_features_in_
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _score_stages(
        self,
        jobs: list[FitJob],
        splits: list[Split],
        known: ScoredRows,
        refitted: bool,
        progress: Progress,
    ) -> list[ScoredRows]:
        """Score the held-out rows of all splits with each stage."""
        true = true_codes(jobs[0].y, self.classes_)
        scorer = ConfidenceScorer("max_proba", self._never_answer, true, known)
        held_out = np.concatenate([test for _, test in splits])
        rows, places = np.unique(held_out, return_inverse=True)  # Splits may overlap.
        stages = []
        for job, model in zip(jobs, self.estimators_.values(), strict=True):
            if job.is_frozen or not refitted:
                scored = score_held_out(job, model, (rows[:0], rows), self.classes_, scorer)
                stages.append(scored.take(places))
                continue
            own = score_by_own_folds(job, model, self.cv, self.classes_, scorer)
            # The stages must all score the same rows, so a sample of them will not do.
            if own is not None and own.n_rows == known.n_rows:
                stages.append(own.take(held_out))
            else:
                scorers = [scorer] * len(splits)
                stages.append(
                    score_folds(job, splits, self.classes_, scorers, progress=progress)
                )
        return stages

    def _set_rule(
        self, target: Target, stages: list[ScoredRows], costs: np.ndarray, calibration: str
    ) -> None:
        if not stages[0].weight.any():
            raise ValueError("sample_weight is zero for every held-out row.")
        # The stages have the same units, and so draw the same rows.
        if target.is_guarantee:
            stages = [rows.one_of_each_unit() for rows in stages]
        floor = max(0, Scale.of("max_proba", len(self.classes_), target.gamma).floor)
        prices, quiet = Prices(self._price(), costs, floor), not rule_is_used()
        thresholds = choose_thresholds(target, stages, prices, quiet=quiet)
        reached, answered, wrong = outcome_of(stages, thresholds)
        self._costs, self._chosen = costs, thresholds
        self.thresholds_ = dict(
            zip(self.estimators_, self._chosen_as_shown().tolist(), strict=True)
        )
        self.shares_ = dict(zip(self.estimators_, reached.round(12).tolist(), strict=True))
        self.operating_point_ = Bunch(
            coverage=round(float(answered.sum()), 12),
            risk=float(wrong / answered.sum()) if answered.any() else np.nan,
            cost=float(reached @ costs),
            n_rows=int(np.count_nonzero(stages[0].weight)),
        )
        layout = Layout(self.classes_.tolist(), self._never_answer, None)
        self._limits = fitted_limits(target, stages[0], layout, calibration)
        if not quiet:
            codes = cascade_codes(stages, thresholds, len(self.classes_))
            warn_of_missed_classes(stages[0], codes, target.kind, self._limits, layout)

    def _price(self) -> float:
        return gamma_of(self)

    def _shown_thresholds(self) -> dict[str, float]:
        return self.thresholds_

    def _chosen_as_shown(self) -> np.ndarray:
        """Return the (n_stages,) thresholds that `fit` chose, as users see them."""
        return Scale.of("max_proba", len(self.classes_)).readable(self._chosen)

    def _thresholds_in_use(self) -> np.ndarray:
        """Return the (n_stages,) thresholds in use: as chosen, or as assigned since."""
        shown = np.array([self.thresholds_[name] for name in self.estimators_], float)
        return np.where(shown == self._chosen_as_shown(), self._chosen, shown)

    def _is_overridden(self) -> bool:
        fitted = hasattr(self, "thresholds_")
        return fitted and not np.array_equal(self._thresholds_in_use(), self._chosen)

    def _inner_models(self) -> list[Estimator]:
        if hasattr(self, "estimators_"):
            return list(self.estimators_.values())
        return [stage for _, stage in self._named_stages()]

    def _decide(self, X: Features, request: Request) -> Decisions:
        check_is_fitted(self, "thresholds_")
        check_option(self.on_error, "on_error", _ON_ERROR)
        # A stage's guard decides whose probabilities a row gets, so it is never left out.
        request = request._replace(guard=True)
        thresholds = self._thresholds_in_use()
        first, *later = np.flatnonzero(asked(thresholds)).tolist()
        opinion, left = self._ask_stage(first, X, thresholds[first], request, None)
        threshold = np.full(len(left), thresholds[first])
        stage_number = np.zeros(len(left), dtype=np.intp)
        opinion = opinion._replace(first_proba=opinion.proba)
        # The rows that are left are no fair sample of the batch.
        request = request._replace(check_batch=False)
        for s in later:
            rows = np.flatnonzero(left & ~opinion.failed)
            if len(rows) == 0:
                break
            passed_on = take_rows(indexable(X)[0], rows)
            newer, left[rows] = self._ask_stage(
                s, passed_on, thresholds[s], request, opinion.proba[rows]
            )
            opinion, threshold[rows] = opinion.revised(rows, newer), thresholds[s]
            stage_number[rows] += 1
        opinion = opinion._replace(stage_number=stage_number)
        codes = answer_or_abstain(opinion.proba, left)
        return Decisions.of(opinion, codes, threshold=threshold)

    def _ask_stage(
        self,
        s: int,
        X: Features,
        threshold: float,
        request: Request,
        earlier: np.ndarray | None,
    ) -> tuple[Opinion, np.ndarray]:
        """Return one stage's opinion, and a mask of the rows that it does not answer.

        If it fails, the rows keep their `earlier` probabilities, or get flat ones.
        """
        name, model = list(self.estimators_.items())[s]
        check_column_order(model, X, self._column_orders[s])
        try:
            opinion = opinion_over(self.classes_, model, X, request)
        except Exception as error:
            if self.on_error == "raise":
                raise
            n_rows, n_classes = count_rows(indexable(X)[0]), len(self.classes_)
            warn(
                f"The stage {name!r} failed, so the {n_rows:,} rows that reached it are "
                f"abstained on. {type(error).__name__}: {error}"
            )
            if earlier is None:
                earlier = np.full((n_rows, n_classes), 1 / n_classes)
            opinion = Opinion.of(earlier)._replace(failed=np.ones(n_rows, bool))
        opinion = opinion.forbidding(self._never_answer)
        sure = opinion.proba.max(axis=1) >= threshold
        left = ~(sure & opinion.answerable(opinion.proba.argmax(axis=1)))
        return opinion._replace(stage=np.full(len(left), name, dtype=object)), left


def _check_stages(stages: Any, reserved: list[str]) -> None:
    """Refuse anything but pairs of a name of its own and a classifier."""
    if not (are_pairs(stages) and stages):
        raise ValueError(f"stages must be a list of (name, classifier), got {stages!r}.")
    names = [name for name, _ in stages]
    for name, stage in stages:
        if names.count(name) > 1 or "__" in name or name in reserved:
            raise ValueError(
                'Each stage needs a name of its own, without "__", that is no parameter of '
                f"the cascade, got {name!r} in {shown(names)}."
            )
        if not gives_probabilities(stage):
            raise TypeError(f"The stage {name!r} needs predict_proba, got {stage!r}.")
        if is_pairwise(stage):
            raise ValueError(f"The stage {name!r} takes distances, and must take rows.")


def _stage_costs(costs: Any, names: list[str]) -> np.ndarray:
    """Return the (n_stages,) costs, from a list or from a dict by name."""
    if costs is None:
        return np.zeros(len(names))
    values = costs
    if hasattr(costs, "items"):
        by_name = respelt(dict(costs.items()), names, "costs")
        values = []  # Other names than those of the stages are refused below.
        if set(by_name) == set(names):
            values = [by_name[name] for name in names]
    values = as_floats(values, "costs")
    if values.shape != (len(names),) or values.min() < 0:
        raise ValueError(
            f"costs must have a number of at least 0 for each of the stages "
            f"{shown(names)}, got {costs!r}."
        )
    return values


def _common_classes(models: list[Estimator], y: np.ndarray) -> np.ndarray:
    """Return the classes that any stage knows. Frozen ones may know different ones."""
    classes = np.asarray(models[0].classes_)
    for model in models:
        own = np.asarray(model.classes_)
        check_same_type(y, own, "y", "a stage's classes")
        if len(new := own[encode(own, classes) == len(classes)]):
            classes = np.union1d(classes, new)
    return classes
