"""The queue's policy: which rows to answer, and what to learn from their labels.

1. `recalibration.py` turns a model's scores into chances of error. `scores.py` does so for
   each stage of a cascade, and `memory.py` keeps the labels that it is fitted to.
2. `accounts.py` sums each limit's harm, from a note on each row (`notes.py`), and
   `estimates.py` reports it.
3. `controller.py` lowers each limit's aim by its debt.
4. `thresholds.py` and `low_cuts.py` find the laxest thresholds that meet the aims. They
   become part of the plan (`plan.py`), which `routing.py` applies to a batch (`batch.py`).

Those are pure functions, and `parameters.py` has all their constants. `Policy` calls them
in turn. It loads the parts of the state (`state.py`) that a call needs, and collects the
new ones for its caller to store.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ..._inputs.checks import warn
from ..._inputs.names import shown
from ..._rules.decisions import Decisions
from . import controller, estimates, low_cuts, parameters, routing, state, thresholds
from .accounts import (
    NO_LABEL,
    Ledger,
    Sums,
    Tally,
    Terms,
    Verdicts,
    add_tallies,
    by_account,
    empty_tally,
    routed_terms,
    sums_of,
    verdict_terms,
)
from .batch import Batch, Proposal
from .memory import Labelled, refitted
from .notes import (
    Notes,
    chances_of_harm,
    joined,
    merged_places,
    no_notes,
    packed,
    unpacked,
    with_merged_classes,
)
from .plan import (
    Plan,
    Scoring,
    group_places,
    is_limited,
    stopped_limits,
    with_accounts,
    with_scoring,
    with_strata,
    with_unit,
)
from .settings import Settings
from .state import Arrivals, Pending, Window

Part = TypeVar("Part")


class Routed(NamedTuple):
    """The outcome of a batch."""

    decisions: Decisions
    columns: dict[str, np.ndarray]  # threshold, audit, chance, priority and overflow
    notes: list[bytes]
    stopped: str  # the limits under which answering has just stopped, or ""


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
        policy.put(Plan(seed), Pending(), Arrivals(), Ledger(), Window(), Labelled())
        return policy

    # The state

    def get(self, kind: type[Part]) -> Part:
        """Return a part of the state."""
        if kind not in self._parts:
            blob = bytes(cast(bytes, self._read(kind.__name__.lower())))
            self._parts[kind] = state.load_plan(blob) if kind is Plan else state.load(blob)
        return self._parts[kind]

    def put(self, *parts: object) -> None:
        """Replace parts of the state."""
        for part in parts:
            self._parts[type(part)] = part
            self._changed.add(type(part))

    def changes(self) -> dict[str, bytes]:
        """Return the parts that were replaced, for the caller to store."""
        return {
            kind.__name__.lower(): state.dump(self._parts[kind]) for kind in self._changed
        }

    # Routing

    def set_model(self, settings: Settings, *, model: int, places: np.ndarray) -> None:
        """Open the accounts of the settings' limits, and give the model a recalibration.

        `places` has the place of each of the settings' classes.
        """
        self._prepare(settings, model, places, [])

    def route(
        self, batch: Batch, settings: Settings, *, model: int, places: np.ndarray
    ) -> Routed:
        """Decide a batch, and choose the rows whose labels are asked for."""
        group = self._prepare(settings, model, places, batch.groups or [])
        if batch.groups is None:
            group = np.zeros(len(batch.stakes), np.intp)
        plan, pending = self.get(Plan), self.get(Pending)
        # The row count makes each call's draws new, and the same after a reload.
        rng = np.random.default_rng([plan.seed, pending.n_routed])

        def assess(plan: Plan) -> tuple[Proposal, Notes]:
            return routing.assess(plan, model, batch, places, group, pending.n_routed)

        # 1. Recalibrate the scores. Those of a new model may first need another scale.
        proposal, notes = assess(plan)
        if cast(Scoring, plan.scoring(model)).is_new:
            plan = with_unit(plan, model, joined([self._window(), notes]))
            self.put(plan)
            proposal, notes = assess(plan)

        # 2. Set the thresholds again, if enough has happened since they were set.
        was_stopped = set(plan.stopped)
        is_due = plan.stale or len(pending.notes) + len(notes) >= parameters.ROWS_PER_PLAN
        if is_due:
            plan, lots = self._replan(batch, notes, settings, places, rng)
            if routing.has_low_cuts(plan, batch):  # The guesses follow the new cuts.
                proposal, notes = assess(plan)
        else:
            lots = rng.random(len(notes))

        # 3. Decide, and draw the audits.
        priority = routing.priorities(batch, proposal, notes)
        decisions = routing.decide(plan, batch, settings, proposal, notes, lots, priority)
        answered = decisions.codes < len(places)
        audit_rate = settings.audit[proposal.guess]
        columns = routing.ask(plan, answered, audit_rate, priority, batch.capacity, rng)
        reviews, audits = ~(answered | columns["overflow"]), columns["audit"]

        # 4. Complete the notes, and keep them.
        is_asked = reviews | audits
        notes["answered"] = answered
        notes["audited"] = audits
        notes["chance"] = columns["chance"]
        notes["n_asked_before"] = pending.n_asked_ever + is_asked.cumsum() - is_asked
        self.put(pending.after_asking(reviews, audits, joined([pending.notes, notes])))
        if is_due:
            rows = notes["row"][reviews]
            self.put(routing.with_priorities(plan, priority[reviews], rows, rng))
            self._enter_pending()

        stopped = ""
        if batch.own is None and set(plan.stopped) - was_stopped:
            classes = dict(zip(places, settings.classes.tolist(), strict=True))
            stopped = stopped_limits(plan, classes)
        columns = {"threshold": decisions.threshold} | columns
        return Routed(decisions, columns, packed(notes, is_asked), stopped)

    def withdraw(self, notes: Sequence[bytes]) -> None:
        """Take back rows without a label, which are about to be routed afresh."""
        if not len(notes):
            return
        rows, pending = unpacked(notes), self.get(Pending)
        self.put(self.get(Ledger).plus(rows, -routed_terms(rows)))
        # A retry is no new row, so it brings no label nearer to being overdue.
        since = [row + len(notes) for row in pending.silent_since]
        self.put(replace(pending, silent_since=since))

    def _prepare(
        self, settings: Settings, model: int, places: np.ndarray, groups: list[Hashable]
    ) -> np.ndarray:
        """Make the plan fit these settings, model and groups. Return the groups' places."""
        plan, signature = self.get(Plan), f"{settings.signature} {places.tolist()}"
        names, group = plan.groups, np.zeros(0, np.intp)
        if signature != plan.signature:
            names, _ = group_places(names, settings.named_groups)
        if groups:
            names, group = group_places(names, groups)
        is_unchanged = signature == plan.signature and len(names) == len(plan.groups)
        if is_unchanged and plan.scoring(model) is not None:
            return group

        if not is_unchanged:
            new = np.arange(len(plan.groups), len(names))
            plan = replace(plan, groups=names, signature=signature)
            plan = with_accounts(plan, settings, places)
            plan = with_strata(plan, settings.audit, places)
            unnamed = [names[place] for place in new[~is_limited(plan, settings, new)]]
            if settings.levels and unnamed:
                warn(
                    f"The limits do not name the groups {shown(unnamed)}, so their rows go "
                    "to people. Give each group a level."
                )
        self.put(with_scoring(plan, model, self.get(Pending).n_routed))
        return group

    def _replan(
        self,
        batch: Batch,
        notes: Notes,
        settings: Settings,
        places: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Plan, np.ndarray]:
        """Set the thresholds on the window that ends with a batch. Also return its lots."""
        plan, ledger = self.get(Plan), self.get(Ledger)
        sums = sums_of(self._whole_tally(), len(plan.levels))
        sums = controller.without_slips(sums, plan.likely_slips)
        aims, written_off = controller.aims(
            sums, ledger.written_off, plan.levels, notes, plan.lowest_audits, settings.delta
        )
        self.put(replace(ledger, written_off=written_off))
        floors = controller.floors(sums, plan.levels)

        is_typical, earlier = ~notes["atypical"], self._window()
        n_surplus = max(0, len(earlier) + is_typical.sum() - parameters.WINDOW)
        earlier = earlier[n_surplus:]
        earlier["p"] = chances_of_harm(earlier, thresholds.recalibrated(plan, earlier))
        earlier_lots, lots = rng.random(len(earlier)), rng.random(len(notes))
        window = joined([earlier, notes[is_typical]])
        problem = plan, window, np.append(earlier_lots, lots[is_typical]), aims, floors
        if routing.has_low_cuts(plan, batch):
            return low_cuts.with_low_cuts(*problem, places[settings.never_answer]), lots
        return thresholds.with_thresholds(*problem), lots

    def _window(self) -> Notes:
        """Return a copy of the latest typical rows, the pending ones included."""
        return self.get(Window).plus(self.get(Pending).notes).notes

    def _enter_pending(self) -> None:
        """Move the pending rows into the ledger and the window."""
        pending = self.get(Pending)
        self.put(
            self.get(Ledger).plus(pending.notes, routed_terms(pending.notes)),
            self.get(Window).plus(pending.notes),
            replace(pending, notes=no_notes()),
        )

    # Learning

    def learn(self, notes: Sequence[bytes], before: Verdicts, after: Verdicts) -> None:
        """Follow any change in what people say of some rows, each of which comes once.

        That may be a label, a skip, a later opinion, a correction or a withdrawal.
        """
        has_changed = before.differs_from(after)
        if not has_changed.any():
            return
        rows = unpacked(notes)[has_changed]
        before, after = before.take(has_changed), after.take(has_changed)

        is_first = before.label == NO_LABEL
        if is_first.any():
            self.put(self.get(Pending).after_labels(rows[is_first]))
            self.put(self.get(Arrivals).plus(rows[is_first], after.take(is_first)))
        if not is_first.all():
            self._enter_arrivals()
            later = ~is_first
            self._enter_verdicts(rows[later], before.take(later), after.take(later))

        # A label that was overturned or withdrawn must stop counting at once.
        is_overturned = ~is_first & (before.label != after.label)
        n_unused = self.get(Arrivals).n_since_fit
        if is_overturned.any() or n_unused >= parameters.LABELS_PER_FIT:
            self._recalibrate()

    def _enter_verdicts(
        self, notes: Notes, before: Verdicts | None, after: Verdicts
    ) -> None:
        """Put new verdicts into the ledger and among the labelled rows."""
        into = self.get(Plan).merged_into
        terms = verdict_terms(notes, after, into)
        if before is not None:
            terms -= verdict_terms(notes, before, into)
        self.put(
            self.get(Ledger).plus(notes, terms),
            self.get(Labelled).updated(with_merged_classes(notes, into), after),
        )

    def _enter_arrivals(self) -> None:
        arrivals = self.get(Arrivals)
        if len(arrivals.notes):
            self._enter_verdicts(arrivals.notes, None, arrivals.verdicts)
            self.put(Arrivals(n_since_fit=arrivals.n_since_fit))

    def _recalibrate(self) -> None:
        self._enter_arrivals()
        self.put(refitted(self.get(Plan), self.get(Labelled)), Arrivals())

    def merge_classes(self, into: np.ndarray) -> None:
        """From now on, read the class at each place k as the one at ``into[k]``.

        The accounts change only by `learn`. So the caller takes back the labels of the
        merged classes before this call, and gives them again after it.
        """
        into = np.asarray(into, np.intp)
        self._enter_pending()
        self._enter_arrivals()
        plan = self.get(Plan)
        so_far = merged_places(np.arange(len(into)), plan.merged_into)
        self.put(
            replace(plan, merged_into=into[so_far], signature=""),
            Window(with_merged_classes(self.get(Window).notes, into)),
            self.get(Labelled).merged(into),
        )
        if len(self.get(Labelled).labels):
            self._recalibrate()

    def forget(self, notes: Sequence[bytes]) -> None:
        """Erase all that is kept of these rows, except the sums and fits they went into."""
        if not len(notes):
            return
        rows = unpacked(notes)["row"]
        self._enter_pending()
        self._enter_arrivals()
        plan, window = self.get(Plan), self.get(Window).notes
        kept = ~np.isin(plan.priority_rows, rows) & (plan.priority_rows >= 0)
        self.put(
            Window(window[~np.isin(window["row"], rows)]),
            self.get(Labelled).without(rows),
            replace(
                plan,
                priorities=plan.priorities[kept],
                priority_rows=plan.priority_rows[kept],
                # A threshold may be the very probability of one of the rows.
                thresholds=np.zeros(len(plan.levels)),
                stale=True,
            ),
        )

    # Reporting

    def overdue(self) -> list[str]:
        """Name the kinds of label that have stayed away far longer than they last took."""
        return self.get(Pending).overdue()

    def stopped(self, classes: Sequence[Hashable]) -> str:
        """Name the limits that pass next to no row, if any. `classes` are by place."""
        return stopped_limits(self.get(Plan), dict(enumerate(classes)))

    def groups(self) -> list[Hashable]:
        """Return the groups that are known, each in its first spelling."""
        return self.get(Plan).groups[1:]

    def history(self) -> dict[str, np.ndarray]:
        """Return the columns of `ReviewQueue.history_`."""
        ledger = self.get(Ledger)
        for notes, terms in self._unentered():
            ledger = ledger.plus(notes, terms)
        return estimates.history_columns(ledger.by_block(), self.get(Plan).people_slip)

    def tally(
        self,
        chunks: Iterable[tuple[Sequence[bytes], Verdicts]],
        earlier: Iterable[bytes] = (),
    ) -> bytes:
        """Return the sums of some chunks of rows, added to earlier results of this."""
        total, into = empty_tally(), self.get(Plan).merged_into
        for blob in earlier:
            total = add_tallies(total, state.load(blob))
        for notes, verdicts in chunks:
            rows = unpacked(notes)
            terms = routed_terms(rows) + verdict_terms(rows, verdicts, into)
            total = add_tallies(total, by_account(rows, terms))
        return state.dump(total)

    def status(self, classes: np.ndarray, tally: bytes | None = None) -> dict[str, Any]:
        """Return the estimates of `ReviewQueue.status`, for all rows or for a `tally`.

        All rows show the limits in force. A tally shows those that its rows fell under.
        """
        plan = self.get(Plan)
        table = self._whole_tally() if tally is None else state.load(tally)
        table = add_tallies(empty_tally(len(plan.levels)), table)
        n_rows = Sums(*table).rows.sum(axis=0)
        if tally is None:
            shown_accounts = np.flatnonzero(plan.levels)
        else:
            shown_accounts = 1 + np.flatnonzero(n_rows[1:])

        risks = estimates.risk_columns(
            estimates.reported(table[:, :, :1], plan.people_slip)
        )
        is_miss, group, label = plan.accounts[shown_accounts].T
        limits = {
            "kind": np.where(is_miss, "max_miss", "max_risk"),
            "group": np.fromiter(plan.groups, object)[group],
            "label": np.array([*classes.tolist(), None], dtype=object)[label],
        }
        sums = estimates.reported(table[:, :, shown_accounts], plan.people_slip)
        limits |= estimates.limit_columns(sums, plan.last_levels[shown_accounts])
        return {
            "n_rows": int(n_rows[0]),
            **{name: float(column[0]) for name, column in risks.items()},
            "limits": limits,
            "stopped": self.stopped(classes.tolist()),
        }

    def _whole_tally(self) -> Tally:
        """Return the sums of all rows and labels so far."""
        total = self.get(Ledger).sums
        for notes, terms in self._unentered():
            total = add_tallies(total, by_account(notes, terms))
        return total

    def _unentered(self) -> Iterator[tuple[Notes, Terms]]:
        """Yield what the pending rows and the latest labels will add to the ledger."""
        pending, arrivals = self.get(Pending), self.get(Arrivals)
        if len(pending.notes):
            yield pending.notes, routed_terms(pending.notes)
        if len(arrivals.notes):
            into = self.get(Plan).merged_into
            yield arrivals.notes, verdict_terms(arrivals.notes, arrivals.verdicts, into)
