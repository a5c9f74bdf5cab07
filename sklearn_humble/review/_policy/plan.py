"""The plan: all that routing a row has to read, and how it follows settings and models.

It holds the limits in force, their thresholds, and each model's recalibration.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from ..._inputs.names import Names, extended, shown
from . import parameters
from .notes import LOWEST_LOG, NO_ACCOUNT, NO_CLASS, OVERALL, RISK, Notes, chances_of_harm
from .recalibration import Recalibration
from .settings import Settings


@dataclass(frozen=True)
class Scoring:
    """How the scores of one version of the model become probabilities."""

    model: int
    last_row: int  # the last that it is known to have scored
    stages: list[Recalibration]  # one, unless the model is a cascade
    # Its log-probabilities are divided by this, to be on the scale of earlier models'.
    unit: float = 1.0
    is_new: bool = False  # whether `unit` is still its predecessor's

    def widened(self, n_groups: int, n_classes: int) -> "Scoring":
        """Make room for new groups and classes."""
        return replace(self, stages=[s.widened(n_groups, n_classes) for s in self.stages])


def _zeros(*shape: int) -> Callable[[], np.ndarray]:
    return partial(np.zeros, shape)


@dataclass(frozen=True)
class Plan:
    """The plan for G groups, K classes and A accounts, of which the first has no limit."""

    seed: int
    signature: str = ""  # of the settings and classes that the accounts were opened for
    # Group 0 holds the rows of a queue without groups.
    groups: list = field(default_factory=lambda: [None])
    # The place that each class has been merged into. Later classes stand for themselves.
    merged_into: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))

    # (A, 3) For each account: 1 if it is about misses, its group, and its class.
    accounts: np.ndarray = field(default_factory=lambda: np.array([[0, 0, NO_CLASS]]))
    # (A,) 0 for a limit that is no longer in force
    levels: np.ndarray = field(default_factory=_zeros(1))
    # (A,) the level that it had then
    last_levels: np.ndarray = field(default_factory=_zeros(1))
    # (A,) of the answers that could do it harm
    lowest_audits: np.ndarray = field(default_factory=_zeros(1))
    # (A,) the highest chance of harm that passes
    thresholds: np.ndarray = field(default_factory=_zeros(1))
    # (A,) of the thresholds on risks
    ceilings: np.ndarray = field(default_factory=_zeros(1))
    stopped: list[int] = field(default_factory=list)  # accounts that pass next to no row
    stale: bool = True  # whether the thresholds must be set again

    # Which accounts a row falls under, by its group and its guess.
    risk_accounts: np.ndarray = field(default_factory=_zeros(0, 0))  # (G, K)
    # (M,) the classes that have a limit on misses
    missed: np.ndarray = field(default_factory=_zeros(0))
    miss_accounts: np.ndarray = field(default_factory=_zeros(0, 0))  # (G, M)

    # The limits that reach below one half, and the (G,) classes that have a low cut.
    low_accounts: list[int] = field(default_factory=list)
    low_classes: np.ndarray = field(default_factory=_zeros(0))

    audit_rates: list[float] = field(default_factory=list)  # of the strata
    strata: np.ndarray = field(default_factory=_zeros(0))  # (K,) the stratum of each answer
    # of some recent reviews, for the audits
    priorities: np.ndarray = field(default_factory=_zeros(0))
    # their rows' numbers; -1 if that is unknown
    priority_rows: np.ndarray = field(default_factory=_zeros(0))

    people_slip: bool = False  # whether they differed on any of the latest labels
    # (n_strata, A) the harm in the accounts that open second opinions will likely take back
    likely_slips: np.ndarray = field(default_factory=_zeros(0, 0))
    scorings: list[Scoring] = field(default_factory=list)

    def scoring(self, model: int) -> Scoring | None:
        for scoring in self.scorings:
            if scoring.model == model:
                return scoring
        return None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of groups and of classes."""
        n_groups, n_classes = self.risk_accounts.shape
        return n_groups, n_classes

    @property
    def last_row(self) -> int:
        """The last row on which the thresholds were set."""
        return max(scoring.last_row for scoring in self.scorings)


