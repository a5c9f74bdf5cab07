"""A queue's status: counts from the desk, and estimates of its risk from the policy."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ..._inputs.checks import warn
from ..._inputs.names import shown
from .._desk.columns import Columns
from .._desk.counts import Counts
from .._desk.desk import Finding
from .._desk.times import as_times
from .._store.schema import STATES, Period
from .changes import give_limits_to_policy
from .forgetting import QUARTER_HOUR
from .session import Noted, Session, as_verdicts

_MOST_LIMITS_SHOWN = 10


class Status(Bunch):
    """The result of `ReviewQueue.status`, which prints as a few lines of text."""

    def __repr__(self) -> str:
        lines = [f"{self.n_rows:,} rows. {_answers_in_words(self)}".strip()]
        if len(self.changes["version"]) and self.job is None:
            version, settings = self.changes["version"][-1], self.changes["settings"][-1]
            lines.append(f"Version {version!r} is in use, with {settings}.")
        limits = self.limits
        for i in range(min(len(limits["kind"]), _MOST_LIMITS_SHOWN)):
            lines.append(_limit_in_words(limits, i))
        if len(limits["kind"]) > _MOST_LIMITS_SHOWN:
            lines.append(f"... and {len(limits['kind']) - _MOST_LIMITS_SHOWN} more limits")
        if len(limits["kind"]) and "settings" in self.changes["kind"]:
            lines.append("A limit that was changed is given as its mean over these rows.")
        lines.append(_people_in_words(self))
        if self.job is not None:
            figures = (f"{name}={value}" for name, value in self.job.items())
            lines.append(f"Labelling job: {', '.join(figures)}.")
        return "\n".join(lines + alerts(self))


def read_status(session: Session, period: Period) -> Status:
    """Sum up the rows that were routed in a period."""
    tables, desk = session.tables, session.desk
    counts, sums = desk.counts, None
    if period != Period():
        counts, sums = _sum_up(session, period)

    job, policy = None, session.policy
    if tables.header.job is not None:
        job = json.loads(tables.header.job).get("status", {})
    elif len(counts.last_routed) > 1 and period == Period():
        # The last call may have been an older version's, which lacks a limited class.
        give_limits_to_policy(session, strict=False)
    estimates = policy.status(np.array(desk.classes.names), sums)
    if estimates["stopped"]:
        estimates["stopped"] = explain_stop(session, estimates["stopped"])
    first, last, oldest = as_times(
        [counts.first, counts.last, tables.first_waiting(period)]
    )
    return Status(
        **estimates | {"n_rows": counts.states.total()},
        **{f"n_{state}": counts.states[state] for state in STATES if state != "answered"},
        n_disputed=counts.n_disputed.total() if desk.second_opinion else 0,
        n_forgotten=counts.n_forgotten,
        paused=session.options.value("paused"),
        labels_overdue=bool(policy.overdue()),
        first_routed_at=first,
        last_routed_at=last,
        oldest_waiting=oldest,
        classes=np.array(desk.classes.known, object),
        reviewers=_reviewers(counts),
        versions=_versions(session, counts),
        changes=_changes(session, period),
        job=job,
    )


def _sum_up(session: Session, period: Period) -> tuple[Counts, bytes]:
    """Count a period's rows from their records, and from the sums of erased ones."""
    tables, counts = session.tables, Counts()
    for state, version, n_rows, first, last in tables.count(period):
        counts.add_rows(state, version, n_rows)
        counts.add_time(version, first)
        counts.add_time(version, last)

    def chunks() -> Iterator[Noted]:
        for notes in tables.unlabelled_notes(period):
            yield notes, as_verdicts([Finding()] * len(notes))
        for records in tables.in_period(period, ["labelled", "skipped"]):
            for record in records:
                counts.add_opinions(record, session.desk.classes)
            yield session.noted(records)

    erased_tallies = []
    since = None if period.start is None else period.start - QUARTER_HOUR
    for stored, sums in tables.forgotten(Period(since, period.stop)):
        erased = Counts.from_json(stored)
        _warn_if_cut(erased, period)
        if period.holds(erased.first):
            counts.add(erased)
            erased_tallies.append(sums)
    return counts, session.policy.tally(chunks(), erased_tallies)


def _warn_if_cut(erased: Counts, period: Period) -> None:
    assert erased.first is not None
    assert erased.last is not None
    if any(end is not None and erased.first < end <= erased.last for end in period):
        warn(
            f"The period begins or ends among {erased.n_forgotten:,} rows that have no "
            "records any more. They all count at the time of the first of them. For "
            "exact figures, begin and end on a quarter hour."
        )


def _reviewers(counts: Counts) -> Columns:
    names = counts.reviewers
    columns = {"reviewer": np.array(names, object)}
    for figure in "n_labelled", "n_skipped", "n_overturned":
        by_name = getattr(counts, figure)
        columns[figure] = np.array([by_name[name] for name in names], np.int64)
    return columns


