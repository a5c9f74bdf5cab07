"""The life of a record, from its decision to its label and its erasure.

Functions that take `tables` run within one open transaction.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from ..._inputs.checks import warn
from ..._inputs.labels import encode
from ..._inputs.names import Names, extended, shown
from ..._wrapping.decide import decision_columns
from .._desk.columns import (
    N_CANDIDATES,
    Columns,
    as_times,
    group_texts,
    id_of,
    label_text,
    pack_candidates,
    routed_columns,
)
from .._desk.ids import Id, id_column, id_key, identity, may_mean
from .._policy.accounts import SKIPPED, Verdicts
from .._policy.batch import Batch
from .._store.tables import STATES, Counts, Period, Record, Tables, now
from .versions import Setup

MOST_WAITING = MOST_CLOSED = 100_000  # records, in memory
_QUARTER_HOUR = 900_000_000


# Finding


def _latest(tables: Tables, ids: list[Id], keys: list[str]) -> dict[int, Record]:
    """Return the latest record of exactly each id that has one, by the id's position."""
    found = {identity(id_of(record)): record for record in tables.with_keys(keys)}
    if not found:
        return {}
    return {i: found[name] for i, name in enumerate(map(identity, ids)) if name in found}


def match(tables: Tables, ids: list[Id]) -> list[Record | None]:
    """Return the latest record of each id, or of the only one that it may be, retyped."""
    keys = list(map(id_key, ids))
    by_key = _by_key(tables.with_keys(keys))
    cases = (_cases(name, by_key[key]) for name, key in zip(ids, keys, strict=True))
    return [records[0] if records else None for records in cases]


def with_ids(tables: Tables, ids: list[Id]) -> list[Record]:
    """Return all records of each id in turn, oldest first."""
    keys = list(map(id_key, ids))
    by_key = _by_key(tables.with_keys(keys, superseded_too=True))
    cases = (_cases(name, by_key[key]) for name, key in zip(ids, keys, strict=True))
    return list(dict.fromkeys(record for records in cases for record in sorted(records)))


def _by_key(records: list[Record]) -> dict[str, list[Record]]:
    by_key = defaultdict(list)
    for record in records:
        by_key[record.id_key].append(record)
    return by_key


def _cases(name: Id, alike: list[Record]) -> list[Record]:
    """Choose an id's records among those of its key. None, if several ids would fit."""
    if exact := [r for r in alike if identity(id_of(r)) == identity(name)]:
        return exact
    retyped = [r for r in alike if may_mean(name, id_of(r))]
    return retyped if len({identity(id_of(r)) for r in retyped}) == 1 else []


# Routing


def route(
    tables: Tables,
    setup: Setup,
    batch: Batch,
    ids: list[Id] | None,
    fingerprints: list[int],
) -> tuple[Columns, str]:
    """Decide the rows that are new, and repeat the decisions on the others.

    If answering has just stopped, also return why.
    """
    may_be_retry = ids is not None
    if ids is None:
        ids = list(range(tables.next_id, tables.next_id + len(fingerprints)))
    keys = list(map(id_key, ids))
    retried, overflow, reused = {}, {}, []
    for i, record in _latest(tables, ids, keys).items():
        if not may_be_retry or record.fingerprint != fingerprints[i]:
            reused.append(record)
        elif record.state == "overflow":
            overflow[i] = record
        else:
            retried[i] = record
    if reused:
        _supersede(tables, reused)
    if overflow:
        _withdraw(tables, list(overflow.values()))
        batch = batch._replace(again=np.isin(np.arange(len(ids)), list(overflow)))
    if not retried:
        return _decide(tables, setup, batch, ids, keys, fingerprints)

    stopped = ""
    if fresh := [i for i in range(len(ids)) if i not in retried]:
        batch = batch.take(np.array(fresh))
        if batch.capacity is not None:
            # Rows that people already have take their part of the capacity again.
            taken = sum(r.state == "waiting" and r.abstained for r in retried.values())
            batch = batch._replace(capacity=max(0, batch.capacity - taken))
        rows = ([values[i] for i in fresh] for values in (ids, keys, fingerprints))
        _, stopped = _decide(tables, setup, batch, *rows)
    records = list(_latest(tables, ids, keys).values())
    columns = routed_columns(records, tables.classes, setup.classes.dtype)
    return columns | {"id": id_column(ids)}, stopped


