"""A labelling job at the review queue's desk, where a team claims and labels its rows.

The desk has the truth about labels, skips and names, and the job only follows it. Each new
round is stored with the rows that it puts on the desk. So a job that starts again goes on
with the same round, and above all with the same sample: a second draw would void the bound.

The job counts *cases*, each a row with its copies. A case's id is its first position.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from hashlib import blake2b
from itertools import chain, compress
from typing import Any

import numpy as np

from ..._hashes import hash_rows
from ..._inputs.labels import check_labels
from ..._inputs.types import Features
from .._desk import labels as desk_labels
from .._desk.desk import Desk
from .._queue.changes import rename_classes
from .._queue.session import Session, open_session
from .._store import Store
from .._store.schema import Period, Record
from .labels import SKIPPED, UNKNOWN, PileLabels
from .plan import LabellingPlan, LabellingRound
from .snapshot import JobSnapshot
from .sources import Source

_PART = "job"  # The name under which the store keeps the snapshot.


def digest_of(values: Features) -> str | None:
    """Return one hash of a whole table or column, the same in any container."""
    if values is None:
        return None
    hashes = hash_rows(values, exact=False).astype("<u8")
    return blake2b(hashes.tobytes(), digest_size=16).hexdigest()


class StoredJob:
    """Keeps the parts of a job and its storage in step.

    The store has the job's JSON, with its `identity`, its latest figures, and a *mark* of
    the snapshot: its hash, and how far the desk had come when it was taken.
    """

    def __init__(
        self,
        store: Store,
        identity: dict[str, Any],
        labels: PileLabels,
        source: Source,
        plan: LabellingPlan,
    ) -> None:
        self.store = store
        self.identity = identity  # The arguments that must be the same at each start.
        self.labels, self.source, self.plan = labels, source, plan
        self._mark: list | None = None  # That of the snapshot from which this job went on.
        self._stored_round: LabellingRound | None = None
        self._n_revised = self._n_forgotten = 0  # How much of the desk's work is taken in.
        self._errors: np.ndarray | None = None  # The guesses' error chances, for one round.

    def start(self, classes: np.ndarray | None) -> None:
        """Begin the job in its storage, or go on with it. `classes` add to those there."""
        with open_session(self.store, write=True, create=True) as session:
            desk = session.desk
            if session.version:
                raise ValueError(
                    f"{self._where} is a queue with a model. Give the job another name."
                )
            if not session.is_job:
                self._write(session, figures={})
                desk.classes.is_open = True
                # Given one class, the desk refuses labels of another type.
                if len(self.labels.classes):
                    desk.classes.admit(self.labels.classes.tolist()[0])
            self._follow(session)
            if classes is not None:
                self.labels.encode(classes, "classes")  # This refuses another type.
                desk.classes.add([*classes.tolist(), *desk.classes.known])
                desk.classes.is_open, desk.classes.is_closed = False, True

    # From the desk to the job

    def take_in(self) -> None:
        """Learn what people have done since the last call."""
        with open_session(self.store, write=False) as session:
            self._follow(session)

    def _follow(self, session: Session) -> None:
        desk, tables, labels = session.desk, session.tables, self.labels
        mark = self._read(session)["mark"]
        if mark != self._mark or tables.header.n_revised < self._n_revised:
            self._restore(session, mark)

        if desk.classes.renamed != labels.renamed:
            self.source.rename(labels.rename(desk.classes.renamed))
            self.plan.reconsider()
        if desk.classes.is_closed:
            labels.declare(check_labels(desk.classes.known))

        if desk.counts.n_forgotten == self._n_forgotten:
            cases, codes = self._findings(desk, tables.revised_since(self._n_revised))
        else:  # Erased records leave no word behind, so all the others are read.
            cases, codes = np.arange(len(labels.codes)), np.full(len(labels.codes), UNKNOWN)
            for records in tables.in_period(Period(), ["labelled", "skipped"]):
                found, their_codes = self._findings(desk, records)
                codes[found] = their_codes
            self._stored_round = None  # The snapshot must forget them too.
        self._n_revised = tables.header.n_revised
        self._n_forgotten = desk.counts.n_forgotten
        self.plan.note(labels.store(cases, codes), labels)

    def _findings(self, desk: Desk, records: Sequence[Record]) -> tuple[np.ndarray, ...]:
        """Return the cases of some records, and the code of what stands for each."""
        findings = list(map(desk.finding, records))
        codes = np.full(len(records), UNKNOWN)
        codes[[finding.is_skipped for finding in findings]] = SKIPPED
        today = desk.classes.today
        names = [today[finding.label] for finding in findings if finding.label is not None]
        if names:
            classes, given = self.labels.encode(check_labels(names), "the desk's labels")
            self.labels.extend(classes)
            codes[[finding.label is not None for finding in findings]] = given
        return self._cases_of(records), codes

    def _cases_of(self, records: Sequence[Record]) -> np.ndarray:
        return self.labels.cases.of_row[[int(record.id) for record in records]]

    # From the job to the desk

    def publish(self, asked: np.ndarray, figures: dict[str, Any]) -> bool:
        """Store the round and the figures, and put these cases on the desk.

        Return False, and do nothing, if another process has stored a round meanwhile.
        """
        with open_session(self.store, write=True) as session:
            if self._read(session)["mark"] != self._mark:
                return False
            mark = self._write(session, figures)
            if self.plan.now is not self._stored_round:
                self._errors = None
                self._take_back_spare_rows(session.desk)
            if len(asked):
                self._offer(session.desk, asked)
        self._mark, self._stored_round = mark, self.plan.now  # Only once it is committed.
        return True

    def _take_back_spare_rows(self, desk: Desk) -> None:
        """Clear the desk for a new round. A claimed row stays: its label may yet come."""
        chunks = desk.tables.in_period(Period(), ["waiting"])
        untouched = [
            record
            for record in chain.from_iterable(chunks)
            if record.claimed_by is None and record.opinions is None
        ]
        is_spare = ~np.isin(self._cases_of(untouched), self.plan.now.cases)
        desk.take_back(list(compress(untouched, is_spare)))

    def _offer(self, desk: Desk, cases: np.ndarray) -> None:
        """Put cases on the desk, which ignores those that it has."""
        if self._errors is None:
            self._errors = self.source.error_chances(self.labels)
        guesses = self.source.guesses.codes[cases]
        names = [*self.labels.classes.tolist(), None]  # UNKNOWN picks the last.
        is_sampled = np.zeros(len(cases), bool)
        if self.plan.certificate is not None:
            is_sampled = np.isin(cases, self.plan.certificate.sampled_cases)
        # A guess and its chance of being right decide which labels get a second opinion.
        desk.ask(
            self._ids(cases),
            guesses=[names[code] for code in guesses],
            confidence=np.where(guesses == UNKNOWN, 0, 1 - self._errors[cases]).tolist(),
            priority=[1.0] * len(cases),
            audit=is_sampled.tolist(),
        )

    # What the job's own user says goes by way of the desk too

    def tell(self, cases: np.ndarray, y: np.ndarray) -> None:
        with open_session(self.store, write=True) as session:
            ids = self._put(session.desk, cases)
            desk_labels.label(session.desk, ids, y, replace=True)
        self.take_in()

    def skip(self, cases: np.ndarray) -> None:
        with open_session(self.store, write=True) as session:
            desk_labels.skip(session.desk, self._put(session.desk, cases))
        self.take_in()

    def rename_classes(self, mapping: Mapping) -> None:
        with open_session(self.store, write=True) as session:
            # The desk has not heard of a class that only the service has guessed.
            classes = session.desk.classes
            guessed = set(self.labels.classes.tolist()) - set(classes.known)
            classes.add([name for name in mapping if name in guessed])
            rename_classes(session, None, mapping)
        self.take_in()

    def _put(self, desk: Desk, cases: np.ndarray) -> list:
        """Make sure that these cases are on the desk, and return their ids."""
        ids, n = self._ids(cases), len(cases)
        desk.ask(ids, [None] * n, [0.0] * n, [1.0] * n, [False] * n)
        return ids

    def _ids(self, cases: np.ndarray) -> list:
        return self.labels.cases.first_row[cases].tolist()

    # The job's own state in the store

    def _read(self, session: Session) -> dict[str, Any]:
        """Return the job's JSON, and refuse that of another job."""
        stored = json.loads(session.tables.header.job or "{}")
        theirs = stored.get("identity", {})
        for name, value in self.identity.items():
            if theirs.get(name) == value:
                continue
            difference = f"another {name}, or the same in another order"
            if isinstance(value, float):
                difference = f"{name}={theirs.get(name)}, and not {value}"
            raise ValueError(
                f"{self._where} is a job that was started with {difference}. Start it with "
                "the same arguments, or give this job another name."
            )
        return stored

    def _write(self, session: Session, figures: dict[str, Any]) -> list | None:
        """Write the job's JSON, and a snapshot if the round is new. Return the mark."""
        mark = self._mark
        if self.plan.now is not self._stored_round:
            data = JobSnapshot(self.labels, self.source, self.plan).to_bytes()
            session.tables.write_parts({_PART: data})
            digest = blake2b(data, digest_size=16).hexdigest()
            mark = [digest, self._n_revised, self._n_forgotten]
        checked_at = datetime.now(timezone.utc).isoformat(timespec="seconds")
        status = figures | {"checked_at": checked_at}
        job = {"identity": self.identity, "mark": mark, "status": status}
        session.tables.header.job = json.dumps(job)
        return mark

    def _restore(self, session: Session, mark: list) -> None:
        """Go back, or on, to the stored round."""
        data = session.tables.read_part(_PART)
        assert data is not None
        JobSnapshot.from_bytes(data).restore(self.labels, self.source, self.plan)
        self._mark, self._stored_round, self._errors = mark, self.plan.now, None
        _, self._n_revised, self._n_forgotten = mark

    @property
    def _where(self) -> str:
        return f"The name {self.store.name!r} in {self.store.database.address!r}"