def _versions(session: Session, counts: Counts) -> Columns:
    """List the versions that decided any of the rows, oldest first."""
    names = [v.version for v in session.tables.versions() if counts.n_rows[v.version] > 0]
    return {
        "version": np.array(names, object),
        "n_rows": np.array([counts.n_rows[name] for name in names], np.int64),
        "last_routed_at": as_times([counts.last_routed.get(name) for name in names]),
    }


def _changes(session: Session, period: Period) -> Columns:
    changes = [c for c in session.tables.changes() if period.holds(c.changed_at)]
    columns = {"changed_at": as_times([change.changed_at for change in changes])}
    for name in "version", "settings", "kind", "detail":
        columns[name] = np.array([getattr(change, name) for change in changes], object)
    return columns


# In words


def alerts(status: Status) -> list[str]:
    """Say in a sentence each why someone must act. In a healthy queue there is none."""
    found = []
    if status.paused:
        found.append("The queue is paused, so every row goes to people.")
    if status.stopped:
        found.append(status.stopped)
    if status.labels_overdue:
        found.append("Labels are overdue, so the risk may be higher than it seems.")
    limits = status.limits
    for i in np.flatnonzero(limits["low"] > limits["level"]):
        found.append(f"This limit is broken beyond doubt: {_limit_in_words(limits, i)}")
    if status.job is not None:
        found += status.job.get("alerts", [])
    return found


def explain_stop(session: Session, limits: str) -> str:
    """Say since when the queue has not answered under these limits, and what points why."""
    changes, classes = session.tables.changes(), session.desk.classes
    stops = [i for i, change in enumerate(changes) if change.kind == "stop"]
    since, later = "", []
    if stops:  # An earlier release did not record its stops.
        (moment,) = as_times([changes[stops[-1]].changed_at])
        since, later = f" since {_minute(moment)}", changes[stops[-1] + 1 :]
    sentences = [
        f"The queue has stopped answering under {limits}{since}: as far as it knows, even "
        "the surest rows are wrong too often."
    ]

    if unlearnt := classes.only_from_people:
        sentences.append(
            f"People have given {unlearnt.total():,} labels of classes that the model "
            f"lacks: {shown([name for name, _ in unlearnt.most_common()])}."
        )
    states = session.desk.counts.states
    if states["skipped"]:
        share = states["skipped"] / (states["skipped"] + states["labelled"])
        sentences.append(
            f"People have skipped {share:.1%} of their rows, and a skipped audit counts as "
            "wrong."
        )
    if any(change.kind in ("swap", "rollback", "settings") for change in later):
        sentences.append("The model or the settings have changed since, which may mend it.")
    else:
        sentences.append(
            "Look in the queue's report for a careless reviewer, a worse model, or a "
            "change in the rows."
        )
    sentences.append(
        "It starts again by itself once the reviews show that some rows are safe, which "
        "takes hundreds of labels."
    )
    return " ".join(sentences)


def _minute(moment: np.datetime64) -> str:
    return f"{np.datetime_as_string(moment, 'm')}Z"


def _answers_in_words(status: Status) -> str:
    if np.isnan(status.coverage):
        return ""
    answered = f"{status.coverage:.1%} were answered"
    if not status.coverage:
        return f"{answered}."
    if np.isnan(status.risk):
        return (
            f"{answered}, at an expected risk of {status.expected_risk:.1%}. No audits yet."
        )
    return (
        f"{answered}, at a risk of {status.risk:.1%} ({status.risk_low:.1%} to "
        f"{status.risk_high:.1%})."
    )


def _limit_in_words(limits: Columns, i: Any) -> str:
    name = f"{limits['kind'][i]}={limits['level'][i]:g}"
    if limits["label"][i] is not None:
        name += f" for the class {limits['label'][i]!r}"
    if limits["group"][i] is not None:
        name += f" in the group {limits['group'][i]!r}"
    value, low, high = (limits[column][i] for column in ("value", "low", "high"))
    if np.isnan(value):
        return f"{name} has nothing to be measured on yet."
    return f"{name} stands at {value:.1%} ({low:.1%} to {high:.1%})."


def _people_in_words(status: Status) -> str:
    parts = [f"{status.n_labelled:,} labelled", f"{status.n_waiting:,} waiting"]
    if not np.isnat(status.oldest_waiting):
        parts[-1] += f" (since {_minute(status.oldest_waiting)})"
    for state in "disputed", "skipped", "overflow", "dropped", "forgotten":
        if status[f"n_{state}"]:
            parts.append(f"{status[f'n_{state}']:,} {state}")
    if status.n_skipped and status.job is None:
        return f"{', '.join(parts)}. A skipped audit counts as a wrong answer."
    return f"{', '.join(parts)}."
