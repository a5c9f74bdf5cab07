"""Train a clone of the model in use with people's labels, and decide whether it goes live.

People label the hard rows, and only a sample of the others. A fit needs no weights for
that, since the rows were picked by their features and not by their labels.
"""

import numpy as np
from sklearn.utils import Bunch

from ..._estimator.base import BaseAbstainer
from ..._inputs.containers import aligned, stacked, take_rows
from ..._inputs.labels import check_same_type, encode
from ..._inputs.names import shown
from ..._inputs.types import Estimator, Features, Labels
from ..._wrapping.cross_fit import FitJob
from ..._wrapping.nesting import outermost, walk
from ..._wrapping.periods import Timeline, check_rows
from .cases import Cases
from .comparing import UNDECIDED, Comparison, lack_of_labels
from .own_rule import OwnRule
from .renaming import under_todays_names, with_todays_names
from .session import logger
from .workers import Setup

_HELD_OUT = 1 / 3  # of the labels on rows that the model in use has decided
# The labels speak for a clone if its Brier score is lower by so many standard errors.
_LEAST_GAIN = 1.0


class LostClassError(ValueError):
    """The training rows lack a class that the model in use has."""


def retrain(
    setup: Setup, X: Features, cases: Cases, X_past: Features, y_past: Labels
) -> Bunch:
    """Return the result of `ReviewQueue.retrain`, but for the version. Swap nothing."""
    check_trainable(setup.model, X_past, y_past)
    rule = None
    trains = cases.is_labelled
    if not setup.settings.steers:  # Otherwise the queue's thresholds replace the model's.
        rule = OwnRule(setup.model, X, cases)
        trains = trains & ~rule.sample
    if X_past is not None:
        y_past = _past_labels(check_rows(X_past, y_past), cases.classes, setup.renamed)
    template = with_todays_names(setup.model, setup.settings)
    job = _job(template, X, cases.take(trains), X_past, y_past)
    result = Bunch(coverage=np.nan, difference=np.nan, low=-1.0, high=1.0)
    result.update(verdict=UNDECIDED, model=None)

    # 1. Hold out the latest rows that the model in use has decided. It cannot have been
    #    trained on those.
    start = _first_held_out(cases)
    held_out = cases.take(cases.is_current & (np.arange(len(cases)) >= start))
    n_earlier = len(job.y) - np.count_nonzero(trains[start:])
    lost = _lost_classes(setup, job.y)
    if lack := lack_of_labels(held_out):
        reason = f"The latest rows, on which a new one would be judged, have {lack}."
        return _stay(result, f"{reason} {lost}".strip())
    if lost:
        raise LostClassError(
            f"{lost} Nothing was changed. Give rows of every class in X_past and y_past."
        )

    # 2. Judge a clone that has learnt from the earlier rows only.
    if len(np.unique(job.y[:n_earlier])) < 2:
        return _stay(result, "The rows before the held-out ones have under two classes.")
    result.model = job.part(np.arange(n_earlier)).fit()
    comparison = Comparison(setup, setup.with_model(result.model), X, held_out)
    result.update(comparison.coverages())
    gain, standard_error = comparison.brier_gain()
    evidence = (
        f"On {held_out.is_labelled.sum():,} held-out labels, a clone changes the Brier "
        f"score by {-gain:+.4f}, with a standard error of {standard_error:.4f}."
    )
    if gain <= _LEAST_GAIN * standard_error:
        return _stay(result, f"{evidence} That shows no gain.")
    if result.verdict == "worse":
        return _stay(result, f"{evidence} But it would answer fewer rows under the limits.")

    # 3. Let a second clone learn from the held-out rows too.
    keeps_rule_of_fit = rule is not None and not rule.sample.any()
    model = job.fit(rule_is_used=keeps_rule_of_fit)  # Only then does it warn of its rule.
    # A wrapper that holds out rows for its guarantee may have got all those of a class.
    if lost := _lost_classes(setup, np.asarray(outermost(model).model.classes_)):
        return _stay(result, f"{evidence} {lost}")
    if rule is not None and (problem := rule.set_on(model)):
        return _stay(result, f"{evidence} {problem}")
    result.update(model=model, swapped=True, reason=f"The new model took over. {evidence}")
    return result


def check_trainable(model: Estimator, X_past: Features, y_past: Labels) -> None:
    """Refuse a model of which a clone would learn nothing, and half of a past."""
    if (X_past is None) != (y_past is None):
        raise ValueError("X_past and y_past must be given together.")
    for layer in walk(model):
        is_wrapper = isinstance(layer.model, BaseAbstainer) and layer.model._inner_models()
        if hasattr(layer.model, "fit") and not layer.frozen and not is_wrapper:
            return
    raise ValueError(
        f"Nothing in {model!r} can be trained, since it is frozen or its scores come from "
        "elsewhere. Train a model yourself, and pass it to compare and to set_model."
    )


def _stay(result: Bunch, why: str) -> Bunch:
    result.update(swapped=False, reason=f"The model in use stays. {why}")
    logger.info(result.reason)
    return result


def _first_held_out(cases: Cases) -> int:
    """Return the position at which the last third of the model's own labels starts.

    The labels of earlier models do not count. A third of all could be all that have come
    since the last swap, and the clone would then learn nothing that the model lacks.
    """
    own = np.flatnonzero(cases.is_labelled & cases.is_current)
    n_held_out = int(_HELD_OUT * len(own))
    if n_held_out == 0:
        return len(cases)
    return int(own[-n_held_out])


def _lost_classes(setup: Setup, y: np.ndarray) -> str:
    """Name the classes of the model in use that these labels lack, or return ""."""
    classes = setup.classes
    is_lost = ~np.isin(np.arange(len(classes)), encode(y, classes))
    if not is_lost.any():
        return ""
    return f"A new model would lose {shown(classes[is_lost])}, as no training row has that."


def _job(
    model: Estimator, X: Features, cases: Cases, X_past: Features, y_past: Labels
) -> FitJob:
    """Return the job of training on the past rows and then on the cases, in time order."""
    table, y = take_rows(X, cases.rows), cases.classes[cases.label]
    if X_past is None:
        return FitJob(model, table, y, {})

    order = Timeline.of(model, X_past, quiet=True).order
    X_past, y_past = take_rows(X_past, order), y_past[order]
    both = stacked(aligned(X_past, table, "X_past"), table)
    if _has_date_index(X_past) and _has_date_index(table):
        both.index = X_past.index.append(table.index)  # The model may read the time there.
    return FitJob(model, both, np.concatenate([y_past, y]), {})


def _past_labels(y_past: np.ndarray, classes: np.ndarray, renamed: dict) -> np.ndarray:
    """Return the labels under today's names. Refuse any that the queue does not know."""
    check_same_type(y_past, classes, "y_past", "the queue's classes")
    places = encode(under_todays_names(y_past, renamed), classes)
    if (is_unknown := places == len(classes)).any():
        raise ValueError(
            f"y_past has the labels {shown(np.unique(y_past[is_unknown]))}, which are not "
            f"among the queue's classes {shown(classes)}. Nothing was changed. Give "
            "them the queue's names. For a class that the queue has never seen, train a "
            "model yourself and pass it to set_model."
        )
    return classes[places]


def _has_date_index(X: Features) -> bool:
    return getattr(getattr(X, "index", None), "inferred_type", None) == "datetime64"
