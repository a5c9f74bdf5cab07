"""What the estimators that wrap another classifier share."""

from copy import copy
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from .._inputs.checks import as_floats, check_weights, warn
from .._inputs.containers import column_names, count_rows, refuse_lazy
from .._inputs.groups import Source
from .._inputs.labels import check_labels, check_same_type, choose_marker
from .._inputs.names import warn_of_lookalikes
from .._inputs.types import Estimator, Features, Label, Labels, State, Weights
from .._rules.decisions import Opinion
from .base import BaseAbstainer
from .fit_params import (
    gives_probabilities,
    group_params,
    is_search,
    takes_any_params,
    weight_params,
)
from .precomputed import Precomputed, is_precomputed
from .reading import (
    admit,
    check_column_order,
    opinion_of,
    probabilities,
    trained_order,
    unwrap,
)
from .table_model import TableModel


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
        fit_to_fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=fit_to_fit)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not isinstance(self.estimator, str):
            tags.input_tags = copy(get_tags(self.estimator).input_tags)
        return tags

    def _decide(self, X: Features) -> np.ndarray:
        return self._explain(X).codes

    def _admit(self, X: Features) -> None:
        admit(self.estimator_, X)

    def _opinion(self, X: Features) -> Opinion:
        X = self._check_predict_input(X)
        return opinion_of(self.estimator_, X)

    def _to_plain(self, state: State) -> State:
        if isinstance(state.get("estimator_"), Precomputed):
            state["estimator_"] = vars(state["estimator_"])
        return super()._to_plain(state)

    def _from_plain(self, state: State) -> State:
        if isinstance(state.get("estimator_"), dict):
            state["estimator_"] = Precomputed(**state["estimator_"])
        return super()._from_plain(state)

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
            is_instance = isinstance(self.estimator, BaseEstimator)
            advice = " Wrap it in CalibratedClassifierCV." * is_instance
            other = '"precomputed" or ' * self._allows_precomputed
            raise TypeError(
                f"{type(self).__name__} needs {other}an estimator with predict_proba, got "
                f"{self.estimator!r}.{advice}"
            )
        refuse_lazy(X)
        X, y = indexable(X, check_labels(y) if needs_labels or y is not None else None)
        if y is None and not count_rows(X):
            raise ValueError("X is empty.")
        return X, y, check_weights(sample_weight, count_rows(X) if y is None else len(y))

    def _inner_params(
        self, params: State, sample_weight: Weights, groups: Labels = None
    ) -> State:
        """Return the keyword arguments for the `fit` of the wrapped estimator."""
        if is_precomputed(self.estimator):
            if unused := sorted(params.keys() - {"groups"}):
                raise TypeError(f'estimator="precomputed" has no fit to pass {unused} to.')
            return {}
        if sample_weight is not None:
            sample_weight = as_floats(sample_weight, "sample_weight")
        if get_config()["enable_metadata_routing"]:
            own = {"sample_weight": sample_weight, "groups": groups}
            given = {name: value for name, value in own.items() if value is not None}
            return dict(process_routing(self, "fit", **given, **params).estimator.fit)
        if "groups" in params:  # As in a wrapper that has no folds of its own.
            groups = params["groups"]
            if is_search(self.estimator) or not takes_any_params(self.estimator):
                params = {name: value for name, value in params.items() if name != "groups"}
        weights = weight_params(self.estimator, sample_weight)
        return weights | group_params(self.estimator, groups) | params

    def _fit_estimator(
        self, X: Features, y: Labels, params: State, *sources: Source
    ) -> None:
        """Fit a clone and take over its attributes. A frozen estimator stays as it is."""
        if is_precomputed(self.estimator):
            self.estimator_ = Precomputed.of(X, y, *sources)
        else:
            self.estimator_ = clone(self.estimator)
            self.estimator_.fit(X, y, **params)
        self.classes_ = np.asarray(self.estimator_.classes_)
        if y is not None:
            check_same_type(y, self.classes_, "y", "the estimator's classes")
        if not isinstance(
            innermost(self.estimator_)[1], BaseAbstainer
        ):  # Ours has said so.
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
        _, final = innermost(self.estimator_)
        fixed = isinstance(final, FixedThresholdClassifier)
        moved = fixed and final.threshold not in ("auto", 0.5)
        if moved or isinstance(final, TunedThresholdClassifierCV):
            warn(
                f"The decision threshold of {type(final).__name__} is not used: "
                f"{type(self).__name__} decides from predict_proba alone. To favour a "
                "class, give CostAbstainer a cost_matrix."
            )


def innermost(model: Estimator) -> tuple[list[Estimator], Estimator]:
    """Like `unwrap`, but look inside our fitted wrappers too."""
    transformers, final = unwrap(model)
    if not isinstance(final, BaseWrapper):
        return transformers, final
    more, final = innermost(final.estimator_)
    return transformers + more, final


def table_parameters(model: Estimator) -> State:
    """Return how a model of ours inside `model` is told to read the X that `model` gets."""
    transformers, final = unwrap(model)
    if transformers:
        return {}
    if isinstance(final, BaseWrapper) or (hasattr(final, "fit") and is_search(final)):
        return table_parameters(final.estimator)
    if not isinstance(final, TableModel):
        return {}
    return {
        name: getattr(final, name)
        for name in ("categorical_features", "text_features", "time_column")
    }


def time_column_of(model: Estimator) -> Any:
    """Return the `time_column` of a model of ours inside `model`, or else "auto"."""
    return table_parameters(model).get("time_column", "auto")


def training_opinion(model: Estimator, X: Features) -> Opinion:
    """Return the opinion of the rows that a model was just trained on, for a budget.

    How well a network knows them by heart depends on the epoch at which it happened to
    stop. So a model of ours gives what it thought of them while it held them out.
    """
    opinion = opinion_of(model, X)
    held_out = vars(innermost(model)[1]).get("_held_out")
    if (
        held_out is None
        or isinstance(model, FrozenEstimator)
        or held_out[0].max() >= len(opinion.proba)
    ):
        return opinion
    proba = opinion.proba.copy()
    proba[held_out[0]] = held_out[1]
    return opinion._replace(proba=proba)
