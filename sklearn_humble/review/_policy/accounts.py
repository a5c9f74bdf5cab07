"""The queue's accounts: a note on each row, and sums of the notes for each limit.

Each limit has an account, and account 0 is the risk of all answers. An answer is entered
at once with its chance of harm. The audits later correct that by their *surprise*: what
happened less what was expected, with inverse-probability weights.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri

from ...metrics._intervals import share_interval
from .recalibration import LOWEST_LOG

Notes: TypeAlias = np.ndarray  # (n_rows,) of `note_type`
Tally: TypeAlias = np.ndarray  # (len(Sums._fields), n_accounts)
Records: TypeAlias = tuple[Sequence[bytes], np.ndarray]  # notes, and labels or -1
NO_ACCOUNT = NO_CLASS = -1
WINDOW = 1000  # A smaller batch is filled up with the latest rows to set its thresholds.
_FIRST_BLOCK_SIZE, _N_BLOCKS = 100, 256
# The probabilities are trusted as much as audits among which so many errors are allowed.
PRIOR_ERRORS = 5
# A debt is repaid while half as many errors are allowed as have been so far, within these
# bounds. Faster would turn the audits' noise into reviews.
SHORTEST_HORIZON, _LONGEST_HORIZON = 60, 500
# The aim's bounds, as shares of the level. A young account may be far off, and goes lower.
_LOWEST_FIRST_AIM, _LOWEST_AIM, _HIGHEST_AIM = 0.5, 0.73, 1.15


@lru_cache
def note_type(n_entries: int, n_classes: int) -> np.dtype:
    """Return the layout of a note: all that is needed to count a row and its label.

    Classes and groups are places in lists that only grow. A note has an entry for account
    0, one for its limit on risk, and one for each class with a limit on misses.
    """
    return np.dtype(
        [
            ("n_entries", "<i2"),
            ("row", "<i8"),
            ("model", "<i4"),
            ("group", "<i2"),
            ("guess", "<i2"),  # the answer, or what it would have been
            ("allowed", "?"),  # whether the row may be answered, limits aside
            ("again", "?"),  # overflow that came again, and is no sample of new rows
            ("answered", "?"),
            ("chance", "<f4"),  # of being asked for its label
            ("account", "<i4", (n_entries,)),
            ("missed", "<i2", (n_entries,)),  # the class of a limit on misses
            ("level", "<f4", (n_entries,)),
            ("p", "<f4", (n_entries,)),  # of that class, or else of a wrong guess
            ("log_p", "<f4", (n_classes,)),  # the model's own
        ]
    )


def shape_of(notes: Notes) -> tuple[int, int]:
    """Return the arguments of the notes' `note_type`."""
    return notes["account"].shape[1], notes["log_p"].shape[1]


def joined(parts: Sequence[Notes]) -> Notes:
    """Concatenate notes, of which some may have fewer entries or classes."""
    n_entries, n_classes = map(max, zip(*map(shape_of, parts), strict=True))
    data = [resized(part, n_entries, n_classes).tobytes() for part in parts]
    return np.frombuffer(bytearray().join(data), note_type(n_entries, n_classes))


def resized(notes: Notes, n_entries: int, n_classes: int) -> Notes:
    """Cut or pad the notes' entries and log-probabilities."""
    if shape_of(notes) == (n_entries, n_classes):
        return notes
    result = np.zeros(len(notes), note_type(n_entries, n_classes))
    result["account"], result["log_p"] = NO_ACCOUNT, LOWEST_LOG
    for name in notes.dtype.names or ():
        if notes[name].ndim == 1:
            result[name] = notes[name]
        else:
            width = min(notes[name].shape[1], result[name].shape[1])
            result[name][:, :width] = notes[name][:, :width]
    result["n_entries"] = n_entries
    return result


