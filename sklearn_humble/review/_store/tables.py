"""The SQL that reads and writes one queue's rows, within an open transaction."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import repeat
from typing import NamedTuple

from .database import ROWS_AT_ONCE, Database
from .schema import STATES, Change, Header, Period, Record, Version

_HEADER = [field.name for field in fields(Header)]
_RECORDS = f"SELECT {', '.join(Record._fields)} FROM humble_records"


class Offer(NamedTuple):
    """The rows that a reviewer may be given: those that nobody holds at this moment."""

    moment: int
    audits: bool  # whether audits are among them
    group_json: str | None  # the only group, or None for all


def open_queue(database: Database, name: str, *, lock: bool) -> "Tables | None":
    """Return the tables of the queue of this name, or None if there is none."""
    sql = (
        f"SELECT (SELECT version FROM humble_schema), queue, {', '.join(_HEADER)} "
        "FROM humble_queues WHERE name = ?"
    )
    if lock:
        sql += " {for_update}"
    for schema_version, queue, *header in database.execute(sql, [name]):
        return Tables(database, queue, Header(*header), schema_version)
    return None


def create_queue(database: Database, name: str) -> "Tables":
    """Add an empty queue, and return its tables."""
    database.execute(
        f"INSERT INTO humble_queues (name, {', '.join(_HEADER)}) "
        f"VALUES (?{', ?' * len(_HEADER)})",
        [name, *vars(Header()).values()],
    )
    tables = open_queue(database, name, lock=True)
    assert tables is not None
    return tables


class Tables:
    """A queue's tables, as one transaction sees them. `save` writes `header` back."""

    def __init__(
        self, database: Database, queue: int, header: Header, schema_version: int
    ) -> None:
        self._database = database
        self._queue = queue
        self._as_read = dict(vars(header))
        self.header = header
        self.schema_version = schema_version

    def save(self) -> None:
        """Write the fields of the header that have changed."""
        changed = {
            name: value
            for name, value in vars(self.header).items()
            if value != self._as_read[name]
        }
        if changed:
            sql = f"UPDATE humble_queues SET {_assignments(changed)} WHERE queue = ?"
            self._database.execute(sql, [*changed.values(), self._queue])

    def select(self, source: str, rest: str = "", *parameters: object) -> list[tuple]:
        """Run a query on this queue's rows of a table."""
        sql = f"SELECT {source} WHERE queue = ? {rest}"
        return self._database.execute(sql, [self._queue, *parameters])

    def stream(
        self, source: str, rest: str = "", *parameters: object
    ) -> Iterator[list[tuple]]:
        """Do as `select`, but yield the rows in chunks that fit in memory."""
        sql = f"SELECT {source} WHERE queue = ? {rest}"
        return self._database.stream(sql, [self._queue, *parameters])

    def insert(self, table: str, columns: Mapping[str, Iterable]) -> None:
        """Add rows to this queue's part of a table."""
        rows = zip(repeat(self._queue), *columns.values(), strict=False)
        self._database.insert(table, ["queue", *columns], rows)

    # Named parts of state: the policy's, the desk's, or a labelling job's

    def read_part(self, part: str) -> bytes | None:
        for (data,) in self.select("data FROM humble_policy", "AND part = ?", part):
            return data
        return None

    def write_parts(self, parts: Mapping[str, bytes]) -> None:
        for part, data in parts.items():
            self._database.execute(
                "INSERT INTO humble_policy VALUES (?, ?, ?) "
                "ON CONFLICT (queue, part) DO UPDATE SET data = excluded.data",
                [self._queue, part, data],
            )

    # Models and changes

    def version(self, name: str) -> Version | None:
        source = f"{', '.join(Version._fields)} FROM humble_models"
        for row in self.select(source, "AND version = ?", name):
            return Version(*row)
        return None

    def versions(self) -> list[Version]:
        """Return all versions, oldest first."""
        source = f"{', '.join(Version._fields)} FROM humble_models"
        return [Version(*row) for row in self.select(source, "ORDER BY model")]

    def write_version(self, version: Version) -> None:
        """Add a version, or bring up to date what is known of it."""
        self._database.execute(
            f"INSERT INTO humble_models (queue, {', '.join(Version._fields)}) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (queue, version) DO UPDATE SET "
            "digests = excluded.digests, traits = excluded.traits, "
            "marker = excluded.marker",
            [self._queue, *version],
        )

    def changes(self) -> list[Change]:
        """Return all changes, oldest first."""
        source = f"{', '.join(Change._fields)} FROM humble_changes"
        return [Change(*row) for row in self.select(source, "ORDER BY number")]

    def add_change(self, change: Change) -> None:
        columns = {name: [value] for name, value in change._asdict().items()}
        self.insert("humble_changes", columns)

    # Writing records

    def update(self, columns: Sequence[str], records: Iterable[Record]) -> None:
        """Write these columns of records that are there already."""
        sql = f"UPDATE humble_records SET {_assignments(columns)} WHERE number = ?"
        rows = ([getattr(r, name) for name in (*columns, "number")] for r in records)
        self._database.execute_many(sql, rows)

    def delete(self, records: list[Record]) -> None:
        sql = "DELETE FROM humble_records WHERE number = ?"
        self._database.execute_many(sql, [(record.number,) for record in records])

    # Finding records

    def with_keys(self, keys: list[str], *, superseded_too: bool = False) -> list[Record]:
        """Return the records that have one of these keys of ids."""
        where = "id_key {in_list} AND superseded = 0"
        if superseded_too:
            where = "id_key {in_list} AND superseded IN (0, 1)"
        return self._by_own_index(where, [json.dumps(keys, ensure_ascii=False)])

    def in_period(
        self, period: Period, states: Sequence[str] = STATES
    ) -> Iterator[list[Record]]:
        """Yield in chunks the records in some states that were routed in a period."""
        where, parameters = _within(period, states)
        source = _RECORDS.removeprefix("SELECT ")
        for rows in self.stream(source, f"AND {where}", *parameters):
            yield list(map(Record._make, rows))

    def some_before(self, moment: int, *, undated_too: bool) -> list[Record]:
        """Return records that were routed before a time; no more than fit in memory."""
        where, parameters = _within(Period(stop=moment))
        records = self._records(f"{where} LIMIT ?", [*parameters, ROWS_AT_ONCE])
        if records or not undated_too:
            return records
        where, parameters = _within(Period())
        where += " AND routed_at IS NULL LIMIT ?"
        return self._records(where, [*parameters, ROWS_AT_ONCE])

    def touched_by(self, reviewer: str) -> list[Record]:
        """Return the records that a person has claimed, or whose opinions name them."""
        where, parameters = _within(Period(), ["waiting", "labelled", "skipped"])
        # replace() finds a text in both databases, and gives no character a meaning.
        where += " AND (claimed_by = ? OR replace(opinions, ?, '') <> opinions)"
        return self._records(where, [*parameters, reviewer, json.dumps(reviewer)])

    def revised_since(self, n_revised: int) -> list[Record]:
        """Return a job's records whose opinions changed after the header had this count."""
        return self._by_own_index("revision > ?", [n_revised])

    # The rows that can be claimed

    def most_urgent(self, offer: Offer, n: int) -> list[Record]:
        """Return the waiting records of highest priority."""
        records = self._waiting(offer, "priority DESC, number", n, audits=False)
        if offer.audits:
            records += self._waiting(offer, "priority DESC, number", n, audits=True)
        records.sort(key=lambda record: (-(record.priority or 0), record.number))
        return records[:n]

    def oldest(self, offer: Offer, n: int, *, audits: bool) -> list[Record]:
        """Return the waiting reviews, or else the waiting audits, that came first."""
        return self._waiting(offer, "number", n, audits=audits)

    def disputed(self, offer: Offer, seen_by: list[str], n: int) -> list[Record]:
        """Return the oldest records that need an opinion and have one of these readers."""
        where, parameters = _on_offer(offer)
        if not offer.audits:
            where += " AND audit = 0"
        return self._by_own_index(
            f"seen_by {{in_list}} AND seen_by IS NOT NULL AND {where} "
            "ORDER BY number + 0 LIMIT ?",
            [json.dumps(seen_by), *parameters, n],
        )

    def _waiting(self, offer: Offer, order: str, n: int, *, audits: bool) -> list[Record]:
        """Return the first n waiting reviews, or else audits.

        The indexes keep the two apart, so that reviews are found at once among any number
        of audits.
        """
        where, parameters = _on_offer(offer)
        sql = f"state = 'waiting' AND audit = ? AND {where} ORDER BY {order} LIMIT ?"
        return self._records(sql, [int(audits), *parameters, n])

    def _records(self, rest: str, parameters: Sequence) -> list[Record]:
        sql = f"{_RECORDS} WHERE queue = ? AND {rest}"
        rows = self._database.execute(sql, [self._queue, *parameters])
        return list(map(Record._make, rows))

    def _by_own_index(self, rest: str, parameters: Sequence) -> list[Record]:
        """Do as `_records`, by the index of the column that `rest` begins with.

        "+ 0" keeps the database off the indexes that begin with the queue. Until it has
        statistics on the table, PostgreSQL would read the whole queue by one of those.
        """
        sql = f"{_RECORDS} WHERE queue + 0 = ? AND {rest}"
        rows = self._database.execute(sql, [self._queue, *parameters])
        return list(map(Record._make, rows))

    # Summing up

    def count(self, period: Period) -> list[tuple[str, str | None, int, int, int]]:
        """Count a period's records by state and version, with their first and last time."""
        where, parameters = _within(period)
        source = "state, version, count(*), min(routed_at), max(routed_at)"
        rest = f"AND {where} GROUP BY state, version"
        return self.select(f"{source} FROM humble_records", rest, *parameters)

    def first_waiting(self, period: Period) -> int | None:
        """Return when the first of a period's waiting rows was routed."""
        where, parameters = _within(period, ["waiting"])
        # For min(), PostgreSQL may read all the waiting rows.
        first = f"AND {where} AND routed_at IS NOT NULL ORDER BY routed_at LIMIT 1"
        for (moment,) in self.select("routed_at FROM humble_records", first, *parameters):
            return moment
        return None

    def unlabelled_notes(self, period: Period) -> Iterator[list[bytes]]:
        """Yield in chunks the notes of a period's rows that no label or skip stands on."""
        states = [state for state in STATES if state not in ("labelled", "skipped")]
        where, parameters = _within(period, states)
        rest = f"AND {where} AND note IS NOT NULL"
        for rows in self.stream("note FROM humble_records", rest, *parameters):
            yield [note for (note,) in rows]

    def forgotten(self, period: Period) -> list[tuple[str, bytes]]:
        """Return the counts and tally of erased rows, for each quarter hour of a period."""
        where, parameters = _between("since", period)
        return self.select("counts, tally FROM humble_forgotten", where, *parameters)

    def write_forgotten(self, since: int, counts: str, tally: bytes) -> None:
        self._database.execute(
            "INSERT INTO humble_forgotten VALUES (?, ?, ?, ?) ON CONFLICT (queue, since) "
            "DO UPDATE SET counts = excluded.counts, tally = excluded.tally",
            [self._queue, since, counts, tally],
        )


def _assignments(columns: Iterable[str]) -> str:
    return ", ".join(f"{name} = ?" for name in columns)


def _on_offer(offer: Offer) -> tuple[str, list]:
    """Return a condition on records: `is_claimed` of the desk is false, in the group."""
    where = "(lease_ends IS NULL OR lease_ends <= ? OR 2 * claimed_at - lease_ends > ?)"
    parameters: list = [offer.moment, offer.moment]
    if offer.group_json is not None:
        where += " AND group_json = ?"
        parameters.append(offer.group_json)
    return where, parameters


def _within(period: Period, states: Sequence[str] = STATES) -> tuple[str, list]:
    """Return a condition on records. It names the states, so that their index serves."""
    times, parameters = _between("routed_at", period)
    return f"state IN ({', '.join('?' * len(states))}) {times}", [*states, *parameters]


def _between(column: str, period: Period) -> tuple[str, list[int]]:
    where, parameters = "", []
    if period.start is not None:
        where += f" AND {column} >= ?"
        parameters.append(period.start)
    if period.stop is not None:
        where += f" AND {column} < ?"
        parameters.append(period.stop)
    return where, parameters
