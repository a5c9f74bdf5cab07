"""What only a queue's records tell: its errors by class and by version, and the waits.

The records pass by in chunks. All that is kept of them is sums, and one number for each row
that was sent to people.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ..._inputs.types import Label
from ...metrics._intervals import Share, estimated_share
from ...review._desk.opinions import opinions_of
from ...review._queue.session import Session
from ...review._store.schema import Period, Record, now

_MICROSECONDS = 1e6  # in a second


class WaitKind(Enum):
    """The rows that were sent to people. A value is (is an audit, is still waiting)."""

    DONE_REVIEW = False, False
    OPEN_REVIEW = False, True
    DONE_AUDIT = True, False
    OPEN_AUDIT = True, True


@dataclass(frozen=True)
class CoverageAndRisk:
    """How some of the rows fared. The risk is the queue's own estimate, from its audits."""

    n_rows: int
    coverage: float
    risk: Share


@dataclass(frozen=True)
class Waits:
    """How long some rows waited, in seconds."""

    n_rows: int
    median: float
    ninth_decile: float
    longest: float

    @classmethod
    def of(cls, seconds: array) -> "Waits":
        quantiles = np.quantile(seconds, [0.5, 0.9, 1], method="inverted_cdf")
        return cls(len(seconds), *quantiles.tolist())


@dataclass(frozen=True)
class RecordFigures:
    """Classes have the names that they have today."""

    by_version: dict[str, CoverageAndRisk]
    by_answer: dict[Label, CoverageAndRisk]
    n_labels: Counter[Label]  # of the rows that were left to people
    new_classes: set[Label]  # those that people have given, and no model has had
    n_skipped_audits: int
    waits: dict[WaitKind, Waits]

    @property
    def n_open_audits(self) -> int:
        if WaitKind.OPEN_AUDIT not in self.waits:
            return 0
        return self.waits[WaitKind.OPEN_AUDIT].n_rows

    @classmethod
    def of(cls, session: Session, period: Period) -> "RecordFigures":
        classes, moment = session.desk.classes, now()
        by_version, by_answer = _Tallies(session), _Tallies(session)
        n_labels: Counter[int | None] = Counter()
        n_skipped_audits = 0
        waits: dict[WaitKind, array] = defaultdict(lambda: array("f"))
        for records in session.tables.in_period(period):
            answers = [record for record in records if not record.abstained]
            by_version.add(records, [record.version for record in records])
            by_answer.add(answers, [classes.place_of(record.answer) for record in answers])
            for record in records:
                if not record.audit:
                    n_labels[classes.place_of(record.label)] += 1
                elif record.state == "skipped":
                    n_skipped_audits += 1
                if (seconds := _wait(record, moment)) is not None:
                    kind = WaitKind((bool(record.audit), record.state == "waiting"))
                    waits[kind].append(seconds)

        n_labels.pop(None, None)
        names = classes.names
        return cls(
            by_version=by_version.outcomes(),
            by_answer={names[k]: outcome for k, outcome in by_answer.outcomes().items()},
            n_labels=Counter({names[k]: n for k, n in n_labels.items() if k is not None}),
            new_classes=set() if session.is_job else set(classes.only_from_people),
            n_skipped_audits=n_skipped_audits,
            waits={kind: Waits.of(waits[kind]) for kind in WaitKind if kind in waits},
        )


class _Tallies:
    """The policy's sums for the records of each key, which it estimates the risk from."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._sums: dict[Hashable, list[bytes]] = defaultdict(list)

    def add(self, records: list[Record], keys: list) -> None:
        by_key = defaultdict(list)
        for record, key in zip(records, keys, strict=True):
            if record.note and key is not None:  # A labelling job's rows have no notes.
                by_key[key].append(record)
        for key, some in by_key.items():
            noted = self._session.noted(some)
            self._sums[key] = [self._session.policy.tally([noted], self._sums[key])]

    def outcomes(self) -> dict:
        names, outcomes = np.array(self._session.desk.classes.names), {}
        for key, (sums,) in self._sums.items():
            found = self._session.policy.status(names, sums)
            risk = estimated_share(found["risk"], found["risk_low"], found["risk_high"])
            outcomes[key] = CoverageAndRisk(found["n_rows"], found["coverage"], risk)
        return outcomes


def _wait(record: Record, moment: int) -> float | None:
    """Return the seconds until a person first dealt with a row, or else until now."""
    if record.routed_at is None:
        return None
    if record.state in ("labelled", "skipped"):
        given = [o.given_at for o in opinions_of(record) if not o.is_withdrawn]
        if not given or given[0] is None:
            return None
        moment = given[0]
    elif record.state != "waiting":
        return None
    return max(moment - record.routed_at, 0) / _MICROSECONDS  # Workers' clocks may differ.
