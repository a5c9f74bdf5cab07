"""All the figures of the report on a model."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..._inputs.groups import By
from ..._inputs.types import Estimator, Label, Labels
from ..._rules.decisions import Reason
from ..._rules.limits import Level, Limits
from ..._wrapping.nesting import actual_costs, group_codes_of, outermost, thresholds_of
from ..._wrapping.periods import measure_limits
from ...metrics import risk_coverage_curve
from ...metrics._difference import Mean
from ...metrics._intervals import Share
from .breakdown import ROWS_PER_POINT, ByClass, Groups, Periods
from .cases import Cases
from .comparison import Comparison, compare
from .triage import Triage
from .verdicts import MeasuredLimit

_BUDGETS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.5])  # The shares of rows to refer.
_SAME_BUDGET = 0.01  # A budget this near to the model's own is not listed beside it.
_CURVE = np.linspace(0.1, 1, 37)  # The coverages to draw. At lower ones the risk is noise.
_MOST_BINS = 8


@dataclass(frozen=True)
class Split:
    """The shares of all rows that a rule gets right, gets wrong and refers."""

    right: Share
    wrong: Share
    referred: Share

    @classmethod
    def of(cls, cases: Cases, answered: np.ndarray, wrong: np.ndarray) -> "Split":
        return cls(
            cases.share(answered & ~wrong), cases.share(wrong), cases.share(~answered)
        )


@dataclass(frozen=True)
class SimpleRules:
    """The model beside always answering, and beside always giving the commonest class."""

    as_set: Split
    always_answering: Split
    always_commonest: Split
    commonest: int
    risk_of_commonest: Share  # on the rows that the model answers
    mean_cost: float | None  # None unless the model decides by costs.
    least_uniform_cost: float | None  # of taking the same action on every row

    @classmethod
    def of(cls, cases: Cases) -> "SimpleRules":
        commonest = int(np.bincount(cases.truth, cases.weight).argmax())
        is_other = cases.truth != commonest
        costs = mean_cost = least_uniform_cost = None
        with suppress(ValueError):  # The costs do not cover a class that the model lacks.
            costs = actual_costs(cases.model, cases.X, cases.y)
        if costs is not None:
            paid = costs[np.arange(len(costs)), cases.decisions.codes]
            mean_cost = Mean(paid, cases.weight).value
            least_uniform_cost = np.average(costs, axis=0, weights=cases.weight).min()
        return cls(
            as_set=Split.of(cases, cases.answered, cases.wrong),
            always_answering=Split.of(cases, cases.every, cases.guess_is_wrong),
            always_commonest=Split.of(cases, cases.every, is_other),
            commonest=commonest,
            risk_of_commonest=cases.share(is_other, cases.answered),
            mean_cost=mean_cost,
            least_uniform_cost=least_uniform_cost,
        )


@dataclass(frozen=True)
class Calibration:
    """A reliability diagram: of the positive of two classes, or else of the errors."""

    label: int | None  # That class, or None for the errors.
    stated: list[float]  # The mean probability in each bin.
    seen: list[Share]
    expected_risk: float

    @classmethod
    def of(cls, cases: Cases) -> "Calibration":
        proba = cases.decisions.opinion.proba
        chance_of_error = 1 - proba[np.arange(len(proba)), cases.guess]
        label = cases.positive
        if label is None:
            chance, happened = chance_of_error, cases.guess_is_wrong
        else:
            chance, happened = proba[:, label], cases.truth == label

        # Each bin holds about as many rows. Ties can leave some empty.
        n_bins = int(np.clip(len(chance) // ROWS_PER_POINT, 2, _MOST_BINS))
        bins = np.searchsorted(np.quantile(chance, np.arange(1, n_bins) / n_bins), chance)
        weights = np.bincount(bins, cases.weight, n_bins)
        filled = np.flatnonzero(weights)
        stated = np.bincount(bins, cases.weight * chance)[filled] / weights[filled]
        seen = cases.shares(bins, n_bins, happened)
        expected_risk = Mean(chance_of_error, cases.weight * cases.answered).value
        return cls(label, stated.tolist(), [seen[i] for i in filled], expected_risk)


@dataclass(frozen=True)
class Referrals:
    """The rows that are referred for one reason."""

    reason: Reason
    share: Share  # of all referred rows
    columns: list[str]  # For unfamiliar rows, the columns to blame, the commonest first.


def _referrals(cases: Cases) -> list[Referrals]:
    reasons, found = cases.decisions.reason, []
    for reason, _ in Counter(reasons[~cases.answered].tolist()).most_common():
        columns = []
        if reason == Reason.UNFAMILIAR:
            blamed = Counter(cases.decisions.opinion.detail[reasons == reason])
            # "x3", the stand-in for a column without a name, would tell the reader nothing.
            columns = [
                c for c, _ in blamed.most_common() if not re.fullmatch(r"(x\d+)?", c)
            ]
        share = cases.share(reasons == reason, ~cases.answered)
        if share.n_hits:  # Its rows may all have a weight of zero.
            found.append(Referrals(Reason(reason), share, columns))
    return found


@dataclass(frozen=True)
class Budgets:
    """The risk that one threshold on the confidence would give, by its coverage."""

    listed: dict[float, Share]
    curve: dict[float, Share]

    @classmethod
    def of(cls, cases: Cases) -> "Budgets":
        ranks = np.unique(cases.decisions.confidence, return_inverse=True)[1]
        # Rows that no threshold would answer enter last, together.
        barred = [Reason.UNFAMILIAR, Reason.NEVER_ANSWER, Reason.ERROR]
        ranks[np.isin(cases.decisions.reason, barred)] = -1
        coverage, _, thresholds = risk_coverage_curve(
            ~cases.guess_is_wrong, ranks, sample_weight=cases.weight
        )

        def risks_at(wanted: np.ndarray) -> dict[float, Share]:
            """Tied rows go together, so the coverage may be more than is wanted."""
            steps = np.unique(np.searchsorted(coverage, wanted - 1e-9))
            return {
                coverage[i]: cases.share(cases.guess_is_wrong, ranks >= thresholds[i])
                for i in steps
            }

        own = cases.share(cases.answered).value
        risks = risks_at(1 - _BUDGETS)
        listed = {c: risk for c, risk in risks.items() if abs(c - own) > _SAME_BUDGET}
        return cls(listed, risks_at(_CURVE))


@dataclass(frozen=True)
class ModelFigures:
    """Wherever a figure names a class by a number, that is a place in `labels`."""

    model_name: str
    labels: list[Label]
    n_rows: int
    n_units: int | None  # The number of groups of related rows, if they were given.
    is_weighted: bool
    are_training_rows: bool
    limits: Limits
    thresholds: Level | None
    measured_limits: list[MeasuredLimit]
    coverage: Share
    risk: Share
    comparison: Comparison | None
    triage: Triage | None
    periods: Periods | None
    simple_rules: SimpleRules
    calibration: Calibration
    referrals: list[Referrals]
    budgets: Budgets
    classes: ByClass
    groups: Groups | None

    @classmethod
    def of(cls, cases: Cases, by: By | Labels, baseline: Estimator) -> "ModelFigures":
        n_units = groups = comparison = None
        if cases.is_grouped:
            n_units = len(np.unique(cases.units[cases.weight > 0]))
        if by is not None:
            groups = Groups.of(cases, by)
        if baseline is not None:
            comparison = compare(cases, baseline)
        return cls(
            model_name=type(outermost(cases.model).model).__name__,
            labels=cases.classes,
            n_rows=len(cases.y),
            n_units=n_units,
            is_weighted=cases.is_weighted,
            are_training_rows=cases.are_training_rows,
            limits=cases.limits,
            thresholds=thresholds_of(cases.model),
            measured_limits=_measured_limits(cases),
            coverage=cases.share(cases.answered),
            risk=cases.share(cases.wrong, cases.answered),
            comparison=comparison,
            triage=Triage.of(cases),
            periods=Periods.of(cases),
            simple_rules=SimpleRules.of(cases),
            calibration=Calibration.of(cases),
            referrals=_referrals(cases),
            budgets=Budgets.of(cases),
            classes=ByClass.of(cases),
            groups=groups,
        )


def _measured_limits(cases: Cases) -> list[MeasuredLimit]:
    shares = measure_limits(
        cases.limits,
        cases.truth,
        cases.decisions.codes,
        len(cases.model_classes),
        group_codes_of(cases.model, cases.X),
        cases.weight_under(cases.limits),
        cases.units,
    )
    if cases.limits.one_per_group:  # These shares are no ratios of the counts of rows.
        shares = [share._replace(n_hits=0, n_rows=0) for share in shares]
    return list(map(MeasuredLimit, cases.limits, shares))
