"""Read a batch of predictions, of which only some have a true label."""

from typing import NamedTuple

import numpy as np

from .labels import (
    as_column,
    check_labels,
    check_same_type,
    is_auto,
    spelt_as,
    usual_marker,
)
from .names import is_missing, is_null
from .types import Label, Labels


class Batch(NamedTuple):
    """Three (n_rows,) masks, each within the one before, and one label as an example."""

    answered: np.ndarray
    audited: np.ndarray
    wrong: np.ndarray
    example: np.ndarray


def read_batch(y_pred: Labels, y_true: Labels, marker: Label, earlier: np.ndarray) -> Batch:
    """Check a batch. `earlier` is the last batch's `example`, which may be empty."""
    y_pred = as_column(y_pred, "y_pred")
    if y_pred.dtype == object and (missing := is_null(y_pred)).any():
        raise ValueError(f"y_pred has a missing label: {y_pred[missing][0]!r}.")
    if is_auto(marker):
        y_pred = check_labels(y_pred, "y_pred")
        marker = _usual_marker(y_pred)
    elif y_pred.dtype != object:
        check_same_type(y_pred, np.array([marker]), "y_pred", "abstain_label")
    answered = ~_equals(y_pred, marker)
    example = earlier
    if answered.any():
        example = check_labels(y_pred[answered], "y_pred")[:1].copy()
        if len(earlier):
            check_same_type(example, earlier, "y_pred", "the earlier batches")

    known, labels = _known_labels(y_true, len(y_pred))
    if _equals(labels, marker).any():
        raise ValueError(
            f"The abstain marker {marker!r} occurs in y_true. Use None for a row that was "
            "not audited. If it is a class, pass abstain_label=model.abstain_label_."
        )
    audited, wrong = answered & known, np.zeros_like(known)
    if audited.any():
        check_same_type(labels, example, "y_true", "y_pred")
        labels = spelt_as(labels, y_pred[answered], "y_true")
        wrong[audited] = labels[answered[known]] != y_pred[audited]
    return Batch(answered, audited, wrong, example)


def _usual_marker(y_pred: np.ndarray) -> Label:
    marker = usual_marker(y_pred)
    spare = "abstain_" if isinstance(marker, str) else -2
    if _equals(y_pred, spare).any():
        raise ValueError(
            f"y_pred has {spare!r}, which marks abstentions if {marker!r} is a class. "
            "Pass abstain_label=model.abstain_label_."
        )
    return marker


def _known_labels(y_true: Labels, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_rows,) mask of rows that have a label, and those labels."""
    if y_true is None:
        return np.zeros(n_rows, dtype=bool), np.empty(0)
    y_true = as_column(y_true.tolist() if np.ma.isMA(y_true) else y_true, "y_true")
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
    return known, check_labels(y_true[known], "y_true") if known.any() else np.empty(0)


def _equals(labels: np.ndarray, label: Label) -> np.ndarray:
    """Compare as Python does, since old NumPy warns if strings meet numbers."""
    return labels.astype(object) == label
