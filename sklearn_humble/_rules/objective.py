"""Thresholds read off the risk-coverage curve: for the objective, or for a mean risk."""

import numpy as np

from ..metrics import risk_coverage_curve
from .evidence import Choice, Evidence

# Sums of weights that differ by less than this differ by rounding alone.
ROUNDING = 1e-12


def meet_objective(rows: Evidence, gamma: float, floor: float) -> Choice:
    """Return the best threshold, but none below `floor` unless rows there earned it."""
    rows = rows.answerable()
    if not rows.n_rows:
        return Choice(np.inf)
    best = best_objective_threshold(rows.correct, rows.confidence, rows.weight, gamma)
    return Choice(max(best, min(floor, float(rows.confidence.min()))))


def best_objective_threshold(
    correct: np.ndarray, confidence: np.ndarray, weight: np.ndarray, gamma: float
) -> float:
    """Search every distinct confidence. Of equally good ones, answer the most rows."""
    coverage, risk, thresholds = risk_coverage_curve(
        correct, confidence, sample_weight=weight
    )
    gain_over_abstaining = coverage * (1 - risk - gamma)
    best = max(gain_over_abstaining.max(), 0)
    winners = np.flatnonzero(gain_over_abstaining >= best - ROUNDING)
    return just_below(thresholds, winners[-1]) if len(winners) else np.inf


def just_below(thresholds: np.ndarray, i: int) -> float:
    """Return the point halfway from the i-th of the falling thresholds to the next."""
    if i == len(thresholds) - 1:
        return -np.inf
    above, below = thresholds[i], thresholds[i + 1]
    return float(max(above / 2 + below / 2, np.nextafter(below, np.inf)))


def meet_mean_risk(rows: Evidence, max_risk: float, lowest: float = -np.inf) -> Choice:
    """Return the laxest threshold that would meet the target with one more error.

    The laxest one that just meets it has stopped at a lucky point, and would be too
    risky on average: several times so, where there are only a few errors to count.
    """
    rows = rows.take(rows.answered(lowest)).answerable()
    if rows.n_rows:
        coverage, risk, thresholds = risk_coverage_curve(
            rows.correct, rows.confidence, sample_weight=rows.weight
        )
        one_row = np.sum((rows.weight / rows.weight.sum()) ** 2)
        padded = (risk * coverage + one_row) / (coverage + one_row)
        if len(met := np.flatnonzero(padded <= max_risk + ROUNDING)):
            return Choice(max(lowest, just_below(thresholds, met[-1])))
    return Choice(
        np.inf,
        lambda: (
            f"No threshold meets max_risk={max_risk} on {rows.n_rows} rows, so every row "
            f"is abstained on. The target needs at least {np.ceil(1 / max_risk - 1):.0f} "
            "answered rows without an error."
        ),
    )
