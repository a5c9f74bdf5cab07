"""What people say of rows, and take back: labels, skips, withdrawals and new names."""

from collections.abc import Mapping

import numpy as np

from ..._inputs.checks import warn
from ..._inputs.names import shown
from .._store.schema import Period, Record, now
from .claims import has_seen
from .classes import Classes
from .desk import Desk, Finding, Revision, is_claimed, unclaimed
from .ids import Id, find
from .opinions import ASKED, CORRECTION, SPARE, Opinion, opinions_of

# Why a label or a skip changed nothing, for the warning.
_UNKNOWN = (
    "were never routed, or were forgotten, or each resembles several ids, so they are "
    "left out"
)
_LABELLED = (
    "already have a label, which stands. To correct it, call feedback with replace=True"
)
_TWICE = "come more than once in this call, and only the first label of each is taken"
_LOST = "already have a label, which was counted before the queue kept records, and stands"


def label(
    desk: Desk,
    ids: list[Id],
    y: np.ndarray,
    *,
    new_classes: bool = False,
    reviewer: str | None = None,
    replace: bool = False,
) -> list[str]:
    """Take one person's labels, and say what became of each."""
    desk.classes.check(y, new_classes=new_classes)
    if reviewer is not None:
        reviewer = desk.spelling(reviewer)
    moment, outcomes, changes = now(), [], []
    strays: dict[str, list[Id]] = {}
    in_this_call = set()

    for name, record, given in zip(ids, find(desk.tables, ids), y.tolist(), strict=True):
        role, problem, person = None, None, reviewer
        if record is not None and not replace:
            person = _speaker(record, reviewer)
        if record is None or record.state == "dropped":
            outcome, problem = "unknown", _UNKNOWN
        elif record.state in ("answered", "overflow"):
            outcome = "unasked"
        elif record.number in in_this_call:
            outcome, problem = "repeated", _TWICE
        elif _is_asked(record, person):
            outcome, role = "counted", ASKED
        elif record.opinions is None:
            outcome, problem = "repeated", _LOST
        elif replace:
            outcome, role = "replaced", CORRECTION
        else:
            outcome, role, problem = "repeated", SPARE, _LABELLED

        outcomes.append(outcome)
        if problem is not None:
            strays.setdefault(problem, []).append(name)
        if record is None or role is None:
            continue
        in_this_call.add(record.number)
        if _is_news(record, desk.classes.place(given), person, role, desk.classes):
            opinion = Opinion(desk.classes.admit(given), person, moment, role)
            changes.append(_adding(record, opinion))

    _warn_of(strays)
    desk.revise(changes)
    return outcomes


def skip(desk: Desk, ids: list[Id], reviewer: str | None = None) -> list[str]:
    """Note that a person cannot decide some rows, and say what became of each."""
    if reviewer is not None:
        reviewer = desk.spelling(reviewer)
    moment, outcomes, changes = now(), [], {}
    strays: dict[str, list[Id]] = {}
    for name, record in zip(ids, find(desk.tables, ids), strict=True):
        if record is None or record.state == "dropped":
            outcomes.append("unknown")
            strays.setdefault(_UNKNOWN, []).append(name)
        elif record.state in ("answered", "overflow"):
            outcomes.append("unasked")
        elif record.state == "skipped":
            outcomes.append("skipped")
        elif _is_asked(record, _speaker(record, reviewer)):
            outcomes.append("skipped")
            opinion = Opinion(None, _speaker(record, reviewer), moment, ASKED)
            changes[record.number] = _adding(record, opinion)
        else:
            outcomes.append("repeated")
            strays.setdefault(_LABELLED, []).append(name)
    _warn_of(strays)
    desk.revise(list(changes.values()))
    return outcomes


def _speaker(record: Record, reviewer: str | None) -> str | None:
    """Return whose opinion this is. A second one without a name is its claimant's."""
    if reviewer is None and record.seen_by is not None:
        return record.claimed_by
    return reviewer


def _is_asked(record: Record, reviewer: str | None) -> bool:
    """Tell whether a row lacks a label, or was handed out for an opinion like this one."""
    if record.state != "labelled":
        return True
    if record.seen_by is None or record.claimed_by is None or reviewer is None:
        return False
    return not has_seen(reviewer, record.seen_by)


