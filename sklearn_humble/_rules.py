"""Held-out confidences in, one threshold out. A row is answered at or above it."""

import warnings

import numpy as np

from .metrics import risk_coverage_curve

# Sums of weights that differ by less than this differ by rounding alone.
_ROUNDING = 1e-12


def best_objective_threshold(
    correct: np.ndarray, confidence: np.ndarray, weight: np.ndarray, gamma: float
) -> float:
    """Search every distinct confidence. Of equally good cuts, answer the most rows."""
    coverage, risk, thresholds = risk_coverage_curve(
        correct, confidence, sample_weight=weight
    )
    gain_over_abstaining = coverage * (1 - risk - gamma)
    best = max(gain_over_abstaining.max(), 0)
    winners = np.flatnonzero(gain_over_abstaining >= best - _ROUNDING)
    return _cut_below(thresholds, winners[-1]) if len(winners) else np.inf


def coverage_threshold(confidence: np.ndarray, weight: np.ndarray, target: float) -> float:
    """Return the strictest cut that answers at least the target share of the rows."""
    coverage, _, thresholds = risk_coverage_curve(
        np.ones(len(confidence)), confidence, sample_weight=weight
    )
    i = int(np.searchsorted(coverage, target - _ROUNDING))
    # Without ties the target is overshot by less than one row.
    if coverage[i] - target > max(0.01, weight.max() / weight.sum()):
        warnings.warn(
            f"coverage={target} cannot be reached because many rows tie at confidence "
            f"{thresholds[i]:.6g}. The threshold reaches {coverage[i]:.3f}; the next "
            f"stricter one would reach {coverage[i - 1] if i else 0:.3f}. Use a model "
            "with finer probabilities.",
            stacklevel=2,
        )
    return _cut_below(thresholds, i)


def _cut_below(thresholds: np.ndarray, i: int) -> float:
    """Return a cut halfway from the i-th of the falling thresholds to the next."""
    if i == len(thresholds) - 1:
        return -np.inf
    above, below = thresholds[i], thresholds[i + 1]
    return float(max(above / 2 + below / 2, np.nextafter(below, np.inf)))
