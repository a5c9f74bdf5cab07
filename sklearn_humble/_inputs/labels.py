"""Class encoding and the abstain *marker*, which is the label of an abstention."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from .checks import warn
from .names import Names, is_missing, shown, warn_of_lookalikes
from .types import Labels

# Every row has a probability for each class, so memory and time grow with their number.
MAX_CLASSES = 2000


def as_column(y: Any, name: str) -> np.ndarray:
    """Return one value per row, by position, with no value changed in type."""
    if y is None:
        raise ValueError(
            f"This call requires {name} to be passed, but the target {name} is None."
        )
    # NumPy would give a masked cell, or a null of an Arrow dictionary, some other label.
    if np.ma.is_masked(y):
        y = y.tolist()
    elif hasattr(y, "num_columns") and y.shape[1] == 1:  # An Arrow table.
        return as_column(y.column(0), name)
    elif hasattr(y, "dictionary_encode") and y.null_count:
        y = y.to_pylist()
    # NumPy would turn the list [1, "a"] into two strings.
    y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if y.ndim != 1 and y.shape[1:] != (1,):
        raise ValueError(f"{name} should be a 1d array or a list, got shape {y.shape}.")
    if y.ndim != 1:
        y = column_or_1d(y, warn=True)
    if len(y) == 0:
        raise ValueError(f"{name} is empty.")
    if y.dtype.kind == "T":  # NumPy's strings of any length, which scikit-learn refuses.
        return y.astype(object)
    return y


def check_labels(y: Any, name: str = "y") -> np.ndarray:
    """Return (n_rows,) labels: all strings, or all booleans, or all whole numbers."""
    y = as_column(y, name)
    if is_text(y):
        _refuse_missing(y, name)
    if y.dtype == object:
        types = set(map(type, y))
        if all(issubclass(kind, str) for kind in types):
            if np.str_ in types:  # It would be shown as np.str_("ill").
                return y.astype(str).astype(object)
            return y
        if not all(issubclass(kind, Real | np.bool_) for kind in types):
            raise ValueError(
                f"Unknown label type: {name} must hold only strings or only numbers, "
                f"got {sorted(kind.__name__ for kind in types)}."
            )
        y = np.array(y.tolist())
    if y.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has the label {y[0]}.")
    if y.dtype.kind not in "biufU":
        raise ValueError(
            f"Unknown label type: {name} must hold strings or numbers, got {y.dtype}."
        )
    if y.dtype.kind == "u" and y.max() > np.iinfo(np.int64).max:
        raise ValueError(f"The labels in {name} must fit in int64, got {y.max()}.")
    if y.dtype.kind == "f":
        if not np.isfinite(y).all():
            raise ValueError(
                f"{name} has a missing or infinite label: {y[~np.isfinite(y)][0]}. "
                "NaN and infinity are not classes."
            )
        if (fractional := y != np.round(y)).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous, with values such as "
                f"{y[fractional][0]}. A classifier needs discrete classes."
            )
    return y


def _refuse_missing(y: np.ndarray, name: str) -> None:
    try:
        distinct = np.fromiter(dict.fromkeys(y.tolist()), object)
    except TypeError:  # Such labels are refused for their type.
        return
    if (missing := is_missing(distinct)).any():
        raise ValueError(
            f"{name} has a missing label: {distinct[missing][0]!r}. Leave out the rows "
            "that have no label."
        )


def check_class_count(n_classes: int, name: str = "y") -> None:
    """Refuse more classes than `MAX_CLASSES`, before any work is done on them."""
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"{name} has {n_classes:,} distinct labels, and at most {MAX_CLASSES:,} "
            "classes are supported. If these are ids or amounts, give the column of "
            "classes. Otherwise merge the rarest classes."
        )


def is_text(labels: np.ndarray) -> bool:
    """Tell strings from numbers, in labels that passed `check_labels`."""
    return labels.dtype.kind in "OU"


def positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's index in `classes`, or ``len(classes)`` if it is not there."""
    index = {label: k for k, label in enumerate(classes.tolist())}
    return np.array([index.get(v, len(classes)) for v in labels.tolist()], dtype=np.intp)


