"""Displays in scikit-learn's style. They need matplotlib, which the ``plot`` extra has.

To compare models, pass one display's ``ax_`` to the next.
"""

from ._backtest import BacktestDisplay
from ._drift import DriftDisplay
from ._explanation import ExplanationDisplay
from ._objective import ObjectiveDisplay
from ._risk_coverage import RiskCoverageDisplay
from ._training import TrainingDisplay

__all__ = [
    "BacktestDisplay",
    "DriftDisplay",
    "ExplanationDisplay",
    "ObjectiveDisplay",
    "RiskCoverageDisplay",
    "TrainingDisplay",
]
