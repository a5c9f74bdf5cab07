"""Who gets which row next."""

import json
from collections.abc import Iterator
from itertools import chain

from .._store.schema import Record, now
from .._store.tables import Offer
from .desk import Desk

# Rows stand in three lines, which take turns in this order, also from claim to claim. By
# priority alone, a backlog would hold its surest rows for ever. It would also hold half of
# the checks, which are the second opinions and the audits, and the risk would be unknown.
_TURNS = "urgent", "checks", "urgent", "oldest"


def claim(
    desk: Desk, reviewer: str, n: int, lease: int, *, group_json: str | None, audits: bool
) -> list[Record]:
    """Lease up to n rows to a reviewer for so many microseconds, and return them."""
    reviewer = desk.spelling(reviewer)
    offer = Offer(now(), audits, group_json)
    # These are generators, so a line is read only if its turn comes.
    lines = {
        "urgent": _urgent(desk, offer, n),
        "checks": _checks(desk, offer, n, reviewer),
        "oldest": _oldest(desk, offer, n),
    }

    # Teams that claim in turn would each get the same turns of a count that they shared.
    n_claimed, kind = desk.roster["n_claimed"], json.dumps([group_json, bool(audits)])
    n_before = n_claimed.get(kind, 0)
    taken: dict[int, Record] = {}
    while len(taken) < n:
        turn = _TURNS[(n_before + len(taken)) % len(_TURNS)]
        # A line that is empty passes its turn on.
        in_line = chain(lines[turn], lines["urgent"], lines["checks"])
        record = next((r for r in in_line if r.number not in taken), None)
        if record is None:
            break
        taken[record.number] = record._replace(
            claimed_by=reviewer, claimed_at=offer.moment, lease_ends=offer.moment + lease
        )
    if taken:
        n_claimed[kind] = n_before + len(taken)

    # In order of priority, a row's place in the list does not tell which line it was in.
    records = sorted(taken.values(), key=lambda r: (-(r.priority or 0), r.number))
    desk.write_claims(records)
    return records


def _urgent(desk: Desk, offer: Offer, n: int) -> Iterator[Record]:
    yield from desk.tables.most_urgent(offer, n)


def _oldest(desk: Desk, offer: Offer, n: int) -> Iterator[Record]:
    yield from desk.tables.oldest(offer, n, audits=False)


def _checks(desk: Desk, offer: Offer, n: int, reviewer: str) -> Iterator[Record]:
    """Yield the rows that need this person's second opinion, and then the oldest audits.

    The counts say who has seen the disputed rows. So a team of one, whose disputes pile up
    for ever, reads none of them.
    """
    others = [seen for seen in +desk.counts.n_disputed if not has_seen(reviewer, seen)]
    if others and desk.second_opinion:
        yield from desk.tables.disputed(offer, others, n)
    if offer.audits:
        yield from desk.tables.oldest(offer, n, audits=True)


def has_seen(reviewer: str, seen_by: str) -> bool:
    """Tell whether a person is in a record's `seen_by`."""
    return reviewer in json.loads(seen_by)
