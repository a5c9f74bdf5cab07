"""The queue's accounts: for each limit, sums over the rows that fell under it.

Account 0 is the risk of all answers, and each limit has one more. *Harm* is what a limit
counts: a wrong answer, or for a limit on misses a row of its class that got another answer.

An answer is entered at once with its chance of harm. The audits later correct that by their
*surprise*, which is the harm that was found less the harm that was expected. An audit has
an inverse-probability weight: one over its chance of being drawn. Answers with the same
audit rate form a *stratum*, and each stratum has sums of its own.

Every figure is a plain sum. So a label can be taken back by subtracting it, and the sums of
erased records can be kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._block_sums import BlockSums
from .notes import NO_CLASS, OVERALL, Notes, merged_places

Tally: TypeAlias = np.ndarray  # (len(Sums._fields), n_strata, n_accounts or n_blocks)
Terms: TypeAlias = np.ndarray  # (len(Sums._fields), n_rows, n_entries)
NO_LABEL, SKIPPED = -1, -2
_N_BLOCKS = 256  # of the history


class Verdicts(NamedTuple):
    """What people have said of some rows. Each field is (n_rows,)."""

    label: np.ndarray  # the place of the label that stands, or NO_LABEL, or SKIPPED
    first: np.ndarray  # the same for the first opinion
    recheck: np.ndarray  # the chance of a second opinion, given that first label
    is_split: np.ndarray  # whether the people who saw the row differ
    is_open: np.ndarray  # whether it waits for another opinion

    @classmethod
    def of(cls, labels: Sequence[int] | np.ndarray) -> "Verdicts":
        """Return the verdicts of rows that have had at most one opinion."""
        places = np.asarray(labels, np.intp)
        no = np.zeros(len(places), bool)
        return cls(places, places, np.ones(len(places)), no, no)

    def differs_from(self, other: "Verdicts") -> np.ndarray:
        """Mark the rows in which any field differs."""
        return (np.array(self, float) != np.array(other, float)).any(axis=0)

    def take(self, rows: np.ndarray) -> "Verdicts":
        return Verdicts._make(np.asarray(column)[rows] for column in self)


class Sums(NamedTuple):
    """The sums of a `Tally` by name. Those after `expected` are weighted sums of audits."""

    rows: np.ndarray
    answers: np.ndarray  # those that could do harm
    base: np.ndarray  # what the level is a share of: the answers, or the class's rows
    allowed: np.ndarray  # the harm that the limit allows: its level times the base
    expected: np.ndarray  # the harm by the probabilities
    weight: np.ndarray  # of the audits that came back, skipped ones included
    squared_weight: np.ndarray
    harm: np.ndarray
    surprise: np.ndarray
    squared_harm: np.ndarray
    doubtful_harm: np.ndarray  # the part of `harm` that was skipped, or that people dispute
    open_harm: np.ndarray  # the further part that waits for a second opinion
    waiting: np.ndarray  # the weight of the audits that have not come back
    squared_waiting: np.ndarray

    @classmethod
    def of(cls, tally: Tally) -> "Sums":
        """Name a tally's sums, each of (n_strata, n_columns)."""
        tally = tally.copy()
        # A weight is at least 1. Less is the rounding that a subtraction has left behind.
        first, last = cls._fields.index("weight"), cls._fields.index("waiting")
        tally[first:last] *= tally[first] > 0.5
        tally[last:] *= tally[last] > 0.5
        return cls(*tally)

    def pooled(self) -> "Sums":
        """Add up the strata, so that each sum is (n_columns,)."""
        return Sums._make(np.sum(self, axis=1))

    @property
    def n_audits(self) -> np.ndarray:
        """Kish's effective sample size: so many audits of equal weight tell as much."""
        return ratio(self.weight**2, self.squared_weight, 0)


def ratio(part: np.ndarray | float, whole: np.ndarray, empty: float = np.nan) -> np.ndarray:
    """Divide, and give `empty` where the whole is not positive."""
    is_positive = whole > 0
    return np.where(is_positive, part / np.where(is_positive, whole, 1), empty)


# What a row adds to the sums


def routed_terms(notes: Notes) -> Terms:
    """Return what each entry adds to each sum when its row is routed."""
    p, is_exposed = notes["p"].astype(np.float64), _could_harm(notes)
    terms = np.zeros((len(Sums._fields), *p.shape))
    add = Sums(*terms)
    add.rows[:] = 1
    add.answers[:] = is_exposed
    # Until labels come, the size of a class is the sum of its probabilities.
    add.base[:] = np.where(notes["missed"] == NO_CLASS, is_exposed, p)
    add.allowed[:] = notes["level"] * add.base
    add.expected[:] = p * is_exposed
    add.waiting[:] = _weights(notes, notes["audited"]) * is_exposed
    add.squared_waiting[:] = add.waiting**2
    return terms


