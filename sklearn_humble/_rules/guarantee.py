"""Thresholds that keep a limit on the risk, or on misses, with probability 1 - delta.

The risk is certified by Learn-then-Test. Each candidate threshold is a null hypothesis,
"its risk is above max_risk". The candidates, their order and their shares of delta depend
only on the number of rows and on a few pilot rows, which take no part in the tests.

Raising a threshold can only remove misses, so their limit is met by an order statistic.

Rows in time order are not independent. There a threshold must also have kept its limit in
each of several periods. The manual has the proofs, and says what this last step assumes.

``bdtr(k, n, p)`` is the binomial distribution function: the chance of at most k in n.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrin, betaincinv, gammainccinv

from .scored import ROUNDING, Choice, ScoredRows, fewest_rows, just_below, share_of_one_row

# Each candidate admits this many times the rows of the one before it.
_GROWTH = 1.01
# Testing starts afresh whenever the rows have grown fourfold, so that bad luck in
# the first few hundred rows does not waste a large sample.
_RESTART_EVERY = round(np.log(4) / np.log(_GROWTH))
# A test is small if it could not pass with this many errors.
_FEW_ERRORS = 6
# The first candidate of a low cut would hold this many right answers at the limit.
_FIRST_HITS = 10
# Each period must keep this share of max_risk, since real periods drift. On real tables the
# margin cut the later periods above the limit by a fifth, for a tenth of the coverage.
PERIOD_MARGIN = 0.9


class RiskTest(NamedTuple):
    """A claim that the risk is at most `max_risk`, with the rows that it is tested on."""

    correct: np.ndarray  # (n_rows,) bool
    confidence: np.ndarray  # (n_rows,)
    max_risk: float
    delta: float
    floor: float  # The last and laxest candidate.
    is_low_cut: bool = False  # Whether every row is guessed to be of one class.

    def certified(self) -> np.ndarray:
        """Return the thresholds that pass Learn-then-Test, from strict to lax."""
        # Scattered, so that a sorted file does no harm, and the same on every run.
        order = np.random.RandomState(0).permutation(len(self.correct))
        candidates, n_pilot = self._candidates(self.confidence[order])
        shares = self._shares_of_delta(len(candidates))
        p_values = self._p_values(order[n_pilot:], candidates, shares[0])

        passed, level = [], 0.0
        for candidate, p_value, share in zip(candidates, p_values, shares, strict=True):
            level += share
            if p_value < level:  # A test that passes hands its level on to the next.
                passed.append(candidate)
            else:
                level = 0.0
        return np.array(passed, dtype=float)

    def _candidates(self, confidence: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the thresholds from strict to lax, and how many first rows chose them."""
        n_rows = len(confidence)
        # The number of rows among which one error would still pass, and between two and
        # three, by the Poisson limit of the binomial. An earlier start fails on bad luck.
        fewest, ample = gammainccinv(1 + np.array([1, 2.7]), self.delta) / self.max_risk
        if self.is_low_cut:  # Here it is the right answers that are few.
            ample = max(ample, _FIRST_HITS / (1 - self.max_risk))
        n_first = np.clip(n_rows / 3, fewest, ample)
        n_pilot = max(25, n_rows // 25)
        n_tested = n_rows - n_pilot
        if n_tested <= n_first:
            return np.array([self.floor]), 0
        coverages = np.exp(np.arange(np.log(n_first / n_tested), 0, np.log(_GROWTH)))
        thresholds = np.quantile(confidence[:n_pilot], 1 - coverages, method="weibull")
        return np.append(thresholds[thresholds > self.floor], self.floor), n_pilot

    def _shares_of_delta(self, n_candidates: int) -> np.ndarray:
        """Return what each candidate adds to the level of the test. It sums to delta."""
        shares = np.zeros(n_candidates)
        starts = np.arange(0, n_candidates, _RESTART_EVERY)
        if self.is_low_cut:
            # A rare class cannot fill a large zone, so each start gets half of the last.
            shares[starts] = 0.5 ** np.arange(len(starts))
        else:
            shares[starts] = 1
        return shares * (self.delta / shares.sum())

    def _p_values(
        self, rows: np.ndarray, candidates: np.ndarray, first_level: float
    ) -> np.ndarray:
        """Return each candidate's chance of so few errors, were its risk just max_risk."""
        wrong, confidence = ~self.correct[rows], self.confidence[rows]
        n_answered = _count_at_least(confidence, candidates)
        n_wrong = _count_at_least(confidence[wrong], candidates)
        p_values = bdtr(n_wrong, n_answered, self.max_risk)

        # Rows beyond those that allow k errors, short of allowing k + 1, can only add
        # errors. That waste is large in a small test, so it counts just the first rows.
        sizes = np.ceil(bdtrin(np.arange(_FEW_ERRORS + 1), first_level, self.max_risk))
        for i in np.flatnonzero((n_answered > sizes[0]) & (n_answered < sizes[-1])):
            size = int(sizes[sizes <= n_answered[i]][-1])
            counted = wrong[confidence >= candidates[i]][:size]
            p_values[i] = bdtr(counted.sum(), size, self.max_risk)
        return p_values


def count_periods(rows: ScoredRows, delta: float | None) -> int:
    """Return the number of periods that must each keep a guarantee, or 0 without time.

    If periods are alike, the next is worse than all of n before it one time in n + 1.
    """
    if delta is None or rows.n_rows == 0 or np.ptp(rows.time) == 0:
        return 0
    return min(int(np.ceil(1 / delta - ROUNDING)) - 1, rows.n_rows)


def meet_guarantee(
    rows: ScoredRows,
    max_risk: float,
    delta: float,
    floor: float,
    laxest: float = -np.inf,
    n_periods: int = 0,
    *,
    is_low_cut: bool = False,
) -> Choice:
    """Return the laxest certified threshold, down to `floor`, or inf if there is none.

    `laxest` and the periods only pick among the certified thresholds, so they may depend
    on the labels.
    """
    rows = rows.answerable()
    test = RiskTest(rows.correct == 1, rows.confidence, max_risk, delta, floor, is_low_cut)
    certified = test.certified()
    if len(certified) == 0:
        return Choice(np.inf, partial(_none_certified, test))

    certified = certified[certified >= laxest]
    if len(certified) == 0:
        return Choice(np.inf, partial(_too_strict, rows.n_rows, max_risk, laxest))

    for period in rows.periods(n_periods):
        n_answered = _count_at_least(period.confidence, certified)
        n_wrong = _count_at_least(period.confidence[period.correct == 0], certified)
        certified = certified[n_wrong <= PERIOD_MARGIN * max_risk * n_answered + ROUNDING]
    if len(certified) == 0:
        return Choice(np.inf, partial(unsteady, max_risk, n_periods))
    return Choice(float(certified.min()))


def meet_miss(
    rows: ScoredRows, k: int, max_miss: float, delta: float | None, n_periods: int = 0
) -> Choice:
    """Return the other classes' laxest threshold that keeps the limit on class k."""
    # Sort the rows of the class by how soon a falling threshold would miss them. One that
    # is predicted rightly is missed at no threshold.
    own = rows.take((rows.true == k) & (rows.weight > 0))
    own = own._replace(confidence=np.where(own.predicted == k, -np.inf, own.confidence))
    own = own.take(np.argsort(-own.confidence, kind="stable"))

    allowed = np.flatnonzero(_may_miss_so_many(own.weight, max_miss, delta))
    if len(allowed) == 0:
        return Choice(np.inf, partial(_too_few_of_the_class, own.n_rows, max_miss, delta))
    # The threshold must lie above the surest row that must not be missed.
    first_kept = own.confidence[allowed[-1]]
    for period in own.periods(n_periods):
        first_kept = max(first_kept, period.confidence[int(max_miss * period.n_rows)])
    if first_kept == -np.inf:
        return Choice(-np.inf)
    above = rows.confidence[rows.confidence > first_kept]
    if len(above) == 0:
        return Choice(np.inf, partial(_too_sure, max_miss, first_kept))
    return Choice(just_below(np.array([above.min(), first_kept]), 0))


def _may_miss_so_many(
    weight: np.ndarray, max_miss: float, delta: float | None
) -> np.ndarray:
    """Tell for each i from 0 whether the first i rows of the class may be missed."""
    n_rows = len(weight)
    if n_rows == 0:
        return np.zeros(0, dtype=bool)
    if delta is not None:
        return bdtr(np.arange(n_rows), n_rows, max_miss) <= delta
    # On average, the next row may be one more miss: (i + 1) / (n + 1) <= max_miss.
    share, one_row = weight / weight.sum(), share_of_one_row(weight)
    missed = share.cumsum() - share
    return missed + one_row <= max_miss * (1 + one_row) + ROUNDING


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return how many of the values reach each threshold."""
    return len(values) - np.searchsorted(np.sort(values), thresholds)


# The rest explains why a limit was not met. The caller adds which rows are abstained on.


def unsteady(max_risk: float, n_periods: int) -> str:
    """Explain that a limit held on the calibration rows as a whole, but not over time."""
    return (
        f"The rows are in time order, and no certified threshold kept max_risk={max_risk} "
        f"in each of the {n_periods} periods of the calibration rows, with a tenth to "
        "spare. Relax the limit, hold out more rows with a smaller cv, or keep the limit "
        "in use with review.ReviewQueue."
    )


def _too_strict(n_rows: int, max_risk: float, laxest: float) -> str:
    return (
        f"max_miss or the other class's cut needs a threshold of {laxest:.6g}, and "
        f"{n_rows} calibration rows are too few to certify max_risk={max_risk} at one so "
        "strict."
    )


def _none_certified(test: RiskTest) -> str:
    return (
        f"No threshold can be certified for max_risk={test.max_risk} at "
        f"delta={test.delta:.3g} on {len(test.correct)} calibration rows. "
        f"{_risk_within_reach(test)}{_half_within_reach(test)} {_rows_needed(test)}"
    )


def _half_within_reach(test: RiskTest) -> str:
    """Say so if the plain rule does what a low cut cannot, whose first zone is larger."""
    if not test.is_low_cut:
        return ""
    is_likelier = test.confidence > 0.5
    plain = RiskTest(
        test.correct[is_likelier], test.confidence[is_likelier], 0.5, test.delta, floor=0.5
    )
    if len(plain.certified()) == 0:
        return ""
    return " They can also certify max_risk=0.5, which tests only chances above a half."


def _risk_within_reach(test: RiskTest) -> str:
    """Name the lowest risk, to two digits, that these rows would certify."""
    risks = {float(f"{risk:.2g}") for risk in np.geomspace(test.max_risk, 0.99, 60)}
    for risk in sorted(risks):
        if len(test._replace(max_risk=risk).certified()):
            return f"These rows can certify max_risk={risk}."
    return "These rows can certify no risk below 1."


def _rows_needed(test: RiskTest) -> str:
    """Say how many rows would certify the limit, if more rows erred as often as these."""
    fewest = fewest_rows(test.max_risk, test.delta)
    need = f"The target needs at least {fewest} answered rows without an error"
    if len(test.correct) == 0:
        return f"{need}."
    coverages = np.linspace(1, 0.1, 10)
    if test.is_low_cut:  # Only the top few per cent may be precise enough.
        coverages = np.geomspace(1, 0.01, 10)
    thresholds = np.quantile(test.confidence, 1 - coverages)
    answered = _count_at_least(test.confidence, thresholds)
    errors = _count_at_least(test.confidence[~test.correct], thresholds)
    # Rows without an error do not show a risk of zero, so a little is assumed.
    errors = np.maximum(errors, np.minimum(0.5, answered * test.max_risk / 4))
    for factor in np.geomspace(1.25, 1e4, 60):
        # The Clopper-Pearson upper bound, from so many times the rows.
        right = answered - errors
        bound = betaincinv(factor * errors + 1, factor * right, 1 - test.delta)
        if (bound <= test.max_risk).any():
            n_rows = float(f"{factor * len(test.correct):.2g}")
            return f"{need}, and about {n_rows:.0f} rows at the error rates seen."
    return (
        f"{need}; at the error rates seen, more rows would not help. It needs a better "
        "model, or else some labels are wrong: each counts as an error. Then give retune a "
        "few hundred new rows whose labels were checked."
    )


def _too_few_of_the_class(n_rows: int, max_miss: float, delta: float | None) -> str:
    needed = fewest_rows(max_miss, delta)
    found = (
        f"max_miss={max_miss} needs at least {needed} held-out rows of that class, and "
        f"there are {n_rows}."
    )
    if delta is None or n_rows == 0:
        return found
    # With no miss among them: (1 - max_miss) ** n_rows <= delta.
    lowest = np.ceil(100 * (1 - delta ** (1 / n_rows))) / 100
    return f"{found} At its part of delta, {delta:.3g}, they allow max_miss={lowest:g}."


def _too_sure(max_miss: float, confidence: float) -> str:
    return (
        f"max_miss={max_miss} cannot be met, because too many of its rows are taken for "
        f"another class at the highest confidence, {confidence:.6g}. It needs a laxer "
        "limit, more rows of that class, or a model that is less sure of those."
    )
