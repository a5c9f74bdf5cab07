"""Checks of what users pass to a labelling job. Each refuses before anything is changed."""

import numpy as np

from ..._inputs.checks import as_floats
from ..._inputs.containers import as_frame, count_rows
from ..._inputs.names import shown
from ..._inputs.types import Estimator, Features, Labels, Numbers


def check_source(
    X: Features, model: Estimator, guesses: Labels, confidence: Numbers
) -> None:
    """Refuse anything but a pile with its model, or guesses with their confidence."""
    if X is None and guesses is None:
        raise ValueError("LabellingJob needs either X or guesses, got neither.")
    if X is not None and guesses is not None:
        raise ValueError("LabellingJob needs either X or guesses, got both.")
    if guesses is None and confidence is not None:
        raise ValueError("confidence goes with guesses. With X, the model gives its own.")
    if X is None:
        if model is not None:
            raise ValueError(f"Nothing is trained on guesses, but got model={model!r}.")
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


def one_label_each(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row once with its label, and refuse a row that is given two."""
    if len(rows) != len(codes):
        raise ValueError(
            f"y must have one label for each position: got {len(codes)} for {len(rows)}."
        )
    distinct, first, place = np.unique(rows, return_index=True, return_inverse=True)
    differs = codes != codes[first][place]
    if differs.any():
        raise ValueError(
            f"The positions {shown(np.unique(rows[differs]))} have two different labels in "
            "one call. Nothing was taken."
        )
    return distinct, codes[first]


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