def verdict_terms(notes: Notes, verdicts: Verdicts, into: np.ndarray) -> Terms:
    """Return what each entry adds to each sum once people have spoken on its row.

    ``into[k]`` is the class that the notes' class k has since been merged into.
    """
    label, first, recheck, is_split, is_open = (np.asarray(v)[:, None] for v in verdicts)
    guess = merged_places(notes["guess"], into)[:, None]
    missed = merged_places(notes["missed"], into)
    is_miss = missed != NO_CLASS

    def event_for(labels: np.ndarray) -> np.ndarray:
        """Mark the events that `p` is the chance of: an error, or the limit's class."""
        is_event = np.where(is_miss, labels == missed, labels != guess)
        # Nobody could confirm a skipped answer, so it counts against every limit.
        is_event = np.where(labels == SKIPPED, _could_harm(notes), is_event)
        return is_event.astype(np.float64)

    # Two-phase sampling: only a share `recheck` of the first labels get a second opinion,
    # so each change that one makes stands for 1 / recheck changes.
    event = event_for(label)
    first_event = np.where(first == NO_LABEL, event, event_for(first))
    event = first_event + ratio(event - first_event, recheck, 0)
    # After a merge, an answer may have become the very class that it would have missed.
    harm = event * (guess != missed)

    weight = _weights(notes, label[:, 0] != NO_LABEL)
    terms = np.zeros((len(Sums._fields), *event.shape))
    add = Sums(*terms)
    # Every label corrects the size of its class, except that a skip names no class.
    tells_class = is_miss & ((label != SKIPPED) | _could_harm(notes))
    add.base[:] = weight * (event - notes["p"]) * tells_class
    add.allowed[:] = notes["level"] * add.base
    add.weight[:] = weight * _could_harm(notes)
    add.squared_weight[:] = add.weight**2
    add.harm[:] = add.weight * harm
    add.surprise[:] = add.weight * (harm - notes["p"])
    add.squared_harm[:] = add.harm**2
    is_doubtful = (label == SKIPPED) | is_split
    add.doubtful_harm[:] = np.maximum(add.harm, 0) * is_doubtful
    add.open_harm[:] = np.maximum(add.harm, 0) * (is_open & ~is_doubtful)
    add.waiting[:] = -add.weight
    add.squared_waiting[:] = -add.squared_weight
    return terms


def _could_harm(notes: Notes) -> np.ndarray:
    """Mark the (n_rows, n_entries) answers that could harm. None misses its own class."""
    return notes["answered"][:, None] & (notes["guess"][:, None] != notes["missed"])


def _weights(notes: Notes, among: np.ndarray) -> np.ndarray:
    """Return the (n_rows, 1) inverse-probability weights of some rows, and 0 for others."""
    return ratio(among, notes["chance"].astype(np.float64), 0)[:, None]


# Tallies


def empty_tally(n_columns: int = 1) -> Tally:
    return np.zeros((len(Sums._fields), 1, n_columns))


def add_tallies(a: Tally, b: Tally) -> Tally:
    """Add two tallies, of which one may know of fewer strata or accounts."""
    total = np.zeros(np.maximum(a.shape, b.shape))
    for part in (a, b):
        total[:, : part.shape[1], : part.shape[2]] += part
    return total


def sums_of(tally: Tally, n_accounts: int) -> Sums:
    """Return a tally's sums, with zeros for the accounts that it does not know of yet."""
    return Sums.of(add_tallies(empty_tally(n_accounts), tally))


def by_account(notes: Notes, terms: Terms) -> Tally:
    """Sum the terms of the notes' entries for each stratum and account."""
    n_strata = int(notes["stratum"].max(initial=0)) + 1
    # Shifted by one, the entries of no account fall into a first column, which is cut.
    n_columns = int(notes["account"].max(initial=0)) + 2
    cells = notes["stratum"].astype(np.intp)[:, None] * n_columns + notes["account"] + 1
    sums = [
        np.bincount(cells.ravel(), term.ravel(), n_strata * n_columns) for term in terms
    ]
    return np.array(sums, np.float64).reshape(-1, n_strata, n_columns)[:, :, 1:]


def _no_history() -> BlockSums:
    return BlockSums.empty(len(Sums._fields), _N_BLOCKS)


@dataclass(frozen=True)
class Ledger:
    """The sums of all rows that were entered."""

    sums: Tally = field(default_factory=empty_tally)
    # (n_accounts,) The part of each debt that the controller ignores; negative for credit.
    written_off: np.ndarray = field(default_factory=lambda: np.zeros(1))
    # For each stratum, the sums of account 0 in blocks of consecutive rows.
    history: list[BlockSums] = field(default_factory=lambda: [_no_history()])

    def plus(self, notes: Notes, terms: Terms) -> "Ledger":
        """Add the notes' terms to the sums and to the history."""
        sums = add_tallies(self.sums, by_account(notes, terms))
        blank = replace(_no_history(), block_size=self.history[0].block_size)
        history = self.history + [blank] * (sums.shape[1] - len(self.history))
        # Each stratum is given every row, so that all keep one size of block.
        history = [
            blocks.plus(notes["row"], terms[:, :, OVERALL] * (notes["stratum"] == stratum))
            for stratum, blocks in enumerate(history)
        ]
        return replace(self, sums=sums, history=history)

    def by_block(self) -> Tally:
        """Return the history as a tally with a column for each block."""
        return np.stack([blocks.sums for blocks in self.history], axis=1)
