"""A queue's tables, and the SQL that reads and writes them. A call is one transaction."""

import json
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ..._inputs.names import shown
from .._policy import Policy
from .database import ROWS_AT_ONCE, Database, Storage, connect

SCHEMA_VERSION = 1
STATES = "answered", "waiting", "labelled", "skipped", "overflow", "dropped"

# Times are microseconds since 1970 in UTC. A label is its own text, or a number's JSON.
# No column holds a pickle, so writing to the database cannot run code in its readers.
_SCHEMA = """
CREATE TABLE humble_schema (version INTEGER NOT NULL);

CREATE TABLE humble_queues (
    queue {serial} PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    classes TEXT NOT NULL,  -- JSON: every label so far. The list only grows.
    counts TEXT NOT NULL,  -- JSON: all rows so far by state, forgotten ones too
    next_id BIGINT NOT NULL  -- for rows that come without an id
);

CREATE TABLE humble_models (
    queue BIGINT NOT NULL,
    version TEXT NOT NULL,
    model INTEGER NOT NULL,  -- from 1, in each queue
    classes TEXT NOT NULL,  -- JSON
    features TEXT NOT NULL,  -- JSON: the columns' names, or their number, or null
    PRIMARY KEY (queue, version)
);

CREATE TABLE humble_changes (  -- The last row says what is in use.
    number {serial} PRIMARY KEY,
    queue BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    version TEXT NOT NULL,
    settings TEXT NOT NULL  -- a Python literal
);

CREATE TABLE humble_policy (
    queue BIGINT NOT NULL,
    part TEXT NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (queue, part)
);

CREATE TABLE humble_records (  -- Release 0.3.0 kept little, so much may be null.
    number {serial} PRIMARY KEY,
    queue BIGINT NOT NULL,
    id TEXT NOT NULL,
    id_type TEXT NOT NULL,
    id_key TEXT NOT NULL,
    superseded SMALLINT NOT NULL DEFAULT 0,  -- The id came again, with other cells.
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
    earlier_labels TEXT,  -- JSON, oldest first
    candidates {bytes},  -- the likeliest classes, with their probabilities
    note {bytes}  -- what the policy needs to count the row's label
);
CREATE INDEX humble_records_by_id ON humble_records (id_key, superseded, queue);
CREATE INDEX humble_records_by_state ON humble_records (state, queue, routed_at);
CREATE INDEX humble_records_by_priority ON humble_records (queue, priority DESC, number)
    WHERE state = 'waiting';

CREATE TABLE humble_forgotten (  -- the sums of erased records
    queue BIGINT NOT NULL,
    since BIGINT NOT NULL,  -- the start of the quarter hour in which they were routed
    counts TEXT NOT NULL,
    tally {bytes} NOT NULL,
    PRIMARY KEY (queue, since)
)
"""


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


class Record(NamedTuple):
    """A row of humble_records: one decision, and what became of it."""

    number: int
    id: str
    id_type: str
    id_key: str
    superseded: int
    fingerprint: int | None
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
    chance: float | None
    priority: float | None
    state: str
    claimed_by: str | None
    lease_ends: int | None
    label: str | None
    reviewer: str | None
    labelled_at: int | None
    earlier_labels: str | None
    candidates: bytes | None
    note: bytes | None


_RECORDS = f"SELECT {', '.join(Record._fields)} FROM humble_records"
# What is copied of each table, and in which order. The serial numbers are dealt anew.
_COPIED = {
    "humble_models": (("version", "model", "classes", "features"), "model"),
    "humble_changes": (("changed_at", "version", "settings"), "number"),
    "humble_policy": (("part", "data"), "part"),
    "humble_records": (Record._fields[1:], "number"),
    "humble_forgotten": (("since", "counts", "tally"), "since"),
}
_BINARY = {"data", "candidates", "note", "tally"}


class Version(NamedTuple):
    """What the store knows of a model."""

    model: int
    classes: list
    features: list[str] | int | None


