"""The stages of a cascade: their checks, their common classes and their evidence."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._folds import Split
from .._inputs.checks import are_pairs, as_floats, switched_off
from .._inputs.containers import take_rows
from .._inputs.labels import check_same_type, encode
from .._inputs.names import respelt, shown
from .._inputs.types import Estimator, Features
from .._rules.decisions import Opinion
from .._rules.evidence import Evidence
from .._table.batch import BATCH_CHECK
from .fit_params import gives_probabilities
from .judge import ConfidenceJudge
from .out_of_fold import Task, fold_evidence, is_pairwise
from .reading import opinion_of, unwrap
from .wrapper import BaseWrapper


def check_stages(stages: Any, reserved: list[str]) -> None:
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


def stage_costs(costs: Any, names: list[str]) -> np.ndarray:
    """Return the (n_stages,) costs, from a list or from a dict by name."""
    values = [0] * len(names) if costs is None else costs
    if hasattr(costs, "items"):
        by_name = respelt(dict(costs.items()), names, "costs")
        values = [by_name[name] for name in names] if set(by_name) == set(names) else []
    values = as_floats(values, "costs")
    if values.shape != (len(names),) or values.min() < 0:
        raise ValueError(
            f"costs must have a number of at least 0 for each of the stages "
            f"{shown(names)}, got {costs!r}."
        )
    return values


def common_classes(models: list[Estimator], y: np.ndarray) -> np.ndarray:
    """Return the classes that any stage knows. Frozen ones may know different ones."""
    classes = np.asarray(models[0].classes_)
    for model in models:
        own = np.asarray(model.classes_)
        check_same_type(y, own, "y", "a stage's classes")
        if len(new := own[encode(own, classes) == len(classes)]):
            classes = np.union1d(classes, new)
    return classes


def never_answered(model: Estimator, classes: np.ndarray) -> np.ndarray:
    """Return the (K,) mask of the classes that a stage forbids, without asking it."""
    never, final = np.zeros(len(classes), dtype=bool), unwrap(model)[1]
    if hasattr(final, "_never_answer"):
        never[encode(final.classes_, classes)] = final._never_answer
    if isinstance(final, BaseWrapper):
        never |= never_answered(final.estimator_, classes)
    return never


def stage_opinion(model: Estimator, X: Features, classes: np.ndarray) -> Opinion:
    """Ask a stage once, and give its probabilities a column for each of the classes."""
    columns = encode(np.asarray(model.classes_), classes)
    return opinion_of(model, X).widened(columns, len(classes))


def stage_evidence(
    task: Task,
    model: Estimator,
    splits: list[Split],
    classes: np.ndarray,
    judge: ConfidenceJudge,
    *,
    refitted: bool,
) -> Evidence:
    """Judge the held-out rows of all splits, by new models if `model` has seen them."""
    if refitted and not isinstance(model, FrozenEstimator):
        return Evidence.joined(
            [
                fold_evidence(task, fold, split, classes, judge, False)
                for fold, split in enumerate(splits)
            ]
        )
    held_out = np.concatenate([test for _, test in splits])
    rows, places = np.unique(held_out, return_inverse=True)  # Splits may overlap.
    with switched_off(BATCH_CHECK):
        opinion = stage_opinion(model, take_rows(task.X, rows), classes)
    return judge(opinion, rows).take(places)
