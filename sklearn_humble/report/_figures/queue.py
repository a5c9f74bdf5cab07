"""All the figures of the report on a queue, or on a labelling job's storage."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from sklearn.utils import Bunch

from ..._inputs.types import Label
from ..._rules.limits import Limit
from ...metrics._intervals import Share, counted_share, estimated_share
from ...review import ReviewQueue
from ...review._desk.times import as_period
from .breakdown import MOST_PERIODS, Periods
from .records import RecordFigures
from .verdicts import MeasuredLimit

Moment: TypeAlias = date | np.datetime64 | str | None

# The sums of erased records are kept by the quarter hour, so no cut is finer.
_DAY, _QUARTER_HOUR = np.timedelta64(1, "D"), np.timedelta64(15, "m")


@dataclass(frozen=True)
class Promises:
    """The limits of a period. Their classes and groups are places in these lists."""

    measured_limits: list[MeasuredLimit]
    classes: list[Label]
    groups: list[Label]

    @classmethod
    def of(cls, limits: dict[str, np.ndarray]) -> "Promises":
        classes, groups = _places(limits["label"]), _places(limits["group"])
        measured_limits = []
        for i, kind in enumerate(limits["kind"].tolist()):
            value, low, high = (limits[name][i] for name in ("value", "low", "high"))
            if high - low == 1:  # Without audits, the value is only what the model expects.
                value = np.nan
            group, label = groups.get(limits["group"][i]), classes.get(limits["label"][i])
            limit = Limit(kind, limits["level"][i], group, label)
            measured_limits.append(MeasuredLimit(limit, estimated_share(value, low, high)))
        return cls(measured_limits, list(classes), list(groups))

    @property
    def overall_risk(self) -> float | None:
        """The limit on all answers, if there is one."""
        for measured in self.measured_limits:
            limit = measured.limit
            if limit.kind == "max_risk" and limit.label is None and limit.group is None:
                return limit.level
        return None


def _places(labels: np.ndarray) -> dict[Label, int]:
    distinct = dict.fromkeys(label for label in labels.tolist() if label is not None)
    return {label: place for place, label in enumerate(distinct)}


@dataclass(frozen=True)
class Reviewer:
    name: str
    n_skipped: int
    overturned: Share  # of all this person's labels
    stands_out: bool  # Whether that share is clearly above that of all others together.


def _reviewers(columns: dict[str, np.ndarray]) -> list[Reviewer]:
    """List first those whose labels are most clearly overturned."""
    n_labelled, n_overturned = columns["n_labelled"], columns["n_overturned"]
    reviewers = []
    for i, name in enumerate(columns["reviewer"]):
        own = counted_share(n_overturned[i], n_labelled[i])
        others = counted_share(
            n_overturned.sum() - own.n_hits, n_labelled.sum() - own.n_rows
        )
        reviewers.append(
            Reviewer(name, columns["n_skipped"][i], own, own.low > others.high)
        )
    return sorted(reviewers, key=lambda reviewer: -np.nan_to_num(reviewer.overturned.low))


@dataclass(frozen=True)
class LogEntry:
    """One change to a queue's model, settings or classes."""

    moment: np.datetime64
    # As in `ReviewQueue.status`, or "earlier" for the last change before the period.
    kind: str
    version: str | None  # None if that model decided none of the period's rows.
    settings: str
    detail: str


def _changes(status: Bunch, today: Bunch) -> list[LogEntry]:
    """List the changes of a period, after the one that was in force when it began."""
    deciding = set(status.versions["version"])

    def change(columns: dict[str, np.ndarray], i: int) -> LogEntry:
        version = columns["version"][i]
        if version not in deciding:
            version = None
        moment, kind = columns["changed_at"][i], columns["kind"][i]
        return LogEntry(moment, kind, version, columns["settings"][i], columns["detail"][i])

    moments = status.changes["changed_at"]
    began = np.fmin.reduce([status.first_routed_at, *moments[:1]])
    before = np.flatnonzero(today.changes["changed_at"] < began)
    changes = [replace(change(today.changes, i), kind="earlier") for i in before[-1:]]
    changes += [change(status.changes, i) for i in range(len(moments))]
    return [c for c in changes if c.version or c.kind not in ("swap", "rollback")]


@dataclass(frozen=True)
class QueueFigures:
    name: str
    status: Bunch  # of the period
    today: Bunch  # of the queue's whole life
    has_second_opinions: bool
    risk: Share
    promises: Promises
    periods: Periods | None
    records: RecordFigures
    reviewers: list[Reviewer]
    changes: list[LogEntry]

    @classmethod
    def of(cls, queue: ReviewQueue, start: Moment, stop: Moment) -> "QueueFigures":
        status = today = queue.status(start=start, stop=stop)
        if start is not None or stop is not None:
            today = queue.status()
        with queue._session(write=False) as session:
            records = RecordFigures.of(session, as_period(start, stop))
        promises, periods = Promises.of(status.limits), None
        if status.job is None:
            parts = _parts(queue, status, start, stop)
            periods = _periods(parts, promises.overall_risk)
        return cls(
            name=queue.name,
            status=status,
            today=today,
            has_second_opinions=queue.second_opinion,
            risk=_risk(status),
            promises=promises,
            periods=periods,
            records=records,
            reviewers=_reviewers(status.reviewers),
            changes=_changes(status, today),
        )


def _risk(status: Bunch) -> Share:
    return estimated_share(status.risk, status.risk_low, status.risk_high)


def _parts(queue: ReviewQueue, status: Bunch, start: Moment, stop: Moment) -> list[Bunch]:
    """Return the status of each part of a period, cut at whole days or quarter hours."""
    first, last = status.first_routed_at, status.last_routed_at
    if np.isnat(first) or last - first < 2 * _QUARTER_HOUR:
        return []
    unit = _QUARTER_HOUR
    if last - first >= 2 * _DAY:
        unit = _DAY
    origin = first - (first - np.datetime64(0, "D")) % unit  # `first`, rounded down
    step = unit * ((last - origin) // unit // MOST_PERIODS + 1)
    cuts = [origin + i * step for i in range(1, (last - origin) // step + 1)]
    if start is None:  # An open start would take in the rows that have no time.
        start = origin
    parts = [queue.status(start=a, stop=b) for a, b in pairwise([start, *cuts, stop])]
    return [part for part in parts if part.n_rows]


def _periods(parts: list[Bunch], max_risk: float | None) -> Periods | None:
    if not parts:
        return None
    ends = np.array([[part.first_routed_at, part.last_routed_at] for part in parts])
    referred = [1 - part.coverage for part in parts]
    return Periods(ends, referred, list(map(_risk, parts)), max_risk)
