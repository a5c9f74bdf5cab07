"""The queue's policy: which rows to answer, and what to learn from their labels.

1. `_recalibrate` turns a model's scores into chances of error.
2. `_accounts` keeps a debt for each limit, and lowers the limit's aim to repay it.
3. `_routing` gives each limit the laxest threshold that meets its aim on the latest rows.

Those are pure functions. The state is in four frozen parts, so that routing one row reads
and writes little. `Policy` loads the parts that a call needs, and collects the new ones.
"""

import json
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ..._inputs.checks import warn
from ..._inputs.names import shown
from ..._rules.decisions import Decisions, Reason
from . import accounts as _accounts
from . import routing as _routing
from .accounts import (
    PRIOR_ERRORS,
    WINDOW,
    History,
    Ledger,
    Notes,
    Sums,
    Tally,
    joined,
    note_type,
)
from .batch import Batch, Settings, plain_group
from .recalibration import LOWEST_LOG, Recalibration, later_labels, recalibrate
from .routing import Plan, Scoring

_ROWS_A_PLAN, _LABELS_A_FIT = 32, 25
# A label of a small group or a rare class is kept for up to 20 times as long as others.
_MOST_LABELS, _RARE_LIFE = 4000, 20
# A label's weight halves with so many later errors, or in this share of the labels' delay.
_HALF_LIFE_ERRORS, _SHARE_OF_DELAY = 40, 0.4
# The weight of another model's labels, which is halved by so many of a model's own. At full
# weight, a retrained model was long held back for its predecessor's mistakes.
_OTHERS_WEIGHT, _OWN_LABELS = 0.2, 200
_SAFE_LABELS, _NOISE = 500, 1.4  # Optimism is judged on so many, and only beyond this.
_N_PRIORITIES = 64
_PATIENCE, _FEWEST_ASKED = 3000, 30  # rows, and labels
_FORMAT = 1  # of the stored parts and notes
Part = TypeVar("Part")


@dataclass(frozen=True)
class Pending:
    """What routing writes. The lists have an entry for reviews and one for audits."""

    n_routed: int = 0
    notes: Notes = field(default_factory=lambda: np.zeros(0, note_type(2, 0)))
    n_asked: list[int] = field(default_factory=lambda: [0, 0])  # since the last label
    silent_since: list[int] = field(default_factory=lambda: [0, 0])  # a row's number
    delay: list[int] = field(default_factory=lambda: [0, 0])  # of the last labels, in rows

    def after_asking(
        self, reviews: np.ndarray, audits: np.ndarray, notes: Notes
    ) -> "Pending":
        """Count a batch. A silence starts with the first label that is asked for."""
        n_asked, since = list(self.n_asked), list(self.silent_since)
        for kind, asked in enumerate([reviews, audits]):
            if not n_asked[kind]:
                since[kind] = self.n_routed
            n_asked[kind] += int(np.count_nonzero(asked))
        return Pending(self.n_routed + len(reviews), notes, n_asked, since, self.delay)

    def after_labels(self, notes: Notes) -> "Pending":
        """End the silence of each kind of label that came."""
        n_asked, delay = list(self.n_asked), list(self.delay)
        for kind in (0, 1):
            if len(rows := notes["row"][notes["answered"] == kind]):
                n_asked[kind], delay[kind] = 0, int(self.n_routed - np.median(rows))
        return replace(self, n_asked=n_asked, delay=delay)


@dataclass(frozen=True)
class Labelled:
    """The labelled rows that the recalibration is fitted to, oldest first."""

    notes: Notes = field(default_factory=lambda: np.zeros(0, note_type(1, 0)))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    n_unused: int = 0  # labels that came since the last fit

    def plus(self, notes: Notes, labels: np.ndarray) -> "Labelled":
        """Add labelled rows. A row that is there already gets the new label."""
        scored = (notes["log_p"] > LOWEST_LOG).any(axis=1)  # A model may give only zeros.
        notes = _accounts.resized(notes[scored], 1, notes["log_p"].shape[1])
        both = joined([notes, self.notes])
        kept = np.unique(both["row"], return_index=True)[1]
        ages = [later_labels(both[name][kept]) for name in ("group", "guess")]
        age = np.min([*ages, np.arange(len(kept))[::-1] / _RARE_LIFE], axis=0)
        kept = kept[np.sort(np.argsort(age, kind="stable")[:_MOST_LABELS])]
        labels = np.append(labels[scored], self.labels).astype(np.int32)
        return Labelled(both.take(kept), labels[kept], self.n_unused + len(notes))


