"""The tables of a queue's database, and a type for the rows of each.

Times are microseconds since 1970 in UTC. A label is its own text, or a number's JSON. No
column holds a pickle, so writing to the database cannot run code in its readers.

Any change here needs a new `SCHEMA_VERSION`, and a migration in `_formats`.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

SCHEMA_VERSION = 2
STATES = "answered", "waiting", "labelled", "skipped", "overflow", "dropped"

# The words in braces differ between SQLite and PostgreSQL.
SCHEMA = """
CREATE TABLE humble_schema (version INTEGER NOT NULL);

CREATE TABLE humble_queues (
    queue {serial} PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    classes TEXT NOT NULL,
    counts TEXT NOT NULL,
    next_id BIGINT NOT NULL,
    settings TEXT,
    given TEXT,
    job TEXT,
    n_revised BIGINT,
    n_traces BIGINT
);

CREATE TABLE humble_models (
    queue BIGINT NOT NULL,
    version TEXT NOT NULL,
    model INTEGER NOT NULL,
    classes TEXT NOT NULL,
    features TEXT NOT NULL,
    digests TEXT,
    traits TEXT,
    marker TEXT,
    PRIMARY KEY (queue, version)
);

CREATE TABLE humble_changes (
    number {serial} PRIMARY KEY,
    queue BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    version TEXT NOT NULL,
    settings TEXT NOT NULL,
    kind TEXT,
    detail TEXT
);

CREATE TABLE humble_policy (
    queue BIGINT NOT NULL,
    part TEXT NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (queue, part)
);

CREATE TABLE humble_records (
    number {serial} PRIMARY KEY,
    queue BIGINT NOT NULL,
    id TEXT NOT NULL,
    id_type TEXT NOT NULL,
    id_key TEXT NOT NULL,
    superseded SMALLINT NOT NULL DEFAULT 0,
    fingerprint BIGINT,
    routed_at BIGINT,
    version TEXT,
    answer TEXT,
    abstained SMALLINT NOT NULL,
    reason TEXT NOT NULL,
    detail TEXT,
    stage TEXT,
    confidence DOUBLE PRECISION,
    threshold DOUBLE PRECISION,
    group_json TEXT,
    audit SMALLINT NOT NULL,
    chance DOUBLE PRECISION,
    priority DOUBLE PRECISION,
    state TEXT NOT NULL,
    claimed_by TEXT,
    lease_ends BIGINT,
    label TEXT,
    reviewer TEXT,
    labelled_at BIGINT,
    opinions TEXT,
    candidates {bytes},
    note {bytes},
    claimed_at BIGINT,
    recheck DOUBLE PRECISION,
    seen_by TEXT,
    revision BIGINT
);
CREATE INDEX humble_records_by_id ON humble_records (id_key, superseded, queue);
CREATE INDEX humble_records_by_state ON humble_records (state, queue, routed_at);
CREATE INDEX humble_records_by_priority
    ON humble_records (queue, audit, priority DESC, number) WHERE state = 'waiting';
CREATE INDEX humble_records_by_age
    ON humble_records (queue, audit, number) WHERE state = 'waiting';
CREATE INDEX humble_records_disputed
    ON humble_records (seen_by, queue) WHERE seen_by IS NOT NULL;
CREATE INDEX humble_records_revised
    ON humble_records (revision, queue) WHERE revision IS NOT NULL;

CREATE TABLE humble_forgotten (
    queue BIGINT NOT NULL,
    since BIGINT NOT NULL,
    counts TEXT NOT NULL,
    tally {bytes} NOT NULL,
    PRIMARY KEY (queue, since)
)
"""


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


@dataclass
class Header:
    """A row of humble_queues. Every call reads it first, and a writer locks it."""

    classes: str = "{}"  # JSON, which the desk reads and writes
    counts: str = "{}"  # the same
    next_id: int = 0  # for rows that come without an id
    settings: str = "{}"  # JSON: the Python literal of each setting in force
    given: str = "[]"  # JSON: each "name=literal" that a starting worker has ever given
    job: str | None = None  # JSON: a labelling job's own state. A queue has none.
    n_revised: int = 0  # changes to the opinions on a labelling job's rows
    n_traces: int = 0  # erased records, of which the files may still hold bytes


class Version(NamedTuple):
    """A row of humble_models: what the store knows of a model, which it does not hold."""

    version: str
    model: int  # its number for the policy, from 1
    classes: str  # JSON
    features: str  # JSON: the columns' names, or their number, or null
    digests: str  # JSON: hashes of its fitted state, by which it is recognised
    traits: str | None  # A Python literal: its own limits and groups, if they are known.
    marker: str | None  # JSON: its label for an abstention, if that is known


class Change(NamedTuple):
    """A row of humble_changes. The last one names the version in use."""

    changed_at: int
    version: str
    settings: str  # all of them, as they would be written in a call
    kind: str  # "start", "swap", "rollback", "settings", "pause", "resume" or "rename"
    detail: str


class Record(NamedTuple):
    """A row of humble_records: one decision, and what became of it.

    Rows of a labelling job, and of a queue that was saved in format 3, leave much empty.
    """

    number: int
    id: str
    id_type: str
    id_key: str  # what the id is looked up by
    superseded: int  # 1 once the id has come again, with other cells
    fingerprint: int | None  # a hash of the cells
    # The decision
    routed_at: int | None
    version: str | None
    answer: str | None
    abstained: int
    reason: str
    detail: str | None
    stage: str | None
    confidence: float | None
    threshold: float | None
    group_json: str | None
    audit: int
    chance: float | None  # with which its label was asked for
    priority: float | None
    candidates: bytes | None  # the likeliest classes, with their probabilities
    note: bytes | None  # what the policy needs to count the row's label
    # The claim
    claimed_by: str | None
    claimed_at: int | None
    lease_ends: int | None
    # What people said. All of these follow from `opinions`.
    opinions: str | None  # JSON, oldest first
    state: str
    label: str | None  # the one that stands
    reviewer: str | None
    labelled_at: int | None
    recheck: float | None  # the chance with which the row was picked for a second opinion
    seen_by: str | None  # JSON: who has seen the row, but only while it needs someone else
    revision: int | None  # For a labelling job: `n_revised` at the row's last change.


class Period(NamedTuple):
    """The times from `start` up to, but without, `stop`. None leaves an end open."""

    start: int | None = None
    stop: int | None = None

    def holds(self, moment: int | None) -> bool:
        """Tell whether a time is in the period. An unknown one is only in all time."""
        if moment is None:
            return self == Period()
        if self.start is not None and moment < self.start:
            return False
        return self.stop is None or moment < self.stop
