"""The one walk through nested models, and what it finds: limits, groups, costs and time.

Models nest in pipelines, searches, frozen estimators, our wrappers and a cascade's stages.
"""

from collections.abc import Container, Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._estimator.base import DEFAULT_GAMMA, BaseAbstainer
from .._estimator.table_model import TableModel
from .._inputs.containers import columns_in, count_rows
from .._inputs.groups import group_codes, read_groups
from .._inputs.labels import encode, is_auto
from .._inputs.types import Estimator, Features, Labels
from .._rules.cost import RowCosts
from .._rules.limits import Level, Limits

_COLUMN_SETTINGS = "categorical_features", "text_features", "time_column"


class Layer(NamedTuple):
    """A classifier in a nest, and the transformers that X passes on its way there."""

    steps: list[Estimator]
    model: Estimator
    frozen: bool = False  # Whether it lies inside a FrozenEstimator.

    def transform(self, X: Features) -> Features:
        """Return X as the classifier gets it."""
        for step in self.steps:
            X = step.transform(X)
        return X

    def preview(self, X: Features, y: Labels) -> Features:
        """Return X as the classifier would get it, also if the steps are not fitted."""
        for step in self.steps:
            try:
                X = step.transform(X)
            except AttributeError:  # NotFittedError is one.
                X = clone(step).fit(X, y).transform(X)
        return X


def walk(model: Estimator) -> Iterator[Layer]:
    """Yield each classifier in `model`, from the outside in, as fitted if it is."""
    layer = outermost(model)
    yield layer
    if isinstance(layer.model, BaseAbstainer):
        for inner in layer.model._inner_models():
            for steps, found, frozen in walk(inner):
                yield Layer(layer.steps + steps, found, layer.frozen or frozen)


def outermost(model: Estimator) -> Layer:
    """Return the classifier whose ``predict`` is the model's."""
    steps, frozen = [], False
    while True:
        if isinstance(model, FrozenEstimator):
            model, frozen = model.estimator, True
        elif isinstance(model, Pipeline):
            *first, model = (step for _, step in model.steps)
            # "passthrough" and resamplers do nothing to rows that are predicted.
            steps += [step for step in first if hasattr(step, "transform")]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif is_search(model):
            model = model.estimator
        else:
            return Layer(steps, model, frozen)


def decider(model: Estimator) -> Layer:
    """Return the classifier whose rule decides. `NoveltyAbstainer` has no rule."""
    for layer in walk(model):
        if not (isinstance(layer.model, BaseAbstainer) and layer.model._keeps_decisions):
            break
    return layer


def innermost(model: Estimator) -> Layer:
    """Return the classifier inside all wrappers. A cascade counts as one classifier."""
    for layer in walk(model):
        if not isinstance(layer.model, BaseAbstainer) or layer.model._has_stages:
            break
    return layer


def is_search(estimator: Estimator) -> bool:
    """Tell a search, which has no public base class, here or in other libraries."""
    names = getattr(estimator, "__dict__", {}).keys()
    return {"estimator", "cv", "scoring", "error_score"} <= names


def _ours(model: Estimator) -> Iterator[Layer]:
    """Yield this package's estimators in the nest, from the outside in."""
    return (layer for layer in walk(model) if isinstance(layer.model, BaseAbstainer))


def limits_of(model: Estimator) -> Limits:
    """Return the limits that the deciding rule was fitted to. There may be none."""
    final = decider(model).model
    if not isinstance(final, BaseAbstainer):
        return Limits()
    return replace(final._limits, overridden=final._is_overridden())


def targets_of(model: Estimator) -> dict[str, Level]:
    """Return `max_risk` and `max_miss` as they were at fit, if they were set."""
    targets = limits_of(model).targets
    return {name: targets[name] for name in ("max_risk", "max_miss") if name in targets}


def check_limits_are_kept(
    wrapper: Estimator, inner: Estimator, own: Container[str]
) -> None:
    """Refuse a fitted `inner` model whose limit the wrapper's own rule would drop.

    `own` names the limits that the wrapper sets itself, and so knowingly replaces.
    """
    for _, layer, _ in _ours(inner):
        for name, level in targets_of(layer).items():
            if name not in own:
                raise ValueError(
                    f"{type(wrapper).__name__} decides afresh from the probabilities, so "
                    f"the limit {name}={level} of the model inside it would not hold. Put "
                    "the limit on the outermost rule, or wrap the classifier without it: "
                    "that of a fitted wrapper is FrozenEstimator(model.estimator_). To "
                    "change the target of a ThresholdAbstainer, use retune."
                )