def _supersede(tables: Tables, records: list[Record]) -> None:
    """Free these records' ids for new cases."""
    if waiting := [id_of(record) for record in records if record.state == "waiting"]:
        raise ValueError(
            f"The ids {shown(waiting)} are still waiting for their labels, from rows with "
            "other cells. Send those labels first, or give these rows other ids."
        )
    tables.update(["superseded"], [(1, record.number) for record in records])


def _withdraw(tables: Tables, overflow: list[Record]) -> None:
    """Take back overflow that is about to be decided afresh, so that it counts once."""
    tables.policy.withdraw([record.note for record in overflow if record.note])
    tables.counts.states["overflow"] -= len(overflow)
    tables.next_id -= len(overflow)
    tables.delete(overflow)


def _decide(
    tables: Tables,
    setup: Setup,
    batch: Batch,
    ids: list,
    keys: list,
    fingerprints: list,
) -> tuple[Columns, str]:
    """Ask the policy about new rows, and write their records."""
    model, places = setup.find(tables)
    routed = tables.policy.route(batch, setup.settings, model=model, places=places)
    codes = routed.decisions.codes
    numbers, answer = np.arange(len(places)), setup.answers[codes]
    columns = decision_columns(routed.decisions, numbers, answer, N_CANDIDATES)
    candidates = pack_candidates(columns, places)
    columns |= {
        n: setup.classes[v] for n, v in columns.items() if n.startswith("candidate")
    }
    columns |= {"id": id_column(ids)} | routed.columns

    abstained = columns["abstained"]
    states = np.full(len(ids), "answered", object)
    states[abstained | columns["audit"]] = "waiting"
    states[columns["overflow"]] = "overflow"
    answers = list(map(label_text, setup.answers.tolist()))
    moment = now()
    values: dict[str, Iterable] = {
        "id": map(str, ids),
        "id_type": [type(name).__name__ for name in ids],
        "id_key": keys,
        "fingerprint": fingerprints,
        "routed_at": repeat(moment),
        "version": repeat(setup.version),
        "answer": np.array(answers, object)[codes].tolist(),
        "abstained": abstained.astype(int).tolist(),
        "audit": columns["audit"].astype(int).tolist(),
        "state": states.tolist(),
        "candidates": candidates,
        "note": routed.notes,
    }
    for name in (
        "reason",
        "detail",
        "stage",
        "confidence",
        "threshold",
        "chance",
        "priority",
    ):
        if name in columns:
            values[name] = columns[name].tolist()
    if batch.groups is not None:
        values["group_json"] = group_texts(batch.groups)
    tables.add_records(values)
    tables.counts.add(Counts(Counter(values["state"]), 0, moment, moment))
    tables.next_id += len(ids)
    return columns, routed.stopped


def bound(tables: Tables) -> None:
    """Keep a queue in memory to its size."""
    states = tables.counts.states
    if states["waiting"] > MOST_WAITING:
        warn(
            f"More than {MOST_WAITING:,} rows are waiting for a label, so the oldest are "
            "given up. status().n_dropped counts them. A queue with storage keeps them all."
        )
        oldest = tables.longest_waiting(states["waiting"] - MOST_WAITING)
        tables.update(["state"], [("dropped", record.number) for record in oldest])
        _count(tables, oldest, "dropped")
    surplus = states.total() - states["waiting"] - tables.counts.n_forgotten - MOST_CLOSED
    if surplus > MOST_CLOSED // 20:  # Erasing costs less when many go at once.
        while surplus > 0:
            surplus -= erase(tables, tables.oldest_closed(surplus))


def _count(tables: Tables, records: list[Record], state: str) -> None:
    """Count records in their new state."""
    tables.counts.states.subtract(record.state for record in records)
    tables.counts.states[state] += len(records)


# Reviewers


def claim(tables: Tables, reviewer: str, n: int, lease: int) -> list[Record]:
    """Lease the next waiting rows for so many microseconds, and return their records."""
    moment = now()
    records = [r._replace(lease_ends=moment + lease) for r in tables.unclaimed(moment, n)]
    rows = [(reviewer, record.lease_ends, record.number) for record in records]
    tables.update(["claimed_by", "lease_ends"], rows)
    return records


