"""Metrics for predictions that may be abstentions: plain arrays in, numbers out."""

from ._curves import augrc, aurc, risk_coverage_curve
from ._difference import abstention_difference
from ._report import abstention_confusion_matrix, abstention_report
from ._scores import abstention_score, coverage_score, gamma_from_costs, selective_risk

__all__ = [
    "abstention_confusion_matrix",
    "abstention_difference",
    "abstention_report",
    "abstention_score",
    "augrc",
    "aurc",
    "coverage_score",
    "gamma_from_costs",
    "risk_coverage_curve",
    "selective_risk",
]
