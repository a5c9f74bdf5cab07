"""How the arguments of a wrapper's ``fit`` reach the classifiers inside it.

With scikit-learn's metadata routing on, that decides. It is off by default, and weights
and groups must then still reach the last step of a pipeline.
"""

from inspect import Parameter, signature
from typing import Any

from sklearn import get_config
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from .._estimator.base import BaseAbstainer
from .._inputs.checks import as_floats, warn
from .._inputs.types import Estimator, Labels, Weights
from .nesting import is_search

# Their fit has **params, and refuses any unless metadata routing is on.
_ONLY_WITH_ROUTING = (
    FixedThresholdClassifier,
    OneVsRestClassifier,
    RFECV,
    SelfTrainingClassifier,
    TunedThresholdClassifierCV,
)


def fit_router(wrapper: Estimator, inner: dict[str, Estimator]) -> MetadataRouter:
    """Return the routing from a wrapper's ``fit`` to that of each inner classifier."""
    router = MetadataRouter(owner=type(wrapper).__name__).add_self_request(wrapper)
    return router.add(
        **inner, method_mapping=MethodMapping().add(caller="fit", callee="fit")
    )


def inner_params(
    wrapper: Estimator,
    inner: dict[str, Estimator],
    sample_weight: Weights,
    groups: Labels,
    params: dict[str, Any],
) -> dict[str, dict[str, Any]]:
    """Return the arguments of each inner ``fit``, by its name in the router."""
    if sample_weight is not None:
        sample_weight = as_floats(sample_weight, "sample_weight")
    if get_config()["enable_metadata_routing"]:
        own = {"sample_weight": sample_weight, "groups": groups}
        given = {name: value for name, value in own.items() if value is not None}
        routed = process_routing(wrapper, "fit", **given, **params)
        return {name: dict(routed[name].fit) for name in inner}
    return {
        name: weight_params(model, sample_weight) | group_params(model, groups) | params
        for name, model in inner.items()
    }


def gives_probabilities(estimator: Estimator) -> bool:
    """Tell whether this is a classifier that has ``predict_proba`` once it is fitted."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        return False
    if hasattr(estimator, "predict_proba"):
        return True
    if isinstance(estimator, Pipeline):
        return gives_probabilities(estimator.steps[-1][1])
    if is_search(estimator):
        return gives_probabilities(estimator.estimator)
    # Its default final estimator, a logistic regression, is only made in fit.
    return isinstance(estimator, StackingClassifier) and estimator.final_estimator is None


def weight_params(estimator: Estimator, sample_weight: Weights) -> dict[str, Any]:
    """Return the argument that takes weights to the classifier, or warn of none."""
    if sample_weight is None:
        return {}
    name, kind = _weight_name(estimator), type(estimator).__name__
    if name is None:
        warn(
            f"{kind} does not accept sample_weight, so it is trained without weights. "
            "They still count where a threshold or a blend is chosen."
        )
        return {}
    if is_search(estimator) and name != "sample_weight":
        warn(
            f"sample_weight reaches the last step of the pipeline in {kind}, but not the "
            "scores of the search. For that, enable metadata routing."
        )
    return {name: sample_weight}


def group_params(estimator: Estimator, groups: Labels) -> dict[str, Any]:
    """Return the arguments that take groups to whatever can use them."""
    if groups is None:
        return {}
    return dict.fromkeys(_group_names(estimator), groups)


def takes_any_params(estimator: Estimator) -> bool:
    """Tell whether ``fit`` takes keyword arguments that it does not name."""
    kinds = [parameter.kind for parameter in signature(estimator.fit).parameters.values()]
    refuses = isinstance(estimator, (Pipeline, *_ONLY_WITH_ROUTING))
    return Parameter.VAR_KEYWORD in kinds and not refuses


def _weight_name(estimator: Estimator) -> str | None:
    """Return the keyword by which ``fit`` takes weights, or None if it takes none."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = _weight_name(last)
        if name is None:
            return None
        return f"{step}__{name}"
    if is_search(estimator):
        return _weight_name(estimator.estimator)
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        members = [member for _, member in estimator.estimators if member != "drop"]
        if any(_weight_name(member) != "sample_weight" for member in members):
            return None
    if has_fit_parameter(estimator, "sample_weight") or takes_any_params(estimator):
        return "sample_weight"
    return None


def _group_names(estimator: Estimator) -> set[str]:
    """Return the keywords by which ``fit`` takes groups, for itself or a model in it."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return {f"{step}__{name}" for name in _group_names(last)}
    if is_search(estimator):  # It keeps "groups" for its splitter, and passes on the rest.
        names = _group_names(estimator.estimator) - {"groups"}
        if _splits_by_groups(estimator.cv):
            names.add("groups")
        return names
    # Every estimator of ours takes them, if only to pass them on.
    if isinstance(estimator, BaseAbstainer) or has_fit_parameter(estimator, "groups"):
        return {"groups"}
    return set()


def _splits_by_groups(cv: object) -> bool:
    """scikit-learn's splitters warn of groups that they ignore; others may not say."""
    if type(cv).__module__.startswith("sklearn."):
        return bool(get_routing_for_object(cv).consumes("split", ["groups"]))
    return hasattr(cv, "split")
