"""Read predictions and true labels: which rows are answered, and which wrongly."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length

from .._inputs.checks import warn
from .._inputs.labels import (
    as_column,
    check_labels,
    check_same_type,
    is_auto,
    is_text,
    spelt_as,
    usual_marker,
)
from .._inputs.names import is_missing, is_null
from .._inputs.types import Label, Labels

# An answer that is never the true label may be a rare class. It is more likely a marker
# if it is given so many times, or to this share of the rows.
_STRAY_COUNT, _STRAY_SHARE = 5, 0.05


class RowOutcomes(NamedTuple):
    """Checked predictions. The masks have an entry for every row."""

    answered: np.ndarray
    labelled: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    answers: np.ndarray  # of the answered rows
    y_true: np.ndarray  # of the labelled rows, spelt as the answers are


def read_outcomes(
    y_true: Labels, y_pred: Labels, marker: Label, *, allow_missing: bool = False
) -> RowOutcomes:
    """Compare predictions with true labels. `marker` is the user's ``abstain_label``."""
    y_pred = as_column(y_pred, "y_pred")
    if y_pred.dtype == object and (missing := is_null(y_pred)).any():
        raise ValueError(f"y_pred has a missing label: {y_pred[missing][0]!r}.")
    if allow_missing:
        labelled, y_true = _known_labels(y_true, len(y_pred))
    else:
        y_true = check_labels(y_true, "y_true")
        check_consistent_length(y_true, y_pred)
        labelled = np.ones(len(y_true), dtype=bool)

    is_default = is_auto(marker)
    if is_default:
        marker = _default_marker(y_true, y_pred)
    check_marker(marker)
    if _equals(y_true, marker).any():
        remedy = "If it is a class, pass abstain_label=model.abstain_label_."
        if allow_missing:
            remedy += " Use None for a row that was not audited."
        raise ValueError(f"The abstain marker {marker!r} occurs in y_true. {remedy}")

    answered = ~_equals(y_pred, marker)
    answers, right = y_true[:0], np.zeros_like(answered)
    if answered.any():
        answers = check_labels(y_pred[answered], "y_pred")
    if answered.any() and labelled.any():
        check_same_type(y_true, answers, "y_true", "y_pred")
        y_true = spelt_as(y_true, answers, "y_true")
        # y_true has only the labelled rows, and `answers` only the answered ones.
        is_right = y_true[answered[labelled]] == answers[labelled[answered]]
        right[answered & labelled] = is_right

    if answered.all():  # That is also what a wrong marker would give.
        # An array of numbers cannot hold a text, nor the reverse.
        if y_pred.dtype != object:
            check_same_type(y_pred, np.array([marker]), "y_pred", "abstain_label")
        if is_default:
            _warn_of_another_marker(y_true, answers[labelled], marker, allow_missing)
    wrong = answered & labelled & ~right
    return RowOutcomes(answered, labelled, right, wrong, answers, y_true)


def check_marker(marker: Label) -> None:
    """Refuse an ``abstain_label`` that no prediction can equal."""
    if not np.isscalar(marker) or marker != marker:  # Only NaN differs from itself.
        raise ValueError(f"abstain_label must be a string or a number, got {marker!r}.")


def _known_labels(y_true: Labels, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_rows,) mask of rows that have a label, and those labels."""
    if y_true is None:
        return np.zeros(n_rows, dtype=bool), np.empty(0)
    y_true = as_column(y_true, "y_true")
    if len(y_true) != n_rows:
        raise ValueError(
            f"y_pred has {n_rows} rows and y_true has {len(y_true)}. Give None in y_true "
            "for each row that was not audited."
        )
    if y_true.dtype.kind == "U" and (y_true == "nan").any():
        raise ValueError(
            "y_true has the string 'nan', which is what NumPy makes of NaN among strings. "
            "Pass a list or an array of dtype object, with None for a missing label."
        )
    known = ~is_missing(y_true)
    if not known.any():
        return known, np.empty(0)
    return known, check_labels(y_true[known], "y_true")


def _default_marker(y_true: np.ndarray, y_pred: np.ndarray) -> Label:
    """Return what ``"auto"`` means, unless the model seems to have chosen the next one."""
    labels = y_true
    if not len(labels):
        labels = check_labels(y_pred, "y_pred")
    marker = usual_marker(labels)
    spare: Label = -2  # The marker that a model takes if the usual one is a class.
    if is_text(labels):
        spare = "abstain_"
    if _equals(y_pred, spare).any() and not _equals(y_true, spare).any():
        raise ValueError(
            f"y_pred has {spare!r}, which marks abstentions if {marker!r} is a class, "
            "and y_true has not. Pass abstain_label=model.abstain_label_."
        )
    return marker


def _warn_of_another_marker(
    y_true: np.ndarray, answers: np.ndarray, marker: Label, is_batch: bool
) -> None:
    """Name a frequent answer that is never the true label, such as "review"."""
    classes = set(y_true.tolist())
    strays = Counter(answer for answer in answers.tolist() if answer not in classes)
    if not strays:
        return
    if len(classes) == len(strays) == 1:  # These may be the rows of one of two classes.
        return
    ((stray, count),) = strays.most_common(1)
    # A small batch of a stream often lacks a class, so only the count is evidence there.
    is_common = count >= _STRAY_SHARE * len(answers) and len(strays) == 1 and not is_batch
    if is_common or count >= _STRAY_COUNT:
        warn(
            f"{count:,} of the predictions are {stray!r}, which is not in y_true, so they "
            "count as wrong answers. If it marks abstentions, pass "
            f"abstain_label={stray!r}. If it is a class, pass abstain_label={marker!r}."
        )


def _equals(labels: np.ndarray, marker: Label) -> np.ndarray:
    """Compare without the warning that old NumPy gives if strings meet numbers."""
    is_same_kind = (labels.dtype.kind == "U") == isinstance(marker, str)
    if labels.dtype != object and not is_same_kind:
        return np.zeros(len(labels), dtype=bool)
    return labels == marker
