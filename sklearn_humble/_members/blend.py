"""The blend: one calibration of all the members that earn their place."""

from itertools import compress

import numpy as np

from .._calibration import CalibrationLoss, class_probabilities, parts_of
from .member import Folds

_LEAST_SHARE = 0.02  # A member with less is not worth its time in `predict`.


def fit_blend(
    log_ps: dict[str, np.ndarray], u: np.ndarray, folds: Folds
) -> tuple[list[str], np.ndarray]:
    """Return the members to keep, and the calibration with the least held-out log-loss."""
    y, stacked = folds.y[folds.judged], np.array([log_p.T for log_p in log_ps.values()])
    calibration = CalibrationLoss(stacked, u, y, folds.judging_weight).minimum()
    weights = parts_of(calibration, folds.n_classes)[2]
    kept = list(compress(log_ps, weights > _LEAST_SHARE * weights.sum()))
    if 0 < len(kept) < len(log_ps):
        return fit_blend({name: log_ps[name] for name in kept}, u, folds)
    return list(log_ps), calibration


def blended(log_ps: list[np.ndarray], u: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Return the (rows, K) probabilities."""
    stacked = np.array([log_p.T for log_p in log_ps])
    return np.ascontiguousarray(class_probabilities(stacked, u, calibration).T)