def label(
    tables: Tables,
    ids: list[Id],
    y: np.ndarray,
    *,
    new_classes: bool,
    reviewer: str | None,
    replace: bool,
) -> list[str]:
    """Take labels, and say what became of each."""
    known = np.array(tables.classes)
    unknown = encode(y, known) == len(known)
    if unknown.any() and not new_classes:
        raise ValueError(
            f"y has the labels {shown(np.unique(y[unknown]))}, which are not among the "
            f"classes {shown(known)}. Nothing was counted. If they are no slip, pass "
            "new_classes=True."
        )
    outcomes, taken = [], dict[Record, object]()
    for record, given in zip(match(tables, ids), y.tolist(), strict=True):
        outcome = "repeated" if record in taken else _outcome(record, replace)
        if record is not None and outcome in ("counted", "replaced"):
            taken[record] = given
        outcomes.append(outcome)
    _warn_of_strays(ids, outcomes)

    tables.classes = extended(tables.classes, taken.values())
    places = Names(tables.classes).places(list(taken.values()))
    previous = label_places(tables, [record.label for record in taken])
    changed = places != previous  # A correction that is sent twice is kept once.
    records = [record for record, differs in zip(taken, changed, strict=True) if differs]
    if records:
        notes = [record.note for record in records if record.note]
        before = _with_places(tables, [(r.note, r.label, r.state) for r in records])[1]
        tables.policy.learn(notes, before, Verdicts.of(places[changed]))
        texts = [label_text(tables.classes[place]) for place in places[changed]]
        _close(tables, records, "labelled", texts, reviewer)
    return outcomes


def skip(tables: Tables, ids: list[Id], reviewer: str | None) -> list[str]:
    """End the wait of rows that nobody can decide, and say what became of each."""
    records = match(tables, ids)
    outcomes = [_outcome(record, replace=False) for record in records]
    _warn_of_strays(ids, outcomes)
    waiting = list(dict.fromkeys(r for r in records if r and r.state == "waiting"))
    before, after = (Verdicts.of([code] * len(waiting)) for code in (-1, SKIPPED))
    tables.policy.learn([r.note for r in waiting if r.note], before, after)
    _close(tables, waiting, "skipped", [None] * len(waiting), reviewer)
    return ["skipped" if outcome == "counted" else outcome for outcome in outcomes]


def _outcome(record: Record | None, replace: bool) -> str:
    if record is None or record.state == "dropped":
        return "unknown"
    if record.state in ("waiting", "skipped"):
        return "counted"
    if record.state == "labelled":
        # Release 0.3.0 kept no note of a row once it had its label.
        return "replaced" if replace and record.note else "repeated"
    return "unasked"


def _warn_of_strays(ids: list[Id], outcomes: list[str]) -> None:
    problems = {
        "repeated": (
            "already have a label, which stands. To correct it, call feedback with "
            "replace=True"
        ),
        "unknown": (
            "were never routed, or were forgotten, or each resembles several ids, so they "
            "are left out"
        ),
    }
    for outcome, problem in problems.items():
        if strays := [name for name, o in zip(ids, outcomes, strict=True) if o == outcome]:
            warn(f"The ids {shown(strays)} {problem}.")


def label_places(tables: Tables, texts: Sequence[str | None]) -> np.ndarray:
    """Return the places of stored labels among the queue's classes, and -1 for none."""
    places: dict[str | None, int] = {label_text(c): k for k, c in enumerate(tables.classes)}
    return np.array([places.get(text, -1) for text in texts], np.intp)


def _close(
    tables: Tables,
    records: list[Record],
    state: str,
    labels: Sequence[str | None],
    reviewer: str | None,
) -> None:
    """Enter what a reviewer said, and move what was said before into the history."""
    moment, rows = now(), []
    for record, text in zip(records, labels, strict=True):
        history = record.earlier_labels
        if record.labelled_at is not None:
            entry = [record.label, record.reviewer, record.labelled_at]
            history = json.dumps([*json.loads(history or "[]"), entry])
        rows.append((state, text, reviewer, moment, history, record.number))
    tables.update(["state", "label", "reviewer", "labelled_at", "earlier_labels"], rows)
    _count(tables, records, state)