def refitted(plan: Plan, labelled: Labelled, delay: int) -> Plan:
    """Recalibrate the models in use. Each leans on others' labels until it has its own."""
    notes, scorings = labelled.notes, []
    n_errors = (notes["guess"] != labelled.labels)[::-1].cumsum()
    # A swing that is over before its labels come is not worth following.
    is_recent = notes["row"] >= notes["row"][-1] - _SHARE_OF_DELAY * delay
    half_life = max(
        n_errors.searchsorted(_HALF_LIFE_ERRORS), is_recent.sum(), 3 * _HALF_LIFE_ERRORS
    )
    for scoring in plan.scorings:
        if scoring.last_row > plan.last_row - WINDOW:
            own = notes["model"] == scoring.model
            weight = np.where(own, 1, _OTHERS_WEIGHT / (1 + own.sum() / _OWN_LABELS))
            group = notes["group"].astype(np.intp)
            fit = recalibrate(notes["log_p"], group, labelled.labels, weight, half_life)
            scoring = replace(scoring, recalibration=fit.widened(*plan.risk_accounts.shape))
        scorings.append(scoring)
    return replace(plan, scorings=scorings, optimism=_optimism(labelled), stale=True)


def _optimism(labelled: Labelled) -> float:
    """Return errors over expected ones, in the latest rows that seemed to be safe.

    A recalibration is judged here on rows that came after it, so this shows errors that
    come in bursts, which no fit to the past can see.
    """
    error, level = labelled.notes["p"][:, 0], labelled.notes["level"][:, 0]
    rows = np.flatnonzero(error < level)[-_SAFE_LABELS:]
    n_wrong = np.count_nonzero(labelled.notes["guess"][rows] != labelled.labels[rows])
    n_expected = _NOISE * float(error[rows].sum())
    return max(1.0, (int(n_wrong) + PRIOR_ERRORS) / (n_expected + PRIOR_ERRORS))


class Routed(NamedTuple):
    """The outcome of a batch."""

    decisions: Decisions
    columns: dict[str, np.ndarray]  # threshold, audit, chance, priority and overflow
    notes: list[bytes]
    stopped: str  # why answering has just stopped, or ""


