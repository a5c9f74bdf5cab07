"""Route a batch under a plan: assess its rows, decide, and ask for labels."""

from dataclasses import replace

import numpy as np

from ..._rules.decisions import Decisions, Reason
from . import parameters
from .batch import Batch, Proposal
from .low_cuts import classes_ruled_in
from .notes import (
    FIRST_MISS,
    LOWEST_LOG,
    NO_CLASS,
    OVERALL,
    Notes,
    note_type,
)
from .plan import Plan, is_limited, set_guesses
from .scores import Scores
from .settings import Settings
from .thresholds import is_bound, ranking_keys


def assess(
    plan: Plan,
    model: int,
    batch: Batch,
    places: np.ndarray,
    group: np.ndarray,
    first_row: int,
) -> tuple[Proposal, Notes]:
    """Return the decisions on a batch before any limit or capacity, and its notes.

    `places` has the place of each of the model's classes, and `group` that of each row.
    """
    scoring = plan.scoring(model)
    assert scoring is not None
    opinion, n_classes = batch.opinion, plan.shape[1]
    scores = Scores.of_opinion(opinion, group, places, n_classes, scoring.unit)
    proba = scores.probabilities(scoring.stages)
    if has_low_cuts(plan, batch):
        is_ruled_in = classes_ruled_in(plan, proba, group)[:, None] == places
        ruled_in = np.where(is_ruled_in.any(axis=1), is_ruled_in.argmax(axis=1), NO_CLASS)
        proposal = batch.propose(proba[:, places], ruled_in)
        allowed = ~(opinion.unfamiliar | opinion.failed)  # Its guess may yet change.
    else:
        proposal = batch.propose(proba[:, places])
        allowed = proposal.allowed

    n_entries, n_later = FIRST_MISS + len(plan.missed), scores.later_log_p.shape[1]
    notes = np.zeros(len(group), note_type(n_entries, n_classes, n_later))
    notes["n_entries"] = n_entries
    notes["row"] = np.arange(first_row, first_row + len(group))
    notes["model"] = model
    notes["allowed"] = allowed
    for name, column in scores._asdict().items():
        notes[name] = column
    notes["account"][:, FIRST_MISS:] = plan.miss_accounts[group]
    notes["missed"][:, :FIRST_MISS] = NO_CLASS
    notes["missed"][:, FIRST_MISS:] = plan.missed
    set_guesses(plan, notes, places[proposal.guess], proba)

    # The scores that an outage leaves are placeholders, from which nothing must be learnt.
    notes["log_p"][opinion.failed] = LOWEST_LOG
    notes["atypical"] = opinion.failed
    if batch.again is not None:
        notes["atypical"] |= batch.again
    return proposal, notes


def has_low_cuts(plan: Plan, batch: Batch) -> bool:
    """Tell whether a limit may change guesses. Those by a model's costs stand."""
    return bool(plan.low_accounts) and batch.own is None and batch.costs is None


def priorities(batch: Batch, proposal: Proposal, notes: Notes) -> np.ndarray:
    """Return what a review of each row is expected to save, times its stakes.

    A model with costs says what that is. Otherwise it is the chance of a wrong guess.
    """
    if batch.costs is None:
        return batch.stakes * notes["p"][:, OVERALL]
    expected = batch.expected_costs(proposal.decisions.opinion.proba)
    cheapest_answer, review = expected[:, :-1].min(axis=1), expected[:, -1]
    return batch.stakes * (cheapest_answer - review)


def decide(
    plan: Plan,
    batch: Batch,
    settings: Settings,
    proposal: Proposal,
    notes: Notes,
    lots: np.ndarray,
    priority: np.ndarray,
) -> Decisions:
    """Take away the answers that a limit, the capacity or a pause calls for."""
    decisions, guess, is_safe = proposal
    if not (settings.steers or batch.fills or settings.paused):
        return decisions
    threshold = np.full(len(notes), np.nan)
    if settings.paused:
        is_safe = np.zeros(len(notes), bool)
    elif settings.levels:
        # The factor by which a row's chances could grow before its strictest limit binds.
        keys = np.maximum(ranking_keys(notes, lots), 1e-300)
        highest = np.where(is_bound(notes), plan.thresholds[notes["account"]], np.inf)
        room = (np.maximum(highest, 1e-300) / keys).min(axis=1)
        is_safe = is_safe & (room >= 1) & is_limited(plan, settings, notes["group"])
        threshold = np.maximum(1 - keys[:, OVERALL] * room, 0)  # as a confidence
    if batch.fills and batch.capacity is not None:
        n_spare = max(0, batch.capacity - int((~is_safe).sum()))
        is_safe = _left_over(is_safe, priority, n_spare)
    reason = np.where(decisions.reason, decisions.reason, Reason.UNSURE.value)
    return decisions._replace(
        codes=np.where(is_safe, guess, len(settings.classes)),
        reason=np.where(is_safe, Reason.ANSWERED.value, reason),
        threshold=threshold,
    )


def ask(
    plan: Plan,
    answered: np.ndarray,
    audit_rate: np.ndarray,
    priority: np.ndarray,
    capacity: int | None,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return the (n_rows,) columns that say which labels are asked for, in what order."""
    overflow = np.zeros(len(answered), bool)
    if capacity is not None:
        overflow = _left_over(~answered, priority, capacity)
    audited = answered & (rng.random(len(answered)) < audit_rate)
    if audited.any():
        # An audit takes the priority of a review that is drawn by lot. People who do not
        # finish their list then leave out audits at random, whatever their risk.
        pool = np.append(plan.priorities, priority[~(answered | overflow)])
        priority = priority.copy()
        priority[audited] = rng.choice(pool, audited.sum()) if len(pool) else 1
    return {
        "audit": audited,
        "chance": np.where(answered, audit_rate, ~overflow),
        "priority": priority,
        "overflow": overflow,
    }


def with_priorities(
    plan: Plan, priority: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Plan:
    """Add the priorities of some reviews to the sample that audits draw theirs from."""
    priority = np.append(plan.priorities, priority)
    rows = np.append(plan.priority_rows, rows)
    if len(priority) > parameters.N_PRIORITIES:
        kept = rng.choice(len(priority), parameters.N_PRIORITIES, replace=False)
        priority, rows = priority[kept], rows[kept]
    return replace(plan, priorities=priority, priority_rows=rows)


def _left_over(among: np.ndarray, priority: np.ndarray, capacity: int) -> np.ndarray:
    """Mark the rows of a mask that are left once the most urgent have filled a capacity."""
    rows = np.flatnonzero(among)
    most_urgent_first = rows[np.argsort(-priority[rows], kind="stable")]
    left = np.zeros(len(among), bool)
    left[most_urgent_first[capacity:]] = True
    return left
