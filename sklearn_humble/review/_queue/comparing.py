"""Compare another model with the one in use, on the labels that people gave.

People label the hard rows, and only a sample of the others. So each label counts with its
weight from `Cases.weights`. There are two measures. The share of rows that a model could
answer under the limits is what a team cares about, but a few errors move it far. The
Brier score needs far fewer labels to tell two models apart, and unlike the log-loss it is
bounded, so that one reviewer's slip cannot outweigh all other rows.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from ..._inputs.containers import take_rows
from ..._inputs.labels import encode
from ..._inputs.types import Features
from ..._rules.decisions import Request
from ..._rules.limits import Limit
from .._policy.batch import read_batch
from .._policy.low_cuts import best_ruled_in
from .._policy.notes import NO_CLASS
from .._policy.plan import group_places
from .._policy.scores import Scores
from .._policy.thresholds import count_answerable
from .cases import Cases
from .workers import Setup

UNDECIDED = "too few rows to tell"
_N_REPLICATES = 400
# Two models are judged only on this many labels, and with an audit for each tenth of the
# rows that was answered. On fewer, an interval misses the errors that are yet to be seen.
_FEWEST_LABELS = 50
_MOST_ROWS_PER_AUDIT = 0.1


def lack_of_labels(cases: Cases) -> str:
    """Say why these cases cannot tell two models apart, or return "" if they may."""
    n_labels = int(cases.is_labelled.sum())
    if n_labels < _FEWEST_LABELS:
        return f"{n_labels} labels, and {_FEWEST_LABELS} are needed"
    if cases.lacks_answers:
        return "none of the rows that were answered. Give all rows of a period"
    n_audits = int((cases.answered & cases.is_reviewed).sum())
    coverage = np.average(cases.answered, weights=cases.n_rows)
    n_needed = round(coverage / _MOST_ROWS_PER_AUDIT)
    if n_audits < n_needed:
        return f"{n_audits} audits of the answers, and {n_needed} are needed"
    return ""


class _View(NamedTuple):
    """What one model makes of the cases. Classes are places in the queue's classes."""

    proba: np.ndarray  # (n_rows, K) as the model gave them
    recalibrated: np.ndarray  # (n_rows, K)
    guess: np.ndarray  # (n_rows,) the class that it would answer
    allowed: np.ndarray  # (n_rows,) whether it may, if no limit objects


class _Ranking(NamedTuple):
    """The rows that one limit may hold back, the safest first."""

    limit: Limit
    order: np.ndarray  # their positions among the cases
    harm: np.ndarray  # in that order: whether an answer would count against the limit
    base: np.ndarray | None  # for a limit on misses, the positions of its class's rows