def encode(y: np.ndarray, classes: np.ndarray, *, strict: bool = False) -> np.ndarray:
    """Return the places of true labels in any spelling. `strict` refuses unknown ones."""
    check_same_type(y, classes, "y", "the classes")
    codes = Names(classes.tolist()).places(y.tolist())
    if strict and (unknown := codes == len(classes)).any():
        raise ValueError(
            f"y has the labels {shown(np.unique(y[unknown]))}, which are not among "
            f"the classes {shown(classes)}."
        )
    return codes


def spelt_as(y: np.ndarray, answers: np.ndarray, name: str) -> np.ndarray:
    """Return true labels in the spelling of the answers, where no classes are known."""
    if not (is_text(y) and is_text(answers)):
        return y
    known, distinct = Names(list(set(answers.tolist()))), sorted(set(y.tolist()))
    spelling = {label: known.spelling(label) for label in distinct}
    if all(new == old for old, new in spelling.items()):
        return y
    if len(set(spelling.values())) < len(distinct):
        warn_of_lookalikes(distinct, name)
        return y
    return np.array([spelling[label] for label in y.tolist()], dtype=object)


def class_mask(labels: Labels, classes: np.ndarray, name: str) -> np.ndarray:
    """Mark some of the classes, given as None, one label or several."""
    if labels is None:
        labels = []
    if isinstance(labels, Iterator):  # It would be empty from its second use on.
        raise ValueError(f"{name} must be a list of labels, got the iterator {labels!r}.")
    if isinstance(labels, str) or not np.iterable(labels):
        labels = [labels]
    known = classes.tolist()
    named = list(map(Names(known).spelling, labels))
    if unknown := [label for label in named if label not in known]:
        raise ValueError(
            f"{name} has {shown(unknown)}, which is not among the classes {shown(known)}."
        )
    mask = np.array([label in named for label in known])
    if mask.all():
        raise ValueError(f"{name} must leave a class to answer, got {shown(named)}.")
    return mask


def check_same_type(a: np.ndarray, b: np.ndarray, a_name: str, b_name: str) -> None:
    """Refuse to compare strings with numbers: every answer would count as wrong."""
    if is_text(a) != is_text(b):
        raise ValueError(
            f"Strings cannot be compared with numbers: got {a[:1].tolist()[0]!r} in "
            f"{a_name} and {b[:1].tolist()[0]!r} in {b_name}."
        )


def is_auto(value: Any) -> bool:
    """Tell whether a parameter of any type is the string ``"auto"``."""
    return isinstance(value, str) and value == "auto"


def usual_marker(labels: np.ndarray) -> Any:
    """Return the marker that ``"auto"`` means for labels of this type."""
    return "abstain" if is_text(labels) else -1


def choose_marker(abstain_label: Any, classes: np.ndarray) -> Any:
    """Resolve ``"auto"`` to a marker that is not a class.

    An explicit marker is only checked in `label_table`, when it is used: ensembles
    re-encode y as 0..K-1 before `fit`, and never call `predict` if they vote softly.
    """
    if not is_auto(abstain_label):
        return abstain_label
    marker = usual = usual_marker(classes)
    taken = set(classes.tolist())
    while marker in taken:
        marker = marker + "_" if is_text(classes) else marker - 1
    if marker != usual:
        warn(
            f"{usual!r} is a class, so abstentions are marked {marker!r}. Pass "
            f"abstain_label={marker!r} to the metrics, and here to silence this."
        )
    return marker


def label_table(classes: np.ndarray, marker: Any) -> np.ndarray:
    """Return the K classes and then the marker, in a dtype that holds them all."""
    if is_text(classes):
        kind, fits = "a string", isinstance(marker, str)
    else:
        kind, fits = "a finite number", isinstance(marker, Real) and math.isfinite(marker)
    if not fits:
        raise ValueError(f"abstain_label must be {kind} like the classes, got {marker!r}.")
    if marker in classes.tolist():
        raise ValueError(f"abstain_label={marker!r} is also a class. Choose another.")
    if classes.dtype.kind in "bu":
        classes = classes.astype(np.int64)
    return np.concatenate([classes, np.array([marker])])