def group_places(known: list, groups: list[Hashable]) -> tuple[list, np.ndarray]:
    """Return `Plan.groups`, as a new list if `groups` adds to it, and their places."""
    named = known[1:]
    places = Names(named).places(groups)
    is_new = places == len(named)
    if not is_new.any():
        return known, places + 1
    new = list(dict.fromkeys(compress(groups, is_new)))
    if len(named) + len(new) > parameters.MOST_GROUPS:
        raise ValueError(
            f"A queue keeps limits for at most {parameters.MOST_GROUPS:,} groups, but by "
            f"has given {len(named) + len(new):,}, such as {shown(new)}."
        )
    named = extended(named, new)
    return [None, *named], Names(named).places(groups) + 1


def with_accounts(plan: Plan, settings: Settings, places: np.ndarray) -> Plan:
    """Put the settings' limits in force. A limit that was there keeps its account.

    `places` has the place of each of the settings' classes among the queue's.
    """
    account_of = {tuple(key): i for i, key in enumerate(plan.accounts[1:].tolist(), 1)}
    shape = len(plan.groups), max(places.max() + 1, plan.shape[1])
    risk_accounts = np.full(shape, NO_ACCOUNT, np.int32)
    miss_accounts = np.full(shape, NO_ACCOUNT, np.int32)
    in_force = {}
    for limit in settings.limits(plan.groups[1:]):
        is_miss = limit.kind == "max_miss"
        group = 0 if limit.group is None else limit.group + 1
        label = NO_CLASS if limit.label is None else int(places[limit.label])
        account = account_of.setdefault((int(is_miss), group, label), len(account_of) + 1)
        in_force[account] = limit
        if is_miss:
            miss_accounts[group, label] = account
        elif label == NO_CLASS:
            risk_accounts[group, :] = account
        else:
            risk_accounts[group, label] = account

    n_accounts = len(account_of) + 1
    levels, lowest_audits = np.zeros(n_accounts), np.zeros(n_accounts)
    for account, limit in in_force.items():
        levels[account] = limit.level
        lowest_audits[account] = settings.audit[settings.exposed_to(limit)].min(initial=1)
    new_accounts = (0, n_accounts - len(plan.accounts))
    missed = np.flatnonzero((miss_accounts != NO_ACCOUNT).any(axis=0))
    return replace(
        plan,
        accounts=np.array([plan.accounts[0], *account_of]),
        levels=levels,
        last_levels=np.where(levels > 0, levels, np.pad(plan.last_levels, new_accounts)),
        lowest_audits=lowest_audits,
        thresholds=np.pad(plan.thresholds, new_accounts),
        ceilings=np.maximum(levels, np.pad(plan.ceilings, new_accounts)),
        risk_accounts=risk_accounts,
        missed=missed,
        miss_accounts=miss_accounts[:, missed],
        low_accounts=[
            a for a, limit in in_force.items() if limit.reaches_below_half(len(places))
        ],
        low_classes=np.full(len(plan.groups), NO_CLASS),
        stopped=[account for account in plan.stopped if account in in_force],
        stale=True,
    )


def with_strata(plan: Plan, audit: np.ndarray, places: np.ndarray) -> Plan:
    """Give the classes at these places the strata of their (K,) audit rates."""
    rates, strata = list(plan.audit_rates), np.zeros(plan.shape[1], np.uint8)
    audit = audit.astype(np.float32)  # as in the notes
    for rate in np.unique(audit).tolist():
        if rate not in rates and (len(rates) < parameters.MOST_STRATA or rate == 0):
            rates.append(rate)
        # Answers that are never audited share their stratum with no others.
        alike = [other for other in rates if (other > 0) == (rate > 0)]
        nearest = alike[int(np.argmin(np.abs(np.subtract(alike, rate))))]
        strata[places[audit == rate]] = rates.index(nearest)
    return replace(plan, audit_rates=rates, strata=strata)