class Policy:
    """The policy's state for the length of one transaction.

    `read` gives the bytes of a part by its name. Models are numbers. Classes are places in
    a list of known classes, which the caller keeps and only ever adds to.
    """

    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self._parts: dict[type, Any] = {}
        self._changed: set[type] = set()

    @classmethod
    def new(cls, seed: int) -> "Policy":
        """Return the policy of a queue that has seen nothing."""
        policy = cls(lambda part: None)
        policy.put(Plan(seed), Pending(), Ledger(), Labelled())
        return policy

    def get(self, kind: type[Part]) -> Part:
        """Return a part of the state."""
        if kind not in self._parts:
            blob = bytes(cast(bytes, self._read(kind.__name__.lower())))
            self._parts[kind] = _load_plan(blob) if kind is Plan else _load(blob)
        return self._parts[kind]

    def put(self, *parts: object) -> None:
        """Replace parts of the state."""
        for part in parts:
            self._parts[type(part)] = part
            self._changed.add(type(part))

    def changes(self) -> dict[str, bytes]:
        """Return the parts that were replaced, for the caller to store."""
        return {kind.__name__.lower(): _dump(self._parts[kind]) for kind in self._changed}

    @property
    def n_routed(self) -> int:
        """The number that the next row gets."""
        return self.get(Pending).n_routed

    def set_model(self, settings: Settings, *, model: int, places: np.ndarray) -> None:
        """Open the accounts of a model's limits, and give it a recalibration."""
        self._prepare(settings, model, places, [])

    def route(
        self, batch: Batch, settings: Settings, *, model: int, places: np.ndarray
    ) -> Routed:
        """Decide a batch, and choose the rows whose labels are asked for."""
        proposal, notes = self._assess(batch, settings, model, places)
        plan, pending = self.get(Plan), self.get(Pending)
        # The row count makes each call's draws new, and the same after a reload.
        rng = np.random.default_rng([plan.seed, pending.n_routed])
        was_stopped = plan.stopped
        is_due = plan.stale or len(pending.notes) + len(notes) >= _ROWS_A_PLAN
        if is_due:
            plan, ledger, lots = _routing.replan(plan, self._ledger(), notes, settings, rng)
        else:
            lots = rng.random(len(notes))

        decisions = _routing.decide(plan, batch, settings, proposal, notes, lots)
        notes["answered"] = decisions.reason == Reason.ANSWERED
        columns = _routing.ask(plan, batch, notes, settings.audit, rng)
        notes["chance"] = columns["chance"]
        reviews, audits = ~(notes["answered"] | columns["overflow"]), columns["audit"]

        stopped = ""
        if is_due:
            priorities = np.append(plan.priorities, columns["priority"][reviews])
            if len(priorities) > _N_PRIORITIES:
                priorities = rng.choice(priorities, _N_PRIORITIES, replace=False)
            self.put(replace(plan, priorities=priorities), ledger.entering(notes))
            if batch.own is None and not set(plan.stopped) <= set(was_stopped):
                stopped = _why_stopped(
                    plan, dict(zip(places, settings.classes.tolist(), strict=True))
                )
        unentered = notes[:0] if is_due else joined([pending.notes, notes])
        self.put(pending.after_asking(reviews, audits, unentered))
        columns = {"threshold": decisions.threshold} | columns
        return Routed(
            decisions, columns, _accounts.packed(notes, reviews | audits), stopped
        )

    def learn(
        self, notes: Sequence[bytes], labels: np.ndarray, previous: np.ndarray | None = None
    ) -> None:
        """Count labels that were asked for. They replace `previous` ones, unless -1."""
        if not len(notes):
            return
        rows, labels = _accounts.unpacked(notes), np.asarray(labels)
        terms, is_first = _accounts.label_terms(rows, labels), np.ones(len(rows), bool)
        if previous is not None:
            terms, is_first = terms - _accounts.label_terms(rows, previous), previous < 0
        pending = self.get(Pending).after_labels(rows[is_first])
        labelled = self.get(Labelled).plus(rows, labels)
        is_due = labelled.n_unused >= _LABELS_A_FIT or not is_first.all()
        if is_due and len(labelled.labels):
            self.put(refitted(self.get(Plan), labelled, max(pending.delay)))
            labelled = replace(labelled, n_unused=0)
        self.put(self.get(Ledger).plus(rows, terms), labelled, pending)

    def withdraw(self, notes: Sequence[bytes]) -> None:
        """Take back rows without a label, which are about to be routed afresh."""
        if len(notes):
            rows = _accounts.unpacked(notes)
            self.put(self.get(Ledger).plus(rows, -_accounts.routed_terms(rows)))
            # A retry is no new row, so it brings no label nearer to being overdue.
            pending = self.get(Pending)
            since = [row + len(notes) for row in pending.silent_since]
            self.put(replace(pending, silent_since=since))

    def overdue(self) -> list[str]:
        """Name the kinds of label that have stayed away far longer than they last took."""
        pending, names = self.get(Pending), []
        for kind, name in enumerate(["reviews", "audits"]):
            n_silent = pending.n_routed - pending.silent_since[kind]
            is_late = n_silent > max(_PATIENCE, 3 * pending.delay[kind])
            if is_late and pending.n_asked[kind] >= _FEWEST_ASKED:
                names.append(name)
        return names

    def history(self) -> dict[str, np.ndarray]:
        """Return the columns of `ReviewQueue.history_`."""
        return self._ledger().history.columns()

    def status(self, classes: np.ndarray, tally: bytes | None = None) -> dict[str, Any]:
        """Return the estimates of `ReviewQueue.status`, for all rows or for a tally."""
        plan = self.get(Plan)
        table = self._ledger().sums if tally is None else _accounts.read_tally(tally)
        table = _accounts.padded(table, len(plan.levels))
        overall = Sums(*table[:, 0])
        return {
            "n_rows": int(overall.rows),
            **{name: float(v) for name, v in _accounts.risk_columns(overall).items()},
            "limits": _limit_columns(plan, table, classes),
            "stopped": _why_stopped(plan, dict(enumerate(classes.tolist()))),
        }

    def _ledger(self) -> Ledger:
        """Return the ledger with the pending rows in it."""
        return self.get(Ledger).entering(self.get(Pending).notes)

    def _assess(
        self, batch: Batch, settings: Settings, model: int, places: np.ndarray
    ) -> tuple[_routing.Proposal, Notes]:
        group = self._prepare(settings, model, places, batch.groups or [])
        if batch.groups is None:
            group = np.zeros(len(batch.stakes), np.intp)
        plan, rows = self.get(Plan), (batch, model, places, group, self.n_routed)
        proposal, notes = _routing.assess(plan, *rows)
        if not cast(Scoring, plan.scoring(model)).is_new:
            return proposal, notes
        self.put(_routing.with_unit(plan, model, joined([self._ledger().window, notes])))
        return _routing.assess(self.get(Plan), *rows)

    def _prepare(
        self, settings: Settings, model: int, places: np.ndarray, groups: list[Hashable]
    ) -> np.ndarray:
        """Make the plan fit these settings, model and groups. Return the groups' places."""
        plan, signature = self.get(Plan), f"{settings.signature} {places.tolist()}"
        names, group = plan.groups, np.zeros(0, np.intp)
        if signature != plan.signature:
            names, _ = _routing.group_places(names, settings.named_groups)
        if groups:
            names, group = _routing.group_places(names, groups)
        if signature != plan.signature or names is not plan.groups:
            new = np.arange(len(plan.groups), len(names))
            plan = replace(plan, groups=names, signature=signature)
            plan = _routing.with_accounts(plan, settings, places)
            unnamed = new[~_routing.is_limited(plan, settings, new)]
            if settings.levels and len(unnamed):
                listed = shown([names[place] for place in unnamed])
                warn(
                    f"The limits do not name the groups {listed}, so their rows go to "
                    "people. Give each group a level."
                )
        elif plan.scoring(model) is not None:
            return group
        self.put(_routing.with_scoring(plan, model, self.n_routed))
        return group


