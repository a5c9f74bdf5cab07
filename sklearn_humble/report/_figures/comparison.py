"""A model against a baseline on the same rows, judged by what the user asked for.

The *lead* of a comparison is 1 if the model is clearly better, -1 if the baseline is, and 0
if these rows do not tell. "Ours" is the model, and "theirs" the baseline. `Cases` holds the
rows, and its `units` number the sets of related rows that an interval takes as independent.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..._inputs.checks import blaming
from ..._inputs.labels import encode
from ..._inputs.names import Names
from ..._inputs.types import Estimator, Label
from ..._rules.limits import Limit, Limits
from ..._wrapping.nesting import (
    actual_costs,
    are_training_rows,
    given_gamma,
    group_codes_of,
    limits_of,
    outermost,
)
from ..._wrapping.reading import predicted_codes
from ...metrics._difference import Mean, paired_difference
from ...metrics._intervals import share
from .cases import Cases
from .verdicts import ERROR_LIMITS, MeasuredLimit, Verdict


@dataclass(frozen=True)
class Difference:
    """A figure of both models, and the paired interval of ours less theirs."""

    ours: float
    theirs: float
    low: float
    high: float

    @property
    def difference(self) -> float:
        return self.ours - self.theirs

    @property
    def clear_sign(self) -> int:
        """1 if ours is clearly higher, -1 if it is clearly lower, and else 0."""
        return int(self.low > 0) - int(self.high < 0)


@dataclass(frozen=True)
class _Side:
    """What one of the two models decided. The arrays are (n_rows,)."""

    model: Estimator
    classes: np.ndarray
    codes: np.ndarray  # Places in `classes`, or ``len(classes)`` for an abstention.
    answered: np.ndarray
    wrong: np.ndarray

    @classmethod
    def of(
        cls, model: Estimator, classes: np.ndarray, codes: np.ndarray, cases: Cases
    ) -> "_Side":
        answered = codes < len(classes)
        wrong = answered & (codes != encode(cases.y, classes))
        return cls(model, classes, codes, answered, wrong)

    def codes_among(self, classes: np.ndarray) -> np.ndarray:
        """Return the answers as places in another model's K classes.

        The code K is an answer that is not among them, and K + 1 is an abstention.
        """
        places = Names(classes.tolist()).places(self.classes.tolist())
        abstention = len(classes) + 1
        return np.append(places, abstention)[self.codes]


@dataclass(frozen=True)
class ByCosts:
    # None if the costs lack a class of the rows or of either model.
    cost: Difference | None


@dataclass(frozen=True)
class ByGamma:
    gamma: float
    objective: Difference


@dataclass(frozen=True)
class LimitDifference:
    """One limit, measured on both models."""

    ours: MeasuredLimit
    theirs: MeasuredLimit
    paired: Difference

    @property
    def lead(self) -> int:
        """A model loses by a limit that it clearly breaks, if the other does better."""
        harm = self.paired.clear_sign  # 1 if ours is nearer to breaking it
        if self.ours.limit.kind not in ERROR_LIMITS:
            harm = -harm
        # A model that never gives an answer has no risk of it, and cannot break its limit.
        one_never_answers = np.isnan(self.paired.difference)
        if self.ours.verdict == Verdict.BROKEN and (harm > 0 or one_never_answers):
            return -1
        if self.theirs.verdict == Verdict.BROKEN and (harm < 0 or one_never_answers):
            return 1
        return 0


@dataclass(frozen=True)
class ByLimits:
    """Within its limits, a model should answer more, or on a budget err less."""

    limits: Limits
    classes: list[Label]  # What the limits' labels are places in.
    differences: list[LimitDifference]
    is_budget: bool

    def is_kept_by(self, lead: int) -> bool:
        """Tell whether the model (1) or the baseline (-1) clearly keeps every limit."""
        measured_limits = [paired.ours for paired in self.differences]
        if lead < 0:
            measured_limits = [paired.theirs for paired in self.differences]
        for measured in measured_limits:
            has_no_answers = measured.limit.kind == "max_risk" and not measured.share.n_rows
            if measured.verdict != Verdict.KEPT and not has_no_answers:
                return False
        return True


@dataclass(frozen=True)
class ByDominance:
    """Nobody gave a price. A model is better only if it gains and gives up nothing."""

    right: Difference  # These are shares of all rows.
    wrong: Difference
    lead: int
    is_trade_off: bool

    @property
    def break_even(self) -> float | None:
        """The gamma at which the objectives are equal, if there is one between 0 and 1."""
        # The objective is right + gamma * referred, and referred is 1 - right - wrong.
        right, wrong = self.right.difference, self.wrong.difference
        if right * wrong <= 0:
            return None
        return right / (right + wrong)


Criterion: TypeAlias = ByCosts | ByLimits | ByGamma | ByDominance


@dataclass(frozen=True)
class Comparison:
    baseline_name: str
    criterion: Criterion
    coverage: Difference
    risk: Difference
    misses: dict[int, Difference]  # by true class, for those of `Cases.watched`
    trained_on_these: str | None  # "model" or "baseline", if either was.


def compare(cases: Cases, baseline: Estimator) -> Comparison:
    """Let the baseline decide the rows of `cases`, and measure the model against it."""
    if not (hasattr(baseline, "predict") and hasattr(baseline, "classes_")):
        raise TypeError(f"baseline must be a fitted classifier, got {baseline!r}.")
    ours = _Side.of(cases.model, cases.model_classes, cases.decisions.codes, cases)
    with blaming("The baseline"):
        codes = predicted_codes(baseline, cases.X)
        theirs = _Side.of(baseline, np.asarray(baseline.classes_), codes, cases)
    pair = _Pair(cases, ours, theirs)

    trained_on_these = None
    if cases.are_training_rows:
        trained_on_these = "model"
    elif are_training_rows(baseline, cases.X):
        trained_on_these = "baseline"
    return Comparison(
        baseline_name=type(outermost(baseline).model).__name__,
        criterion=pair.criterion(),
        coverage=pair.means(ours.answered, theirs.answered),
        risk=pair.risks(),
        misses={k: pair.misses(k) for k in cases.watched},
        trained_on_these=trained_on_these,
    )


@dataclass(frozen=True)
class _Pair:
    """Measures both models on the rows of `cases`."""

    cases: Cases
    ours: _Side
    theirs: _Side

    def criterion(self) -> Criterion:
        """Go by what was asked of the model, or else by what was asked of the baseline."""
        for side in (self.ours, self.theirs):
            try:
                costs = actual_costs(side.model, self.cases.X, self.cases.y)
            except ValueError:  # y has a class that the costs lack.
                return ByCosts(None)
            if costs is not None:
                return self._by_costs(costs, side.classes)
            if limits_of(side.model).items:
                return self._by_limits(side)
            if (gamma := given_gamma(side.model)) is not None:
                return self._by_gamma(float(gamma))
        return self._by_dominance()

    def means(
        self, ours: np.ndarray, theirs: np.ndarray, span: np.ndarray | float = 1.0
    ) -> Difference:
        """Compare means of (n_rows,) values. A row's two differ by at most its `span`."""
        weight = self.cases.weight
        return _paired(Mean(ours, weight), Mean(theirs, weight), self.cases.units, span)

    def risks(self) -> Difference:
        ours = Mean(self.ours.wrong, self.cases.weight * self.ours.answered)
        theirs = Mean(self.theirs.wrong, self.cases.weight * self.theirs.answered)
        return _paired(ours, theirs, self.cases.units)

    def misses(self, label: int) -> Difference:
        weight = self.cases.weight * (self.cases.truth == label)
        ours, theirs = Mean(self.ours.wrong, weight), Mean(self.theirs.wrong, weight)
        return _paired(ours, theirs, self.cases.units)

    def _by_costs(self, costs: np.ndarray, classes: np.ndarray) -> ByCosts:
        """`costs` is (n_rows, K + 1): what each answer and an abstention would cost."""
        unknown_answer, abstention_column = len(classes), costs.shape[1] - 1
        paid = []
        for side in (self.ours, self.theirs):
            codes = side.codes_among(classes)
            if (codes == unknown_answer).any():
                return ByCosts(None)
            action = np.where(side.answered, codes, abstention_column)
            paid.append(costs[np.arange(len(costs)), action])
        return ByCosts(self.means(paid[0], paid[1], span=np.ptp(costs, axis=1)))

    def _by_gamma(self, gamma: float) -> ByGamma:
        ours = np.where(self.ours.answered, ~self.ours.wrong, gamma)
        theirs = np.where(self.theirs.answered, ~self.theirs.wrong, gamma)
        return ByGamma(gamma, self.means(ours, theirs))

    def _by_limits(self, owner: _Side) -> ByLimits:
        """Measure both models by the limits that `owner`, one of the two, was given."""
        limits, cases = limits_of(owner.model), self.cases
        truth, weight = encode(cases.y, owner.classes), cases.weight_under(limits)
        group = group_codes_of(owner.model, cases.X)
        sides = [(s, s.codes_among(owner.classes)) for s in (self.ours, self.theirs)]

        def measure(limit: Limit) -> LimitDifference:
            if limit.kind == "coverage":  # It is no fault to leave less work to people.
                limit = replace(limit, kind="min_coverage")
            rows = np.arange(len(truth))
            if limit.group is not None:
                rows = np.flatnonzero(group == limit.group)
            units, measured_limits, means = cases.units[rows], [], []
            for side, codes in sides:
                n_answers = len(owner.classes) + 1  # Code K is an answer too.
                _, among = limit.share_masks(
                    truth[rows], codes[rows], n_answers, group[rows]
                )
                hit = side.answered[rows]
                if limit.kind in ERROR_LIMITS:
                    hit = side.wrong[rows]
                measured_limits.append(
                    MeasuredLimit(limit, share(hit, among, weight[rows], units))
                )
                means.append(Mean(hit, weight[rows] * among))
            return LimitDifference(
                measured_limits[0], measured_limits[1], _paired(means[0], means[1], units)
            )

        is_budget = not any(limit.kind in ERROR_LIMITS for limit in limits)
        return ByLimits(
            limits, owner.classes.tolist(), list(map(measure, limits)), is_budget
        )

    def _by_dominance(self) -> ByDominance:
        ours, theirs = self.ours, self.theirs
        right = self.means(ours.answered & ~ours.wrong, theirs.answered & ~theirs.wrong)
        wrong = self.means(ours.wrong, theirs.wrong)
        # Nobody has said that the two kinds of error are equally bad, either.
        harms = [wrong]
        if self.cases.positive is not None:
            harms += [self.misses(0), self.misses(1)]
        gains = np.array([right.difference, *(-harm.difference for harm in harms)])
        clear = {right.clear_sign, *(-harm.clear_sign for harm in harms)} - {0}
        for lead in clear:
            if not (lead * gains < 0).any():
                return ByDominance(right, wrong, lead, is_trade_off=False)
        return ByDominance(right, wrong, 0, is_trade_off=bool(clear))


def _paired(
    ours: Mean, theirs: Mean, units: np.ndarray, span: np.ndarray | float = 1.0
) -> Difference:
    found = paired_difference(ours, theirs, units, span=span)
    return Difference(ours.value, theirs.value, found.low, found.high)
