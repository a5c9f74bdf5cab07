"""Compare another model with the one in use, on the labels that people gave."""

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
from .._policy.recalibration import recalibrate
from .._policy.routing import group_places, log_probabilities
from .cases import Cases
from .workers import Setup

_N_REPLICATES = 400
_FEWEST_ROWS, _FEWEST_AUDITS = 50, 10
UNDECIDED = "too few rows to tell"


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
