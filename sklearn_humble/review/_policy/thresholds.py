"""Give each limit the laxest threshold that meets its aim on a window of recent rows.

A threshold is the highest chance of harm with which a row may still be answered. The aims
come from `controller.py`.
"""

from dataclasses import replace

import numpy as np

from . import parameters
from .notes import OVERALL, RISK, Notes
from .plan import Plan
from .scores import Scores


def count_answerable(
    harm: np.ndarray,
    level: float,
    *,
    weight: np.ndarray | None = None,
    base: float | None = None,
) -> int:
    """Return how many of some rows, which come safest first, a limit lets be answered.

    `harm` is each answer's chance of harm, or 0 or 1 if that is known. A limit on risk
    allows `level` times the answers' weight. A limit on misses allows `level` times `base`,
    the weight of its class.
    """
    if weight is None:
        weight = np.ones(len(harm))
    allowed = level * (weight.cumsum() if base is None else base)
    is_kept = (weight * harm).cumsum() <= allowed + 1e-9  # for the sums' rounding
    return int(np.flatnonzero(is_kept).max(initial=-1)) + 1


def ranking_keys(notes: Notes, lots: np.ndarray) -> np.ndarray:
    """Return the (n_rows, n_entries) chances of harm, with ties broken by (n_rows,) lots.

    A tree may give many rows one value, of which a limit has room for only some.
    """
    return notes["p"] * (1 + 1e-9 * lots[:, None])


def is_bound(notes: Notes) -> np.ndarray:
    """Mark the (n_rows, n_entries) entries whose limit an answer could break."""
    return (notes["account"] > 0) & (notes["missed"] != notes["guess"][:, None])


def recalibrated(plan: Plan, notes: Notes) -> np.ndarray:
    """Return the (n_rows, K) probabilities of noted rows, by today's recalibrations."""
    proba = np.zeros((len(notes), plan.shape[1]))
    for model in np.unique(notes["model"]).tolist():
        scoring = plan.scoring(model) or plan.scorings[-1]
        rows = np.flatnonzero(notes["model"] == model)
        own = Scores.of_notes(notes.take(rows)).probabilities(scoring.stages)
        proba[rows, : own.shape[1]] = own
    return proba


def with_thresholds(
    plan: Plan, window: Notes, lots: np.ndarray, aims: np.ndarray, floors: np.ndarray
) -> Plan:
    """Set the thresholds on a window. `aims` and `floors` are (n_accounts,)."""
    keys = ranking_keys(window, lots)
    laxest = _laxest_thresholds(window, keys, aims)

    # A threshold on a risk falls at once, but rises slowly. A model that is suddenly sure
    # of everything is more often wrong about that than right, and its labels are yet to
    # come.
    n_new_rows = np.count_nonzero(window["row"] > plan.last_row)
    step = -np.expm1(-n_new_rows / parameters.RISING_ROWS)
    needed = np.minimum(laxest, keys[:, OVERALL].max(initial=0))
    ceilings = plan.ceilings + step * (parameters.CEILING_HEADROOM * needed - plan.ceilings)
    on_risks = np.maximum(np.minimum(laxest, ceilings), floors)
    is_miss = plan.accounts[:, 0]
    thresholds = np.where(is_miss, laxest, on_risks)

    scorings = []
    for scoring in plan.scorings:
        rows = window["row"][window["model"] == scoring.model]
        if len(rows):
            scoring = replace(scoring, last_row=int(rows[-1]))
        scorings.append(scoring)
    return replace(
        plan,
        thresholds=thresholds,
        ceilings=ceilings,
        stopped=_stopped(window, keys, thresholds, plan.stopped),
        scorings=scorings,
        stale=False,
    )


def _laxest_thresholds(notes: Notes, keys: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """Return for each account the highest key of an answer that meets its aim.

    Limits on misses come first, since any answers that are taken away later only lower the
    misses. Each risk then takes the surest of the rows that remain.
    """
    thresholds = aims.copy()  # An account without rows passes what is safe by itself.
    is_free, bound = notes["allowed"].copy(), is_bound(notes)
    for entry in reversed(range(RISK, keys.shape[1])):
        accounts, key = notes["account"][:, entry], keys[:, entry]
        for account in np.unique(accounts[accounts > 0]):
            aim = aims[account]
            if not aim:  # The limit is no longer in force.
                continue
            is_member = accounts == account
            rows = is_member & is_free & bound[:, entry]
            class_size = None if entry == RISK else key[is_member].sum()
            thresholds[account] = _laxest_threshold(key[rows], aim, class_size)
            is_free[rows] = key[rows] <= thresholds[account]
    return thresholds


def _laxest_threshold(keys: np.ndarray, aim: float, class_size: float | None) -> float:
    """Return the threshold of a limit on risk, or on misses of a class of this size."""
    ranked = np.sort(keys)
    n_passed = count_answerable(ranked, aim, base=class_size)
    last_passed = ranked[:n_passed].max(initial=0)
    first_failed = ranked[n_passed:].min(initial=np.inf)
    # Any threshold between those two would do for these rows. For the rows to come, take
    # the highest key with which one more answer would still keep the limit. That matters
    # where the window has few rows.
    base = n_passed + 1 if class_size is None else class_size
    one_more = aim * base - ranked[:n_passed].sum()
    return max(last_passed, min(one_more, np.nextafter(first_failed, 0)))


def _stopped(
    window: Notes, keys: np.ndarray, thresholds: np.ndarray, before: list[int]
) -> list[int]:
    """Return the accounts that let next to none of their rows in the window pass."""
    entries = is_bound(window) & window["allowed"][:, None]
    account = window["account"][entries]
    n_rows = np.bincount(account, minlength=len(thresholds))
    n_passed = np.bincount(account, keys[entries] <= thresholds[account], len(thresholds))
    fewest = parameters.STOPPED_BELOW * n_rows
    is_stopped = (n_passed < fewest) & (fewest >= 1) & (len(window) >= parameters.WINDOW)
    # Hysteresis: an account that has stopped needs more to count as started.
    is_stopped[before] = n_passed[before] < parameters.STARTED_ABOVE * n_rows[before]
    return np.flatnonzero(is_stopped & (thresholds > 0)).tolist()