def _is_news(
    record: Record, place: int | None, reviewer: str | None, role: str, classes: Classes
) -> bool:
    """Tell a label that is worth keeping from a call that was merely sent twice.

    A label that was asked for is always kept. A spare one is kept once for each person. A
    correction is kept unless the person has said the same, and nothing would change.
    """
    if role == ASKED:
        return True
    opinions = [opinion for opinion in opinions_of(record) if not opinion.is_withdrawn]
    own = [opinion for opinion in opinions if opinion.reviewer == reviewer]
    if role == SPARE:
        return reviewer is not None and not own
    if not own or place is None or classes.place_of(own[-1].label) != place:
        return True
    # The person repeats their label. That corrects something only if it did not count, or
    # if others have overruled it since.
    was_last_word = own[-1] is opinions[-1] and own[-1].role != SPARE
    return not was_last_word and classes.place_of(record.label) != place


def _adding(record: Record, opinion: Opinion) -> tuple[Record, list[Opinion]]:
    """Return the change for `Desk.revise` by which a row gets one more opinion."""
    opinions = [*opinions_of(record), opinion]
    # Someone else's claim goes on, since their label is on its way too.
    if opinion.reviewer in (None, record.claimed_by):
        record = unclaimed(record)
    return record, opinions


def _warn_of(strays: dict[str, list[Id]]) -> None:
    for problem, ids in strays.items():
        warn(f"The ids {shown(ids)} {problem}.")


def withdraw(desk: Desk, ids: list[Id] | None, reviewer: str | None, period: Period) -> int:
    """Take back the claims and opinions that meet all conditions, and count them."""
    if reviewer is not None:
        reviewer = desk.spelling(reviewer)
    if ids is not None:
        found = find(desk.tables, ids)
        if unknown := [name for name, r in zip(ids, found, strict=True) if r is None]:
            _warn_of({_UNKNOWN: unknown})
        records = list(dict.fromkeys(record for record in found if record is not None))
    else:
        assert reviewer is not None
        records = desk.tables.touched_by(reviewer)

    def is_meant(person: str | None, when: int | None) -> bool:
        return reviewer in (None, person) and period.holds(when)

    moment, n_withdrawn, released, changes = now(), 0, [], []
    for record in records:
        if is_claimed(record, moment) and is_meant(record.claimed_by, record.claimed_at):
            record = unclaimed(record)
            released.append(record)
        opinions, n_before = opinions_of(record), n_withdrawn
        for i, opinion in enumerate(opinions):
            if not opinion.is_withdrawn and is_meant(opinion.reviewer, opinion.given_at):
                opinions[i] = opinion._replace(is_withdrawn=True)
                n_withdrawn += 1
        if n_withdrawn > n_before:
            changes.append((record, opinions))
    desk.write_claims(released)
    desk.revise(changes)
    return len(released) + n_withdrawn


def rename_classes(desk: Desk, mapping: Mapping) -> list[Revision]:
    """Rename and merge classes. Return what the rows of merged classes were found to be.

    People who differed only between two classes that are now one agree after all, and an
    answer that named the other one was right. So those rows are settled again. Each
    revision has a row's finding by the old classes, and by the new ones.
    """
    old, new = desk.classes, desk.classes.renamed_by(mapping)
    merged = set()
    for before, after in zip(old.into, new.into, strict=True):
        if before != after:
            merged |= {before, after}

    records = []
    if merged:
        for chunk in desk.tables.in_period(Period(), ["labelled"]):
            records += [r for r in chunk if _places_named(r, old) & merged]
    findings: list[Finding] = list(map(desk.finding, records))
    for record in records:  # Who was overturned depends on the classes.
        desk.counts.add_opinions(record, old, -1)
        desk.counts.add_opinions(record, new, +1)

    desk.classes = new
    revised = desk.revise([(record, opinions_of(record)) for record in records])
    desk.revisions.clear()  # Those that are returned take their place.
    return [
        Revision(record.note, before, desk.finding(record))
        for record, before in zip(revised, findings, strict=True)
    ]


def _places_named(record: Record, classes: Classes) -> set[int | None]:
    """Return the places of the labels that people gave a row, and of its answer."""
    texts = [record.answer, *(opinion.label for opinion in opinions_of(record))]
    return set(map(classes.place_of, texts))
