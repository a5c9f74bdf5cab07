"""Ways to sum up a row of class probabilities as one number; higher is safer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr

from .._inputs.checks import as_floats, check_option

Confidence = Callable[[np.ndarray], np.ndarray]


def _max_proba(proba: np.ndarray) -> np.ndarray:
    return proba.max(axis=1)


def _entropy(proba: np.ndarray) -> np.ndarray:
    return np.clip(1 - entr(proba).sum(axis=1) / np.log(max(proba.shape[1], 2)), 0, 1)


def _margin(proba: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(proba, axis=1)[:, -2:], axis=1, prepend=0)[:, -1]


_NAMED = {"max_proba": _max_proba, "entropy": _entropy, "margin": _margin}


def check_confidence(confidence: Any) -> None:
    """Refuse what is neither a known name nor a callable."""
    if not callable(confidence):
        check_option(confidence, "confidence, unless it is a callable,", _NAMED)


def confidences(confidence: str | Confidence, proba: np.ndarray) -> np.ndarray:
    """Return (n_rows,) confidences for (n_rows, K) probabilities."""
    check_confidence(confidence)
    function = confidence if callable(confidence) else _NAMED[confidence]
    values = as_floats(function(proba), "confidence")
    if values.shape != (len(proba),):
        raise ValueError(
            f"confidence must return one number per row, shape ({len(proba)},), "
            f"got shape {values.shape}."
        )
    return values


def just_above_flat(confidence: str | Confidence, n_classes: int) -> float:
    """Return the laxest threshold that still abstains on flat probabilities."""
    if callable(confidence) or n_classes == 1:
        return -np.inf  # Where a callable ranks flat rows is its own affair.
    flat = np.full((1, n_classes), 1 / n_classes)
    return float(confidences(confidence, flat)[0]) + 1e-12
