"""A queue's tables, from schema 1, of release 0.4.0, to schema 2.

The same steps serve a database, and the tables of a queue that was saved whole. A row is a
dict by column here, and each step returns the columns that it changes.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from . import schema_1_policy
from .schema_1_fingerprints import upgrade_fingerprints

Row = dict[str, Any]

# The first statement waits for running workers to finish their calls, and holds off their
# next ones. Those still find the columns that they read first, and so the new version.
_BEFORE = """
ALTER TABLE humble_queues ADD COLUMN settings TEXT;
ALTER TABLE humble_queues ADD COLUMN given TEXT;
ALTER TABLE humble_queues ADD COLUMN job TEXT;
ALTER TABLE humble_queues ADD COLUMN n_revised BIGINT;
ALTER TABLE humble_queues ADD COLUMN n_traces BIGINT;
ALTER TABLE humble_models ADD COLUMN digests TEXT;
ALTER TABLE humble_models ADD COLUMN traits TEXT;
ALTER TABLE humble_models ADD COLUMN marker TEXT;
ALTER TABLE humble_changes ADD COLUMN kind TEXT;
ALTER TABLE humble_changes ADD COLUMN detail TEXT;
ALTER TABLE humble_records RENAME COLUMN earlier_labels TO opinions;
ALTER TABLE humble_records ADD COLUMN claimed_at BIGINT;
ALTER TABLE humble_records ADD COLUMN recheck DOUBLE PRECISION;
ALTER TABLE humble_records ADD COLUMN seen_by TEXT;
ALTER TABLE humble_records ADD COLUMN revision BIGINT;
DROP INDEX humble_records_by_priority
"""
_AFTER = """
CREATE INDEX humble_records_by_priority
    ON humble_records (queue, audit, priority DESC, number) WHERE state = 'waiting';
CREATE INDEX humble_records_by_age
    ON humble_records (queue, audit, number) WHERE state = 'waiting';
CREATE INDEX humble_records_disputed
    ON humble_records (seen_by, queue) WHERE seen_by IS NOT NULL;
CREATE INDEX humble_records_revised
    ON humble_records (revision, queue) WHERE revision IS NOT NULL;
UPDATE humble_schema SET version = 2
"""
# What is read of a record. `opinions` still holds what was `earlier_labels`.
RECORD_COLUMNS = [
    "id",
    "fingerprint",
    "routed_at",
    "version",
    "state",
    "claimed_by",
    "lease_ends",
    "label",
    "reviewer",
    "labelled_at",
    "opinions",
    "note",
]
_SETTINGS = re.compile(
    r"(?:max_risk=(?P<max_risk>.*?), )?(?:max_miss=(?P<max_miss>.*?), )?"
    r"(?:by=(?P<by>.*?), )?audit=(?P<audit>[^,]*), delta=(?P<delta>[^,]*)",
    re.DOTALL,
)


def upgrade_database(database: Any, moment: int) -> None:
    """Upgrade every queue, within the caller's transaction. `moment` is the time now."""

    def select(columns: str, table: str, rest: str, *parameters: object) -> list[Row]:
        rows = database.execute(f"SELECT {columns} FROM {table} {rest}", parameters)
        return [dict(zip(columns.split(", "), row, strict=True)) for row in rows]

    def update(table: str, keys: list[str], olds: list[Row], news: list[Row]) -> None:
        if news:
            columns = ", ".join(f"{name} = ?" for name in news[0])
            where = " AND ".join(f"{key} = ?" for key in keys)
            pairs = zip(olds, news, strict=True)
            rows = [[*new.values(), *(old[key] for key in keys)] for old, new in pairs]
            database.execute_many(f"UPDATE {table} SET {columns} WHERE {where}", rows)

    for statement in _BEFORE.split(";"):
        database.execute(statement)

    headers = select("queue, classes, counts", "humble_queues", "")
    queues = {header["queue"]: Upgrade(header, moment) for header in headers}
    columns, last = ", ".join(["number", "queue", *RECORD_COLUMNS]), -1
    chunk = "WHERE number > ? ORDER BY number LIMIT 10000"
    while records := select(columns, "humble_records", chunk, last):
        new_records = [queues[record["queue"]].record(record) for record in records]
        update("humble_records", ["number"], records, new_records)
        last = records[-1]["number"]

    for header in headers:
        queue, own = queues[header["queue"]], f"WHERE queue = {header['queue']}"
        models = select("queue, version, classes", "humble_models", own)
        update("humble_models", ["queue", "version"], models, queue.models(models))
        changes = select("number, version, settings", "humble_changes", f"{own} ORDER BY 1")
        update("humble_changes", ["number"], changes, queue.changes(changes))
        sums = select("queue, since, tally", "humble_forgotten", own)
        update("humble_forgotten", ["queue", "since"], sums, queue.forgotten(sums))
        parts = queue.policy(select("part, data", "humble_policy", own))
        database.execute(f"DELETE FROM humble_policy {own}")
        rows = [(header["queue"], part["part"], part["data"]) for part in parts]
        database.execute_many("INSERT INTO humble_policy VALUES (?, ?, ?)", rows)
        update("humble_queues", ["queue"], [header], [queue.header()])

    for statement in _AFTER.split(";"):
        database.execute(statement)


