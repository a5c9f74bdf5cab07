"""Learn from the latest labels how likely each class and each error really is.

There are two steps. A temperature and a bias for each class, and for each class in each
group, follow changes in the classes' shares, and may change the likeliest class. A curve
then corrects the chance that this class is wrong. The curve can express what no temperature
can: a floor of errors, or a class that the model lacks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ..._hashes import copy_numbers

LOWEST_LOG = -700.0  # It stands for the logarithm of 0.
_CURVE_HALF_LIVES = 10  # The curve changes slowly, and needs more labels.
# Standard deviations of the priors: of the log of the scale, and of the biases.
_SCALE_SD, _BIAS_SD, _GROUP_BIAS_SD = 1.0, 0.4, 0.3
# A mistake at a lower probability than this does not move the temperature.
_OUTLIER = 1e-4
# The curve is linear between these log-odds of an error.
_KNOTS = np.array(
    [-14, -11, -9, -7.5, -6, -5, -4, -3.25, -2.5, -2, -1.5, -1, -0.5, 0, 1, 3]
)
_EDGES = (_KNOTS[1:] + _KNOTS[:-1]) / 2
# The prior of the curve is a Gaussian process, which is wider where the model is surer.
_SPREAD = 1 + np.maximum(-_KNOTS, 0) ** 1.5
_DISTANCE = abs(_KNOTS - _KNOTS[:, None]) / 4
_KERNEL = np.outer(_SPREAD, _SPREAD) * (1 + _DISTANCE) * np.exp(-_DISTANCE)  # Matern 3/2
_CURVE_SD, _CLASS_CURVE_SD, _GROUP_CURVE_SD = 0.12, 0.03, 0.16


@dataclass(frozen=True)
class Recalibration:
    """The parameters for K classes and G groups. The curves are changes in log-odds."""

    scale: float  # one over the temperature
    bias: np.ndarray  # (G, K)
    class_curves: np.ndarray  # (K, n_knots), by the likeliest class
    group_curves: np.ndarray  # (G, n_knots)

    @classmethod
    def identity(cls) -> "Recalibration":
        """Return the recalibration that leaves probabilities as they are."""
        flat = np.zeros((1, len(_KNOTS)))
        return cls(1.0, np.zeros((1, 1)), flat, flat)

    def widened(self, n_groups: int, n_classes: int) -> "Recalibration":
        """Make room for new groups and classes, which start as the average one."""
        more_groups = max(0, n_groups - self.bias.shape[0])
        more_classes = max(0, n_classes - self.bias.shape[1])
        if not (more_groups or more_classes):
            return self
        return Recalibration(
            self.scale,
            np.pad(self.bias, [(0, more_groups), (0, more_classes)], "mean"),
            np.pad(self.class_curves, [(0, more_classes), (0, 0)], "mean"),
            np.pad(self.group_curves, [(0, more_groups), (0, 0)], "mean"),
        )

    def probabilities(self, log_p: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Return (n_rows, K) probabilities for a model's (n_rows, K) log-probabilities."""
        bias = self.bias[:, : log_p.shape[1]]
        top, odds, others = _split(_logits(log_p, group, self.scale, bias))
        curves = _KNOTS + self.class_curves.take(top, 0) + self.group_curves.take(group, 0)
        curved = _interpolate(np.maximum.accumulate(curves, axis=1), odds)
        odds = curved + 1e-3 * (odds - curved)  # Where the curve is flat, the order stays.
        # Errors may be classes that the model lacks, so the likeliest class stays so.
        right = expit(-odds)
        most = 0.999 * right / np.maximum(others.max(axis=0), 1e-9)
        proba = others * np.minimum(expit(odds), most)
        proba[top, np.arange(len(top))] = right
        return proba.T


def recalibrate(
    log_p: np.ndarray,
    group: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    half_life: float,
) -> Recalibration:
    """Fit both steps to labelled rows, oldest first. `half_life` counts later labels.

    The queue picks rows for review by their scores alone, so its own labels need no
    inverse-probability weights here. Such weights would only add noise.
    """
    n_groups = int(group.max()) + 1
    # Each group needs labels of its own, but many groups must not slow all learning.
    age = np.maximum(later_labels(group), np.arange(len(y))[::-1] / 4)
    scale, bias = _fit_temperature(log_p, group, y, weight * 0.5 ** (age / half_life))
    top, odds, _ = _split(_logits(log_p, group, scale, bias))
    odds = np.clip(odds, _KNOTS[0], _KNOTS[-1])
    knot, wrong = np.searchsorted(_EDGES, odds), top != y
    # One curve for all rows is corrected by one for each class, and one for each group.
    levels = [
        (0 * top, 1, _CURVE_SD),
        (top, log_p.shape[1], _CLASS_CURVE_SD),
        (group, n_groups, _GROUP_CURVE_SD * (n_groups > 1)),
    ]
    curves, fitted = [], odds
    for cell, n_cells, sd in levels:
        # A small cell has few later labels of its own, and so remembers for longer.
        faded = weight * 0.5 ** (later_labels(cell) / (_CURVE_HALF_LIVES * half_life))
        sums = [
            np.bincount(cell * len(_KNOTS) + knot, faded * term, n_cells * len(_KNOTS))
            for term in (1, expit(fitted), wrong)
        ]
        total, expected, observed = np.reshape(sums, (3, n_cells, -1))
        curves.append(_fit_curves(total, expected, observed, sd))
        fitted = fitted + _interpolate(curves[-1].take(cell, 0), odds)
    return Recalibration(scale, bias, curves[0] + curves[1], curves[2])


