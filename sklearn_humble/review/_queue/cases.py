"""The routed rows from which a queue can learn, with their labels and their weights."""

from dataclasses import dataclass, replace

import numpy as np

from ..._hashes import fingerprints, pickled_fingerprints
from ..._inputs.checks import warn
from ..._inputs.containers import count_rows, refuse_lazy, take_rows
from ..._inputs.names import Names
from ..._inputs.types import Features, Labels
from .._desk.ids import find, row_ids
from .._policy.accounts import NO_LABEL
from .._policy.notes import OVERALL, unpacked
from .._store.schema import Period, Record
from .session import Session
from .workers import Setup

_N_STRATA = 10  # Rows in one tenth of the labelled ones, by doubt, count as alike.
_SEED = 730_514  # Not a usual one, from which a simulation may have drawn the rows too.


@dataclass(frozen=True)
class Cases:
    """Routed rows, oldest first. The fields before `classes` are (n_rows,)."""

    rows: np.ndarray  # positions in the user's X
    label: np.ndarray  # places in `classes`, or NO_LABEL, or SKIPPED
    answered: np.ndarray  # bool. An answer with a label is an audit, any other a review.
    chance: np.ndarray  # with which an answer was sent to be audited
    error: np.ndarray  # the queue's chance that its guess was wrong
    guess: np.ndarray  # places in `classes`
    is_current: np.ndarray  # bool: whether the model in use decided the row
    # How many routed rows each given one stands for. That is 1, unless X holds only the
    # rows that went to people. Each audit then stands for the answers that are left out.
    n_rows: np.ndarray
    classes: np.ndarray  # all that the queue knows, under today's names
    lacks_answers: bool  # whether X holds none of the rows that were answered in its time

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Cases":
        """Return the cases at these positions, or under this mask."""
        columns = {
            name: column[rows]
            for name, column in vars(self).items()
            if name not in ("classes", "lacks_answers")
        }
        return replace(self, **columns)

    @property
    def is_labelled(self) -> np.ndarray:
        return self.label >= 0

    @property
    def is_reviewed(self) -> np.ndarray:
        """Mark the rows that a person has labelled or skipped."""
        return self.label != NO_LABEL

    def lots(self) -> np.ndarray:
        """Return a uniform random number for each case, the same in every call."""
        return np.random.default_rng(_SEED).random(len(self))

    def weights(self) -> np.ndarray:
        """Return how many rows each reviewed one stands for, and 0 for the others.

        These are inverse-probability weights, from the shares of labels that really came.
        """
        weight = self.is_reviewed.astype(float)

        # 1. Audits are drawn by lot, and go missing at random. So those that came stand
        #    for all the answers that had the same chance.
        for chance in np.unique(self.chance[self.answered & self.is_reviewed]):
            alike = self.answered & (self.chance == chance)
            weight[alike] *= self.n_rows[alike].sum() / weight[alike].sum()

        # 2. Reviews go missing by their priority. So a missing one hands its weight to
        #    the reviewed rows that were about as doubtful. For a row that the model was
        #    sure of, as in a pause, those are audits.
        if not weight.any():
            return weight
        errors = self.error[self.is_reviewed]
        edges = np.quantile(errors, np.arange(1, _N_STRATA) / _N_STRATA, method="lower")
        stratum = np.searchsorted(np.unique(edges[edges < errors.max()]), self.error)
        known = np.bincount(stratum, weight)
        missing = np.bincount(stratum, ~self.answered & ~self.is_reviewed)
        return weight * (1 + missing / known)[stratum]


def find_cases(session: Session, setup: Setup, X: Features, ids: Labels) -> Cases:
    """Look up the rows of X in the records. Some of them must have a label."""
    refuse_lazy(X)
    names = row_ids(ids, count_rows(X))
    # A record without a note came from a release that kept nothing of its decision.
    found = [
        (record, row)
        for row, record in enumerate(find(session.tables, names))
        if record is not None and record.note
    ]
    found.sort(key=lambda pair: pair[0].number)
    records = [record for record, _ in found]
    stored_notes, verdicts = session.noted(records)
    if not (verdicts.label >= 0).any():
        raise ValueError(
            f"None of these {len(names)} rows has a label in the queue. Give the rows and "
            "the ids as they were routed, after feedback has had their labels."
        )

    # The desk's places include those of merged classes, and of typos that were mended.
    classes = session.desk.classes
    place_today = Names(classes.known).places(classes.today)
    label = verdicts.label.copy()
    label[label >= 0] = place_today[label[label >= 0]]
    notes = unpacked(stored_notes)
    n_rows, is_answered = np.ones(len(notes)), notes["answered"]
    if notes["audited"][is_answered].all():
        n_rows[is_answered] = 1 / notes["chance"][is_answered]
    cases = Cases(
        rows=np.array([row for _, row in found]),
        label=label,
        answered=is_answered,
        chance=notes["chance"],
        error=notes["p"][:, OVERALL],
        guess=place_today[notes["guess"]],
        is_current=np.array([record.version == setup.worker.version for record in records]),
        n_rows=n_rows,
        classes=np.array(classes.known),
        lacks_answers=not is_answered.any() and _has_answered_meanwhile(session, records),
    )
    return _with_the_same_cells(cases, records, X, setup.worker.columns)


def _has_answered_meanwhile(session: Session, records: list[Record]) -> bool:
    """Tell whether the queue answered any row in the time of these records."""
    times = [record.routed_at for record in records if record.routed_at is not None]
    if not times:
        return False
    counts = session.tables.count(Period(min(times), max(times) + 1))
    return any(state == "answered" for state, *_ in counts)


def _with_the_same_cells(
    cases: Cases, records: list[Record], X: Features, columns: list[str] | None
) -> Cases:
    """Leave out the rows that are not those which were routed. Refuse if most are not."""
    rows = take_rows(X, cases.rows)
    given = fingerprints(rows, columns).tolist()
    pairs = zip(records, given, strict=True)
    differs = np.array([record.fingerprint not in (None, own) for record, own in pairs])
    if differs.any() and (older := pickled_fingerprints(rows, columns)) is not None:
        differs &= [record.fingerprint for record in records] != older
    if not differs.any():
        return cases
    problem = (
        f"{differs.sum():,} of {len(cases):,} rows of X have other cells than when their "
        "ids were routed."
    )
    advice = "Check that ids is in the order of X, and give the rows as they were routed."
    if differs[cases.is_labelled].mean() > 0.5:
        raise ValueError(f"{problem} Nothing was changed. {advice}")
    warn(f"{problem} They are left out. {advice}")
    return cases.take(~differs)
