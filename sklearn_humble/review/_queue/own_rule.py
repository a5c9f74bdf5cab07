"""Keep the meaning of a model's own rule, such as ``coverage=0.7``, through a retraining.

The labelled rows are mostly the hard ones. A threshold that answers 70% of those answers
far more than 70% of all rows, and a guarantee finds nothing safe among them. So a fair
sample of the routed rows is kept out of training, and the rule is set on that.
"""

import numpy as np
from sklearn.frozen import FrozenEstimator

from ..._cascade import CascadeAbstainer
from ..._estimator.offers import probabilities_only
from ..._inputs.containers import take_rows
from ..._inputs.types import Estimator, Features
from ..._rules.decisions import Reason, Request
from ..._threshold import ThresholdAbstainer
from ..._wrapping.nesting import decider, limits_of
from ..._wrapping.reading import decisions_of, opinion_of
from .cases import Cases

# The sample takes at most this share of the rows (a budget) or of the labels (a limit).
_BUDGET_SHARE, _LIMIT_SHARE = 0.2, 0.5
# A limit that is set on too few rows is kept by answering next to nothing. So the new model
# must answer at least this share of what the old one does. It is under 1, since to take
# only thresholds that came out laxer would, over time, select those that break the limit.
_LEAST_ANSWERS = 0.8
_QUIET = Request(explain=False, check_batch=False)


class OwnRule:
    """The rule of a model whose decisions stand, with the cases to set it on again."""

    def __init__(self, model: Estimator, X: Features, cases: Cases) -> None:
        self._old, self._X, self._cases = model, X, cases
        limits = limits_of(model)
        self._is_assigned = limits.overridden
        self._has_budget = "coverage" in limits.targets
        self._has_limit = not limits.targets.keys().isdisjoint({"max_risk", "max_miss"})

        # Other rules need no sample. What an answer is worth, given its probabilities,
        # does not depend on how the rows were picked.
        self.sample = np.zeros(len(cases), bool)  # (n_cases,) rows not to train on
        if self._is_assigned:
            return
        # Rejection sampling: a row is taken with a chance in proportion to the number of
        # rows that it stands for. In the end, every routed row has had the same chance.
        if self._has_budget:  # It needs no labels.
            weight, share = cases.n_rows, _BUDGET_SHARE
        elif self._has_limit:
            weight, share = cases.weights(), _LIMIT_SHARE
        else:
            return
        chance = weight / weight.max()
        chance *= min(1, share * np.count_nonzero(weight) / chance.sum())
        self.sample = cases.lots() < chance

    def set_on(self, model: Estimator) -> str:
        """Set the rule of a retrained model in place. Say why if that cannot be done."""
        layer, old_rule = decider(model), decider(self._old).model
        if self._is_assigned:
            is_by_class = isinstance(vars(old_rule).get("threshold_"), dict)
            if is_by_class and not np.array_equal(old_rule.classes_, layer.model.classes_):
                return "The thresholds that you assigned do not fit the new classes."
            for name in {"threshold_", "thresholds_"} & vars(old_rule).keys():
                setattr(layer.model, name, getattr(old_rule, name))
            return ""
        if not self.sample.any():
            return ""
        if self._has_limit and (self._cases.answered & (self._cases.chance == 0)).any():
            return "Some answers are never audited, so no fair sample can set its limit."

        cases = self._cases.take(self.sample)
        X = take_rows(self._X, cases.rows)
        if self._has_budget:
            _set_rule(layer.model, layer.transform(X), None)
            return ""
        with probabilities_only():  # It would warn of a model that may never go live.
            _set_rule(layer.model, layer.transform(X), _labels(model, X, cases))

        before, after = self._coverage(self._old), self._coverage(model)
        if after >= _LEAST_ANSWERS * before:
            return ""
        return (
            f"Its own limit, set on a fair sample of {self.sample.sum():,} labels, lets it "
            f"answer {after:.0%} of the rows, against {before:.0%}. Give more rows, raise "
            "audit, or give the limit to the queue."
        )

    def _coverage(self, model: Estimator) -> float:
        decisions = decisions_of(model, take_rows(self._X, self._cases.rows), _QUIET)
        is_answered = decisions.reason == Reason.ANSWERED
        return float(np.average(is_answered, weights=self._cases.n_rows))


def _labels(model: Estimator, X: Features, cases: Cases) -> np.ndarray:
    """Return the labels. A skipped row gets the class that the model least expects."""
    least_expected = opinion_of(model, X, _QUIET).proba.argmin(axis=1)
    wrong = np.asarray(model.classes_)[least_expected]
    return np.where(cases.is_labelled, cases.classes[np.maximum(cases.label, 0)], wrong)


def _set_rule(rule: Estimator, X: Features, y: np.ndarray | None) -> None:
    """Meet a fitted wrapper's target on new rows, in place and with no training."""
    if isinstance(rule, ThresholdAbstainer):
        rule.__dict__.update(vars(rule.retune(X, y)))  # So it stays in its pipeline.
    elif isinstance(rule, CascadeAbstainer):
        stages, trained = rule.stages, rule.estimators_
        rule.stages = [(name, FrozenEstimator(stage)) for name, stage in trained.items()]
        rule.fit(X, y)
        rule.stages, rule.estimators_ = stages, trained
