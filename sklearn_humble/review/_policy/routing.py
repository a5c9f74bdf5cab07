"""The steps that decide a batch: assess its rows, set the thresholds, decide, ask."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from ..._inputs.names import Names, extended, shown
from ..._rules.decisions import Decisions, Reason
from .accounts import NO_ACCOUNT, NO_CLASS, WINDOW, Ledger, Notes, joined, note_type
from .batch import Batch, Proposal, Settings
from .recalibration import LOWEST_LOG, Recalibration

MOST_GROUPS = 1000
_MOST_MODELS = 4
_RISING_ROWS = 3000  # The threshold on a risk starts at the level, and rises this slowly.
# Answers count as stopped below the first coverage, and until they pass the second.
_STOPPED, _STARTED = 0.02, 0.1
# A new model's scores are rescaled if their median margin differs by more than this factor.
_LIKE_SCALE, _ROWS_FOR_A_SCALE = 2.5, 30


@dataclass(frozen=True)
class Scoring:
    """How the scores of one version of the model become probabilities."""

    model: int
    last_row: int  # the last that it is known to have scored
    recalibration: Recalibration
    # Its log-probabilities are divided by this, to be on the scale of earlier models'.
    unit: float = 1.0
    is_new: bool = False  # whether `unit` is still its predecessor's


@dataclass(frozen=True)
class Plan:
    """What routing reads. Group 0 holds the rows of a queue without groups."""

    seed: int
    signature: str = ""  # of the settings and classes that the accounts were opened for
    groups: list = field(default_factory=lambda: [None])
    # For each account: 1 if it is about misses, its group, and its class or NO_CLASS.
    accounts: np.ndarray = field(default_factory=lambda: np.array([[0, 0, NO_CLASS]]))
    levels: np.ndarray = field(default_factory=lambda: np.zeros(1))  # 0 if not in force
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(1))  # the highest p
    ceilings: np.ndarray = field(default_factory=lambda: np.zeros(1))  # of the thresholds
    risk_accounts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (G, K)
    miss_accounts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (G, M)
    missed: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (M,) classes
    scorings: list[Scoring] = field(default_factory=list)
    priorities: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of late reviews
    stopped: list[int] = field(default_factory=list)  # accounts that pass next to no row
    optimism: float = 1.0  # errors over expected ones, in rows that seemed safe
    stale: bool = True  # whether the thresholds must be set again

    def scoring(self, model: int) -> Scoring | None:
        return next((each for each in self.scorings if each.model == model), None)

    @property
    def last_row(self) -> int:
        """The last row on which the thresholds were set."""
        return max(scoring.last_row for scoring in self.scorings)


def group_places(known: list, groups: list[Hashable]) -> tuple[list, np.ndarray]:
    """Return `Plan.groups`, as a new list if `groups` adds to it, and their places."""
    places = Names(known[1:]).places(groups) + 1
    if not (is_new := places == len(known)).any():
        return known, places
    new = list(dict.fromkeys(compress(groups, is_new)))
    if len(known) - 1 + len(new) > MOST_GROUPS:
        raise ValueError(
            f"A queue keeps limits for at most {MOST_GROUPS:,} groups, but by has given "
            f"{len(known) - 1 + len(new):,}, such as {shown(new)}."
        )
    known = [None, *extended(known[1:], new)]
    return known, Names(known[1:]).places(groups) + 1


def with_accounts(plan: Plan, settings: Settings, places: np.ndarray) -> Plan:
    """Put the settings' limits in force. A limit that was there keeps its account."""
    keys = {tuple(key): i for i, key in enumerate(plan.accounts[1:].tolist(), start=1)}
    n_classes = max(places.max() + 1, plan.risk_accounts.shape[1])
    tables = np.full((2, len(plan.groups), n_classes), NO_ACCOUNT, np.int32)
    in_force = {}
    for limit in settings.limits(plan.groups[1:]):
        is_miss = int(limit.kind == "max_miss")
        group = 0 if limit.group is None else limit.group + 1
        label = NO_CLASS if limit.label is None else int(places[limit.label])
        account = keys.setdefault((is_miss, group, label), len(keys) + 1)
        tables[is_miss, group, slice(None) if label == NO_CLASS else label] = account
        in_force[account] = limit.level
    levels = np.array([in_force.get(account, 0.0) for account in range(len(keys) + 1)])
    ceilings = levels.copy()
    ceilings[: len(plan.ceilings)] = np.maximum(
        ceilings[: len(plan.ceilings)], plan.ceilings
    )
    missed = np.flatnonzero((tables[1] != NO_ACCOUNT).any(axis=0))
    return replace(
        plan,
        accounts=np.array([plan.accounts[0], *keys]),
        levels=levels,
        ceilings=ceilings,
        risk_accounts=tables[0],
        miss_accounts=tables[1][:, missed],
        missed=missed,
        stopped=[account for account in plan.stopped if account in in_force],
        stale=True,
    )


