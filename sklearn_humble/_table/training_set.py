"""The rows that a model of ours trains on, checked and encoded."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from .._inputs.checks import warn
from .._inputs.groups import group_labels
from .._inputs.labels import shown
from .._inputs.types import Labels, Matrix, State

# A class of fewer rows is hard to judge whatever their groups are.
_FEWEST_ROWS = 10


class TrainingSet(NamedTuple):
    """The rows of positive weight: the table's matrix, and numbers for the rest."""

    table: State
    X: Matrix
    y: np.ndarray
    n_classes: int
    weight: np.ndarray
    groups: np.ndarray | None = None
    rows: np.ndarray | None = None  # Their places among all the rows that `fit` got.

    @property
    def mean_weight(self) -> float:
        """The mean of the weights, whose sum may overflow."""
        return float(self.weight.max() * (self.weight / self.weight.max()).mean())


def group_numbers(groups: Labels, rows: np.ndarray) -> np.ndarray | None:
    """Number the groups of the masked rows as they come, whatever their labels are."""
    if groups is None:
        return None
    labels = list(compress(group_labels(groups, len(rows), "groups"), rows))
    if None in labels:
        row = np.flatnonzero(rows)[labels.index(None)]
        raise ValueError(
            f"groups has a missing value in row {row}. Give such a row a group of its own."
        )
    numbers: dict[object, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    if len(numbers) < 2:
        raise ValueError(
            f"groups must have at least 2 groups to hold one out, got only {labels[0]!r}."
        )
    return codes


def warn_of_classes_in_one_group(
    y: np.ndarray, groups: np.ndarray, classes: np.ndarray
) -> None:
    """Name the classes that no fold can both train on and hold out."""
    n_groups = np.bincount(np.unique(groups * len(classes) + y) % len(classes))
    if len(lone := np.flatnonzero((n_groups == 1) & (np.bincount(y) >= _FEWEST_ROWS))):
        warn(
            f"The classes {shown(classes[lone])} each have all their rows in one group, so "
            "they cannot be judged on a new group, and the probabilities may be far off. "
            "Add rows of these classes from other groups, or use finer groups."
        )
