"""The desk within one transaction. Records change only through it, so its counts hold.

A *place* is a class's index in the desk's list of classes; see classes.py.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from ..._inputs.names import Names
from ..._inputs.types import Label
from .._store.schema import Record, now
from .._store.tables import Tables
from .classes import Classes, label_text
from .counts import Counts
from .ids import Id, find_exact, id_fields
from .opinions import Opinion, opinions_of, settle, with_opinions

_CLAIM = "claimed_by", "claimed_at", "lease_ends"
_SAID = "opinions", "state", "label", "reviewer", "labelled_at", "recheck", "seen_by"


class Finding(NamedTuple):
    """What people have found a row to be, for whoever put it on the desk."""

    label: int | None = None  # the place of the label that stands
    first: int | None = None  # the place of the label that came first
    is_skipped: bool = False
    recheck: float = 1.0  # the chance with which it was picked for a second opinion
    is_split: bool = False  # whether those who were asked differ
    is_open: bool = False  # whether it waits for another opinion


class Revision(NamedTuple):
    """A change in what people have found."""

    note: bytes | None  # the record's
    before: Finding
    after: Finding


class Desk:
    """The rows that people work on. Call `save` before the transaction ends."""

    def __init__(self, tables: Tables, *, second_opinion: bool = True) -> None:
        self.tables = tables
        self.second_opinion = second_opinion
        self.classes = Classes.from_json(tables.header.classes)
        self.counts = Counts.from_json(tables.header.counts)
        self.revisions: list[Revision] = []  # those of this transaction, in order

    def save(self) -> None:
        self.tables.header.classes = self.classes.to_json()
        self.tables.header.counts = self.counts.to_json()
        if "roster" in vars(self):
            self.tables.write_parts({"roster": json.dumps(self.roster).encode()})

    @cached_property
    def roster(self) -> dict:
        """Who has worked here, and how many rows each kind of claim has had so far."""
        stored = self.tables.read_part("roster")
        if stored is None:
            return {"names": self.counts.reviewers, "n_claimed": {}}
        return json.loads(bytes(stored))

    def spelling(self, reviewer: str) -> str:
        """Return the name that a person goes by here, so that "Kim" is no second "kim"."""
        names = self.roster["names"]
        place = Names(names).place(reviewer)
        if place == len(names):
            names.append(reviewer)
        return names[place]

    # Rows come

    def post(self, ids: list[Id], fields: dict[str, list], version: str | None) -> None:
        """Write new records. `fields` has their columns of humble_records, `state` too."""
        moment = now()
        stamps: dict[str, Iterable] = {
            "routed_at": repeat(moment),
            "version": repeat(version),
        }
        self.tables.insert("humble_records", {**id_fields(ids), **fields, **stamps})
        for state, n_rows in Counter(fields["state"]).items():
            self.counts.add_rows(state, version, n_rows)
        self.counts.add_time(version, moment)

    def ask(
        self,
        ids: list[Id],
        guesses: Sequence[Label],
        confidence: Sequence[float],
        priority: Sequence[float],
        audit: Sequence[bool],
    ) -> None:
        """Ask people for the labels of rows, except of those that are here already.

        People never see a guess, which may be None. It says which labels to ask about
        again: one that contradicts a confident guess, or any guess that is under `audit`.
        """
        new = [i for i, record in enumerate(find_exact(self.tables, ids)) if record is None]
        if not new:
            return
        answers = [None if guess is None else label_text(guess) for guess in guesses]
        fields: dict[str, list] = {
            "answer": [answers[i] for i in new],
            "confidence": [float(confidence[i]) for i in new],
            "priority": [float(priority[i]) for i in new],
            "audit": [int(audit[i]) for i in new],
            "abstained": [int(not audit[i]) for i in new],
            "reason": [""] * len(new),
            "state": ["waiting"] * len(new),
        }
        self.post([ids[i] for i in new], fields, None)

    # People speak

    def finding(self, record: Record) -> Finding:
        """Return what the opinions on a record come to."""
        verdict = settle(opinions_of(record), self.classes)
        if verdict.stands is None or verdict.first is None:
            return Finding(is_skipped=verdict.state == "skipped")
        return Finding(
            label=self.classes.place_of(verdict.stands.label),
            first=self.classes.place_of(verdict.first.label),
            recheck=record.recheck or 1.0,
            is_split=verdict.is_split,
            is_open=record.seen_by is not None,
        )

    def revise(self, changes: Sequence[tuple[Record, list[Opinion]]]) -> list[Record]:
        """Give each record its new list of opinions, and write it with its claim."""
        header, revised = self.tables.header, []
        for old, opinions in changes:
            # A row that was settled is asked about again only if its opinions change.
            may_ask = old.seen_by is not None or opinions != opinions_of(old)
            new = with_opinions(
                old, opinions, self.classes, second_opinion=self.second_opinion and may_ask
            )
            self.count(old, -1)
            self.count(new, +1)
            before, after = self.finding(old), self.finding(new)
            if before != after:
                self.revisions.append(Revision(old.note, before, after))
            if header.job is not None:  # A job learns later of what was said here.
                header.n_revised += 1
                new = new._replace(revision=header.n_revised)
            revised.append(new)
        self.tables.update([*_SAID, *_CLAIM, "revision"], revised)
        return revised

    def count(self, record: Record, sign: int) -> None:
        """Enter a record in all counts, or with a sign of -1 take it out."""
        self.counts.add_rows(record.state, record.version, sign)
        self.counts.add_opinions(record, self.classes, sign)
        self.classes.count(record.label, sign)

    def write_claims(self, records: list[Record]) -> None:
        self.tables.update(_CLAIM, records)

    # Rows go

    def supersede(self, records: list[Record]) -> None:
        """Free these records' ids for new cases."""
        closed = list(map(self._closed, records))
        closed = [record._replace(superseded=1) for record in closed]
        self.tables.update(["superseded", "seen_by", *_CLAIM], closed)

    def take_back(self, records: list[Record]) -> None:
        """Delete records without a label, as if their rows had never come."""
        for record in records:
            self.count(record, -1)
        self.tables.delete(records)

    def erase(self, records: list[Record]) -> list[Record]:
        """Delete records, but keep them in the counts. Return them as they count now."""
        self.tables.delete(records)
        self.counts.n_forgotten += len(records)
        return list(map(self._closed, records))

    def _closed(self, record: Record) -> Record:
        """Return a record for which nobody is asked any more, and count it so."""
        closed = unclaimed(record)._replace(seen_by=None)
        if record.state == "waiting":
            closed = closed._replace(state="dropped")
        if closed != record:
            self.count(record, -1)
            self.count(closed, +1)
        return closed


def unclaimed(record: Record) -> Record:
    """Return a record that nobody holds."""
    return record._replace(claimed_by=None, claimed_at=None, lease_ends=None)


def is_claimed(record: Record, moment: int) -> bool:
    """Tell whether someone holds a record at this moment.

    A claim holds for its lease on either side of its time. So clocks may differ a little,
    and yet a claim made under a clock that ran a month fast does not hold for that month.
    """
    if record.claimed_at is None or record.lease_ends is None:
        return False
    lease = record.lease_ends - record.claimed_at
    return record.claimed_at - lease <= moment < record.lease_ends
