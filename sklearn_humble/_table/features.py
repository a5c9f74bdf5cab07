"""The numeric features of a table's matrix: its numbers, and the cycles of its dates."""

from typing import TypedDict

import numpy as np

from .._inputs.types import Matrix
from .dates import cycles
from .table import Table, date_columns, n_levels


class NumericColumns(TypedDict):
    """Positions in the matrix."""

    numbers: np.ndarray | None  # None for all.
    dates: np.ndarray


def numeric_columns(table: Table, n_columns: int) -> NumericColumns:
    """Find the columns that hold no codes."""
    codes = list(n_levels(table))
    numbers = np.delete(np.arange(n_columns), codes) if codes else None
    return {"numbers": numbers, "dates": np.array(date_columns(table), dtype=np.intp)}


def numeric_features(X: Matrix, columns: NumericColumns) -> Matrix:
    """Return the columns of numbers, and then three cycles for each column of dates."""
    numbers = X if columns["numbers"] is None else X[:, columns["numbers"]]
    if not len(columns["dates"]):
        return numbers
    return np.hstack([numbers, cycles(X[:, columns["dates"]])])
