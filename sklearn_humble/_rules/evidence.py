"""What a threshold is chosen from, and what comes of the choice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The `fold` of rows that were scored by the model that will be used.
FINAL_MODEL = -1


class Evidence(NamedTuple):
    """Scored rows, as columns of shape (n_rows,)."""

    confidence: np.ndarray  # -inf for a row that no threshold may answer
    choice: np.ndarray  # the number of the predicted class
    correct: np.ndarray  # 1 or 0, and NaN without labels
    weight: np.ndarray
    group: np.ndarray
    fold: np.ndarray  # which model scored the row
    held_out: np.ndarray  # False if that model was trained on it; only a budget has such
    true: np.ndarray  # the number of the true class, where the labels are known

    @classmethod
    def of(
        cls, confidence: np.ndarray, correct: np.ndarray, weight: np.ndarray
    ) -> "Evidence":
        """Return rows of one class and one group that are new to the final model."""
        zeros = np.zeros(len(weight), dtype=np.intp)
        fold = zeros + FINAL_MODEL
        return cls(confidence, zeros, correct, weight, zeros, fold, zeros == 0, zeros)

    @classmethod
    def joined(cls, parts: "list[Evidence]") -> "Evidence":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def n_rows(self) -> int:
        return len(self.weight)

    def scored_by(self, fold: int, *, held_out: bool) -> "Evidence":
        """Say which model scored these rows, and whether they were new to it."""
        n = self.n_rows
        return self._replace(fold=np.full(n, fold), held_out=np.full(n, held_out))

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(column[rows] for column in self))

    def split(self, keys: np.ndarray, n_parts: int) -> "list[Evidence]":
        """Return the rows of each key from 0 to ``n_parts - 1``, in their old order."""
        order = np.argsort(keys, kind="stable")
        ends = np.searchsorted(keys[order], np.arange(1, n_parts))
        return [self.take(rows) for rows in np.split(order, ends)]

    def answered(self, threshold: float | np.ndarray) -> np.ndarray:
        return (self.confidence >= threshold) & (self.confidence > -np.inf)

    def answerable(self) -> "Evidence":
        """Return the rows that count and that some threshold would answer."""
        return self.take(self.answered(-np.inf) & (self.weight > 0))

    def coverage(self, threshold: float | np.ndarray) -> float:
        return float(np.average(self.answered(threshold), weights=self.weight))


class Choice(NamedTuple):
    """A threshold for one set of rows."""

    threshold: float
    # Words for a target that is missed. They can be slow to find, and few are shown.
    shortfall: Callable[[], str] | None = None
    # The threshold that does the same to the folds' models, if theirs is another scale.
    on_folds: float | None = None
