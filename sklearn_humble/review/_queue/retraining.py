"""Train a clone of the model in use with the labels that people gave."""

import numpy as np
from sklearn.utils import Bunch

from ..._estimator.base import BaseAbstainer
from ..._inputs.containers import aligned, stacked, take_rows
from ..._inputs.labels import check_same_type, spelt_as
from ..._inputs.types import Estimator, Features, Labels
from ..._wrapping.cross_fit import FitJob
from ..._wrapping.nesting import walk
from ..._wrapping.periods import Timeline, check_rows
from .cases import Cases
from .comparing import UNDECIDED, compare
from .workers import Setup

_HELD_OUT = 1 / 3


def retrain(
    setup: Setup, X: Features, cases: Cases, X_past: Features, y_past: Labels
) -> Bunch:
    """Return `compare`'s result for a clone of the model, with the model to go on with.

    A first clone is judged on the latest rows, which neither it nor the model in use has
    seen. Unless it is worse, a second one learns from those rows too.
    """
    check_trainable(setup.model, X_past, y_past)
    labelled = np.flatnonzero(cases.label >= 0)
    table, y = take_rows(X, cases.rows[labelled]), cases.classes[cases.label[labelled]]
    if X_past is not None:
        y_past = check_rows(X_past, y_past)
        check_same_type(y_past, y, "y_past", "the queue's classes")
        order = Timeline.of(setup.model, X_past, quiet=True).order
        X_past = take_rows(X_past, order)
        dates: list = [getattr(part, "index", None) for part in (X_past, table)]
        table = stacked(aligned(X_past, table, "X_past"), table)
        if all(getattr(index, "inferred_type", None) == "datetime64" for index in dates):
            table.index = dates[0].append(dates[1])  # The model may take its time from it.
        y = np.concatenate([spelt_as(y_past, cases.classes, "y_past")[order], y])

    job = FitJob(setup.model, table, y, {})
    # The model in use may have been trained on the rows of earlier versions.
    unseen = labelled[labelled > np.flatnonzero(~cases.is_current).max(initial=-1)]
    n_held_out = min(len(unseen), int(_HELD_OUT * len(labelled)))
    result = Bunch(
        coverage=np.nan, difference=np.nan, low=-1.0, high=1.0, verdict=UNDECIDED
    )
    if n_held_out:
        model = job.part(np.arange(len(y) - n_held_out)).fit()
        held_out = cases.take(np.arange(labelled[-n_held_out], len(cases.rows)))
        result = compare(setup, setup.with_model(model), X, held_out)
    if result.verdict != "worse":
        model = job.fit(rule_is_used=not setup.settings.steers)
    return Bunch(**result, model=model, swapped=result.verdict != "worse")


def check_trainable(model: Estimator, X_past: Features, y_past: Labels) -> None:
    """Refuse a model of which a clone would learn nothing, and half of a past."""
    if (X_past is None) != (y_past is None):
        raise ValueError("X_past and y_past must be given together.")
    for _, layer, frozen in walk(model):
        is_wrapper = isinstance(layer, BaseAbstainer) and layer._inner_models()
        if hasattr(layer, "fit") and not (frozen or is_wrapper):
            return
    raise ValueError(
        f"Nothing in {model!r} can be trained, since it is frozen or its scores come from "
        "elsewhere. Train a model yourself, and pass it to compare and to set_model."
    )