class Comparison:
    """The model in use and a rival, on the same cases."""

    def __init__(self, old: Setup, new: Setup, X: Features, cases: Cases) -> None:
        self._cases, self._weight = cases, cases.weights()
        self._settings = old.settings
        # The rival may have classes that the queue has never seen. They come last.
        is_new = encode(new.classes, cases.classes) == len(cases.classes)
        self._classes = np.concatenate([cases.classes, new.classes[is_new]])
        self._places = encode(old.classes, self._classes)  # of the limits' classes
        X = take_rows(X, cases.rows)
        # Group 0 holds the rows of a queue without groups.
        self._groups: list[Hashable] = [None]
        self._group = np.zeros(len(cases), np.intp)
        if (labels := old.settings.groups_of(X)) is not None:
            self._groups, self._group = group_places(self._groups, labels)
        self._limits = self._find_limits()
        self._old, self._new = self._view(old, X), self._view(new, X)

    def coverages(self) -> Bunch:
        """Estimate how much more the rival would answer: the result of `compare`.

        Each model gets the laxest thresholds that keep the limits on the weighted labels.
        The interval is a Bayesian bootstrap's, with the same draws for both models.
        """
        old, new = self._rankings(self._old), self._rankings(self._new)
        coverage = _best_coverage(*new, self._weight)
        difference = coverage - _best_coverage(*old, self._weight)
        result = Bunch(
            coverage=coverage, difference=difference, low=-1.0, high=1.0, verdict=UNDECIDED
        )
        if lack_of_labels(self._cases):
            return result

        rng, differences = np.random.default_rng(0), [difference]
        reviewed = np.flatnonzero(self._weight)
        for _ in range(_N_REPLICATES):
            weight = self._weight.copy()
            weight[reviewed] *= rng.exponential(size=len(reviewed))
            differences.append(_best_coverage(*new, weight) - _best_coverage(*old, weight))
        low, high = np.quantile(differences, [0.025, 0.975]).tolist()
        result.low, result.high = min(low, difference), max(high, difference)
        if result.low > 0:
            result.verdict = "better"
        elif result.high < 0:
            result.verdict = "worse"
        return result

    def brier_gain(self) -> tuple[float, float]:
        """Return by how much the rival's Brier score is lower, and its standard error.

        The estimate is doubly robust. Every row, with a label or not, adds the gain to
        expect if the model in use is right about its chances. So a rival is seen to
        contradict sure answers also where no audit fell. The labels correct that:

            gain = expected + weight * (observed - expected)
        """
        gain_by_class = _brier_losses(self._old.proba) - _brier_losses(self._new.proba)
        expected = (self._old.recalibrated * gain_by_class).sum(axis=1)

        labelled = np.flatnonzero(self._cases.is_labelled)
        observed = np.zeros(len(expected))  # A skipped row is a loss to both alike.
        observed[labelled] = gain_by_class[labelled, self._cases.label[labelled]]
        n_rows = self._cases.n_rows
        gain = n_rows * expected + self._weight * (observed - expected)
        mean = gain.sum() / n_rows.sum()
        standard_error = np.linalg.norm(gain - n_rows * mean) / n_rows.sum()
        return float(mean), float(standard_error)

    def _view(self, setup: Setup, X: Features) -> _View:
        """Score the rows with a model, and propose answers as the queue would with it."""
        settings = replace(setup.settings, steers=True)
        batch = read_batch(setup.model, X, settings, request=Request(check_batch=False))
        places, n_classes = encode(setup.classes, self._classes), len(self._classes)
        proba = np.zeros((len(self._cases), n_classes))
        proba[:, places] = batch.opinion.proba
        scores = Scores.of_opinion(batch.opinion, self._group, places, n_classes)
        recalibrated = self._recalibrated(scores)

        # A limit may ask for a rare class to be answered below a chance of one half.
        ruled_in = np.full(len(proba), NO_CLASS)
        by_limits = best_ruled_in(
            self._limits, recalibrated[:, self._places], self._group, self._cases.n_rows
        )
        places_in_limits = encode(setup.classes, self._settings.classes)
        for own_place, place_in_limits in enumerate(places_in_limits):
            ruled_in[by_limits == place_in_limits] = own_place

        proposal = batch.propose(recalibrated[:, places], ruled_in)
        return _View(proba, recalibrated, places[proposal.guess], proposal.allowed)

    def _recalibrated(self, scores: Scores) -> np.ndarray:
        """Return the (n_rows, K) probabilities after a recalibration on the labels."""
        seen = self._weight > 0
        # The priors weigh against the sum of the weights. Unequal weights tell as much as
        # a smaller number of equal ones, sum(w)^2 / sum(w^2), so they are scaled to that.
        weight = self._weight[seen]
        weight = weight * weight.sum() / (weight @ weight)
        reviewed = Scores._make(column[seen] for column in scores)
        fits = reviewed.recalibrate(self._cases.label[seen], weight, half_life=np.inf)
        n_groups, n_classes = len(self._groups), len(self._classes)
        return scores.probabilities([fit.widened(n_groups, n_classes) for fit in fits])

    def _find_limits(self) -> list[Limit]:
        """Return the queue's limits. If it has none, the risk that it has run is one."""
        if self._settings.levels:
            return self._settings.limits(self._groups[1:])
        cases = self._cases
        is_audit = cases.answered & cases.is_reviewed
        if not is_audit.any():
            return [Limit("max_risk", 0.0)]
        is_wrong = cases.guess != cases.label
        risk = np.average(is_wrong[is_audit], weights=self._weight[is_audit])
        # Audits that found no error do not show a risk of 0, to which only the model in
        # use could be held. They count as half an error.
        return [Limit("max_risk", max(float(risk), 0.5 / is_audit.sum()))]

    def _rankings(self, view: _View) -> tuple[np.ndarray, list[_Ranking]]:
        """Return the rows that a model may answer, and its ranking for each limit.

        As in routing, limits on misses come first, since the answers that a limit on the
        risk takes away later can only lower the misses.
        """
        label, n_rows = self._cases.label, len(self._cases)  # SKIPPED equals no guess.
        error = 1 - view.recalibrated[np.arange(n_rows), view.guess]
        lots = self._cases.lots()  # They break ties.
        limits = sorted(self._limits, key=lambda limit: limit.kind != "max_miss")

        rankings, is_limited = [], np.zeros(n_rows, bool)
        for limit in limits:
            members = np.ones(n_rows, bool)
            if limit.group is not None:
                members = self._group == limit.group + 1
            if limit.kind == limits[-1].kind:  # A group that it does not name gets nothing.
                is_limited |= members

            if limit.kind == "max_miss":
                missed = self._places[limit.label]
                danger, harm = view.recalibrated[:, missed], label == missed
                base = np.flatnonzero(members & harm)
                members = members & (view.guess != missed)
            else:
                danger, harm, base = error, view.guess != label, None
                if limit.label is not None:
                    members = members & (view.guess == self._places[limit.label])

            rows = np.flatnonzero(members & view.allowed & (self._weight > 0))
            order = rows[np.lexsort((lots[rows], danger[rows]))]
            rankings.append(_Ranking(limit, order, harm[order], base))
        return view.allowed & is_limited, rankings


def compare(old: Setup, new: Setup, X: Features, cases: Cases) -> Bunch:
    """Estimate how much more the new model would answer under the old one's limits."""
    return Comparison(old, new, X, cases).coverages()


def _brier_losses(proba: np.ndarray) -> np.ndarray:
    """Return (n_rows, K) squared distances of each row's probabilities from each class."""
    # |p - one_hot(k)|^2 = sum(p^2) - 2 p[k] + 1
    return (proba**2).sum(axis=1, keepdims=True) - 2 * proba + 1


def _best_coverage(
    allowed: np.ndarray, rankings: list[_Ranking], weight: np.ndarray
) -> float:
    """Return the share of the weight that the laxest thresholds answer."""
    answered = weight * allowed
    for limit, order, harm, base in rankings:
        class_weight = None
        if base is not None:
            class_weight = weight[base].sum()
        n_safe = count_answerable(
            harm, limit.level, weight=answered[order], base=class_weight
        )
        answered[order[n_safe:]] = 0
    return float(answered.sum() / weight.sum())
