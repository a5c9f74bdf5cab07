"""Route a batch: repeat the decisions on rows that came before, and decide the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._inputs.names import Names, shown
from ..._rules.decisions import reason_names
from .._desk.candidates import pack_candidates
from .._desk.classes import label_text
from .._desk.columns import Columns, Fields, fields_of, group_text, routed_columns
from .._desk.desk import is_claimed
from .._desk.ids import Id, find, find_exact, id_of
from .._policy.batch import Batch
from .._store.schema import Record, now
from .changes import locate
from .session import Session
from .status import explain_stop
from .workers import Setup

_REASONS = reason_names()


class Rows(NamedTuple):
    """Some rows of a call to `route`."""

    ids: list[Id]
    fingerprints: list[int]
    batch: Batch

    def take(self, positions: list[int]) -> "Rows":
        return Rows(
            [self.ids[i] for i in positions],
            [self.fingerprints[i] for i in positions],
            self.batch.take(np.array(positions)),
        )


def route(
    session: Session,
    setup: Setup,
    batch: Batch,
    ids: list[Id] | None,
    fingerprints: list[int],
    pickled: Callable[[], np.ndarray | None],
) -> Columns:
    """Return the columns of `ReviewQueue.route`.

    `pickled` gives the rows' `pickled_fingerprints`. It is called only if a record differs.
    """
    repeated: dict[int, Record] = {}
    if ids is None:
        rows = Rows(_take_free_ids(session, len(fingerprints)), fingerprints, batch)
    else:
        rows = Rows(ids, fingerprints, batch)
        rows, repeated = _sort_out_earlier_records(session, rows, pickled)

    fields: Fields
    if not repeated:
        fields = _decide(session, setup, rows)
    else:
        records = dict(repeated)
        if new := [i for i in range(len(rows.ids)) if i not in repeated]:
            new_rows = _within_capacity(rows.take(new), repeated)
            _decide(session, setup, new_rows)
            written = filter(None, find_exact(session.tables, new_rows.ids))
            records.update(zip(new, written, strict=True))
        fields = fields_of([records[i] for i in range(len(rows.ids))])
    return routed_columns(rows.ids, fields, session.desk.classes, setup.classes.dtype)


def _take_free_ids(session: Session, n_rows: int) -> list[Id]:
    """Number rows on from those so far, and pass over numbers that would find a record."""
    header = session.tables.header
    free: list[Id] = []
    first, n_tried = header.next_id, n_rows
    while len(free) < n_rows:
        numbers: list[Id] = list(range(first, first + n_tried))
        found = find(session.tables, numbers)
        free += [n for n, record in zip(numbers, found, strict=True) if record is None]
        first, n_tried = first + n_tried, 2 * n_tried
    header.next_id = int(free[n_rows - 1]) + 1
    return free[:n_rows]


def _sort_out_earlier_records(
    session: Session, rows: Rows, pickled: Callable[[], np.ndarray | None]
) -> tuple[Rows, dict[int, Record]]:
    """Deal with ids that came before. Return the records to repeat, by their positions."""
    repeated, undecided, other_cases = {}, {}, []
    moment = now()
    for i, record in enumerate(find_exact(session.tables, rows.ids)):
        if record is None:
            continue
        is_same = record.fingerprint == rows.fingerprints[i]
        if not is_same and (older := pickled()) is not None:
            is_same = record.fingerprint == older[i]
        if not is_same:
            other_cases.append(record)
        elif _was_left_undecided(record, moment):
            undecided[i] = record
        else:
            repeated[i] = record

    if other_cases:
        busy = [record for record in other_cases if _awaits_a_label(record, moment)]
        if busy:
            raise ValueError(
                f"The ids {shown(list(map(id_of, busy)))} are still waiting for their "
                "labels, from rows with other cells. Send those labels first, or give "
                "these rows other ids."
            )
        session.desk.supersede(other_cases)

    if undecided:  # They are about to be decided afresh, and must count once.
        records = list(undecided.values())
        session.policy.withdraw([record.note for record in records if record.note])
        session.desk.take_back(records)
        # Overflow has been in the policy's window once, and is no fair sample of rows.
        again = np.zeros(len(rows.ids), bool)
        again[list(undecided)] = [record.reason != "error" for record in records]
        rows = rows._replace(batch=rows.batch._replace(again=again))
    session.tables.header.next_id += len(rows.ids) - len(repeated) - len(undecided)
    return rows, repeated


def _awaits_a_label(record: Record, moment: int) -> bool:
    """Tell whether a label may be on its way, which would land on a new case of this id."""
    was_handed_out_again = record.seen_by is not None and record.claimed_by is not None
    return record.state == "waiting" or was_handed_out_again or is_claimed(record, moment)


def _was_left_undecided(record: Record, moment: int) -> bool:
    """Tell a row that found no room, or that met an outage and that nobody has taken up."""
    if record.state == "overflow":
        return True
    is_untouched = record.opinions is None and not is_claimed(record, moment)
    return record.reason == "error" and record.state == "waiting" and is_untouched


def _within_capacity(rows: Rows, repeated: dict[int, Record]) -> Rows:
    """Let the repeated rows that people already have take their part of the capacity."""
    if rows.batch.capacity is None:
        return rows
    n_taken = sum(r.state == "waiting" and r.abstained for r in repeated.values())
    left = max(0, rows.batch.capacity - n_taken)
    return rows._replace(batch=rows.batch._replace(capacity=left))


def _decide(session: Session, setup: Setup, rows: Rows) -> dict[str, list]:
    """Ask the policy about new rows, write their records, and return their fields."""
    policy, version = session.policy, setup.worker.version
    model, places = locate(session, version, setup.settings)
    if overdue := policy.overdue():
        session.warnings.append(
            f"The labels of the {' and the '.join(overdue)} are overdue: none has come "
            "for thousands of rows. The queue cannot see a change without them, so its "
            "risk may be higher than it says. Pass them to feedback."
        )
    was_stopped = policy.stopped(session.desk.classes.names)
    routed = policy.route(rows.batch, setup.settings, model=model, places=places)
    if routed.stopped:
        session.add_change("stop", session.version, routed.stopped)
        session.warnings.append(explain_stop(session, routed.stopped))
    elif was_stopped and not policy.stopped(session.desk.classes.names):
        session.add_change("restart", session.version)

    decisions, opinion = routed.decisions, routed.decisions.opinion
    abstained, audit = decisions.codes == len(places), routed.columns["audit"]
    states = np.full(len(abstained), "answered", object)
    states[abstained | audit] = "waiting"
    states[routed.columns["overflow"]] = "overflow"
    answers = list(map(label_text, setup.answers.tolist()))
    reasons = _REASONS[decisions.reason].tolist()
    if setup.options.paused:
        reasons = ["paused"] * len(reasons)

    fields = {
        "fingerprint": rows.fingerprints,
        "answer": [answers[code] for code in decisions.codes.tolist()],
        "abstained": abstained.astype(int).tolist(),
        "reason": reasons,
        "detail": opinion.detail.astype(str).tolist(),
        "confidence": decisions.confidence.tolist(),
        "threshold": routed.columns["threshold"].tolist(),
        "audit": audit.astype(int).tolist(),
        "chance": routed.columns["chance"].tolist(),
        "priority": routed.columns["priority"].tolist(),
        "candidates": pack_candidates(opinion.proba, places),
        "note": routed.notes,
        "state": states.tolist(),
    }
    if opinion.stage is not None:
        fields["stage"] = opinion.stage.astype(str).tolist()
    if rows.batch.groups is not None:
        # A group is stored in one spelling, so that a team's claim finds all of its rows.
        known = Names(policy.groups())
        texts = {g: group_text(known.spelling(g)) for g in set(rows.batch.groups)}
        fields["group_json"] = [texts[group] for group in rows.batch.groups]
    session.desk.post(rows.ids, fields, version)
    return fields