def set_guesses(plan: Plan, notes: Notes, guess: np.ndarray, proba: np.ndarray) -> None:
    """Write into the notes all that depends on their rows' guesses."""
    risk_accounts = plan.risk_accounts[notes["group"], guess]
    notes["guess"] = guess
    notes["stratum"] = plan.strata[guess]
    notes["account"][:, RISK] = risk_accounts
    notes["p"] = chances_of_harm(notes, proba)
    notes["level"] = plan.levels[np.maximum(notes["account"], 0)]
    # The history shows what the limits on risk allow in all. Where those leave out a class,
    # its answers are allowed the errors that are expected of them.
    notes["level"][:, OVERALL] = notes["level"][:, RISK]
    is_free = risk_accounts == NO_ACCOUNT
    if is_free.any() and (plan.risk_accounts != NO_ACCOUNT).any():
        notes["level"][is_free, OVERALL] = notes["p"][is_free, OVERALL]


def is_limited(plan: Plan, settings: Settings, group: np.ndarray) -> np.ndarray:
    """Tell which groups the limits name. The rows of other groups are not answered."""
    if "max_risk" in settings.levels:
        accounts = plan.risk_accounts[group]
    else:
        accounts = plan.miss_accounts[group]
    return (accounts != NO_ACCOUNT).any(axis=1)


def with_scoring(plan: Plan, model: int, next_row: int) -> Plan:
    """Start a new model from the latest one, and make room for new groups and classes."""
    scorings = sorted(plan.scorings, key=lambda each: (each.last_row, each.model))
    if not scorings:
        scorings = [Scoring(model, next_row - 1, [Recalibration.identity()])]
    elif plan.scoring(model) is None:
        latest = scorings[-1]
        scorings.append(replace(latest, model=model, last_row=next_row - 1, is_new=True))
    scorings = [each.widened(*plan.shape) for each in scorings[-parameters.MOST_MODELS :]]
    return replace(plan, scorings=scorings)


def with_unit(plan: Plan, model: int, notes: Notes) -> Plan:
    """Measure a new model's scale against that of the other models in these notes.

    It starts with its predecessor's recalibration, which would do harm to scores on quite
    another scale. The scale is the median margin between the two likeliest classes.
    """
    is_own = notes["model"] == model
    if is_own.sum() < parameters.ROWS_FOR_A_SCALE:
        return plan
    two_likeliest = np.sort(notes["log_p"], axis=1)[:, -2:]
    second, first = two_likeliest[:, 0], two_likeliest[:, -1]
    margin = first - second
    has_margin = (second > LOWEST_LOG) & (margin > 0)
    own, others = margin[has_margin & is_own], margin[has_margin & ~is_own]
    factor = 1.0
    if min(len(own), len(others)) >= parameters.ROWS_FOR_A_SCALE / 2:
        factor = float(np.median(own) / np.median(others))
    if 1 / parameters.LIKE_SCALE < factor < parameters.LIKE_SCALE:
        factor = 1.0  # The rows alone may differ by so much.
    scorings = []
    for scoring in plan.scorings:
        if scoring.model == model:
            scoring = replace(scoring, unit=scoring.unit * factor, is_new=False)
        scorings.append(scoring)
    return replace(plan, scorings=scorings)


def stopped_limits(plan: Plan, classes: dict[int, Hashable]) -> str:
    """Name the limits that pass next to no row, or return "". `classes` is by place."""
    names = []
    for account in plan.stopped[:5]:
        is_miss, group, label = plan.accounts[account]
        kind = "max_miss" if is_miss else "max_risk"
        name = f"{kind}={plan.levels[account]:g}"
        if label in classes:
            name += f" for the class {classes[label]!r}"
        if group:
            name += f" in the group {plan.groups[group]!r}"
        names.append(name)
    return ", and ".join(names)
