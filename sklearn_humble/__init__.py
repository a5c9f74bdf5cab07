"""scikit-learn classifiers that know when not to answer."""

from . import (
    datasets,
    export,
    inspection,
    metrics,
    model_selection,
    monitor,
    plot,
    report,
    review,
)
from ._cascade import CascadeAbstainer
from ._cost import CostAbstainer
from ._ensemble import HumbleEnsembleClassifier
from ._mlp import HumbleMLPClassifier
from ._novelty import NoveltyAbstainer
from ._reviewer import ReviewerAbstainer
from ._rules.thresholds import choose_threshold
from ._scorer import abstention_objective
from ._threshold import ThresholdAbstainer
from ._version import __version__ as __version__
from ._wrapping.decide import decide

__all__ = [
    "CascadeAbstainer",
    "CostAbstainer",
    "HumbleEnsembleClassifier",
    "HumbleMLPClassifier",
    "NoveltyAbstainer",
    "ReviewerAbstainer",
    "ThresholdAbstainer",
    "abstention_objective",
    "choose_threshold",
    "datasets",
    "decide",
    "export",
    "inspection",
    "metrics",
    "model_selection",
    "monitor",
    "plot",
    "report",
    "review",
]
