"""The routed rows from which a queue can learn, with their labels and their weights."""

from typing import NamedTuple

import numpy as np

from ..._hashes import fingerprints
from ..._inputs.checks import warn
from ..._inputs.containers import count_rows, refuse_lazy, take_rows
from ..._inputs.types import Features, Labels
from .._desk.ids import find, row_ids
from .._policy.notes import unpacked
from .session import Session
from .workers import Setup

_N_STRATA = 10


class Cases(NamedTuple):
    """Rows whose labels were asked for or that were left unanswered, oldest first."""

    rows: np.ndarray  # positions in X
    label: np.ndarray  # places in `classes`, or -1 if none came
    audited: np.ndarray
    chance: np.ndarray
    error: np.ndarray  # the queue's chance that its guess was wrong
    guess: np.ndarray
    is_current: np.ndarray  # whether the model in use decided the row
    is_skipped: np.ndarray
    is_paused: np.ndarray
    classes: np.ndarray  # today's name at each place. A merged class is there twice.
    renamed: dict  # for each former name, today's

    def take(self, rows: np.ndarray) -> "Cases":
        return Cases._make([*(column[rows] for column in self[:-2]), *self[-2:]])

    def weights(self) -> np.ndarray:
        """Return how many rows each labelled one stands for, and 0 for the others.

        Audits go missing at random. Reviews go missing by their priority, so a missing one
        hands its weight to labelled ones that were about as doubtful.
        """
        labelled = self.label >= 0
        stratum = np.zeros(len(labelled), np.intp)
        if len(errors := self.error[labelled & ~self.audited]):
            shares = np.arange(1, _N_STRATA) / _N_STRATA
            edges = np.unique(np.quantile(errors, shares, method="lower"))
            stratum = np.searchsorted(edges[edges < errors.max()], self.error)
        stratum = np.where(self.audited, 0, 1 + stratum)
        weight = 1 / np.where(self.audited, self.chance, 1)
        asked, came = np.bincount(stratum, weight), np.bincount(stratum, weight * labelled)
        return weight * labelled * (asked / np.maximum(came, 1))[stratum]


def find_cases(session: Session, setup: Setup, X: Features, ids: Labels) -> Cases:
    """Look up the rows of X in the records. Some of them must have a label."""
    refuse_lazy(X)
    names = row_ids(ids, count_rows(X))
    found = [
        (record, row)
        for row, record in enumerate(find(session.tables, names))
        if record is not None and record.note and record.state != "answered"
    ]
    found.sort(key=lambda pair: pair[0].number)
    records, rows = [record for record, _ in found], np.array([row for _, row in found])
    classes = session.desk.classes
    stored_notes, verdicts = session.noted(records)
    labels = np.maximum(verdicts.label, -1)
    if not (labels >= 0).any():
        raise ValueError(
            f"None of these {len(names)} rows has a label in the queue. Give the rows and "
            "the ids as they were routed, after feedback has had their labels."
        )
    notes = unpacked(stored_notes)
    cases = Cases(
        rows=rows,
        label=labels,
        audited=notes["answered"],
        chance=notes["chance"],
        error=notes["p"][:, 0],
        guess=np.array(classes.into)[notes["guess"]],
        is_current=np.array([record.version == setup.worker.version for record in records]),
        is_skipped=np.array([record.state == "skipped" for record in records]),
        is_paused=np.array([record.reason == "paused" for record in records]),
        classes=np.array(classes.today),
        renamed=classes.renamed,
    )
    prints = fingerprints(take_rows(X, rows), setup.worker.columns).tolist()
    differs = np.array(
        [r.fingerprint not in (None, own) for r, own in zip(records, prints, strict=True)]
    )
    if not differs.any():
        return cases
    found_other = (
        f"{differs.sum():,} of {len(rows):,} rows of X have other cells than when their "
        "ids were routed."
    )
    advice = "Check that ids is in the order of X, and give the rows as they were routed."
    if differs[labels >= 0].mean() > 0.5:
        raise ValueError(f"{found_other} Nothing was changed. {advice}")
    warn(f"{found_other} They are left out. {advice}")
    return cases.take(~differs)