class Change(NamedTuple):
    """The start of a queue, a swap of models, or a change of settings."""

    changed_at: int
    version: str
    settings: str


class Period(NamedTuple):
    """The times from `start` up to, but without, `stop`. None leaves an end open."""

    start: int | None = None
    stop: int | None = None

    def holds(self, moment: int | None) -> bool:
        """Tell whether a time is in the period. An unknown one is only in all time."""
        if moment is None:
            return self == Period()
        return (self.start is None or moment >= self.start) and (
            self.stop is None or moment < self.stop
        )


@dataclass
class Counts:
    """How many rows are in each state, and when the first and the last were routed."""

    states: Counter[str] = field(default_factory=Counter)
    n_forgotten: int = 0
    first: int | None = None
    last: int | None = None

    def cover(self, *moments: int | None) -> None:
        """Widen the span of time to hold these moments."""
        known = [m for m in (self.first, self.last, *moments) if m is not None]
        self.first, self.last = min(known, default=None), max(known, default=None)

    def add(self, other: "Counts") -> None:
        self.states.update(other.states)
        self.n_forgotten += other.n_forgotten
        self.cover(other.first, other.last)

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "Counts":
        values = json.loads(text)
        return cls(**values | {"states": Counter(values["states"])})


class Store:
    """One named queue in a database. All of its state is there, and none here."""

    def __init__(self, storage: Storage, name: str, *, create: bool = False) -> None:
        self.database = connect(storage, create=create)
        self.name = name
        self._is_checked = False

    @property
    def in_memory(self) -> bool:
        return self.database.address is None

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator["Tables"]:
        """Yield the queue's tables. A writer has them to itself."""
        with self.database.transaction(write=write):
            if not self._is_checked:
                self._check_schema(may_be_empty=False)
                self._is_checked = True
            tables = self._tables(write)
            if tables is None:
                names = self.database.execute("SELECT name FROM humble_queues ORDER BY 1")
                raise ValueError(
                    f"{self.database.address!r} has no queue named {self.name!r}, only "
                    f"{shown([name for (name,) in names])}."
                )
            yield tables
            if write:
                tables.save()

    @contextmanager
    def setting_up(self) -> Iterator["Tables"]:
        """Yield the tables for writing, and first create the queue if it is not there."""
        database = self.database
        with database.transaction(write=False):
            self._check_schema(may_be_empty=True)
        database.prepare()
        with database.transaction(write=True):
            database.lock_schema()
            if not database.table_names():
                for statement in _SCHEMA.split(";"):
                    database.execute(statement)
                database.execute("INSERT INTO humble_schema VALUES (?)", [SCHEMA_VERSION])
            if self._tables(write=True) is None:
                database.execute(
                    "INSERT INTO humble_queues (name, classes, counts, next_id) "
                    "VALUES (?, '[]', ?, 0)",
                    [self.name, Counts().to_json()],
                )
            tables = self._tables(write=True)
            assert tables is not None
            tables.upgrade_policy()
            yield tables
            tables.save()

    def _tables(self, write: bool) -> "Tables | None":
        rows = self.database.execute(
            "SELECT (SELECT version FROM humble_schema), queue, classes, counts, next_id "
            "FROM humble_queues WHERE name = ? " + ("{for_update}" if write else ""),
            [self.name],
        )
        if not rows:
            return None
        self._check_version(rows[0][0])  # A newer release may have come since we began.
        return Tables(self.database, *rows[0][1:])

    def _check_schema(self, *, may_be_empty: bool) -> None:
        names = self.database.table_names()
        if "humble_schema" in names:
            [(version,)] = self.database.execute("SELECT max(version) FROM humble_schema")
            self._check_version(version)
        elif names or not may_be_empty:
            raise ValueError(
                f"{self.database.address!r} is not a queue's database, and was left as it "
                f"is. Its tables are {shown(sorted(names))}."
            )

    def _check_version(self, version: int) -> None:
        if version != SCHEMA_VERSION:
            raise ValueError(
                f"{self.database.address!r} has version {version} of the queue's schema, "
                f"and this release knows version {SCHEMA_VERSION}. Upgrade sklearn-humble."
            )


