"""The labelled rows that the recalibration is fitted to, and how much each one weighs."""

from dataclasses import dataclass, field, replace

import numpy as np

from . import parameters
from .accounts import NO_LABEL, Verdicts
from .notes import (
    LOWEST_LOG,
    NO_ACCOUNT,
    OVERALL,
    Notes,
    joined,
    merged_places,
    no_notes,
    resized,
    shape_of,
    with_merged_classes,
)
from .plan import Plan
from .recalibration import Recalibration, later_labels
from .scores import Scores


@dataclass(frozen=True)
class Labelled:
    """The latest labelled rows, oldest first. Their notes keep only the first entry.

    A row that people skipped has the label SKIPPED. It is no class, so the guess counts as
    wrong, and the queue learns to leave such rows alone.
    """

    notes: Notes = field(default_factory=lambda: no_notes(1))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    # As in `Verdicts`: whether people differ, and whether another opinion is awaited.
    is_split: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    is_open: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def updated(self, notes: Notes, verdicts: Verdicts) -> "Labelled":
        """Give these rows these verdicts. A row with NO_LABEL leaves."""
        others = self.without(notes["row"])
        has_scores = (notes["log_p"] > LOWEST_LOG).any(axis=1)  # A model may give only 0.
        is_usable = has_scores & (verdicts.label != NO_LABEL)
        notes = resized(notes[is_usable], 1, *shape_of(notes)[1:])
        verdicts = verdicts.take(is_usable)
        both = Labelled(
            joined([others.notes, notes]),
            np.append(others.labels, verdicts.label).astype(np.int32),
            np.append(others.is_split, verdicts.is_split),
            np.append(others.is_open, verdicts.is_open),
        )
        kept = np.argsort(both.notes["row"], kind="stable")
        if len(kept) > parameters.MOST_LABELS:
            kept = kept[_youngest(both.notes["group"][kept], both.notes["guess"][kept])]
        return both.take(kept)

    def take(self, positions: np.ndarray) -> "Labelled":
        return Labelled(*(column.take(positions) for column in vars(self).values()))

    def without(self, rows: np.ndarray) -> "Labelled":
        """Leave out the rows of these numbers."""
        return self.take(np.flatnonzero(~np.isin(self.notes["row"], rows)))

    def merged(self, into: np.ndarray) -> "Labelled":
        """Turn each class k into the class ``into[k]``."""
        notes = with_merged_classes(self.notes, into)
        return replace(self, notes=notes, labels=merged_places(self.labels, into))

    def credibility(self) -> np.ndarray:
        """Return for each label the chance that it will stand.

        A label that contradicts the guess may wait days for its second opinion, and the
        newest labels weigh most. Until then it is either the model's error, with the chance
        p, or a slip. By Bayes' rule it will stand with the chance

            p / (p + (1 - p) * slips)

        The rate of slips is the share of the sure rows on which people were split. So where
        nobody gives second opinions, or nobody slips, every label counts in full.
        """
        p = self.notes["p"][:, OVERALL].astype(np.float64)
        is_sure = p < parameters.SURE_ERROR
        slips = self.is_split[is_sure].sum() / max(is_sure.sum(), 1)
        if not slips:
            return np.ones(len(p))
        return np.where(self.is_open & self.is_wrong, p / (p + (1 - p) * slips), 1)

    @property
    def is_wrong(self) -> np.ndarray:
        return self.notes["guess"] != self.labels


def _youngest(group: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return the positions of the labels to keep, in order.

    A label ages by the later labels of its own group or class, whichever are fewer. So a
    small group or a rare class is not crowded out.
    """
    n_later = np.arange(len(group))[::-1]
    age = np.minimum(later_labels(group), later_labels(guess))
    age = np.minimum(age, n_later / parameters.RARE_LIFE)
    return np.sort(np.argsort(age, kind="stable")[: parameters.MOST_LABELS])


def refitted(plan: Plan, labelled: Labelled) -> Plan:
    """Recalibrate the models in use."""
    scorings = []
    for scoring in plan.scorings:
        is_in_use = scoring.last_row > plan.last_row - parameters.WINDOW
        if is_in_use:
            scoring = replace(scoring, stages=_fit(labelled, scoring.model))
            scoring = scoring.widened(*plan.shape)
        scorings.append(scoring)
    return replace(
        plan,
        scorings=scorings,
        people_slip=bool(labelled.is_split.any()),
        likely_slips=_likely_slips(plan, labelled),
        stale=True,
    )


def _likely_slips(plan: Plan, labelled: Labelled) -> np.ndarray:
    """Return the (n_strata, A) weighted harm that second opinions will likely take back."""
    doubt = 1 - labelled.credibility()
    rows = np.flatnonzero((doubt > 0) & labelled.notes["answered"])
    notes, labels = labelled.notes.take(rows), labelled.labels[rows]
    misses = plan.miss_accounts[notes["group"]]
    accounts = np.column_stack(
        [
            plan.risk_accounts[notes["group"], notes["guess"]],
            np.where(plan.missed == labels[:, None], misses, NO_ACCOUNT),
        ]
    )
    harm = np.zeros((len(plan.audit_rates), len(plan.levels) + 1))
    # The entries of no account fall into the last column, which is cut.
    weight = doubt[rows] / notes["chance"]
    np.add.at(harm, (notes["stratum"][:, None], accounts), weight[:, None])
    return harm[:, :-1]


def _fit(labelled: Labelled, model: int) -> list[Recalibration]:
    """Fit one model's recalibration. It leans on others' labels until it has its own."""
    notes = labelled.notes
    if not len(notes):
        return [Recalibration.identity()]
    is_own = notes["model"] == model
    others = parameters.OTHER_MODELS_WEIGHT / (1 + is_own.sum() / parameters.OWN_LABELS)
    weight = np.where(is_own, 1, others) * labelled.credibility()
    half_life = parameters.HALF_LIFE * _share_delivered(labelled)
    return Scores.of_notes(notes).recalibrate(labelled.labels, weight, half_life)


def _share_delivered(labelled: Labelled) -> float:
    """Return the share of the labels asked for that have come, of late.

    A label ages by those that were asked for since. Under a backlog a bad week would
    otherwise be remembered for longer, just when people most need the queue to answer.
    """
    n_before = labelled.notes["n_asked_before"][-parameters.BACKLOG_LABELS :]
    share = len(n_before) / (n_before[-1] - n_before[0] + 1)
    return float(np.clip(share, parameters.LOWEST_SHARE_DELIVERED, 1))