# Erasing


def forget(tables: Tables, ids: list[Id] | None, before: int | None) -> int:
    """Erase the records that meet both conditions, and return how many they were."""
    began = tables.changes()[0].changed_at  # Records without a time are older than this.
    if ids is not None:
        records, asked = with_ids(tables, ids), set(map(identity, ids))
        # Erasing cannot be undone, so only the exact id will do.
        if alike := [id_of(r) for r in records if identity(id_of(r)) not in asked]:
            warn(
                f"The ids {shown(alike)} were kept, since they only resemble those given. "
                "To forget them, give them exactly as they were routed."
            )
        records = [r for r in records if identity(id_of(r)) in asked]
        period = Period(stop=before)
        return erase(tables, [r for r in records if period.holds(r.routed_at or began)])
    assert before is not None
    n_erased = 0
    while records := tables.some_before(before):
        n_erased += erase(tables, records)
    while began < before and (records := tables.some_undated()):
        n_erased += erase(tables, records)
    return n_erased


def erase(tables: Tables, records: list[Record]) -> int:
    """Delete records, but keep their sums by the quarter hour. Return their number."""
    _count(tables, [record for record in records if record.state == "waiting"], "dropped")
    tables.counts.n_forgotten += len(records)
    tables.delete(records)
    by_quarter = defaultdict(list)
    for record in records:
        if record.routed_at is not None:
            by_quarter[record.routed_at - record.routed_at % _QUARTER_HOUR].append(record)
    for since, part in by_quarter.items():
        states = Counter("dropped" if r.state == "waiting" else r.state for r in part)
        counts = Counts(states, len(part))
        counts.cover(*(record.routed_at for record in part))
        earlier = tables.forgotten(Period(since, since + 1))
        for more, _ in earlier:
            counts.add(more)
        notes = _with_places(tables, [(r.note, r.label, r.state) for r in part])
        total = tables.policy.tally([notes], [sums for _, sums in earlier])
        tables.set_forgotten(since, counts, total)
    return len(records)


# Summing up


def status(tables: Tables, period: Period) -> dict:
    """Return the fields of `ReviewQueue.status`."""
    counts, sums = (tables.counts, None) if period == Period() else _sum_up(tables, period)
    changes = [change for change in tables.changes() if period.holds(change.changed_at)]
    first, last, oldest = as_times(
        [counts.first, counts.last, tables.first_waiting(period)]
    )
    return {
        **tables.policy.status(np.array(tables.classes), sums),
        **{f"n_{state}": counts.states[state] for state in STATES if state != "answered"},
        "n_forgotten": counts.n_forgotten,
        "labels_overdue": bool(tables.policy.overdue()),
        "first_routed_at": first,
        "last_routed_at": last,
        "oldest_waiting": oldest,
        "changes": {
            "changed_at": as_times([change.changed_at for change in changes]),
            "version": np.array([change.version for change in changes], object),
            "settings": np.array([change.settings for change in changes], object),
        },
    }


def _sum_up(tables: Tables, period: Period) -> tuple[Counts, bytes]:
    """Count the rows that were routed in a period, the forgotten ones too."""
    counts, tallies = tables.count(period), []
    since = None if period.start is None else period.start - _QUARTER_HOUR
    for erased, sums in tables.forgotten(Period(since, period.stop)):
        if period.holds(erased.first):
            counts.add(erased)
            tallies.append(sums)
        if any(end and (erased.first or 0) < end <= (erased.last or 0) for end in period):
            warn(
                f"The period begins or ends among {erased.n_forgotten:,} rows that have no "
                "records any more. They all count at the time of the first of them. For "
                "exact figures, begin and end on a quarter hour."
            )
    chunks = (_with_places(tables, rows) for rows in tables.notes(period))
    return counts, tables.policy.tally(chunks, tallies)


def _with_places(tables: Tables, rows: Sequence[tuple]) -> tuple[Sequence[bytes], Verdicts]:
    """Turn a note, a stored label and a state into the notes and the labels' places."""
    notes, labels, states = zip(*rows, strict=True)
    is_skipped = np.array(states) == "skipped"
    return notes, Verdicts.of(np.where(is_skipped, SKIPPED, label_places(tables, labels)))
