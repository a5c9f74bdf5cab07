"""The hash by which models that were saved in format 4 know their training rows.

A migration cannot hash those rows anew, since it does not have them. So new rows are hashed
as those were, and this file must not change.
"""

from zlib import crc32

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from .._hashes import row_hashes
from .._inputs.containers import as_frame, cells_in, count_rows, table_shape, take_rows
from .._inputs.types import Features

_CELLS_AT_ONCE = 500_000
_SPELLINGS = {"None": np.nan, "<NA>": np.nan, "NaT": np.nan, "True": 1.0, "False": 0.0}


def format_4_hashes(X: Features) -> np.ndarray:
    """Return (n_rows,) uint64 hashes."""
    rows = np.arange(count_rows(X))
    if sparse.issparse(X):
        with np.errstate(over="ignore"):
            return row_hashes(take_rows(X, rows), 0, np.float32)
    width = int(np.prod(table_shape(X)[1:]))
    parts = []
    for batch in gen_batches(len(rows), max(_CELLS_AT_ONCE // max(width, 1), 1)):
        with np.errstate(over="ignore"):
            parts.append(row_hashes(_as_numbers(take_rows(X, rows[batch])), 0, np.float32))
    return np.concatenate(parts)


def _as_numbers(X: Features) -> np.ndarray:
    """Return one row of numbers for each row, with a checksum for a cell that is none."""
    if not hasattr(X, "iloc") and (frame := as_frame(X)) is not None:
        # Only pandas can put any mix of columns into one array.
        return np.column_stack(
            [_column_numbers(c.to_numpy()) for c in frame.iter_columns()]
        )
    try:  # In a list, NumPy would pad texts and refuse rows of several lengths.
        cells = np.asarray(X, dtype=object if isinstance(X, list) else None)
    except ValueError:  # The rows are arrays of several shapes.
        cells = np.fromiter(X, object)
    cells = cells.reshape(len(cells), -1)
    if cells.dtype.kind in "biuf":
        return cells
    numbers = np.empty(cells.shape)
    for j, column in enumerate(cells.T):
        numbers[:, j] = _column_numbers(column)
    return numbers


def _column_numbers(column: np.ndarray) -> np.ndarray:
    if column.ndim == 1 and column.dtype.kind in "biuf":
        return column
    cells = cells_in(column)
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        texts = list(map(str, cells))
        known = {text: _as_number(text) for text in set(texts)}
        return np.array([known[text] for text in texts])


def _as_number(text: str) -> float:
    if text in _SPELLINGS:
        return _SPELLINGS[text]
    try:
        return float(text)
    except ValueError:
        return crc32(text.encode(errors="replace")) % 2**24  # A float32 holds 24 bits.
