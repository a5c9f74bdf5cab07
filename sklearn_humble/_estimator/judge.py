"""Turn a model's opinion of rows into the evidence that a threshold is chosen from."""

from dataclasses import dataclass

import numpy as np

from .._inputs.checks import warn
from .._inputs.labels import encode
from .._inputs.names import shown
from .._rules.confidence import Confidence, confidences
from .._rules.decisions import Opinion
from .._rules.evidence import Evidence


@dataclass(frozen=True)
class ConfidenceJudge:
    """All that is known of the rows apart from X. It is sent to the folds' processes."""

    confidence: str | Confidence
    never_answer: np.ndarray  # (K,) bool
    true: np.ndarray | None  # (n_rows,) class numbers, and K for an unknown label
    weight: np.ndarray
    group: np.ndarray

    def __call__(self, opinion: Opinion, rows: np.ndarray) -> Evidence:
        choice = opinion.proba.argmax(axis=1)
        answerable = opinion.forbidding(self.never_answer).answerable(choice)
        confidence = confidences(self.confidence, opinion.proba)
        correct = np.full(len(rows), np.nan)
        if self.true is not None:
            correct[:] = choice == self.true[rows]
        evidence = Evidence.of(
            np.where(answerable, confidence, -np.inf), correct, self.weight[rows]
        )
        if self.true is not None:
            evidence = evidence._replace(true=self.true[rows])
        return evidence._replace(choice=choice, group=self.group[rows])


def true_codes(y: np.ndarray | None, classes: np.ndarray) -> np.ndarray | None:
    """Return the class numbers of the labels, and warn of those that the model lacks."""
    if y is None:
        return None
    codes = encode(y, classes)
    if len(unknown := np.unique(y[codes == len(classes)])):
        warn(
            f"The estimator was not trained on the labels {shown(unknown)}, only on "
            f"{shown(classes)}. Every answer on their rows counts as wrong."
        )
    return codes
