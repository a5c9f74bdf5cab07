"""Learn from labels how likely each class and each error really is.

There are two steps, both fitted as the most likely values under Gaussian priors.

1. Bias-corrected temperature scaling: ``softmax(scale * log_p + bias)``, with a bias for
   each class in each group. It follows changes in the classes' shares, and may change which
   class is the likeliest.
2. A rising curve, from the log-odds that the likeliest class is wrong to corrected
   log-odds. It expresses what no temperature can: a floor of errors, or a class that the
   model lacks.

For a later stage of a cascade, step 1 adds ``first_scale * first_log_p``, the scores of the
first stage.

Logits are laid out as (K, n_rows), since NumPy reduces over a few classes faster that way.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ..._hashes import copy_numbers
from . import parameters
from .notes import LOWEST_LOG

_KNOTS = np.array(parameters.KNOTS)


def _prior_covariance() -> np.ndarray:
    """Return the (n_knots, n_knots) covariance of a curve's Gaussian process prior.

    It is a Matern 3/2 kernel, and wider where the model is surer: an error rate of one in
    a million may well be one in a hundred, but one in three is not far off.
    """
    spread = 1 + np.maximum(-_KNOTS, 0) ** 1.5
    distance = abs(_KNOTS - _KNOTS[:, None]) / parameters.CURVE_LENGTH_SCALE
    return np.outer(spread, spread) * (1 + distance) * np.exp(-distance)


_COVARIANCE = _prior_covariance()


@dataclass(frozen=True)
class Recalibration:
    """The parameters for K classes and G groups. The curves are changes in log-odds."""

    scale: float  # one over the temperature
    bias: np.ndarray  # (G, K)
    class_curves: np.ndarray  # (K, n_knots), by the likeliest class
    group_curves: np.ndarray  # (G, n_knots)
    first_scale: float = 0.0  # for a later stage of a cascade, that of the first stage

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
            self.first_scale,
        )

    def probabilities(
        self, log_p: np.ndarray, group: np.ndarray, first_log_p: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (n_rows, K) probabilities for a model's (n_rows, K) log-probabilities.

        A row's sum is below 1 where its errors are likelier than the other classes explain.
        """
        scores, scales = _stacked(log_p, first_log_p), [self.scale, self.first_scale]
        bias = self.bias[:, : log_p.shape[1]].T
        top, log_odds, other_shares = _split(_logits(scores, scales, bias, group))

        curves = _KNOTS + self.class_curves.take(top, 0) + self.group_curves.take(group, 0)
        # A row that the model is less sure of must never come out as safer. Each curve
        # rises, but the sum of a class's and a group's may dip.
        curves = np.maximum.accumulate(curves, axis=1)
        curved = _interpolate(curves, log_odds)
        # A trace of the model's own log-odds keeps the rows' order where the curve is flat.
        log_odds = curved + 1e-3 * (log_odds - curved)

        # The other classes share the chance of an error, but stay below the likeliest one,
        # since the errors may be of a class that the model lacks.
        right, wrong = expit(-log_odds), expit(log_odds)
        most_for_others = 0.999 * right / np.maximum(other_shares.max(axis=0), 1e-9)
        proba = other_shares * np.minimum(wrong, most_for_others)
        proba[top, np.arange(len(top))] = right
        return proba.T