def is_limited(plan: Plan, settings: Settings, group: np.ndarray) -> np.ndarray:
    """Tell which groups the limits name. The rows of other groups are not answered."""
    table = plan.risk_accounts if "max_risk" in settings.levels else plan.miss_accounts
    return table.max(axis=1, initial=NO_ACCOUNT)[group] != NO_ACCOUNT


def with_scoring(plan: Plan, model: int, row: int) -> Plan:
    """Start a new model from the latest one, and make room for new groups and classes."""
    scorings = sorted(plan.scorings, key=lambda each: (each.last_row, each.model))
    if not scorings:
        scorings = [Scoring(model, row - 1, Recalibration.identity())]
    elif plan.scoring(model) is None:
        scorings.append(replace(scorings[-1], model=model, last_row=row - 1, is_new=True))
    shape = plan.risk_accounts.shape
    scorings = [replace(s, recalibration=s.recalibration.widened(*shape)) for s in scorings]
    return replace(plan, scorings=scorings[-_MOST_MODELS:])


def with_unit(plan: Plan, model: int, notes: Notes) -> Plan:
    """Measure a new model's scale against that of the others in these notes.

    What was learnt of scores on quite another scale would do harm until labels come.
    """
    own = notes["model"] == model
    if own.sum() < _ROWS_FOR_A_SCALE:
        return plan
    second, first = np.sort(notes["log_p"], axis=1)[:, -2:].T[[0, -1]]
    margin, usable = first - second, (second > LOWEST_LOG) & (first > second)
    ratio = 1.0
    if min((usable & own).sum(), (usable & ~own).sum()) >= _ROWS_FOR_A_SCALE / 2:
        ratio = float(np.median(margin[usable & own]) / np.median(margin[usable & ~own]))
    if 1 / _LIKE_SCALE < ratio < _LIKE_SCALE:
        ratio = 1.0
    scorings = [
        replace(s, unit=s.unit * ratio, is_new=False) if s.model == model else s
        for s in plan.scorings
    ]
    return replace(plan, scorings=scorings)


def log_probabilities(
    proba: np.ndarray, places: np.ndarray, n_classes: int, unit: float = 1.0
) -> np.ndarray:
    """Return a model's (n_rows, K) probabilities as the `log_p` of notes."""
    logs = np.full(proba.shape, -np.inf)
    np.log(proba, out=logs, where=proba > 0)
    log_p = np.full((len(proba), n_classes), LOWEST_LOG, np.float32)
    log_p[:, places] = np.maximum(logs / unit, LOWEST_LOG)
    return log_p


def assess(
    plan: Plan, batch: Batch, model: int, places: np.ndarray, group: np.ndarray, first: int
) -> tuple[Proposal, Notes]:
    """Return the decisions on a batch before any limit or capacity, and its notes."""
    scoring, n_classes = plan.scoring(model), plan.risk_accounts.shape[1]
    assert scoring is not None
    log_p = log_probabilities(batch.opinion.proba, places, n_classes, scoring.unit)
    proba = scoring.recalibration.probabilities(log_p, group)
    proposal = batch.propose(proba[:, places])
    guess, n_entries = places[proposal.guess], 2 + len(plan.missed)

    notes = np.zeros(len(group), note_type(n_entries, n_classes))
    notes["n_entries"], notes["model"], notes["log_p"] = n_entries, model, log_p
    notes["row"] = np.arange(first, first + len(group))
    notes["group"], notes["guess"], notes["allowed"] = group, guess, proposal.allowed
    notes["again"] = False if batch.again is None else batch.again
    account, missed, level = notes["account"], notes["missed"], notes["level"]
    account[:, 1] = plan.risk_accounts[group, guess]
    account[:, 2:] = plan.miss_accounts[group]
    missed[:, :2], missed[:, 2:] = NO_CLASS, plan.missed
    level[:] = plan.levels[np.maximum(account, 0)]  # Account 0 has no level of its own,
    level[:, 0] = level[:, 1]  # and shows that of each row's risk.
    notes["p"] = _chances(notes, proba)
    return proposal, notes


