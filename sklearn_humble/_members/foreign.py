"""Members that the user brings. They get X and the labels as they came."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from .._estimator.fit_params import gives_probabilities
from .._estimator.out_of_fold import Task, is_pairwise
from .._estimator.reading import probabilities
from .._inputs.containers import take_rows
from .._inputs.labels import positions, shown
from .._inputs.types import Estimator, Features
from .member import Folds, log_probabilities

OWN_MEMBERS = "network", "boosting", "linear"


def check_extras(extra_estimators: Any) -> dict[str, Estimator]:
    """Return the classifiers by name."""
    pairs = [] if extra_estimators is None else extra_estimators
    if not isinstance(pairs, list | tuple) or not all(map(_is_pair, pairs)):
        raise ValueError(
            "extra_estimators must be a list of (name, classifier) pairs, got "
            f"{extra_estimators!r}."
        )
    extras: dict[str, Estimator] = {}
    for name, estimator in pairs:
        if name in (taken := [*OWN_MEMBERS, *extras]):
            raise ValueError(
                f"extra_estimators has the name {name!r}, which is among {taken}."
            )
        if not gives_probabilities(estimator):
            raise ValueError(
                f"The member {name!r} of extra_estimators must be a classifier with "
                f"predict_proba, got {estimator!r}."
            )
        if is_pairwise(estimator):
            raise ValueError(
                f"The member {name!r} of extra_estimators takes distances or a kernel, but "
                f"the ensemble's X is a table of features. Got {estimator!r}."
            )
        extras[name] = estimator
    return extras


def fit_extra(
    task: Task, rows: np.ndarray, folds: Folds, classes: np.ndarray, n_jobs: int | None
) -> tuple[list[Estimator], np.ndarray]:
    """Return a model for each fold. `rows` are the training rows' places in the task."""
    models = Parallel(n_jobs)(delayed(_fit)(task.part(rows[t])) for t, _ in folds.splits)
    _check_classes(np.asarray(models[0].classes_), classes)
    log_p = np.empty((len(folds.judged), folds.n_classes))
    for model, (_, places) in zip(models, folds.splits, strict=True):
        X = take_rows(task.X, rows[folds.judged[places]])
        log_p[places] = extra_log_probabilities([model], X, classes)
    return models, log_p


def extra_log_probabilities(
    models: list[Estimator], X: Features, classes: np.ndarray
) -> np.ndarray:
    """Return the mean of the models' (rows, K) log-probabilities."""
    each = [
        log_probabilities(
            probabilities(model, X),
            positions(np.asarray(model.classes_), classes),
            len(classes),
        )
        for model in models
    ]
    return np.mean(each, axis=0)


def _check_classes(own: np.ndarray, classes: np.ndarray) -> None:
    """A frozen member brings classes of its own."""
    if (positions(own, classes) == len(classes)).any():
        raise ValueError(
            f"Its classes {shown(own)} must be among those of y, {shown(classes)}."
        )


def _fit(task: Task) -> Estimator:
    return clone(task.estimator).fit(task.X, task.y, **task.params)


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