def packed(notes: Notes, asked: np.ndarray) -> list[bytes]:
    """Return each note as bytes. Only rows that will get a label keep their `log_p`."""
    size, short = notes.itemsize, note_type(shape_of(notes)[0], 0).itemsize
    blobs = notes.view(f"V{size}").tolist()
    return [b if ask else b[:short] for b, ask in zip(blobs, asked.tolist(), strict=True)]


def unpacked(blobs: Sequence[bytes]) -> Notes:
    """Undo `packed`, also for notes of several batches."""
    layouts: dict[tuple[bytes, int], list[int]] = {}
    for i, blob in enumerate(blobs):
        layouts.setdefault((bytes(blob[:2]), len(blob)), []).append(i)
    parts, order = [], []
    for (head, size), rows in layouts.items():
        n_entries = int.from_bytes(head, "little")
        n_classes = (size - note_type(n_entries, 0).itemsize) // 4
        data = b"".join([blobs[i] for i in rows])
        parts.append(np.frombuffer(data, note_type(n_entries, n_classes)))
        order += rows
    return joined(parts or [np.zeros(0, note_type(2, 0))]).take(np.argsort(order))


class Sums(NamedTuple):
    """The rows of a `Tally`. *Harm* is a wrong answer, or for a limit on misses a miss."""

    rows: np.ndarray
    answers: np.ndarray  # those that could do harm
    base: np.ndarray  # what the level is a share of: the answers, or the class's rows
    allowed: np.ndarray  # the level times the base
    expected: np.ndarray  # harm, by the probabilities
    weight: np.ndarray  # of the labelled audits: one over the chance of being asked for
    squared_weight: np.ndarray
    harm: np.ndarray  # in the audits, weighted
    surprise: np.ndarray  # in the audits, weighted

    @property
    def n_audits(self) -> np.ndarray:
        """The number of audits of equal weight that would tell as much."""
        return _share(self.weight**2, self.squared_weight, 0)


def routed_terms(notes: Notes) -> np.ndarray:
    """Return what each entry adds to each sum when its row is routed."""
    p, exposed = notes["p"].astype(np.float64), _exposed(notes)
    base = np.where(notes["missed"] == NO_CLASS, exposed, p)
    none = np.zeros(p.shape)
    terms = Sums(none + 1, exposed, base, notes["level"] * base, p * exposed, *[none] * 4)
    return np.array(terms)


def label_terms(notes: Notes, labels: np.ndarray) -> np.ndarray:
    """Return what each entry adds to each sum when its label comes. -1 is no label."""
    is_miss, labels = notes["missed"] != NO_CLASS, labels[:, None]
    event = np.where(is_miss, labels == notes["missed"], labels != notes["guess"][:, None])
    chance = notes["chance"][:, None].astype(np.float64)
    weight = _share(labels >= 0, chance, 0)
    surprise = event - notes["p"].astype(np.float64)
    base, none = weight * surprise * is_miss, np.zeros(event.shape)
    weight = weight * _exposed(notes)
    audits = weight, weight**2, weight * event, weight * surprise
    return np.array(Sums(none, none, base, notes["level"] * base, none, *audits))


def _exposed(notes: Notes) -> np.ndarray:
    """Mark the entries whose answer could do harm."""
    return notes["answered"][:, None] & (notes["guess"][:, None] != notes["missed"])


def by_account(notes: Notes, terms: np.ndarray) -> Tally:
    """Sum the terms of the notes' entries for each account."""
    bins = notes["account"].ravel() + 1  # The first bin takes those of no account.
    return np.array([np.bincount(bins, term.ravel(), 2)[1:] for term in terms], float)


def tally(records: Iterable[Records], earlier: Iterable[bytes] = ()) -> bytes:
    """Return the sums of some chunks of records, added to earlier results of this."""
    total = empty_tally()
    for blob in earlier:
        total = add_tallies(total, read_tally(blob))
    for notes, labels in records:
        rows = unpacked(notes)
        terms = routed_terms(rows) + label_terms(rows, np.asarray(labels))
        total = add_tallies(total, by_account(rows, terms))
    return total.astype("<f8").tobytes()