def recalibrate(
    log_p: np.ndarray,
    group: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    half_life: float,
    first_log_p: np.ndarray | None = None,
) -> Recalibration:
    """Fit both steps to labelled rows, oldest first.

    `log_p` is (n_rows, K), and the other arrays are (n_rows,). A `y` outside 0 to K - 1 is
    an error that speaks for no class. A row's weight halves with `half_life` later labels.

    The queue picks rows for review by their scores alone, so its own labels need no
    inverse-probability weights here. Such weights would only add noise.
    """
    n_groups, n_classes = int(group.max()) + 1, log_p.shape[1]
    n_later = np.arange(len(y))[::-1]
    age = np.maximum(later_labels(group), n_later / parameters.SLOWEST_AGEING)
    scores = _stacked(log_p, first_log_p)
    scales, bias = _fit_temperature(scores, group, y, weight * 0.5 ** (age / half_life))

    top, log_odds, _ = _split(_logits(scores, scales, bias, group))
    log_odds = np.clip(log_odds, _KNOTS[0], _KNOTS[-1])
    nearest_knot = np.searchsorted((_KNOTS[1:] + _KNOTS[:-1]) / 2, log_odds)
    is_wrong = top != y

    # Three sets of curves are fitted in turn, each to what those before it have left: one
    # for all rows, one for each class, and one for each group. A *cell* has one curve.
    group_sd = parameters.GROUP_CURVE_SD if n_groups > 1 else 0.0
    layers = [
        (np.zeros_like(top), 1, parameters.CURVE_SD),
        (top, n_classes, parameters.CLASS_CURVE_SD),
        (group, n_groups, group_sd),
    ]
    curves: list[np.ndarray] = []
    fitted = log_odds
    for cell, n_cells, sd in layers:
        # A small cell has few later labels of its own, and so remembers for longer.
        n_half_lives = later_labels(cell) / (parameters.CURVE_HALF_LIVES * half_life)
        faded = weight * 0.5**n_half_lives
        bins, n_bins = cell * len(_KNOTS) + nearest_knot, n_cells * len(_KNOTS)
        n_labels = np.bincount(bins, faded, n_bins).reshape(n_cells, -1)
        n_expected = np.bincount(bins, faded * expit(fitted), n_bins).reshape(n_cells, -1)
        n_wrong = np.bincount(bins, faded * is_wrong, n_bins).reshape(n_cells, -1)
        changes = _fit_curves(n_labels, n_expected, n_wrong, sd)
        start = _KNOTS + curves[0] if curves else _KNOTS  # what this layer changes
        curves.append(_made_rising(start + changes, n_labels) - start)
        fitted = fitted + _interpolate(curves[-1].take(cell, 0), log_odds)
    shared, by_class, by_group = curves
    return Recalibration(scales[0], bias.T, shared + by_class, by_group, *scales[1:])


def later_labels(cell: np.ndarray) -> np.ndarray:
    """Count for each row the later rows that have the same number in `cell`."""
    return copy_numbers(cell[::-1])[::-1]


def _stacked(log_p: np.ndarray, first_log_p: np.ndarray | None) -> list[np.ndarray]:
    """Return the one or two arrays of scores, each as (K, n_rows)."""
    arrays = [log_p] if first_log_p is None else [log_p, first_log_p]
    return [array.T.astype(np.float64, order="C") for array in arrays]


