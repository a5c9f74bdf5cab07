"""The members that the user brings. They get X as it came, and the ensemble's folds."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context

from .._inputs.checks import are_pairs, blaming
from .._inputs.containers import take_rows
from .._inputs.labels import check_labels, positions
from .._inputs.names import shown
from .._inputs.types import Estimator, Features, Labels
from .._rules.decisions import Request
from .._wrapping.cross_fit import FitJob, cross_fit, is_pairwise
from .._wrapping.fit_params import gives_probabilities, group_params, weight_params
from .._wrapping.reading import opinion_over
from .members import LEAST_PROBABILITY, OWN_MEMBERS, Folds


def check_extra_estimators(extra_estimators: Any) -> dict[str, Estimator]:
    """Return the user's classifiers by name."""
    if extra_estimators is None:
        return {}
    if not are_pairs(extra_estimators):
        raise ValueError(
            "extra_estimators must be a list of (name, classifier) pairs, got "
            f"{extra_estimators!r}."
        )
    extras: dict[str, Estimator] = {}
    for name, estimator in extra_estimators:
        taken = [*OWN_MEMBERS, *extras]
        if name in taken:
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


class GivenRows(NamedTuple):
    """The arguments of the ensemble's `fit`, which the user's members get as they came."""

    X: Features
    y: Labels
    groups: Labels
    kept: np.ndarray  # The numbers of the rows of positive weight, which the folds split.


def fit_extra_member(
    name: str,
    estimator: Estimator,
    given: GivenRows,
    classes: np.ndarray,
    folds: Folds,
    n_jobs: int | None,
) -> tuple[list[Estimator], np.ndarray]:
    """Return a clone for each fold, and the log-probabilities of the held-out rows."""
    y, kept = check_labels(given.y), given.kept
    # The folds number only the kept rows, and these two number all the rows of X.
    splits = [(kept[train], kept[folds.held_out[places]]) for train, places in folds.splits]
    weight = None
    if folds.sample_weight is not None:
        weight = np.zeros(len(y))
        weight[kept] = folds.weight

    log_p = np.empty((len(folds.held_out), len(classes)))
    # The ensemble is no router, so weights and groups reach a member unrequested.
    with (
        config_context(enable_metadata_routing=False),
        blaming(f"The member {name!r} of extra_estimators"),
    ):
        params = weight_params(estimator, weight) | group_params(estimator, given.groups)
        models = cross_fit(FitJob(estimator, given.X, y, params), splits, n_jobs)
        own = np.asarray(models[0].classes_)  # A frozen member brings classes of its own.
        if (positions(own, classes) == len(classes)).any():
            raise ValueError(
                f"Its classes {shown(own)} must be among those of y, {shown(classes)}."
            )
        request = Request(explain=False, check_batch=False)
        for model, (_, rows), (_, places) in zip(models, splits, folds.splits, strict=True):
            X = take_rows(given.X, rows)
            log_p[places] = extra_log_proba([model], X, classes, request)
    return models, log_p


def extra_log_proba(
    models: list[Estimator], X: Features, classes: np.ndarray, request: Request
) -> np.ndarray:
    """Return the mean of the (rows, K) log-probabilities of a user's member's models."""
    probas = [opinion_over(classes, model, X, request).flattened() for model in models]
    return np.log(np.clip(probas, 0, None, dtype=float) + LEAST_PROBABILITY).mean(axis=0)
