"""A model against a baseline, on the same rows."""

from dataclasses import dataclass

import numpy as np

from ..._estimator.base import DEFAULT_GAMMA
from ..._inputs.checks import blaming
from ..._inputs.labels import encode
from ..._inputs.names import Names
from ..._inputs.types import Estimator
from ..._wrapping.nesting import actual_costs, are_training_rows, gamma_of, outermost
from ..._wrapping.reading import predicted_codes
from ...metrics._difference import Mean, figures, paired_difference
from .cases import Cases


@dataclass(frozen=True)
class Change:
    """A figure of both models, and the paired interval of ours less theirs."""

    ours: float
    theirs: float
    low: float
    high: float

    @property
    def difference(self) -> float:
        return self.ours - self.theirs


@dataclass(frozen=True)
class Comparison:
    baseline_name: str
    gamma: float
    objective: Change
    coverage: Change
    risk: Change
    cost: Change | None
    costs_lack_a_class: bool
    trained_on_these: str | None  # "model", "baseline" or neither


def compare(cases: Cases, baseline: Estimator) -> Comparison:
    """Compare by costs if either model has them, and else by the objective."""
    if not (hasattr(baseline, "predict") and hasattr(baseline, "classes_")):
        raise TypeError(f"baseline must be a fitted classifier, got {baseline!r}.")
    with blaming("The baseline"):
        classes, codes = np.asarray(baseline.classes_), predicted_codes(baseline, cases.X)
        answered = codes < len(classes)
        wrong = answered & (codes != encode(cases.y, classes))
    gamma = _gamma(cases.model, baseline)
    ours = figures(cases.answered, cases.wrong, gamma, cases.weight)
    theirs = figures(answered, wrong, gamma, cases.weight)
    cost, costs_lack_a_class = None, False
    try:
        cost = _cost_change(cases, baseline, codes)
    except ValueError:
        costs_lack_a_class = True
    trained = None
    if cases.are_training_rows:
        trained = "model"
    elif are_training_rows(baseline, cases.X):
        trained = "baseline"
    return Comparison(
        type(outermost(baseline).model).__name__,
        gamma,
        *(_change(ours[key], theirs[key]) for key in ("objective", "coverage", "risk")),
        cost,
        costs_lack_a_class,
        trained,
    )


def _change(ours: Mean, theirs: Mean, span: np.ndarray | float = 1.0) -> Change:
    found = paired_difference(ours, theirs, np.arange(len(ours.values)), span=span)
    return Change(ours.value, theirs.value, found.low, found.high)


def _gamma(model: Estimator, baseline: Estimator) -> float:
    for gamma in (gamma_of(model), gamma_of(baseline)):
        if gamma is not None and gamma is not DEFAULT_GAMMA:
            return float(gamma)
    return DEFAULT_GAMMA


def _cost_change(cases: Cases, baseline: Estimator, codes: np.ndarray) -> Change | None:
    their_classes = np.asarray(baseline.classes_)
    costs, classes = actual_costs(cases.model, cases.X, cases.y), cases.known
    if costs is None:
        costs, classes = actual_costs(baseline, cases.X, cases.y), their_classes
    if costs is None:
        return None
    paid = []
    for own_classes, own_codes in (
        (cases.known, cases.decisions.codes),
        (their_classes, codes),
    ):
        places = Names(classes.tolist()).places(own_classes.tolist())
        actions = np.append(places, len(classes))[own_codes]
        if (actions == len(classes))[own_codes < len(own_classes)].any():
            raise ValueError("One model gives an answer that the costs do not cover.")
        paid.append(Mean(costs[np.arange(len(costs)), actions], cases.weight))
    return _change(paid[0], paid[1], np.ptp(costs, axis=1))
