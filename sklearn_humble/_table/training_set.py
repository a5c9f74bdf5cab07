"""The rows that a model of ours trains on, checked and encoded."""

from typing import NamedTuple

import numpy as np

from .._inputs.checks import warn
from .._inputs.names import shown
from .._inputs.types import Matrix
from .table import Table

# A class of fewer rows is hard to judge whatever their groups are.
_FEWEST_ROWS = 10


class TrainingSet(NamedTuple):
    """The rows of positive weight: the table's matrix, and numbers for the rest."""

    table: Table
    X: Matrix
    y: np.ndarray
    n_classes: int
    weight: np.ndarray
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    rows: np.ndarray | None = None  # Their places among all the rows that `fit` got.

    @property
    def mean_weight(self) -> float:
        """The mean of the weights, whose sum may overflow."""
        return float(self.weight.max() * (self.weight / self.weight.max()).mean())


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
