"""The held-out rows that a threshold is chosen from, and the record of that choice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._folds import time_blocks
from ..metrics import risk_coverage_curve

# `ScoredRows.fold` numbers a wrapper's folds from 0. These two are the other scorers:
FINAL_MODEL = -1  # the model that will be used,
ITS_OWN_FOLDS = -2  # and the parts of that model that held the row out.
# Sums of weights that differ by less than this differ by rounding alone.
ROUNDING = 1e-12


class ScoredRows(NamedTuple):
    """What a threshold is chosen from, as columns of shape (n_rows,)."""

    confidence: np.ndarray  # -inf for a row that no threshold may answer
    correct: np.ndarray  # 1 or 0, and NaN without labels
    weight: np.ndarray
    predicted: np.ndarray  # the number of the likeliest class
    other_chance: np.ndarray  # of the second of two classes; -inf if it cannot be answered
    true: np.ndarray  # the number of the true class, where the labels are known
    group: np.ndarray  # by the parameter `by`
    unit: np.ndarray  # rows of one unit, such as a patient, are not independent
    original: np.ndarray  # a number that only the copies of one row share
    time: np.ndarray  # ranks, if a guarantee is set on rows in time order; else all 0
    fold: np.ndarray  # which model scored the row
    held_out: np.ndarray  # False if that model was trained on it, as only for a budget

    @classmethod
    def of(
        cls, confidence: np.ndarray, correct: np.ndarray, weight: np.ndarray
    ) -> "ScoredRows":
        """Return independent rows of one class, group and time, new to the final model."""
        n_rows = len(weight)
        zeros = np.zeros(n_rows, dtype=np.intp)
        return cls(
            confidence,
            correct,
            weight,
            predicted=zeros,
            other_chance=np.full(n_rows, -np.inf),
            true=zeros,
            group=zeros,
            unit=np.arange(n_rows),
            original=np.arange(n_rows),
            time=zeros,
            fold=np.full(n_rows, FINAL_MODEL),
            held_out=np.ones(n_rows, dtype=bool),
        )

    @classmethod
    def unscored(cls, weight: np.ndarray) -> "ScoredRows":
        """Return rows of which only the weights are known so far."""
        unknown = np.full(len(weight), np.nan)
        return cls.of(unknown, unknown, weight)

    @classmethod
    def joined(cls, parts: "list[ScoredRows]") -> "ScoredRows":
        """Return the rows of all parts, one after the other."""
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    @property
    def n_rows(self) -> int:
        return len(self.weight)

    def scored_by(self, fold: int, *, held_out: bool) -> "ScoredRows":
        """Say which model scored these rows, and whether they were new to it."""
        n = self.n_rows
        return self._replace(fold=np.full(n, fold), held_out=np.full(n, held_out))

    def take(self, rows: np.ndarray) -> "ScoredRows":
        """Return the rows at these positions, or under this mask."""
        return ScoredRows(*(column[rows] for column in self))

    def split(self, keys: np.ndarray, n_parts: int) -> "list[ScoredRows]":
        """Return the rows of each key from 0 to ``n_parts - 1``, in their old order."""
        order = np.argsort(keys, kind="stable")
        ends = np.searchsorted(keys[order], np.arange(1, n_parts))
        return [self.take(rows) for rows in np.split(order, ends)]

    def periods(self, n_periods: int) -> "list[ScoredRows]":
        """Return the rows in up to so many blocks of time."""
        if n_periods == 0 or self.n_rows == 0:
            return []
        blocks = time_blocks(self.time, n_periods)
        return self.split(blocks, blocks.max() + 1)

    def one_of_each_unit(self) -> "ScoredRows":
        """Return a random row of each unit. Those are independent, if the units are.

        The draw looks at nothing but the units, and is the same on every run. Drawn rows
        that are copies of each other count once.
        """
        shuffled = np.random.default_rng(0).permutation(self.n_rows)
        _, firsts = np.unique(self.unit[shuffled], return_index=True)
        drawn = np.sort(shuffled[firsts])
        _, firsts = np.unique(self.original[drawn], return_index=True)
        return self.take(drawn[np.sort(firsts)])

    def all_answered_with(self, label: int) -> "ScoredRows":
        """Return the rows as a low cut sees them, all guessed to be one of two classes.

        The confidence is then the chance of that class, and can be under one half.
        """
        is_likeliest = self.predicted == label
        return self._replace(
            predicted=np.full(self.n_rows, label),
            confidence=np.where(is_likeliest, self.confidence, self.other_chance),
            other_chance=np.where(is_likeliest, self.other_chance, self.confidence),
            correct=(self.true == label).astype(float),
        )

    def answered(self, threshold: float | np.ndarray) -> np.ndarray:
        """Mark the rows that a threshold answers."""
        return (self.confidence >= threshold) & (self.confidence > -np.inf)

    def answerable(self) -> "ScoredRows":
        """Return the rows of positive weight that some threshold would answer."""
        return self.take(self.answered(-np.inf) & (self.weight > 0))

    def coverage(self, threshold: float | np.ndarray) -> float:
        """Return the share of the weight that a threshold answers."""
        return float(np.average(self.answered(threshold), weights=self.weight))

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coverages, the risks and the distinct confidences that give them."""
        return risk_coverage_curve(self.correct, self.confidence, sample_weight=self.weight)


class Choice(NamedTuple):
    """A threshold for one set of rows."""

    threshold: float
    # Writes why the target is missed, if it is. That can be slow, and few are shown.
    shortfall: Callable[[], str] | None = None
    # For a budget, the threshold that gives the folds' models the same coverage.
    on_folds: float | None = None


def share_of_one_row(weight: np.ndarray) -> float:
    """Return one over the effective number of rows, which is 1 / n for equal weights."""
    return float(np.sum((weight / weight.sum()) ** 2))


def fewest_rows(limit: float, delta: float | None) -> int:
    """Return how many rows without an error it takes to meet a limit."""
    if delta is None:
        # 1 / (n + 1) <= limit, since the next row may be an error.
        return int(np.ceil(1 / limit - 1 - ROUNDING))
    # (1 - limit) ** n <= delta
    return int(np.ceil(np.log(delta) / np.log1p(-limit) - ROUNDING))


def just_below(thresholds: np.ndarray, i: int) -> float:
    """Return the point halfway from the i-th of the falling thresholds to the next."""
    if i == len(thresholds) - 1:
        return -np.inf
    above, below = thresholds[i], thresholds[i + 1]
    # Between two neighbouring floats, the midpoint would round to the lower one.
    return float(max(above / 2 + below / 2, np.nextafter(below, np.inf)))