def later_labels(cell: np.ndarray) -> np.ndarray:
    """Count for each row the later rows in its cell."""
    return copy_numbers(cell[::-1])[::-1]


def _logits(
    log_p: np.ndarray, group: np.ndarray, scale: float, bias: np.ndarray
) -> np.ndarray:
    """Return (K, n_rows) logits. NumPy reduces over few classes faster in this layout."""
    return log_p.T.astype(np.float64, order="C") * scale + bias.T.take(group, 1)


def _split(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the likeliest class, the log-odds against it, and the others' shares."""
    top = logits.argmax(axis=0)
    logits = logits - logits.max(axis=0)
    others = np.exp(np.maximum(logits, LOWEST_LOG))
    others[top, np.arange(len(top))] = 0
    total = np.maximum(others.sum(axis=0), np.exp(LOWEST_LOG))
    return top, np.log(total), others / total


def _interpolate(curves: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Evaluate each row's own curve, of (n_rows, n_knots), at its log-odds."""
    place = np.interp(odds, _KNOTS, np.arange(len(_KNOTS)))
    left = np.minimum(place.astype(np.intp), len(_KNOTS) - 2)
    rows = np.arange(len(odds))
    low, high = curves[rows, left], curves[rows, left + 1]
    return low + (place - left) * (high - low)


def _fit_temperature(
    log_p: np.ndarray, group: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the scale and the (G, K) biases that are likeliest under their priors."""
    n_groups, n_classes = int(group.max()) + 1, log_p.shape[1]
    known = y < n_classes
    log_p = log_p[known].T.astype(np.float64, order="C")
    group, y, weight = group[known], y[known], weight[known]
    true = y * len(y) + np.arange(len(y))
    cells = (np.arange(n_classes)[:, None] * n_groups + group).ravel()
    group_sd = _GROUP_BIAS_SD * (n_groups > 1)

    def unpack(theta: np.ndarray) -> tuple[float, np.ndarray]:
        shared, own = np.split(theta[1:], [n_classes])
        bias = _BIAS_SD * shared[:, None] + group_sd * own.reshape(n_classes, n_groups)
        # A line search may try a scale that would overflow.
        return float(np.exp(min(_SCALE_SD * theta[0], 20))), bias

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = unpack(theta)
        logits = scale * log_p + bias.take(group, 1)
        p = np.exp(np.maximum(logits - logits.max(axis=0), -60))
        p /= p.sum(axis=0)
        likelihood = p.take(true)
        p.ravel()[true] -= 1
        d_logits = (p * (weight * likelihood / (likelihood + _OUTLIER))).ravel()
        d_bias = np.bincount(cells, d_logits, bias.size).reshape(bias.shape)
        d_scale = _SCALE_SD * scale * (d_logits @ log_p.ravel())
        gradient = [[d_scale], _BIAS_SD * d_bias.sum(axis=1), group_sd * d_bias.ravel()]
        value = theta @ theta / 2 - weight @ np.log(likelihood + _OUTLIER)
        return value, theta + np.concatenate(gradient)

    start = np.zeros(1 + n_classes * (1 + n_groups))
    options = {"maxiter": 50, "ftol": 1e-5}
    theta = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    scale, bias = unpack(theta)
    return scale, bias.T


def _fit_curves(
    total: np.ndarray, expected: np.ndarray, wrong: np.ndarray, sd: float
) -> np.ndarray:
    """Return the likeliest changes in log-odds, from (n_cells, n_knots) sums of labels."""
    start = logit((expected + 1e-12) / (total + 2e-12))
    kernel, curves = sd**2 * _KERNEL, np.zeros(total.shape)
    for _ in range(30):  # Newton's method, with steps of at most 1.5
        p = expit(start + curves)
        system = np.eye(len(_KNOTS)) + kernel * (total * p * (1 - p))[:, None, :]
        residual = (wrong - total * p) @ kernel - curves
        step = np.linalg.solve(system, residual[..., None])[..., 0]
        size = abs(step).max(axis=1, keepdims=True)
        curves += step / np.maximum(1, size / 1.5)
        if size.max() < 0.05:
            break
    return curves
