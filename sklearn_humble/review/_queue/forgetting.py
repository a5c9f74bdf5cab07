"""Erase records. What they added to the sums stays, by the quarter hour."""

from collections import defaultdict

from ..._inputs.checks import warn
from ..._inputs.names import shown
from .._desk.counts import Counts
from .._desk.ids import Id, find_alike, id_of, identity
from .._store import Store
from .._store.schema import Period, Record
from .session import Session

QUARTER_HOUR = 15 * 60 * 10**6


def forget(session: Session, ids: list[Id] | None, before: int | None) -> int:
    """Erase the records that meet both conditions, and return how many they were."""
    changes = session.tables.changes()
    # A record without a time is older than the first entry in the queue's history.
    undated_too = before is None or (bool(changes) and changes[0].changed_at < before)

    if ids is not None:
        records = _of_exactly(session, ids)
        period = Period(stop=before)
        records = [
            record
            for record in records
            if period.holds(record.routed_at) or (record.routed_at is None and undated_too)
        ]
        return _erase(session, records)

    assert before is not None
    n_erased = 0
    while records := session.tables.some_before(before, undated_too=undated_too):
        n_erased += _erase(session, records)
    return n_erased


def _of_exactly(session: Session, ids: list[Id]) -> list[Record]:
    """Return the records of these ids. Erasing cannot be undone, so 7 is not "007"."""
    asked, found = set(map(identity, ids)), find_alike(session.tables, ids, True)
    exact = [record for record in found if identity(id_of(record)) in asked]
    missing = asked - {identity(id_of(record)) for record in exact}
    alike = [id_of(record) for record in find_alike(session.tables, list(missing))]
    if alike := [name for name in alike if identity(name) not in asked]:
        warn(
            f"The ids {shown(alike)} were kept, since they only resemble those given. "
            "To forget them, give them exactly as they were routed."
        )
    return exact


def _erase(session: Session, records: list[Record]) -> int:
    if not records:
        return 0
    by_quarter_hour = defaultdict(list)
    for record in session.desk.erase(records):
        if record.routed_at is not None:
            since = record.routed_at - record.routed_at % QUARTER_HOUR
            by_quarter_hour[since].append(record)
    for since, part in by_quarter_hour.items():
        _keep_sums(session, since, part)
    if notes := [record.note for record in records if record.note]:
        session.policy.forget(notes)
    session.tables.header.n_traces += len(records)
    return len(records)


def _keep_sums(session: Session, since: int, records: list[Record]) -> None:
    """Add erased records to the sums of their quarter hour."""
    counts, earlier_tallies = Counts(n_forgotten=len(records)), []
    for earlier_counts, earlier_tally in session.tables.forgotten(Period(since, since + 1)):
        counts.add(Counts.from_json(earlier_counts))
        earlier_tallies.append(earlier_tally)
    for record in records:
        counts.add_rows(record.state, record.version, 1)
        counts.add_time(record.version, record.routed_at)
        counts.add_opinions(record, session.desk.classes)
    sums = session.policy.tally([session.noted(records)], earlier_tallies)
    session.tables.write_forgotten(since, counts.to_json(), sums)


def remove_traces(store: Store, n_traces: int) -> None:
    """Rid the files of erased records' bytes. It cannot be done within a transaction."""
    try:
        store.database.scrub()
    except OSError as error:
        raise type(error)(
            f"{error} The records are erased, but traces of them may be left in the "
            "files until forget is called again."
        ) from None
    with store.transaction(write=True) as tables:
        if tables.header.n_traces == n_traces:  # Else someone has erased more meanwhile.
            tables.header.n_traces = 0