class Tables:
    """A queue's tables, as one transaction sees them. `save` writes the attributes back."""

    def __init__(
        self, database: Database, queue: int, classes: str, counts: str, next_id: int
    ) -> None:
        self._database, self._queue = database, queue
        self.classes: list = json.loads(classes)
        self.counts = Counts.from_json(counts)
        self.next_id = next_id

    @cached_property
    def policy(self) -> Policy:
        return Policy(partial(_read_part, self._database, self._queue))

    def save(self) -> None:
        self._database.execute(
            "UPDATE humble_queues SET classes = ?, counts = ?, next_id = ? WHERE queue = ?",
            [json.dumps(self.classes), self.counts.to_json(), self.next_id, self._queue],
        )
        if "policy" in vars(self):
            self.write_policy(self.policy.changes())

    def write_policy(self, parts: dict[str, bytes]) -> None:
        for part, data in parts.items():
            self._database.execute(
                "INSERT INTO humble_policy VALUES (?, ?, ?) "
                "ON CONFLICT (queue, part) DO UPDATE SET data = excluded.data",
                [self._queue, part, data],
            )

    def _select(self, source: str, rest: str = "", *parameters: object) -> list[tuple]:
        """Run a query on this queue's rows of a table."""
        sql = f"SELECT {source} WHERE queue = ? {rest}"
        return self._database.execute(sql, [self._queue, *parameters])

    def _insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence]) -> None:
        """Add rows, each of which starts with the queue's number."""
        marks = ", ?" * len(columns)
        sql = f"INSERT INTO {table} (queue, {', '.join(columns)}) VALUES (?{marks})"
        self._database.execute_many(sql, rows)

    # Models and settings

    def version(self, name: str) -> Version | None:
        source = "model, classes, features FROM humble_models"
        for model, classes, features in self._select(source, "AND version = ?", name):
            return Version(model, json.loads(classes), json.loads(features))
        return None

    def n_models(self) -> int:
        return self._select("count(*) FROM humble_models")[0][0]

    def add_version(self, name: str, version: Version) -> None:
        row = self._queue, name, version.model, *map(json.dumps, version[1:])
        self._insert("humble_models", ("version", *Version._fields), [row])

    def changes(self) -> list[Change]:
        source = "changed_at, version, settings FROM humble_changes"
        return list(map(Change._make, self._select(source, "ORDER BY number")))

    def add_change(self, change: Change) -> None:
        self._insert("humble_changes", Change._fields, [(self._queue, *change)])

    # Records

    def add_records(self, columns: Mapping[str, Iterable]) -> None:
        rows = zip(repeat(self._queue), *columns.values(), strict=False)
        self._insert("humble_records", list(columns), rows)

    def update(self, columns: Sequence[str], rows: Iterable[Sequence]) -> None:
        """Set some columns. Each row has their values, and then the record's number."""
        changes = ", ".join(f"{name} = ?" for name in columns)
        sql = f"UPDATE humble_records SET {changes} WHERE number = ?"
        self._database.execute_many(sql, rows)

    def delete(self, records: list[Record]) -> None:
        sql = "DELETE FROM humble_records WHERE number = ?"
        self._database.execute_many(sql, [(record.number,) for record in records])

    def with_keys(self, keys: list[str], *, superseded_too: bool = False) -> list[Record]:
        """Return the records that have one of these keys of ids."""
        which = "0, 1" if superseded_too else "0"
        # "+ 0" keeps PostgreSQL on the index of ids. Until it has statistics on the table,
        # it would read the whole queue by another index, and search the keys for each row.
        where = f"queue + 0 = ? AND id_key {{in_list}} AND superseded IN ({which})"
        parameters = [self._queue, json.dumps(keys, ensure_ascii=False)]
        rows = self._database.execute(f"{_RECORDS} WHERE {where}", parameters)
        return list(map(Record._make, rows))

    def in_period(self, period: Period, states: Sequence[str]) -> list[Record]:
        """Return the records in some states that were routed in a period, in order."""
        where, parameters = _within(period, states)
        return sorted(self._records(where, parameters))

    def unclaimed(self, now: int, n: int) -> list[Record]:
        """Return the waiting records of highest priority that nobody holds."""
        return self._records(
            "state = 'waiting' AND (lease_ends IS NULL OR lease_ends <= ?) "
            "ORDER BY priority DESC, number LIMIT ?",
            [now, n],
        )

    def longest_waiting(self, n: int) -> list[Record]:
        return self._records("state = 'waiting' ORDER BY routed_at, number LIMIT ?", [n])

    def oldest_closed(self, n: int) -> list[Record]:
        """Return the first of the records that do not wait; no more than fit in memory."""
        return self._records(
            "state <> 'waiting' ORDER BY number LIMIT ?", [min(n, ROWS_AT_ONCE)]
        )

    def some_before(self, moment: int) -> list[Record]:
        """Return records that were routed before a time; no more than fit in memory."""
        where, parameters = _within(Period(stop=moment))
        return self._records(f"{where} LIMIT ?", [*parameters, ROWS_AT_ONCE])

    def some_undated(self) -> list[Record]:
        """Return records that came from release 0.3.0; no more than fit in memory."""
        where, parameters = _within(Period())
        return self._records(
            f"{where} AND routed_at IS NULL LIMIT ?", [*parameters, ROWS_AT_ONCE]
        )

    def _records(self, rest: str, parameters: Sequence) -> list[Record]:
        sql = f"{_RECORDS} WHERE queue = ? AND {rest}"
        rows = self._database.execute(sql, [self._queue, *parameters])
        return list(map(Record._make, rows))

    # Sums

    def count(self, period: Period) -> Counts:
        """Count the records that were routed in a period."""
        where, parameters = _within(period)
        source = "state, count(*), min(routed_at), max(routed_at) FROM humble_records"
        counts = Counts()
        for state, n, first, last in self._select(
            source, f"AND {where} GROUP BY state", *parameters
        ):
            counts.add(Counts(Counter({state: n}), 0, first, last))
        return counts

    def first_waiting(self, period: Period) -> int | None:
        where, parameters = _within(period, ["waiting"])
        # For min(), PostgreSQL may read all the waiting rows.
        first = f"AND {where} AND routed_at IS NOT NULL ORDER BY routed_at LIMIT 1"
        rows = self._select("routed_at FROM humble_records", first, *parameters)
        return rows[0][0] if rows else None

    def notes(self, period: Period) -> Iterator[list[tuple[bytes, str | None]]]:
        """Yield the note and the label of each record of a period, in chunks."""
        where, parameters = _within(period)
        sql = f"SELECT note, label, state FROM humble_records WHERE queue = ? AND {where}"
        return self._database.stream(sql, [self._queue, *parameters])

    def forgotten(self, period: Period) -> list[tuple[Counts, bytes]]:
        """Return the sums of erased records, for each quarter hour that starts then."""
        where, parameters = _between("since", period)
        rows = self._select("counts, tally FROM humble_forgotten", where, *parameters)
        return [(Counts.from_json(counts), tally) for counts, tally in rows]

    def set_forgotten(self, since: int, counts: Counts, tally: bytes) -> None:
        self._database.execute(
            "INSERT INTO humble_forgotten VALUES (?, ?, ?, ?) ON CONFLICT (queue, since) "
            "DO UPDATE SET counts = excluded.counts, tally = excluded.tally",
            [self._queue, since, counts.to_json(), tally],
        )

    # Copies

    def copy_from(self, other: "Tables", *, records: bool = True) -> None:
        """Fill a new queue with another's state."""
        self.classes, self.next_id = other.classes, other.next_id
        if records:
            self.counts = other.counts
        for table, rows in other._chunks(records):
            self._add_chunk(table, _COPIED[table][0], rows)

    def dump(self) -> dict:
        """Return everything as a few plain values. skops is slow on many small ones."""
        chunks = [_pack(table, _COPIED[table][0], rows) for table, rows in self._chunks()]
        return {
            "classes": json.dumps(self.classes),
            "counts": self.counts.to_json(),
            "next_id": self.next_id,
            "chunks": chunks,
        }

    def load(self, dump: dict) -> None:
        """Fill a new queue with what `dump` returned."""
        self.classes, self.next_id = json.loads(dump["classes"]), dump["next_id"]
        self.counts = Counts.from_json(dump["counts"])
        for chunk in dump["chunks"]:
            table, columns, rows = json.loads(zlib.decompress(chunk.tobytes()))
            if not set(columns) <= set(_COPIED[table][0]):  # They go into a statement.
                raise ValueError(f"The saved queue has unknown columns: {shown(columns)}.")
            for i in (i for i, name in enumerate(columns) if name in _BINARY):
                for row in rows:
                    row[i] = None if row[i] is None else bytes.fromhex(row[i])
            self._add_chunk(table, columns, rows)
        self.upgrade_policy()

    def upgrade_policy(self) -> None:
        """Convert the policy's bytes, if they are in their first layout."""
        parts = dict(self._select("part, data FROM humble_policy"))
        if not parts or "window" in parts:
            return
        steps = import_module("sklearn_humble._formats.schema_1_policy")
        rows = self._select(
            "number, state, note FROM humble_records", "AND note IS NOT NULL"
        )
        waiting, skipped = (
            [r[2] for r in rows if r[1] == s] for s in ("waiting", "skipped")
        )
        self.write_policy(steps.upgrade_parts(parts, waiting, skipped))
        self.update(["note"], [(steps.upgrade_note(row[2]), row[0]) for row in rows])
        for since, counts, tally in self._select(
            "since, counts, tally FROM humble_forgotten"
        ):
            self.set_forgotten(since, Counts.from_json(counts), steps.upgrade_tally(tally))

    def _chunks(self, records: bool = True) -> Iterator[tuple[str, list[tuple]]]:
        for table, (columns, order) in _COPIED.items():
            if records or table not in ("humble_records", "humble_forgotten"):
                sql = f"SELECT {', '.join(columns)} FROM {table} WHERE queue = ?"
                chunks = self._database.stream(f"{sql} ORDER BY {order}", [self._queue])
                yield from zip(repeat(table), chunks)

    def _add_chunk(self, table: str, columns: Sequence[str], rows: Iterable) -> None:
        self._insert(table, columns, ((self._queue, *row) for row in rows))


def _read_part(database: Database, queue: int, part: str) -> bytes | None:
    sql = "SELECT data FROM humble_policy WHERE queue = ? AND part = ?"
    rows = database.execute(sql, [queue, part])
    return rows[0][0] if rows else None


def _pack(table: str, columns: Sequence[str], rows: Sequence[Sequence]) -> np.ndarray:
    """Return some rows of a table as compressed JSON, with bytes in hexadecimal."""
    text = json.dumps([table, columns, rows], default=bytes.hex)
    return np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)


def _within(period: Period, states: Sequence[str] = STATES) -> tuple[str, list]:
    """Return a condition on records. It names the states, so that their index serves."""
    times, parameters = _between("routed_at", period)
    return f"state IN ({', '.join('?' * len(states))}) {times}", [*states, *parameters]


def _between(column: str, period: Period) -> tuple[str, list[int]]:
    ends = {f"AND {column} >= ?": period.start, f"AND {column} < ?": period.stop}
    given = {test: moment for test, moment in ends.items() if moment is not None}
    return " ".join(given), list(given.values())