def read_tally(blob: bytes) -> Tally:
    """Return the result of `tally` as an array."""
    return np.frombuffer(blob, "<f8").reshape(len(Sums._fields), -1)


def add_tallies(a: Tally, b: Tally) -> Tally:
    """Add two tallies, of which one may know of fewer accounts."""
    total = np.zeros((len(a), max(a.shape[1], b.shape[1])))
    total[:, : a.shape[1]] += a
    total[:, : b.shape[1]] += b
    return total


def padded(tally: Tally, n_accounts: int) -> Tally:
    """Return a tally with zeros for the accounts that it does not know of yet."""
    return add_tallies(empty_tally(n_accounts), tally)


def empty_tally(n_accounts: int = 1) -> Tally:
    """Return the sums of no rows."""
    return np.zeros((len(Sums._fields), n_accounts))


class Estimate(NamedTuple):
    """The share of harm: by the probabilities, as audits correct it, and its interval."""

    expected: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(sums: Sums) -> Estimate:
    """Estimate each account. Without audits, all but `expected` is NaN.

    The labelled audits stand for all answers, so those that never come leave no bias.
    """
    expected = _share(sums.expected, sums.base)
    stretch = _share(sums.answers, sums.weight) * _share(1, sums.base)
    value = np.clip(expected + stretch * sums.surprise, 0, 1)
    # For a risk with one audit rate, these are the plain counts of audits and of errors.
    n_trials = sums.n_audits * _share(sums.base, sums.answers, 0)
    n_harmed = n_trials * np.minimum(np.nan_to_num(stretch * sums.harm), 1)
    low, high = share_interval(np.maximum(n_harmed, 0), n_trials)
    return Estimate(expected, value, np.minimum(low, value), np.maximum(high, value))


def risk_columns(sums: Sums) -> dict[str, np.ndarray]:
    """Return the coverage and the risks, under the names that users see."""
    names = "expected_risk", "risk", "risk_low", "risk_high"
    columns = {"coverage": _share(sums.answers, sums.rows)}
    return columns | dict(zip(names, estimate(sums), strict=True))


def debt(sums: Sums, more: np.ndarray, audit: float, delta: float | None) -> np.ndarray:
    """Return the harm beyond what each limit allowed, with a margin for what is unknown.

    Few audits say little, so their surprise is shrunk for the answers that they stand for.
    The margin is the one that will be needed once `more` harm has been allowed.
    """
    audited = np.minimum(_share(sums.n_audits, sums.answers, 0), 1)
    allowed = np.maximum(sums.allowed, 0)
    seen = audited * allowed
    trust = audited + (1 - audited) * seen / (seen + PRIOR_ERRORS)
    surprise = sums.answers * _share(sums.surprise, sums.weight, 0)
    excess = sums.expected + trust * surprise - sums.allowed
    if delta is None:
        return excess
    # Probabilities that have been too sure so far are likely to stay so.
    excess = excess + more * np.maximum(_share(trust * surprise, allowed, 0), 0)
    # Unseen errors are a Poisson count, whose rate is known from the errors that are seen.
    seen = seen + audit * more
    unseen = allowed + more - seen
    return excess + ndtri(1 - delta) * np.sqrt(unseen + unseen**2 / (seen + PRIOR_ERRORS))