def _limit_columns(plan: Plan, table: Tally, classes: np.ndarray) -> dict[str, np.ndarray]:
    """Return `status().limits`. Without audits, the probabilities are all that is known."""
    active = np.flatnonzero(plan.levels)
    is_miss, group, label = plan.accounts[active].T
    sums = Sums(*table[:, active])
    expected, value, low, high = _accounts.estimate(sums)
    harmless = (sums.answers == 0) & (sums.base > 0)  # Nothing answered, nothing missed.
    # A level that was changed shows as its mean over these rows.
    level = np.divide(sums.allowed, sums.base, out=plan.levels[active], where=sums.base > 0)
    return {
        "kind": np.where(is_miss, "max_miss", "max_risk"),
        "group": np.fromiter(plan.groups, object)[group],
        "label": np.array([*classes.tolist(), None], dtype=object)[label],
        "level": level.round(7),
        "value": np.where(np.isnan(value), expected, value),
        "low": np.nan_to_num(low),
        "high": np.where(np.isnan(high), ~harmless, high),
        "n_audited": sums.n_audits.round().astype(np.int64),
    }


def _why_stopped(plan: Plan, classes: dict) -> str:
    """Name the limits that pass next to no row, or return "". `classes` is by place."""
    names = []
    for account in plan.stopped[:5]:
        is_miss, group, label = plan.accounts[account]
        name = f"{'max_miss' if is_miss else 'max_risk'}={plan.levels[account]:g}"
        if label in classes:
            name += f" for the class {classes[label]!r}"
        if group:
            name += f" in the group {plan.groups[group]!r}"
        names.append(name)
    if not names:
        return ""
    return (
        f"The queue has stopped answering under {', and '.join(names)}: as far as it "
        "knows, even the surest rows are wrong too often. The cause may be a weak model, a "
        "change in the rows, a class that the model lacks, or wrong labels. It starts "
        "again by itself once the reviews show that some rows are safe."
    )


_TYPES = Plan, Pending, Ledger, Labelled, Scoring, Recalibration, History
_TYPES_BY_NAME = {kind.__name__: kind for kind in _TYPES}


def _dump(part: object) -> bytes:
    """Return a line of JSON followed by the raw arrays. Reading it can run no code."""
    data = bytearray()

    def describe(value: Any) -> dict:
        if not isinstance(value, np.ndarray):
            return {"type": type(value).__name__, **vars(value)}
        kind = _accounts.shape_of(value) if value.dtype.names else value.dtype.str
        start = len(data)
        data.extend(value.tobytes() + bytes(-value.nbytes % 8))
        return {"array": [kind, value.shape, start]}

    return json.dumps([_FORMAT, part], default=describe).encode() + b"\n" + data


def _load(blob: bytes) -> Any:
    """Undo `_dump`. The arrays are read-only."""
    header, _, data = blob.partition(b"\n")

    def build(fields: dict) -> Any:
        if "type" in fields:
            return _TYPES_BY_NAME[fields.pop("type")](**fields)
        kind, shape, start = fields["array"]
        dtype = np.dtype(kind) if isinstance(kind, str) else note_type(*kind)
        return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)

    return json.loads(header, object_hook=build)[1]


@lru_cache(maxsize=4)  # Most requests find the plan as the last one left it.
def _load_plan(blob: bytes) -> Plan:
    plan = _load(blob)
    return replace(plan, groups=list(map(plain_group, plan.groups)))  # JSON has no tuples.