def _chances(notes: Notes, proba: np.ndarray) -> np.ndarray:
    """Return the `p` of the notes' entries, for (n_rows, K) probabilities."""
    rows, missed = np.arange(len(notes))[:, None], notes["missed"]
    error = 1 - proba[rows, notes["guess"][:, None]]
    return np.where(missed == NO_CLASS, error, proba[rows, missed])


def _keys(notes: Notes, lots: np.ndarray) -> np.ndarray:
    """Return `p` with ties broken by lot, since a tree may give many rows one value."""
    return notes["p"] * (1 + 1e-9 * lots[:, None])


def _applies(notes: Notes) -> np.ndarray:
    """Mark the entries whose limit an answer could break."""
    return (notes["account"] > 0) & (notes["missed"] != notes["guess"][:, None])


def replan(
    plan: Plan, ledger: Ledger, notes: Notes, settings: Settings, rng: np.random.Generator
) -> tuple[Plan, Ledger, np.ndarray]:
    """Set the thresholds on the window that ends with a batch. Also return its lots."""
    is_new = ~notes["again"]
    earlier = ledger.window[max(0, len(ledger.window) + is_new.sum() - WINDOW) :]
    window = joined([earlier, notes[is_new]])
    all_lots = rng.random(len(earlier) + len(notes))
    lots = all_lots[np.append(np.ones(len(earlier), bool), is_new)]
    scorings = []
    for scoring in plan.scorings:
        if len(rows := np.flatnonzero(window["model"] == scoring.model)):
            scoring = replace(scoring, last_row=int(window["row"][rows[-1]]))
        if len(rows := rows[rows < len(earlier)]):  # The recalibration may have changed.
            own = window.take(rows)
            proba = scoring.recalibration.probabilities(own["log_p"], own["group"])
            window["p"][rows] = _chances(own, proba)
        scorings.append(scoring)

    aims, ledger = ledger.aims(
        plan.levels, notes, settings.audit, settings.delta, plan.optimism
    )
    keys = _keys(window, lots)
    thresholds = _meet_aims(window, keys, aims)
    # A threshold falls at once, but rises slowly: a model that is suddenly sure of
    # everything is more often wrong about that than right, and its labels are yet to come.
    rise = -np.expm1(-np.count_nonzero(window["row"] > plan.last_row) / _RISING_ROWS)
    highest = 1.1 * np.minimum(thresholds, keys[:, 0].max())  # so that it gets there
    ceilings = plan.ceilings + rise * (highest - plan.ceilings)
    floors = ledger.floors(plan.levels, plan.optimism)
    risks = np.maximum(np.minimum(thresholds, ceilings), floors)
    thresholds = np.where(plan.accounts[:, 0], thresholds, risks)

    stopped = _stopped(window, keys, thresholds, plan.stopped)
    changes = {"thresholds": thresholds, "ceilings": ceilings, "stopped": stopped}
    plan = replace(plan, scorings=scorings, stale=False, **changes)
    return plan, ledger, all_lots[len(earlier) :]


