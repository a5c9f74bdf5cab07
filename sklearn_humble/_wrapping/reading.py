"""Read any fitted classifier: one of ours, inside containers or not, or a foreign one."""

from itertools import zip_longest

import numpy as np

from .._estimator.base import BaseAbstainer
from .._inputs.checks import as_floats
from .._inputs.containers import column_names, take_columns
from .._inputs.labels import encode, positions
from .._inputs.types import Estimator, Features, Numbers
from .._rules.decisions import FULL, Decisions, Opinion, Request
from .nesting import outermost, walk

# Probabilities that were rounded to two decimals are each off by up to this.
_ROUNDING = 0.005 + 1e-6
# No rounding excuses a sum that is further from 1.
WIDEST_GAP = 0.1


def decisions_of(model: Estimator, X: Features, request: Request = FULL) -> Decisions:
    """Return what ``model.predict`` decides, with the reasons."""
    layer = outermost(model)
    if isinstance(layer.model, BaseAbstainer):
        return layer.model._decide(layer.transform(X), request)
    if not request.own_rule:
        return Decisions.likeliest(Opinion.of(probabilities(model, X)))
    codes = predicted_codes(model, X)
    if request.explain:
        return Decisions.of(Opinion.of(probabilities(model, X)), codes)
    # Only the codes are read, so a model that may be dear is not asked twice.
    return Decisions.of(Opinion.of(np.zeros((len(codes), len(model.classes_)))), codes)


def opinion_of(model: Estimator, X: Features, request: Request = FULL) -> Opinion:
    """Return the probabilities, with what any abstainer inside `model` rules out."""
    return decisions_of(model, X, request._replace(own_rule=False)).opinion


def opinion_over(
    classes: np.ndarray, model: Estimator, X: Features, request: Request
) -> Opinion:
    """Return `opinion_of` with a column for each of `classes`; the model may lack some."""
    columns = encode(np.asarray(model.classes_), classes)
    return opinion_of(model, X, request).widened(columns, len(classes))


def admit(model: Estimator, X: Features) -> None:
    """Update a model, just fitted on some rows of X, so that it can read the others."""
    for layer in walk(model):
        if isinstance(layer.model, BaseAbstainer) and not layer.frozen:
            layer.model._admit(layer.transform(X))


def predicted_labels(model: Estimator, X: Features) -> np.ndarray:
    """Return (n_rows,) predictions. CatBoost gives a column for several classes."""
    labels = np.asarray(model.predict(X))
    if labels.shape[1:] == (1,):
        return labels[:, 0]
    return labels


def predicted_codes(model: Estimator, X: Features) -> np.ndarray:
    """Return (n_rows,) class numbers, and K for any prediction that is no class."""
    return positions(predicted_labels(model, X), np.asarray(model.classes_))


def probabilities(model: Estimator, X: Features) -> np.ndarray:
    """Return the checked ``predict_proba``."""
    return check_probabilities(model.predict_proba(X), "The estimator's predict_proba")


def check_probabilities(values: Numbers, name: str) -> np.ndarray:
    """Refuse NaN, raw scores and logarithms, which could pass for confident answers."""
    proba = as_floats(values, name)
    if proba.ndim != 2:
        raise ValueError(
            f"{name} must give one column for each class, got shape {proba.shape}."
        )
    sums = proba.sum(axis=1)
    slack = min(_ROUNDING * proba.shape[1], WIDEST_GAP)
    # A row of zeros is how some of scikit-learn's classifiers say that they have no idea.
    has_wrong_sum = (abs(sums - 1) > slack) & (sums != 0)
    bad = has_wrong_sum | (proba.min(axis=1) < -1e-6)
    if bad.any():
        row = proba[bad.argmax()]
        raise ValueError(
            f"{name} must give probabilities, between 0 and 1 and with a sum of 1, got a "
            f"row from {row.min():.3g} to {row.max():.3g} with a sum of {row.sum():.3g}. "
            "For scores on another scale, use choose_threshold."
        )
    return proba


def trained_order(estimator: Estimator, X: Features) -> list[str] | None:
    """Return X's names in the estimator's order, which differs if it came fitted."""
    names = column_names(X)
    if not names:
        return None
    # LightGBM reports its names with underscores for spaces.
    trained = [
        name.replace(" ", "_") for name in getattr(estimator, "feature_names_in_", ())
    ]
    ours = {name.replace(" ", "_"): name for name in names}
    if len(ours) == len(names) and sorted(ours) == sorted(trained):
        return [ours[name] for name in trained]
    return names


def check_column_order(estimator: Estimator, X: Features, fitted: list[str] | None) -> None:
    """Refuse other columns than those of fit, unless the estimator goes by their names.

    A ``ColumnTransformer`` at any depth does, and nothing declares it. It shows in
    probabilities that stay the same when the columns move.
    """
    names = column_names(X)
    if fitted is None or names is None or names == fitted:
        return
    order = fitted
    if not set(fitted) <= set(names):  # Some are lacking, so any other order must do.
        order = names[::-1]
    moved = take_columns(X, [names.index(name) for name in order])
    if np.allclose(probabilities(estimator, X), probabilities(estimator, moved)):
        return
    for i, (expected, got) in enumerate(zip_longest(fitted, names)):
        if expected != got:
            raise ValueError(
                "The feature names must be those of fit, in the same order: expected "
                f"{expected!r} as column {i}, got {got!r}."
            )
