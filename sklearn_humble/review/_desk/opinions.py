"""Which of people's labels stands, and when another person is asked.

People slip, and a slip would count as the model's error. So a first label counts at once,
but one that contradicts the model goes blind to a second person. If those two differ, a
third decides. The model has no vote. These are pure functions of one record. A *place*
is a class's index; see classes.py.
"""

import json
from hashlib import blake2b
from typing import NamedTuple

from .._store.schema import Record
from .candidates import candidates_of
from .classes import Classes

# How an opinion came about.
ASKED = "asked"  # The row was waiting for it.
SPARE = "spare"  # Nobody asked for it. It counts only if those before it are withdrawn.
CORRECTION = "correction"  # It overrules all others.

# A review is asked about again if it contradicts a guess that was surer than this.
_SURE_GUESS = 0.8
# The lowest chance that an audit which agrees is asked about again. It caps the
# inverse-probability weight of an error that is found in this way.
_LEAST_RECHECK = 0.1
_MOST_PEOPLE = 3  # for one row


class Opinion(NamedTuple):
    """What one person said of a row."""

    label: str | None  # as it is stored, or None for a skip
    reviewer: str | None
    given_at: int
    role: str
    is_withdrawn: bool = False


class Verdict(NamedTuple):
    """What the opinions on a row come to."""

    state: str  # "waiting", "skipped" or "labelled"
    stands: Opinion | None = None  # the label that counts, or else the last skip
    first: Opinion | None = None  # the one that counted before anyone else was asked
    n_votes: int = 0  # the first label and those that were asked for after it
    is_split: bool = False  # whether the votes differ
    overturned: tuple[Opinion, ...] = ()


def opinions_of(record: Record) -> list[Opinion]:
    """Return a record's opinions, oldest first. Withdrawn ones are among them."""
    if record.opinions is None:
        return []
    return [Opinion(*entry) for entry in json.loads(record.opinions)]


def settle(opinions: list[Opinion], classes: Classes) -> Verdict:
    """Return the verdict on a row that was sent to people."""
    given = [opinion for opinion in opinions if not opinion.is_withdrawn]
    labels = [opinion for opinion in given if opinion.label is not None]
    if not given:
        return Verdict("waiting")
    if not labels:
        return Verdict("skipped", given[-1])

    def agree(one: Opinion, other: Opinion) -> bool:
        return classes.place_of(one.label) == classes.place_of(other.label)

    if corrections := [opinion for opinion in labels if opinion.role == CORRECTION]:
        last = corrections[-1]
        earlier = labels[: labels.index(last)]
        wrong = tuple(opinion for opinion in earlier if not agree(opinion, last))
        return Verdict("labelled", last, last, overturned=wrong)

    first, *later = labels
    votes = [first, *(opinion for opinion in later if opinion.role == ASKED)]
    if len(votes) == 1 or agree(first, votes[1]):
        return Verdict("labelled", first, first, len(votes))
    if len(votes) == 2:  # The first label stands until a third person decides.
        return Verdict("labelled", first, first, len(votes), is_split=True)
    stands = next(opinion for opinion in votes if agree(opinion, votes[2]))
    wrong = tuple(opinion for opinion in votes if not agree(opinion, stands))
    return Verdict("labelled", stands, first, len(votes), True, wrong)


def with_opinions(
    record: Record, opinions: list[Opinion], classes: Classes, *, second_opinion: bool
) -> Record:
    """Return a record with these opinions, and with all that follows from them."""
    verdict = settle(opinions, classes)
    record = record._replace(opinions=json.dumps(opinions), state=verdict.state)
    record = record._replace(label=None, reviewer=None, labelled_at=None)
    record = record._replace(recheck=None, seen_by=None)
    if verdict.stands is None:
        if record.superseded:  # Its id now finds a later case, so no label can reach it.
            record = record._replace(state="dropped")
        return record
    label, reviewer, given_at, _, _ = verdict.stands
    record = record._replace(label=label, reviewer=reviewer, labelled_at=given_at)

    # A correction is final. So is a label without a name: anyone may have given it.
    if verdict.first is None or not verdict.n_votes or verdict.first.reviewer is None:
        return record
    chance = _chance_of_recheck(record, classes.place_of(verdict.first.label), classes)
    is_picked = _lot(record) < chance
    if is_picked:
        record = record._replace(recheck=chance)

    needs_second = verdict.n_votes == 1 and is_picked
    needs_third = verdict.n_votes == 2 and verdict.is_split
    n_people = len({o.reviewer for o in opinions if not o.is_withdrawn})
    may_ask = second_opinion and n_people < _MOST_PEOPLE and not record.superseded
    if may_ask and (needs_second or needs_third):
        seen_by = sorted({o.reviewer for o in opinions if o.reviewer is not None})
        record = record._replace(seen_by=json.dumps(seen_by))
    return record


def _chance_of_recheck(record: Record, label: int | None, classes: Classes) -> float:
    """Return the chance that a row with this first label goes to a second person."""
    guess, probability = _guess(record, classes)
    if not record.audit:
        return float(label != guess and probability > _SURE_GUESS)
    if label != guess:
        return 1.0
    # People err on the hard rows, and often as the model does. Asking only about disputes
    # would never find those errors, so some audits that agree are drawn too. Such an error
    # is as likely as the model's own, p = 1 - probability, and for a given number of
    # opinions the weighted count varies least with chances in proportion to sqrt(p).
    return max(max(1 - probability, 0) ** 0.5, _LEAST_RECHECK)


def _guess(record: Record, classes: Classes) -> tuple[int | None, float]:
    """Return the place of the class that the model took a row for, and its probability."""
    answer, candidates = classes.place_of(record.answer), candidates_of(record)
    if not candidates:
        return answer, record.confidence or 0.0
    into = classes.into
    if record.abstained:
        answer = into[candidates[0][0]]
    return answer, sum(p for place, p in candidates if into[place] == answer)


def _lot(record: Record) -> float:
    """Return a row's uniform draw from [0, 1), which is the same whenever it is asked."""
    digest = blake2b(record.id.encode(), digest_size=6).digest()
    return int.from_bytes(digest, "little") / 2**48
