"""Answer a rare class below a chance of one half, where its limit asks for that.

With two classes, a limit such as ``max_risk={"ill": 0.75}`` gives its class a *low cut*.
That class is the guess for every row whose chance of it passes the limit's threshold,
whichever is the likeliest. So the guesses depend on that threshold, and it is set first.
"""

from dataclasses import replace

import numpy as np

from ..._rules.limits import Limit
from .notes import NO_CLASS, Notes
from .plan import Plan, set_guesses
from .thresholds import count_answerable, recalibrated, with_thresholds


def with_low_cuts(
    plan: Plan,
    window: Notes,
    lots: np.ndarray,
    aims: np.ndarray,
    floors: np.ndarray,
    never_answer: np.ndarray,
) -> Plan:
    """Set the thresholds as `with_thresholds` does, in a plan that has `low_accounts`.

    `never_answer` has the places of the classes that are no answer.
    """
    proba, group = recalibrated(plan, window), window["group"]
    plan = replace(plan, low_classes=_low_classes(plan, proba, group))

    def thresholds_for(guess: np.ndarray) -> Plan:
        notes = window.copy()
        set_guesses(plan, notes, guess, proba)
        notes["allowed"] &= ~np.isin(guess, never_answer)
        return with_thresholds(plan, notes, lots, aims, floors)

    # 1. Every row is a candidate for the class with the low cut.
    likeliest, low_class = proba.argmax(axis=1), plan.low_classes[group]
    first = thresholds_for(np.where(low_class == NO_CLASS, likeliest, low_class))
    # 2. The rows that the cut leaves keep their likeliest class, under the other limits.
    ruled_in = classes_ruled_in(first, proba, group)
    second = thresholds_for(np.where(ruled_in == NO_CLASS, likeliest, ruled_in))

    is_miss, account_group, label = plan.accounts.T
    is_low = ~is_miss.astype(bool) & (label != NO_CLASS)
    is_low &= label == plan.low_classes[account_group]
    return replace(
        second,
        thresholds=np.where(is_low, first.thresholds, second.thresholds),
        ceilings=np.where(is_low, first.ceilings, second.ceilings),
    )


def _low_classes(plan: Plan, proba: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return each group's class with a low cut. If both ask for it, it is the rarer."""
    low_classes = np.full(len(plan.groups), NO_CLASS)
    limits = plan.accounts[plan.low_accounts, 1:]
    for place in np.unique(limits[:, 0]):
        classes = limits[limits[:, 0] == place, 1]
        sizes = proba[group == place].sum(axis=0)
        if len(classes) == 1 or sizes.any():
            low_classes[place] = classes[sizes[classes].argmin()]
    return low_classes


def classes_ruled_in(plan: Plan, proba: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return for each row the class whose low cut it passes, or NO_CLASS."""
    low_class = plan.low_classes[group]
    error = 1 - proba[np.arange(len(group)), low_class]
    threshold = plan.thresholds[plan.risk_accounts[group, low_class]]
    passes = error.astype(np.float32) <= threshold  # in the precision of the notes
    return np.where(passes, low_class, NO_CLASS)


def best_ruled_in(
    limits: list[Limit], proba: np.ndarray, group: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return `classes_ruled_in` for the laxest cuts that some weighted rows allow.

    This needs no plan. Classes are the columns of `proba`, and groups count from 1.
    """
    ruled_in, is_settled = np.full(len(proba), NO_CLASS), np.zeros(len(proba), bool)
    low = [limit for limit in limits if limit.reaches_below_half(proba.shape[1])]
    for limit in sorted(low, key=lambda limit: weight @ proba[:, limit.label]):
        is_member = ~is_settled
        if limit.group is not None:
            is_member &= group == limit.group + 1
        error = 1 - proba[:, limit.label]
        rows = np.flatnonzero(is_member)[np.argsort(error[is_member], kind="stable")]
        n_passed = count_answerable(error[rows], limit.level, weight=weight[rows])
        ruled_in[rows[:n_passed]] = limit.label
        is_settled |= is_member
    return ruled_in