def _meet_aims(notes: Notes, keys: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """Return for each account the highest key of an answer that meets its aim.

    Limits on misses come first, since any answers that are taken away later only lower the
    misses. Each risk then takes the surest of the rows that remain.
    """
    thresholds, free, applies = aims.copy(), notes["allowed"].copy(), _applies(notes)
    for entry in range(keys.shape[1] - 1, 0, -1):
        accounts, key = notes["account"][:, entry], keys[:, entry]
        for account in np.unique(accounts[accounts > 0]):
            if not (aim := aims[account]):  # The limit is no longer in force.
                continue
            members = accounts == account
            rows = members & free & applies[:, entry]
            ranked = np.concatenate([[0], np.sort(key[rows]), [np.inf]])
            harm = ranked[:-1].cumsum()  # of answering 0, 1, ... of the rows
            if entry == 1:
                slack, own_share = aim * np.arange(len(harm)) - harm, aim
            else:
                slack, own_share = aim * key[members].sum() - harm, 0
            n_safe = np.flatnonzero(slack >= 0)[-1]
            # Later rows may go as far as one more row could, which matters among few rows.
            reach = min(slack[n_safe] + own_share, np.nextafter(ranked[n_safe + 1], 0))
            thresholds[account] = max(ranked[n_safe], reach)
            free[rows] = key[rows] <= thresholds[account]
    return thresholds


def _stopped(
    window: Notes, keys: np.ndarray, thresholds: np.ndarray, before: list[int]
) -> list[int]:
    """Return the accounts that let next to none of their rows in the window pass."""
    if len(window) < WINDOW:
        return []
    applies = _applies(window) & window["allowed"][:, None]
    account = window["account"][applies]
    n_rows = np.bincount(account, minlength=len(thresholds))
    n_passed = np.bincount(account, keys[applies] <= thresholds[account], len(thresholds))
    is_stopped = (n_passed < _STOPPED * n_rows) & (_STOPPED * n_rows >= 1)
    is_stopped[before] = n_passed[before] < _STARTED * n_rows[before]
    return np.flatnonzero(is_stopped & (thresholds > 0)).tolist()


def decide(
    plan: Plan,
    batch: Batch,
    settings: Settings,
    proposal: Proposal,
    notes: Notes,
    lots: np.ndarray,
) -> Decisions:
    """Take away the answers that a limit or the capacity calls for."""
    decisions, guess, safe = proposal
    if not (settings.steers or batch.fills):
        return decisions
    threshold = np.full(len(notes), np.nan)
    if settings.levels:
        keys = np.maximum(_keys(notes, lots), 1e-300)
        highest = np.where(_applies(notes), plan.thresholds[notes["account"]], np.inf)
        room = (np.maximum(highest, 1e-300) / keys).min(axis=1)
        safe = safe & (room >= 1) & is_limited(plan, settings, notes["group"])
        # The confidence at which the row would just pass its strictest limit.
        threshold = np.maximum(1 - keys[:, 0] * room, 0)
    if batch.fills and batch.capacity is not None:
        spare = max(0, batch.capacity - int((~safe).sum()))
        safe = _beyond(spare, batch.stakes * notes["p"][:, 0], safe)
    reason = np.where(decisions.reason == Reason.ANSWERED, Reason.UNSURE, decisions.reason)
    return decisions._replace(
        codes=np.where(safe, guess, len(settings.classes)),
        reason=np.where(safe, Reason.ANSWERED, reason),
        threshold=threshold,
    )


def ask(
    plan: Plan, batch: Batch, notes: Notes, audit: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the columns that say which labels are asked for, and in what order."""
    answered, priority = notes["answered"], batch.stakes * notes["p"][:, 0]
    overflow = np.zeros(len(notes), bool)
    if batch.capacity is not None:
        overflow = _beyond(batch.capacity, priority, ~answered)
    audited = answered & (rng.random(len(notes)) < audit)
    if audited.any():
        # An audit takes the priority of a review that is drawn by lot. People who do not
        # finish their list then leave out audits at random, whatever their risk.
        pool = np.append(plan.priorities, priority[~(answered | overflow)])
        priority[audited] = rng.choice(pool, audited.sum()) if len(pool) else 1
    return {
        "audit": audited,
        "chance": np.where(answered, float(audit), ~overflow),
        "priority": priority,
        "overflow": overflow,
    }


def _beyond(capacity: int, priority: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Mark the wanted rows that are left when those of highest priority fill a capacity."""
    rows = np.flatnonzero(wanted)
    left = np.zeros(len(wanted), bool)
    left[rows[np.argsort(-priority[rows], kind="stable")[capacity:]]] = True
    return left
