"""Referrals and errors by class, by group and by period, and which of those fare worst.

A *referral* is an abstention. `cases.py` defines the arrays of `Cases`.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._inputs.groups import By, distinct_groups, group_codes, read_by
from ..._inputs.types import Label, Labels
from ..._wrapping.periods import Timeline
from ...metrics._intervals import Share
from .cases import Cases

MOST_PERIODS = 6
ROWS_PER_POINT = 50  # of a chart. With fewer, the ranges are too wide to show anything.
LEAST_REFERENCE = 30  # A smaller group would often be the best-treated one by chance.
_MOST_CLASSES = 4  # whose answers, or misses, are compared between groups


@dataclass(frozen=True)
class Breakdown:
    """Classes or groups. Each list has an entry for each of `labels`."""

    labels: list[Label]
    referred: list[Share]
    risk: list[Share]
    worst_first: list[int]  # The places of those that have any rows.

    @classmethod
    def of(
        cls, cases: Cases, keys: np.ndarray, labels: list[Label], *harms: list[float]
    ) -> "Breakdown":
        """`keys` has each row's place in `labels`. `harms` are more ways to fare badly."""
        referred = cases.shares(keys, len(labels), ~cases.answered)
        risk = cases.shares(keys, len(labels), cases.wrong, cases.answered)
        return cls(labels, referred, risk, worst_first(lows(risk), lows(referred), *harms))


def lows(shares: list[Share]) -> list[float]:
    """Return the low ends, to rank by. One error in two rows must not come first."""
    return [share.low for share in shares]


def worst_first(*harms: list[float]) -> list[int]:
    """Rank by several harms, which take turns to name their worst.

    A place whose harms are all NaN has no rows, and is left out.
    """
    scores = np.nan_to_num(harms, nan=-1)  # (n_harms, n_places)
    has_rows = scores.max(axis=0) >= 0
    rankings = np.argsort(-scores, axis=1, kind="stable")
    in_turn = rankings.T.ravel()
    return list(dict.fromkeys(in_turn[has_rows[in_turn]].tolist()))


@dataclass(frozen=True)
class ByClass:
    """How each class fared, as the true class and as the answer."""

    by_truth: Breakdown
    wrong_when_given: list[Share]
    failing: list[int]  # The classes that are mostly answered wrongly, the surest first.

    @classmethod
    def of(cls, cases: Cases) -> "ByClass":
        given = cases.shares(cases.guess, len(cases.classes), cases.wrong, cases.answered)
        by_truth = Breakdown.of(cases, cases.truth, cases.classes, lows(given))
        risk = np.array([share.value for share in by_truth.risk])
        # A class that is never given, or only must not be missed, is meant to be referred.
        # So its errors are counted among all its rows, and not among those answered.
        never = np.flatnonzero(cases.decisions.opinion.never_answer)
        # So are those of a class whose false alarms the user has allowed, by a low cut.
        alarmed = [
            1 - limit.label
            for limit in cases.limits
            if limit.label is not None
            and limit.reaches_below_half(len(cases.model_classes))
        ]
        for k in {*never.tolist(), *cases.with_limit_on_misses, *alarmed}:
            risk[k] *= 1 - by_truth.referred[k].value
        failing = np.flatnonzero(risk > 0.5).tolist()
        failing.sort(key=lambda k: -by_truth.risk[k].low)
        return cls(by_truth, given, failing)


@dataclass(frozen=True)
class AnswerRates:
    """The share of each group that gets one answer."""

    label: int
    shares: list[Share]
    highest: float  # The highest share of a group that is large enough to compare with.


@dataclass(frozen=True)
class Groups:
    column: str | None  # The name of the column that they come from.
    by_group: Breakdown
    misses: dict[int, list[Share]]  # by true class, for those of `Cases.watched`
    rates: list[AnswerRates]  # of the commonest answers
    n_answers: int  # How many different answers were given.
    has_small_groups: bool  # Whether any is too small to compare with.

    @classmethod
    def of(cls, cases: Cases, by: By | Labels) -> "Groups":
        of_rows = read_by(by, cases.X)
        labels = distinct_groups(of_rows)
        keys = group_codes(of_rows, labels)
        sizes = np.bincount(keys[cases.weight > 0], minlength=len(labels))
        is_large = sizes >= min(LEAST_REFERENCE, sizes.max())

        answers = Counter(cases.guess[cases.answered].tolist())
        rates = []
        shortfall = np.zeros(len(labels))  # How far a group surely falls short of another.
        for k in sorted(dict(answers.most_common(_MOST_CLASSES))):
            shares = cases.shares(keys, len(labels), cases.decisions.codes == k)
            highest = max(shares[g].value for g in np.flatnonzero(is_large))
            rates.append(AnswerRates(k, shares, highest))
            if highest:
                gaps = [1 - share.high / highest for share in shares]
                shortfall = np.fmax(shortfall, gaps)

        misses = {
            k: cases.shares(keys, len(labels), cases.wrong, among=cases.truth == k)
            for k in cases.watched[:_MOST_CLASSES]
        }
        harms = [shortfall.tolist(), *map(lows, misses.values())]
        return cls(
            column=_column_name(by),
            by_group=Breakdown.of(cases, keys, labels, *harms),
            misses=misses,
            rates=rates,
            n_answers=len(answers),
            has_small_groups=not is_large.all(),
        )


def _column_name(by: By | Labels) -> str | None:
    name = getattr(by, "name", by)  # A series has a name.
    if isinstance(name, str) and name:
        return name
    return None


@dataclass(frozen=True)
class Periods:
    ends: np.ndarray  # (n_periods, 2) first and last times, as datetimes or numbers
    referred: list[float]
    risk: list[Share]
    max_risk: float | None

    @classmethod
    def of(cls, cases: Cases) -> "Periods | None":
        """Cut the rows into periods of about one size. None if they follow no time."""
        timeline = Timeline.of(cases.model, cases.X, quiet=True)
        if timeline.times is None:
            return None
        n_wanted = int(np.clip(len(cases.y) // ROWS_PER_POINT, 2, MOST_PERIODS))
        edges = timeline.edges(n_wanted)
        keys = np.empty_like(cases.truth)
        for i, (start, stop) in enumerate(pairwise(edges)):
            keys[timeline.order[start:stop]] = i
        first_and_last = np.column_stack([edges[:-1], edges[1:] - 1])
        if timeline.is_dated:
            ends = timeline.dates(first_and_last)
        else:
            ends = timeline.times[first_and_last]
        return cls(
            ends,
            [share.value for share in cases.shares(keys, len(ends), ~cases.answered)],
            cases.shares(keys, len(ends), cases.wrong, cases.answered),
            cases.limits.overall("max_risk").get(None),
        )
