"""Learn from the reviewers: compare another model with the one in use, and retrain.

People label the hard rows, and only a sample of the others. A fit needs no weights for
that, since the rows were picked by their features. An estimate does need them.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from ..._estimator.base import BaseAbstainer
from ..._fingerprints import fingerprints
from ..._inputs.checks import warn
from ..._inputs.containers import aligned, count_rows, refuse_lazy, stacked, take_rows
from ..._inputs.labels import check_same_type, encode, spelt_as
from ..._inputs.types import Estimator, Features, Labels
from ..._rules.decisions import Request
from ..._rules.limits import Limit
from ..._wrapping.cross_fit import FitJob
from ..._wrapping.nesting import walk
from ..._wrapping.periods import Timeline, check_rows
from ..._wrapping.reading import opinion_of
from .._desk.ids import row_ids
from .._policy.accounts import unpacked
from .._policy.batch import read_batch
from .._policy.recalibration import recalibrate
from .._policy.routing import group_places, log_probabilities
from .._store.tables import Tables
from . import records as _records
from .versions import Setup

_N_REPLICATES, _N_STRATA = 400, 10
_FEWEST_ROWS, _FEWEST_AUDITS = 50, 10
_HELD_OUT = 1 / 3
_FEWEST_TO_RECOGNISE, _LEAST_CORRELATION = 10, 0.99
UNDECIDED = "too few rows to tell"


class Cases(NamedTuple):
    """Rows whose labels were asked for or that were left unanswered, oldest first."""

    rows: np.ndarray  # positions in X
    label: np.ndarray  # places in `classes`, or -1 if none came
    audited: np.ndarray
    chance: np.ndarray
    error: np.ndarray  # the queue's chance that its guess was wrong
    guess: np.ndarray
    is_current: np.ndarray  # whether the model in use decided the row
    classes: np.ndarray  # all that the queue knows

    def take(self, rows: np.ndarray) -> "Cases":
        return Cases._make([*(column[rows] for column in self[:-1]), self.classes])

    def weights(self) -> np.ndarray:
        """Return how many rows each labelled one stands for, and 0 for the others.

        Audits go missing at random. Reviews go missing by their priority, so a missing one
        hands its weight to labelled ones that were about as doubtful.
        """
        labelled = self.label >= 0
        stratum = np.zeros(len(labelled), np.intp)
        if len(errors := self.error[labelled & ~self.audited]):
            shares = np.arange(1, _N_STRATA) / _N_STRATA
            edges = np.unique(np.quantile(errors, shares, method="lower"))
            stratum = np.searchsorted(edges[edges < errors.max()], self.error)
        stratum = np.where(self.audited, 0, 1 + stratum)
        weight = 1 / np.where(self.audited, self.chance, 1)
        asked, came = np.bincount(stratum, weight), np.bincount(stratum, weight * labelled)
        return weight * labelled * (asked / np.maximum(came, 1))[stratum]


def find_cases(tables: Tables, setup: Setup, X: Features, ids: Labels) -> Cases:
    """Look up the rows of X in the records. Some of them must have a label."""
    refuse_lazy(X)
    names = row_ids(ids, count_rows(X))
    found = [
        (record, row)
        for row, record in enumerate(_records.match(tables, names))
        if record is not None and record.note and record.state != "answered"
    ]
    found.sort(key=lambda pair: pair[0].number)
    records, rows = [record for record, _ in found], np.array([row for _, row in found])
    labels = _records.label_places(tables, [record.label for record in records])
    if not (labels >= 0).any():
        raise ValueError(
            f"None of these {len(names)} rows has a label in the queue. Give the rows and "
            "the ids as they were routed, after feedback has had their labels."
        )
    notes = unpacked([record.note for record in records if record.note])
    is_current = np.array([record.version == setup.version for record in records])
    columns = notes["answered"], notes["chance"], notes["p"][:, 0], notes["guess"]
    cases = Cases(rows, labels, *columns, is_current, np.array(tables.classes))
    prints = fingerprints(take_rows(X, rows), setup.columns).tolist()
    differs = np.array(
        [r.fingerprint not in (None, own) for r, own in zip(records, prints, strict=True)]
    )
    if not differs.any():
        return cases
    found_other = (
        f"{differs.sum():,} of {len(rows):,} rows of X have other cells than when their "
        "ids were routed."
    )
    advice = "Check that ids is in the order of X, and give the rows as they were routed."
    if differs[labels >= 0].mean() <= 0.5:
        warn(f"{found_other} They are left out. {advice}")
        return cases.take(~differs)
    if not _is_scored_as_before(setup, X, cases, notes["log_p"]):
        raise ValueError(f"{found_other} Nothing was changed. {advice}")
    warn(f"{found_other} They are used, since the model scores them as it did. {advice}")
    return cases


def _is_scored_as_before(
    setup: Setup, X: Features, cases: Cases, log_p: np.ndarray
) -> bool:
    """Tell whether the model still gives the noted `log_p`, whose scale is the queue's.

    It does if the rows have only gained columns, or were rounded to another dtype.
    """
    own = cases.is_current & (cases.label >= 0)
    if own.sum() < _FEWEST_TO_RECOGNISE:
        return False
    request, n_classes = Request(explain=False, check_batch=False), len(setup.classes)
    proba = opinion_of(setup.model, take_rows(X, cases.rows[own]), request).proba
    now = log_probabilities(proba, np.arange(n_classes), n_classes)
    then = log_p[own][:, encode(setup.classes, cases.classes)]
    now, then = (logs - logs.mean(axis=0, dtype=float) for logs in (now, then))
    least = _LEAST_CORRELATION * np.linalg.norm(now) * np.linalg.norm(then)
    return bool((now * then).sum() > least)


class Ranking(NamedTuple):
    """The rows that one limit may hold back, the safest first."""

    limit: Limit
    order: np.ndarray  # their positions
    harmful: np.ndarray  # in that order: whether an answer would count against the limit
    base: np.ndarray  # for a limit on misses, the positions of its class's rows


def compare(old: Setup, new: Setup, X: Features, cases: Cases) -> Bunch:
    """Estimate how much more the new model would answer under the old one's limits.

    Each model is recalibrated, and gets the laxest thresholds that keep the limits on the
    weighted rows. The interval is a Bayesian bootstrap's, with the same draws for both.
    """
    weight = cases.weights()
    n_audits = np.count_nonzero(weight[cases.audited])
    is_enough = np.count_nonzero(weight) >= _FEWEST_ROWS
    is_enough &= n_audits >= _FEWEST_AUDITS or not cases.audited.any()
    cases, weight = cases.take(weight > 0), weight[weight > 0]
    X = take_rows(X, cases.rows)
    groups: list[Hashable] = [None]
    group = np.zeros(len(weight), np.intp)
    if (labels := old.settings.groups_of(X)) is not None:
        groups, group = group_places(groups, labels)
    limits = old.settings.limits(groups[1:])
    if not old.settings.levels:  # The limit is then the risk that the queue has run.
        answers = weight * cases.audited
        risk = answers @ (cases.guess != cases.label) / max(answers.sum(), 1)
        limits = [Limit("max_risk", risk)]

    both = [_rankings(each, old, X, cases, weight, group, limits) for each in (old, new)]
    before, after = (_coverage(*each, weight) for each in both)
    low, high, verdict = -1.0, 1.0, UNDECIDED
    if is_enough:
        rng, differences = np.random.default_rng(0), []
        for _ in range(_N_REPLICATES):
            drawn = weight * rng.exponential(size=len(weight))
            differences.append(_coverage(*both[1], drawn) - _coverage(*both[0], drawn))
        low, high = np.quantile(differences, [0.025, 0.975]).tolist()
        low, high = min(low, after - before), max(high, after - before)
    if low > 0 or high < 0:
        verdict = "better" if low > 0 else "worse"
    difference = after - before
    return Bunch(coverage=after, difference=difference, low=low, high=high, verdict=verdict)


def _rankings(
    setup: Setup,
    old: Setup,
    X: Features,
    cases: Cases,
    weight: np.ndarray,
    group: np.ndarray,
    limits: list[Limit],
) -> tuple[np.ndarray, list[Ranking]]:
    """Return the rows that a model may answer, and its ranking for each of the limits."""
    settings = replace(setup.settings, steers=True)
    batch = read_batch(setup.model, X, settings, request=Request(check_batch=False))
    n_classes = len(setup.classes)
    true = encode(cases.classes, setup.classes)[cases.label]  # n_classes if it lacks one
    log_p = log_probabilities(batch.opinion.proba, np.arange(n_classes), n_classes)
    # Unequal weights tell as much as a smaller number of equal ones.
    effective = weight * weight.sum() / (weight @ weight)
    proba = recalibrate(log_p, group, true, effective, np.inf).probabilities(log_p, group)
    _, guess, allowed = batch.propose(proba)
    error = 1 - proba[np.arange(len(guess)), guess]
    proba = np.column_stack([proba, error])  # for a class that the model lacks
    lots = np.random.default_rng(0).random(len(guess))

    rankings, named = [], np.zeros(len(guess), bool)
    own_place, known_place = (
        encode(old.classes, c) for c in (setup.classes, cases.classes)
    )
    has_risk = any(limit.kind == "max_risk" for limit in limits)
    for limit in sorted(limits, key=lambda limit: limit.kind):  # The misses come first.
        members = np.ones(len(guess), bool)
        if limit.group is not None:
            members = group == limit.group + 1
        if limit.kind == "max_miss":
            of_class = members & (cases.label == known_place[limit.label])
            named |= members & (not has_risk)
            key, harmful = proba[:, own_place[limit.label]], of_class
            members = members & (guess != own_place[limit.label])
        else:
            if limit.label is not None:
                members = members & (guess == own_place[limit.label])
            named |= members
            key, harmful, of_class = error, guess != true, members[:0]
        rows = np.flatnonzero(members & allowed)
        order = rows[np.lexsort((lots[rows], key[rows]))]
        rankings.append(Ranking(limit, order, harmful[order], np.flatnonzero(of_class)))
    return allowed & named, rankings


def _coverage(allowed: np.ndarray, rankings: list[Ranking], weight: np.ndarray) -> float:
    """Return the share of the weight that the laxest thresholds answer."""
    answered = weight * allowed
    for limit, order, harmful, base in rankings:
        ranked = answered[order]
        total = weight[base].sum() if limit.kind == "max_miss" else ranked.cumsum()
        safe = np.flatnonzero((ranked * harmful).cumsum() <= limit.level * total + 1e-9)
        answered[order[safe.max(initial=-1) + 1 :]] = 0
    return float(answered.sum() / weight.sum())


def retrain(
    setup: Setup, X: Features, cases: Cases, X_past: Features, y_past: Labels
) -> Bunch:
    """Return `compare`'s result for a clone of the model, with the model to go on with.

    A first clone is judged on the latest rows, which neither it nor the model in use has
    seen. Unless it is worse, a second one learns from those rows too.
    """
    check_trainable(setup.model, X_past, y_past)
    labelled = np.flatnonzero(cases.label >= 0)
    table, y = take_rows(X, cases.rows[labelled]), cases.classes[cases.label[labelled]]
    if X_past is not None:
        y_past = check_rows(X_past, y_past)
        check_same_type(y_past, y, "y_past", "the queue's classes")
        order = Timeline.of(setup.model, X_past, quiet=True).order
        X_past = take_rows(X_past, order)
        dates: list = [getattr(part, "index", None) for part in (X_past, table)]
        table = stacked(aligned(X_past, table, "X_past"), table)
        if all(getattr(index, "inferred_type", None) == "datetime64" for index in dates):
            table.index = dates[0].append(dates[1])  # The model may take its time from it.
        y = np.concatenate([spelt_as(y_past, cases.classes, "y_past")[order], y])

    job = FitJob(setup.model, table, y, {})
    # The model in use may have been trained on the rows of earlier versions.
    unseen = labelled[labelled > np.flatnonzero(~cases.is_current).max(initial=-1)]
    n_held_out = min(len(unseen), int(_HELD_OUT * len(labelled)))
    result = Bunch(
        coverage=np.nan, difference=np.nan, low=-1.0, high=1.0, verdict=UNDECIDED
    )
    if n_held_out:
        model = job.part(np.arange(len(y) - n_held_out)).fit()
        held_out = cases.take(np.arange(labelled[-n_held_out], len(cases.rows)))
        result = compare(setup, Setup.of(model, setup.options), X, held_out)
    if result.verdict != "worse":
        model = job.fit(rule_is_used=not setup.settings.steers)
    return Bunch(**result, model=model, swapped=result.verdict != "worse")


def check_trainable(model: Estimator, X_past: Features, y_past: Labels) -> None:
    """Refuse a model of which a clone would learn nothing, and half of a past."""
    if (X_past is None) != (y_past is None):
        raise ValueError("X_past and y_past must be given together.")
    for _, layer, frozen in walk(model):
        is_wrapper = isinstance(layer, BaseAbstainer) and layer._inner_models()
        if hasattr(layer, "fit") and not (frozen or is_wrapper):
            return
    raise ValueError(
        f"Nothing in {model!r} can be trained, since it is frozen or its scores come from "
        "elsewhere. Train a model yourself, and pass it to compare and to set_model."
    )