class Upgrade:
    """The upgrade of one queue. Give it the records first, and ask for the header last."""

    def __init__(self, header: Row, moment: int) -> None:
        self._moment = moment
        self._names = json.loads(header["classes"])
        self._counts = json.loads(header["counts"])
        for name in "n_rows", "n_labelled", "n_skipped", "n_overturned":
            self._counts[name] = Counter()
        self._counts["last_routed"] = {}
        self._labels: Counter[str] = Counter()  # how many rows each label stands on
        self._notes: dict[str, list[bytes]] = {"waiting": [], "skipped": []}
        self._models_classes: set = set()
        self._settings: dict[str, str] = {}
        self._given: list[str] = []

    def record(self, old: Row) -> Row:
        version, last_routed = old["version"], self._counts["last_routed"]
        if version is not None:
            self._counts["n_rows"][version] += 1
            if old["routed_at"] is not None:
                last_routed[version] = max(old["routed_at"], last_routed.get(version, 0))
        self._labels[old["label"]] += 1

        note, fingerprint = old["note"], old["fingerprint"]
        if note is not None:
            if old["state"] in self._notes:
                self._notes[old["state"]].append(bytes(note))
            note = schema_1_policy.upgrade_note(bytes(note))
        if fingerprint is not None:
            [fingerprint] = upgrade_fingerprints([fingerprint])

        # A claim stayed in its record for good, and its start was not kept.
        claim = dict.fromkeys(["claimed_by", "claimed_at", "lease_ends"])
        if old["state"] == "waiting" and (old["lease_ends"] or 0) > self._moment:
            claim = {name: old.get(name, self._moment) for name in claim}

        # The key of an id was in lower case, and without outer spaces.
        key = old["id"]
        if key.isdecimal():
            key = key.lstrip("0") or "0"
        return claim | {
            "id_key": key[:200],
            "fingerprint": fingerprint,
            "opinions": self._opinions(old),
            "note": note,
        }

    def _opinions(self, old: Row) -> str | None:
        """List the label that stands after the earlier ones, each of which it corrected."""
        if old["labelled_at"] is None:
            return None
        entries = json.loads(old["opinions"] or "[]")
        entries.append([old["label"], old["reviewer"], old["labelled_at"]])
        opinions, role = [], "asked"
        for label, reviewer, given_at in entries:
            opinions.append([label, reviewer, given_at, role, False])
            if label is not None:
                role = "correction"
            if reviewer is not None:
                self._counts["n_skipped" if label is None else "n_labelled"][reviewer] += 1
                if label not in (None, old["label"]):
                    self._counts["n_overturned"][reviewer] += 1
        return json.dumps(opinions)

    def models(self, models: Iterable[Row]) -> list[Row]:
        """A model's hash and traits are filled in by the first worker that brings it."""
        new = []
        for model in models:
            self._models_classes.update(json.loads(model["classes"]))
            new.append({"digests": "[]", "traits": None, "marker": None})
        return new

    def changes(self, changes: Iterable[Row]) -> list[Row]:
        """Name the kind of each change. Every setting so far counts as given."""
        new, versions = [], list[str]()
        for change in changes:
            if not versions:
                kind = "start"
            elif change["version"] == versions[-1]:
                kind = "settings"
            elif change["version"] in versions:
                kind = "rollback"
            else:
                kind = "swap"
            versions.append(change["version"])
            new.append({"kind": kind, "detail": ""})

            match = _SETTINGS.fullmatch(change["settings"])
            assert match is not None
            self._settings = {k: v for k, v in match.groupdict().items() if v is not None}
            self._given += [f"{name}={text}" for name, text in self._settings.items()]
        return new

    def forgotten(self, sums: Iterable[Row]) -> list[Row]:
        return [{"tally": schema_1_policy.upgrade_tally(bytes(s["tally"]))} for s in sums]

    def policy(self, parts: Iterable[Row]) -> list[Row]:
        old = {part["part"]: bytes(part["data"]) for part in parts}
        new = schema_1_policy.upgrade_parts(old, **self._notes)
        return [{"part": part, "data": data} for part, data in new.items()]

    def header(self) -> Row:
        # A class that no model has is known only while it is some row's label.
        n_labels = [
            [place, self._labels[name if isinstance(name, str) else json.dumps(name)]]
            for place, name in enumerate(self._names)
            if name not in self._models_classes
        ]
        if len(self._models_classes) == 2 and "max_risk" in self._settings:
            with suppress(ValueError):  # It is no literal, so a worker must give it anew.
                level = ast.literal_eval(self._settings["max_risk"])
                if isinstance(level, dict):
                    self._settings["max_risk"] = repr(
                        self._without_placeholders(level) or 0.5
                    )
        return {
            "classes": json.dumps({"names": self._names, "n_labels": n_labels}),
            "counts": json.dumps(self._counts),
            "settings": json.dumps(self._settings),
            "given": json.dumps(list(dict.fromkeys(self._given))),
            "n_revised": 0,
            "n_traces": 1,  # The old hashes of rows may be left in the files.
        }

    def _without_placeholders(self, level: dict) -> dict:
        """Leave out a class whose `max_risk` is above a half, also within each group.

        A dict had to name every class, and such a level meant no limit. Of two classes, it
        would now have its class answered below a chance of one half.
        """
        is_nested = any(isinstance(each, dict) for each in level.values())
        if set(level) <= self._models_classes and not is_nested:
            return {name: each for name, each in level.items() if each <= 0.5}
        by_group = dict(level)
        for group, each in level.items():
            if isinstance(each, dict):
                by_group[group] = self._without_placeholders(each) or 0.5
        return by_group