@dataclass(frozen=True)
class History:
    """The sums of account 0, in a bounded number of blocks of consecutive rows."""

    block_size: int
    sums: Tally  # with a column for each block

    @classmethod
    def empty(cls) -> "History":
        """Return the history of no rows."""
        return cls(_FIRST_BLOCK_SIZE, empty_tally(_N_BLOCKS))

    def plus(self, notes: Notes, terms: np.ndarray) -> "History":
        """Add the notes' terms to their rows' blocks, which double in size when full."""
        size, sums = self.block_size, self.sums
        while notes["row"].max(initial=0) >= size * _N_BLOCKS:
            size *= 2
            sums = np.hstack([sums[:, ::2] + sums[:, 1::2], empty_tally(_N_BLOCKS // 2)])
        blocks = notes["row"] // size
        added = [np.bincount(blocks, term[:, 0], _N_BLOCKS) for term in terms]
        return History(size, sums + added)

    def columns(self) -> dict[str, np.ndarray]:
        """Return the columns of a backtest, with a row for each block."""
        sums = Sums(*self.sums[:, self.sums[0] > 0])
        n_rows = sums.rows.astype(np.int64)
        stop = n_rows.cumsum()
        # The notes hold the levels in single precision.
        level = _share(sums.allowed, sums.answers * (sums.allowed > 0)).round(7)
        return {
            "start": stop - n_rows,
            "stop": stop,
            "n_rows": n_rows,
            **risk_columns(sums),
            "max_risk": level,
            "n_audited": sums.n_audits.round().astype(np.int64),
        }


@dataclass(frozen=True)
class Ledger:
    """The sums of the rows that were entered, and the notes on the latest of them."""

    sums: Tally = field(default_factory=empty_tally)
    written_off: np.ndarray = field(default_factory=lambda: np.zeros(1))  # of each debt
    history: History = field(default_factory=History.empty)
    window: Notes = field(default_factory=lambda: np.zeros(0, note_type(2, 0)))

    def plus(self, notes: Notes, terms: np.ndarray) -> "Ledger":
        """Add the notes' terms to the sums and to the history."""
        sums = add_tallies(self.sums, by_account(notes, terms))
        return replace(self, sums=sums, history=self.history.plus(notes, terms))

    def entering(self, notes: Notes) -> "Ledger":
        """Enter rows that were routed."""
        if not len(notes):
            return self
        window = joined([self.window, notes[~notes["again"]][-WINDOW:]])[-WINDOW:]
        return replace(self.plus(notes, routed_terms(notes)), window=window)

    def floors(self, levels: np.ndarray, optimism: float) -> np.ndarray:
        """Return the chances of error below which no debt holds an answer back.

        An answer that is safer than the level repays debt, once audits have checked the
        probabilities. An account that is over its limit allows for their `optimism`.
        """
        sums = Sums(*padded(self.sums, len(levels)))
        over = np.clip(debt(sums, 0 * levels, 0, None) / SHORTEST_HORIZON, 0, 1)
        return levels * (sums.weight[0] > 0) / optimism**over

    def aims(
        self,
        levels: np.ndarray,
        batch: Notes,
        audit: float,
        delta: float | None,
        optimism: float = 1.0,
    ) -> tuple[np.ndarray, "Ledger"]:
        """Return the share of harm that each account aims at, so as to repay its debt.

        This is an integral controller. Credit is capped, so that a long calm cannot excuse
        a bad spell. The ledger that is returned has the rest written off.
        """
        base = np.where(batch["missed"] == NO_CLASS, 1, batch["p"]).ravel()
        in_batch = np.bincount(batch["account"].ravel() + 1, base, len(levels) + 1)[1:]
        sums = Sums(*padded(self.sums, len(levels)))
        horizon = np.clip(sums.allowed / 2, SHORTEST_HORIZON, _LONGEST_HORIZON)
        horizon = np.maximum(horizon, levels * in_batch)
        owed = debt(sums, horizon, audit, delta)
        written_off = np.append(self.written_off, 0 * levels)[: len(levels)]
        written_off = np.minimum(written_off, owed + horizon)
        lowest = np.interp(sums.allowed, [0, 200], [_LOWEST_FIRST_AIM, _LOWEST_AIM])
        share = np.clip(1 - (owed - written_off) / horizon, lowest / optimism, _HIGHEST_AIM)
        return share * levels, replace(self, written_off=written_off)


def _share(
    part: np.ndarray | float, whole: np.ndarray, empty: float = np.nan
) -> np.ndarray:
    """Divide, and give `empty` where the whole is not positive."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)
