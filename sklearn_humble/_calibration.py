"""From outputs (K rows of log q, then a row of u) to probabilities and decisions.

A calibration is (slope, offset, log of one over the temperature):

    w = sigmoid(slope * u + offset),   proba = (1 - w) * softmax(log q / T) + w / K
"""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

# Gives p + a / K.
UNCALIBRATED = (1.0, 0.0, 0.0)
_PRIOR = 0.1  # In rows' worth of log-loss. It holds numbers that the rows leave open.
_DOUBTED_ROWS = 256
_CLASSES_ALONE = np.array([0.0, -3.0, 0.0])  # All but ignores the abstain output.
_BOUNDS = [(0, 20), (-50, 50), (-5, 5)]


def class_probabilities(outputs: np.ndarray, calibration: np.ndarray | None) -> np.ndarray:
    """Return (K, rows) probabilities."""
    numbers = UNCALIBRATED if calibration is None else calibration.tolist()
    slope, offset, log_sharpness = numbers
    outputs = outputs.astype(np.float64, copy=False)
    w = expit(slope * outputs[-1] + offset)
    # SciPy's softmax would be a tenth of the time that it takes to predict one row.
    q = np.exp((outputs[:-1] - np.maximum.reduce(outputs[:-1])) * math.exp(log_sharpness))
    return (1 - w) / np.add.reduce(q) * q + w / len(q)


def all_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Return the (K + 1, rows) softmax, with abstention last."""
    outputs = outputs.astype(np.float64)
    u = outputs[-1]
    return np.vstack([expit(-u) * softmax(outputs[:-1], axis=0), expit(u)])


def decide_from_outputs(
    outputs: np.ndarray, calibration: np.ndarray | None, gamma: float
) -> np.ndarray:
    """Return each row's class, or K to abstain; uncalibrated, the largest output."""
    if calibration is None:
        return all_probabilities(outputs)[: None if gamma else -1].argmax(axis=0)
    proba = class_probabilities(outputs, calibration)
    return np.where(proba.max(axis=0) < gamma, len(proba), proba.argmax(axis=0))


def held_out_loss_of(
    outputs: np.ndarray, y: np.ndarray, weight: np.ndarray, calibration: np.ndarray | None
) -> float:
    """Return the weighted mean of minus the log-probability of the true classes."""
    likelihood = class_probabilities(outputs, calibration)[y, np.arange(len(y))]
    return float(-np.average(np.log(likelihood + 1e-30), weights=weight))


def with_doubt(
    y: np.ndarray, weight: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows to calibrate on, their labels and their shares of the loss.

    Some rows come a second time with a wrong label, and together these weigh as one row.
    Otherwise a hundred right answers could leave a mistake a probability of 1e-40.
    """
    again = np.arange(0, len(y), -(-len(y) // _DOUBTED_ROWS))
    wrong = (y[again] + 1 + np.arange(len(again)) % max(1, n_classes - 1)) % n_classes
    doubt = np.full(len(again), 1 / len(y) / len(again))
    rows = np.append(np.arange(len(y)), again)
    return rows, np.append(y, wrong), np.append(weight / weight.sum(), doubt)


def fit_calibration(
    outputs: np.ndarray, y: np.ndarray, weight: np.ndarray, start: np.ndarray, n_steps: int
) -> np.ndarray:
    """Minimise the log-loss of held-out outputs, in at most `n_steps` from `start`."""
    prior = _PRIOR / len(y)
    floor = np.array([0, -math.log(len(y)), start[2]])  # Makes w one row's share.
    rows, y, share = with_doubt(y, weight, len(outputs) - 1)
    outputs = outputs.take(rows, axis=1)
    log_q, u = outputs[:-1] - outputs[:-1].max(axis=0), outputs[-1].astype(np.float64)
    log_q_y = log_q[y, np.arange(len(y))].astype(np.float64)

    def loss_and_gradient(calibration: np.ndarray) -> tuple[float, np.ndarray]:
        slope, offset, log_sharpness = calibration
        sharpness = float(np.exp(log_sharpness))
        unnormalised = np.exp(np.maximum(log_q * sharpness, -60))
        total = unnormalised.sum(axis=0, dtype=np.float64)
        mean_log_q = np.einsum("kb,kb->b", unnormalised, log_q) / total
        w = expit(slope * u + offset)
        by_class = (1 - w) * np.exp(log_q_y * sharpness) / total
        likelihood = by_class + w / len(log_q) + 1e-30
        from_class = by_class / likelihood
        d_logit_w = share * (w - 1 + from_class)
        d_sharpness = (share * from_class) @ (mean_log_q - log_q_y) * sharpness
        shift = calibration - UNCALIBRATED
        gradient = np.array([d_logit_w @ u, d_logit_w.sum(), d_sharpness])
        value = prior * shift @ shift - share @ np.log(likelihood)
        return value, gradient + 2 * prior * shift

    # Where w is near 1 or 0 for every row, the gradient vanishes and cannot lead back.
    start = min(start, _CLASSES_ALONE, floor, key=lambda x: loss_and_gradient(x)[0])
    options = {"maxiter": n_steps, "ftol": 1e-7}
    return minimize(loss_and_gradient, start, jac=True, bounds=_BOUNDS, options=options).x
