"""The numeric features of a table: its numbers, and the cycles of its dates."""

import numpy as np

from .._inputs.types import Matrix, State
from .table import date_columns, n_levels

DAY = 86_400.0
# In seconds: the time of day, the day of the week and the time of year.
PERIODS = np.array([1, 7, 365.2425]) * DAY
# Each is rounded down to a whole step, so that a Saturday is one value.
STEPS = np.array([1, DAY, DAY])
# 1970 began on a Thursday. The week begins on Monday, so that the weekend is at its end.
SHIFTS = np.array([0, 3, 0]) * DAY


def numeric_columns(table: State, n_columns: int) -> State:
    """Return the positions in X of the `numbers` (None for all) and of the `dates`."""
    categories = list(n_levels(table))
    numbers = np.delete(np.arange(n_columns), categories) if categories else None
    return {"numbers": numbers, "dates": np.array(date_columns(table), dtype=np.intp)}


def numeric_features(X: Matrix, columns: State) -> Matrix:
    """Return the columns of numbers, and then three cycles for each column of dates."""
    numbers = X if columns["numbers"] is None else X[:, columns["numbers"]]
    if not len(columns["dates"]):
        return numbers
    seconds = X[:, columns["dates"], None] + SHIFTS
    cycles = np.floor((seconds - np.floor(seconds / PERIODS) * PERIODS) / STEPS)
    return np.hstack([numbers, cycles.reshape(len(X), -1)])
