"""What the estimators that wrap another classifier share."""

from copy import copy
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from .._estimator.base import BaseAbstainer
from .._estimator.own_rows import sketch_rows
from .._inputs.checks import warn
from .._inputs.containers import column_names, count_rows, refuse_lazy
from .._inputs.groups import Source
from .._inputs.labels import check_class_count, check_labels, check_same_type, choose_marker
from .._inputs.names import warn_of_lookalikes
from .._inputs.types import Estimator, Features, Label, Labels, Weights
from .._inputs.weights import check_weights
from .._rules.decisions import Decisions, Opinion, Request
from .cross_fit import FitJob, is_pairwise
from .fit_params import fit_router, gives_probabilities, inner_params, takes_any_params
from .nesting import check_limits_are_kept, gamma_of, innermost, is_search
from .precomputed import Precomputed, is_precomputed
from .reading import check_column_order, opinion_of, probabilities, trained_order


class BaseWrapper(MetaEstimatorMixin, BaseAbstainer):
    """An abstainer around `estimator`, which gets X as the user gave it."""

    estimator: Estimator
    estimator_: Estimator
    abstain_label: Label
    _allows_precomputed = False

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the class probabilities of the wrapped estimator.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows in any form that the wrapped estimator takes.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``, and each row sums to 1.
        """
        X = self._check_predict_input(X)
        return probabilities(self.estimator_, X)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how the arguments of `fit` reach the wrapped estimator.

        Returns
        -------
        MetadataRouter
            The routing that applies when ``enable_metadata_routing`` is on.
        """
        return fit_router(self, {"estimator": self.estimator})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not isinstance(self.estimator, str):
            tags.input_tags = copy(get_tags(self.estimator).input_tags)
        return tags

    def _inner_models(self) -> list[Estimator]:
        return [getattr(self, "estimator_", self.estimator)]

    def _price(self) -> float:
        return gamma_of(self)

    def _decide(self, X: Features, request: Request) -> Decisions:
        X = self._check_predict_input(X)
        opinion = opinion_of(self.estimator_, X, request)
        if self._never_answer is not None:
            opinion = opinion.forbidding(self._never_answer)
        if not request.own_rule:
            return Decisions.likeliest(opinion)
        return self._apply_rule(opinion, X, request)

    def _apply_rule(self, opinion: Opinion, X: Features, request: Request) -> Decisions:
        """Return this wrapper's decisions, from the opinion of the model inside."""
        raise NotImplementedError

    def _own_limits(self) -> list[str]:
        """Return which of "max_risk" and "max_miss" this wrapper is set to keep."""
        return []

    @property
    def _trains(self) -> bool:
        """Whether `fit` trains the estimator, so that its rows are not new to it."""
        return not isinstance(self.estimator, FrozenEstimator | str)

    def _check_predict_input(self, X: Features) -> Features:
        """Return X as the fitted estimator takes it."""
        if "estimator_" not in vars(self):  # The full check would look up tags each time.
            check_is_fitted(self, "estimator_")
        check_column_order(self.estimator_, X, self._column_order)
        return X

    def _check_fit_input(
        self, X: Features, y: Labels, sample_weight: Weights, *, needs_labels: bool = True
    ) -> tuple[Features, Labels, np.ndarray]:
        """Return X ready for `take_rows`, the labels and the weights."""
        precomputed = self._allows_precomputed and is_precomputed(self.estimator)
        if not (precomputed or gives_probabilities(self.estimator)):
            raise TypeError(self._why_no_probabilities())
        refuse_lazy(X)
        if needs_labels or y is not None:
            y = check_labels(y)
            if self._trains:
                check_class_count(len(np.unique(y)))
        X, y = indexable(X, y)
        n_rows = count_rows(X) if y is None else len(y)
        if n_rows == 0:
            raise ValueError("X is empty.")
        return X, y, check_weights(sample_weight, n_rows)

    def _why_no_probabilities(self) -> str:
        """Say that the estimator has no ``predict_proba``, and what to do about it."""
        wanted = "an estimator with predict_proba"
        if self._allows_precomputed:
            wanted = f'"precomputed" or {wanted}'
        message = f"{type(self).__name__} needs {wanted}, got {self.estimator!r}."
        if isinstance(self.estimator, type | str):
            return message
        if hasattr(self.estimator, "decision_function"):
            return f"{message} Wrap it in CalibratedClassifierCV."
        # Such as the Booster of LightGBM or of XGBoost.
        if hasattr(self.estimator, "predict"):
            return (
                f"{message} If its predict gives probabilities, pass those as X, to "
                'ThresholdAbstainer("precomputed") or CostAbstainer("precomputed").'
            )
        return message

    def _inner_params(
        self, params: dict[str, Any], sample_weight: Weights, groups: Labels = None
    ) -> dict[str, Any]:
        """Return the keyword arguments for the `fit` of the wrapped estimator."""
        if is_precomputed(self.estimator):
            if unused := sorted(params.keys() - {"groups"}):
                raise TypeError(f'estimator="precomputed" has no fit to pass {unused} to.')
            return {}
        # A wrapper without folds of its own gets groups among the other arguments.
        if "groups" in params and not get_config()["enable_metadata_routing"]:
            groups = params["groups"]
            if is_search(self.estimator) or not takes_any_params(self.estimator):
                params = {name: value for name, value in params.items() if name != "groups"}
        inner = {"estimator": self.estimator}
        return inner_params(self, inner, sample_weight, groups, params)["estimator"]

    def _fit_estimator(
        self, X: Features, y: Labels, params: dict[str, Any], *sources: Source
    ) -> None:
        """Fit a clone on these rows. `sources` are the other columns that X holds."""
        if is_precomputed(self.estimator):
            model = Precomputed.of(X, y, *sources)
        else:
            model = FitJob(self.estimator, X, y, params).fit(
                rule_is_used=self._keeps_decisions
            )
        self._set_estimator(model, X, y)

    def _set_estimator(self, model: Estimator, X: Features, y: Labels) -> None:
        """Keep a model that was fitted on these rows, and take over its attributes."""
        if not self._keeps_decisions:
            check_limits_are_kept(self, model, self._own_limits())
        self.estimator_, self._own_rows = model, None
        if self._trains and not is_pairwise(self.estimator):
            self._own_rows = sketch_rows(X, y)
        self.classes_ = np.asarray(self.estimator_.classes_)
        if y is not None:
            check_same_type(y, self.classes_, "y", "the estimator's classes")
        # An estimator of ours has given this warning itself.
        if not isinstance(innermost(model).model, BaseAbstainer):
            warn_of_lookalikes(self.classes_.tolist(), "y")
        self.abstain_label_ = choose_marker(self.abstain_label, self.classes_)
        self._column_order = trained_order(self.estimator_, X)
        if hasattr(self.estimator_, "n_features_in_"):
            self.n_features_in_ = self.estimator_.n_features_in_
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif not self._trains and hasattr(self.estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.estimator_.feature_names_in_

    def _warn_of_an_unused_threshold(self) -> None:
        """Warn that a rule which reads probabilities bypasses an inner ``predict``."""
        final = innermost(self.estimator_).model
        fixed = isinstance(final, FixedThresholdClassifier)
        moved = fixed and final.threshold not in ("auto", 0.5)
        if moved or isinstance(final, TunedThresholdClassifierCV):
            warn(
                f"The decision threshold of {type(final).__name__} is not used: "
                f"{type(self).__name__} decides from predict_proba alone. To favour a "
                "class, give CostAbstainer a cost_matrix."
            )