def _logits(
    scores: list[np.ndarray], scales: list[float], bias: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """Return the (K, n_rows) logits after temperature scaling. `bias` is (K, G)."""
    logits = bias.take(group, 1)
    for array, scale in zip(scores, scales, strict=False):
        logits += scale * array
    return logits


def _split(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the likeliest class, the log-odds against it, and the others' shares."""
    top = logits.argmax(axis=0)
    odds = np.exp(np.maximum(logits - logits.max(axis=0), LOWEST_LOG))
    odds[top, np.arange(len(top))] = 0
    total = np.maximum(odds.sum(axis=0), np.exp(LOWEST_LOG))
    return top, np.log(total), odds / total


def _interpolate(curves: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Evaluate each row's own curve, of (n_rows, n_knots), at its log-odds."""
    position = np.interp(log_odds, _KNOTS, np.arange(len(_KNOTS)))
    left = np.minimum(position.astype(np.intp), len(_KNOTS) - 2)
    rows = np.arange(len(log_odds))
    low, high = curves[rows, left], curves[rows, left + 1]
    return low + (position - left) * (high - low)


def _fit_temperature(
    scores: list[np.ndarray], group: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Return a scale for each array of scores, and the (K, G) biases, that minimise

        |theta|**2 / 2 - sum(weight * log(p[y] + OUTLIER))

    theta holds the log of the scale, any `first_scale`, the classes' biases, and the
    groups' deviations from those, each in units of its prior's standard deviation.
    """
    n_scales, n_groups, n_classes = len(scores), int(group.max()) + 1, len(scores[0])
    rows = np.flatnonzero((y >= 0) & (y < n_classes))
    scores = [array.take(rows, 1) for array in scores]
    group, y, weight = group[rows], y[rows], weight[rows]
    # Flat positions: of each row's true class among the logits, and of each logit's bias.
    true_cell = y.astype(np.intp) * len(y) + np.arange(len(y))
    bias_cell = (np.arange(n_classes)[:, None] * n_groups + group).ravel()
    group_sd = parameters.GROUP_BIAS_SD if n_groups > 1 else 0.0

    def unpack(theta: np.ndarray) -> tuple[list[float], np.ndarray]:
        scales = (parameters.SCALE_SD * theta[:n_scales]).tolist()
        scales[0] = float(np.exp(min(scales[0], 20)))  # A line search may overflow it.
        shared = theta[n_scales : n_scales + n_classes, None]
        deviations = theta[n_scales + n_classes :].reshape(n_classes, n_groups)
        return scales, parameters.BIAS_SD * shared + group_sd * deviations

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scales, bias = unpack(theta)
        logits = _logits(scores, scales, bias, group)
        p = np.exp(np.maximum(logits - logits.max(axis=0), -60))  # Denormals are slow.
        p /= p.sum(axis=0)
        likelihood = p.take(true_cell)
        loss = theta @ theta / 2 - weight @ np.log(likelihood + parameters.OUTLIER)

        # d loss / d logits = (p - one_hot(y)) * weight * p[y] / (p[y] + OUTLIER)
        p.ravel()[true_cell] -= 1
        d_logits = (p * (weight * likelihood / (likelihood + parameters.OUTLIER))).ravel()
        d_scales = [parameters.SCALE_SD * (d_logits @ array.ravel()) for array in scores]
        d_scales[0] *= scales[0]  # theta has its logarithm.
        d_bias = np.bincount(bias_cell, d_logits, bias.size).reshape(bias.shape)
        d_shared = parameters.BIAS_SD * d_bias.sum(axis=1)
        d_deviations = group_sd * d_bias.ravel()
        return loss, theta + np.concatenate([d_scales, d_shared, d_deviations])

    start = np.zeros(n_scales + n_classes * (1 + n_groups))
    options = {"maxiter": 50, "ftol": 1e-5}
    fit = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(fit.x)


def _fit_curves(
    n_labels: np.ndarray, n_expected: np.ndarray, n_wrong: np.ndarray, sd: float
) -> np.ndarray:
    """Return the likeliest changes in log-odds, from (n_cells, n_knots) sums of labels.

    This is Gaussian process classification with binomial counts. Its mode solves

        curves = (n_wrong - n_labels * expit(offset + curves)) @ covariance

    which Newton's method does without inverting the covariance.
    """
    curves = np.zeros(n_labels.shape)
    if not sd:
        return curves
    offset = logit((n_expected + 1e-12) / (n_labels + 2e-12))
    covariance = sd**2 * _COVARIANCE
    for _ in range(30):
        p = expit(offset + curves)
        residual = (n_wrong - n_labels * p) @ covariance - curves
        jacobian = np.eye(len(_KNOTS)) + covariance * (n_labels * p * (1 - p))[:, None, :]
        step = np.linalg.solve(jacobian, residual[..., None])[..., 0]
        size = abs(step).max(axis=1, keepdims=True)
        curves += step / np.maximum(1, size / 1.5)  # A longer step may overshoot.
        if size.max() < 0.05:
            break
    return curves


def _made_rising(curves: np.ndarray, n_labels: np.ndarray) -> np.ndarray:
    """Return the (n_cells, n_knots) log-odds after isotonic regression of their chances.

    Where a curve falls, its knots share their mean chance of error, weighted by their
    labels. So one slip on a very sure row does not lift the curve for all other rows. To
    serve all cells at once, this takes the formula

        result[i] = max over j <= i of (min over k >= i of the mean from knot j to knot k)
    """
    is_ordered = np.triu(np.ones((len(_KNOTS), len(_KNOTS)), bool))  # [j, k]: j <= k
    cells = np.flatnonzero((np.diff(curves) < 0).any(axis=1))
    weights = (n_labels[cells, None, :] + 1e-6) * is_ordered
    errors = (weights * expit(curves[cells, None, :])).cumsum(axis=2)
    means = errors / np.where(is_ordered, weights.cumsum(axis=2), 1)
    lowest_onwards = np.minimum.accumulate(means[:, :, ::-1], axis=2)[:, :, ::-1]
    chances = np.where(is_ordered, lowest_onwards, 0).max(axis=1)
    result = curves.copy()
    result[cells] = logit(np.clip(chances, 1e-15, 1 - 1e-15))
    return result
