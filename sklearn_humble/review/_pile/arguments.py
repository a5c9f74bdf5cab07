"""Checks of what users pass to a labelling job. Each refuses before anything is changed."""

import numpy as np

from ..._inputs.checks import as_floats, warn
from ..._inputs.containers import as_frame, count_rows
from ..._inputs.labels import usual_marker
from ..._inputs.names import shown
from ..._inputs.types import Estimator, Features, Labels, Numbers
from .labels import PileLabels


def check_source(
    X: Features, model: Estimator, guesses: Labels, confidence: Numbers
) -> None:
    """Refuse anything but a pile with its model, guesses with their confidence, or both."""
    if X is None and guesses is None:
        raise ValueError("LabellingJob needs X, guesses or both, got neither.")
    if guesses is None and confidence is not None:
        raise ValueError("confidence goes with guesses. With X, the model gives its own.")
    if X is None:
        if model is not None:
            raise ValueError(f"Nothing is trained without X, but got model={model!r}.")
        return
    if model is not None and not hasattr(model, "predict_proba"):
        raise TypeError(f"model must be a classifier with predict_proba, got {model!r}.")
    as_frame(X)  # This refuses a lazy frame, and two columns of one name.
    if isinstance(X, str | dict) or not (hasattr(X, "shape") or hasattr(X, "__len__")):
        raise ValueError(f"X must be a table or a list of texts, got a {type(X).__name__}.")
    if not count_rows(X):
        raise ValueError("X has no rows.")


def check_confidence(confidence: Numbers, n_rows: int) -> np.ndarray:
    """Return a copy of the (n_rows,) confidence. Without one, all guesses tie."""
    if confidence is None:
        return np.zeros(n_rows)
    confidence = as_floats(confidence, "confidence").copy()
    if confidence.shape != (n_rows,):
        raise ValueError(
            f"confidence must have one number for each guess, shape {(n_rows,)}, got "
            f"shape {confidence.shape}."
        )
    return confidence


def check_positions(positions: Numbers, n_rows: int) -> np.ndarray:
    """Return positions in the pile as an array of integers."""
    given = np.asarray(positions)
    if given.ndim != 1:
        raise ValueError(f"positions must be a list of rows, got shape {given.shape}.")
    if given.dtype.kind == "b":
        raise ValueError(
            "positions must be integers, got a mask. Use np.flatnonzero(mask)."
        )
    rows = as_floats(given, "positions")
    is_bad = (rows != rows.round()) | (rows < 0) | (rows >= n_rows)
    if is_bad.any():
        raise ValueError(
            f"positions must be integers from 0 to {n_rows - 1}, got "
            f"{shown(given[is_bad])}."
        )
    return rows.astype(np.intp)


def check_told(
    labels: PileLabels, classes: np.ndarray, rows: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each case once with its label. `codes` are places in `classes`."""
    if len(rows) != len(codes):
        raise ValueError(
            f"y must have one label for each position: got {len(codes)} for {len(rows)}."
        )
    is_allowed = labels.is_allowed(codes)
    if not is_allowed.all():
        raise ValueError(
            f"y has the labels {shown(classes[np.unique(codes[~is_allowed])])}, which are "
            f"not among the classes {shown(labels.declared)}. Nothing was taken."
        )
    _, _, differs = _first_label_of_each(rows, codes)
    if differs.any():
        raise ValueError(
            f"The positions {shown(np.unique(rows[differs]))} have two different labels in "
            "one call. Nothing was taken."
        )
    cases, first_codes, differs = _first_label_of_each(labels.cases.of_row[rows], codes)
    if differs.any():
        warn(
            f"The positions {shown(rows[differs])} are copies of other rows in this call, "
            "but have another label. The first label holds for all copies. If they are "
            "different cases, give X a column that tells them apart."
        )
    _warn_of_a_marker(labels, classes, codes)
    return cases, first_codes


def _first_label_of_each(keys: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct keys, the first code of each, and which codes differ from it."""
    distinct, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return distinct, codes[first], codes != codes[first][place]


def _warn_of_a_marker(labels: PileLabels, classes: np.ndarray, codes: np.ndarray) -> None:
    """-1 may be a class, but in scikit-learn it also marks a row without a label."""
    marker = usual_marker(classes)
    marked = codes[classes[codes] == marker]
    if labels.declared is None and len(marked) and not labels.is_given(marked).any():
        warn(
            f"y has {marker!r} for {len(marked):,} rows, which counts as a class like any "
            "other. If it means that a row has no label, leave those rows out, or skip "
            "them if nobody can decide. If it is a class, list it in classes."
        )


def misleading_index(pile: Features) -> np.ndarray | None:
    """Return the pile's pandas index, if it has numbers that are not the positions."""
    if not hasattr(pile, "iloc"):
        return None
    index = np.array(pile.index.infer_objects())
    if index.dtype.kind not in "iuf" or np.array_equal(index, np.arange(len(index))):
        return None
    return index


def refuse_lookup_by_index(y: Labels, rows: np.ndarray, index: np.ndarray | None) -> None:
    """Refuse ``labels[positions]``, which pandas looks up in the pile's `index`.

    It finds other rows than ``labels.iloc[positions]``, and what it returns is indexed by
    the positions.
    """
    if index is None or not hasattr(y, "iloc"):
        return
    has_default_index = getattr(y.index, "start", None) == 0 and y.index.step == 1
    if has_default_index or y.index.tolist() != rows.tolist():
        return
    if (index[rows] != rows).any() and np.isin(rows, index).all():
        raise ValueError(
            f"y has the index {shown(rows)}, but the rows at these positions of the pile "
            f"have the index {shown(index[rows])}. So the labels seem to be those of other "
            "rows, as from labels[positions] or labels.loc[positions]. Use "
            "labels.iloc[positions], or pass y.tolist() if y is right. Nothing was taken."
        )