def groups_of(model: Estimator, X: Features) -> list[Hashable] | None:
    """Return the label of each row's group, or None if the deciding rule has no `by`."""
    if limits_of(model).groups is None:
        return None
    layer = decider(model)
    return read_groups(layer.model._by, layer.transform(X))


def group_codes_of(model: Estimator, X: Features) -> np.ndarray:
    """Return each row's place in ``Limits.groups``, or ``len(groups)`` if it is new."""
    labels, groups = groups_of(model, X), limits_of(model).groups
    if labels is None or groups is None:
        return np.zeros(count_rows(X), dtype=np.intp)
    return group_codes(labels, groups)


def thresholds_of(model: Estimator) -> Level | None:
    """Return the deciding rule's thresholds as users see them, or None if it has none."""
    final = decider(model).model
    if isinstance(final, BaseAbstainer):
        return final._shown_thresholds()
    return None


def costs_of(model: Estimator, X: Features) -> RowCosts | None:
    """Return the costs of these rows, or None unless the model decides by costs."""
    layer = decider(model)
    if not _decides_by_costs(layer.model):
        return None
    return layer.model._row_costs(layer.transform(X))


def actual_costs(model: Estimator, X: Features, y: Labels) -> np.ndarray | None:
    """Return what each action would have cost, (n_rows, K + 1), or None as `costs_of`."""
    layer = decider(model)
    if not _decides_by_costs(layer.model):
        return None
    return layer.model._actual_costs(layer.transform(X), y)


def _decides_by_costs(model: Estimator) -> bool:
    return isinstance(model, BaseAbstainer) and model._decides_by_costs


def given_gamma(model: Estimator) -> float | None:
    """Return the outermost gamma that the user gave, or None if there is none.

    The gamma of a foreign model, such as an SVM, is another thing.
    """
    deciding = decider(model).model
    is_wrapped = False
    for _, layer, _ in _ours(model):
        if not layer._has_gamma:
            if layer is deciding:
                return None  # The rules of the models inside it are not used.
            continue
        is_default = layer.gamma is None or (
            isinstance(layer, TableModel) and layer.gamma == DEFAULT_GAMMA
        )
        # Inside a wrapper, gamma=0 only keeps a network from abstaining.
        if not is_default and not (is_wrapped and layer.gamma == 0):
            return layer.gamma
        is_wrapped = True
    return None


def gamma_of(model: Estimator) -> float:
    """Return what an abstention is worth: the gamma that was given, or the default."""
    gamma = given_gamma(model)
    if gamma is None:
        return DEFAULT_GAMMA
    return gamma


def never_answered(model: Estimator, classes: np.ndarray) -> np.ndarray:
    """Return the (K,) mask of the `classes` that any wrapper in the model forbids."""
    never = np.zeros(len(classes), dtype=bool)
    for _, layer, _ in _ours(model):
        if layer._never_answer is not None:
            never[encode(layer.classes_, classes)] |= layer._never_answer
    return never


def are_training_rows(model: Estimator, X: Features) -> bool:
    """Tell whether a model of ours in the nest was trained on many of these rows."""
    for layer in _ours(model):
        own = layer.model._own_rows
        if own is not None and own.are_among(layer.transform(X)):
            return True
    return False


def table_models(model: Estimator) -> list[Layer]:
    """Return the networks and ensembles in the nest, which read tables themselves."""
    return [layer for layer in _ours(model) if isinstance(layer.model, TableModel)]


def column_settings(model: Estimator) -> dict[str, Any]:
    """Return how a model of ours that gets X untransformed is told to read its columns."""
    for steps, reader, _ in table_models(model):
        if not steps:
            return {name: getattr(reader, name) for name in _COLUMN_SETTINGS}
    return {}


def time_source(model: Estimator, X: Features, y: Labels = None) -> tuple[Features, Any]:
    """Return the table that holds each row's time, and the `time_column` to read it by.

    With `y`, this is about a fit on these rows, and any earlier fit is ignored.
    """
    if y is not None:
        model = clone(model, safe=False)
    layers = table_models(model)
    for layer in layers:
        column = layer.model.time_column
        if column is None or is_auto(column):
            continue
        if layer.steps and isinstance(column, str) and column in columns_in(X):
            return X, column  # A step may have scaled it, but not changed its order.
        return layer.preview(X, y), column
    if layers and all(layer.model.time_column is None for layer in layers):
        return X, None  # The user has said that the rows follow no time.
    return X, "auto"
