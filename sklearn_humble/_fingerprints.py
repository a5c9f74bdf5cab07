"""A hash of each row's cells, by which a queue knows the row again."""

from collections.abc import Sized
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from numbers import Integral

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ._hashes import scrambled
from ._inputs.cells import MISSING, TEXT, parse, text_of, times_in_seconds
from ._inputs.containers import (
    as_array,
    as_frame,
    cells_in,
    column_names,
    exact_values,
)
from ._inputs.types import Features, Matrix

_EXACT_FLOATS = 2**53  # From here on, a float may be another integer, rounded.
_CELLS_AT_ONCE = 2**16


def fingerprints(X: Features, columns: list[str] | None) -> np.ndarray:
    """Return an int64 hash of each row, which is the same in any container and batch.

    It is the sum of a hash of each cell with its column. A zero adds nothing, so a sparse
    row equals its dense twin. Columns go by name if the model knows its `columns`.
    """
    if sparse.issparse(X):
        sums = _sparse_sums(X.tocsr(copy=True), columns)
    elif isinstance(X, list | tuple) and len({_length(row) for row in X}) > 1:
        sums = np.concatenate([_array_sums(as_array([row]), columns) for row in X])
    elif (frame := as_frame(X)) is not None:
        sums = _frame_sums(frame, column_names(X) if columns else None)
    else:
        sums = _array_sums(as_array(X), columns)
    return sums.view(np.int64)


def _length(row: object) -> int | None:
    """Rows may differ in length, as lists of words do."""
    return len(row) if isinstance(row, list | tuple | np.ndarray) else None


def _array_sums(X: np.ndarray, names: list[str] | None) -> np.ndarray:
    cells = X.reshape(len(X), X.size // len(X))
    keys, sums = _column_keys(names, cells.shape[1]), np.zeros(len(X), np.uint64)
    for rows in _slices(len(X), len(keys)):
        sums[rows] = _terms(_codes(cells[rows]), keys).sum(axis=1)
    return sums


def _frame_sums(frame: nw.DataFrame, names: list[str] | None) -> np.ndarray:
    keys, sums = _column_keys(names, frame.shape[1]), np.zeros(len(frame), np.uint64)
    series = list(frame.iter_columns())
    for some in _slices(len(series), len(frame)):
        values = map(exact_values, series[some])
        codes = [_codes(v if v.ndim == 1 else cells_in(v)) for v in values]
        sums += _terms(np.array(codes), keys[some, None]).sum(axis=0)
    return sums


def _sparse_sums(X: Matrix, names: list[str] | None) -> np.ndarray:
    X.sum_duplicates()
    terms = _terms(_codes(X.data), _column_keys(names, X.shape[1])[X.indices])
    running = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    return np.diff(running[X.indptr])


def _slices(n_items: int, cells_each: int) -> list[slice]:
    step = 1 + _CELLS_AT_ONCE // (1 + cells_each)
    return [slice(start, start + step) for start in range(0, n_items, step)]


def _column_keys(names: list[str] | None, n_columns: int) -> np.ndarray:
    if names and len(names) == n_columns:
        return _name_keys(tuple(names))
    return scrambled(np.arange(1, n_columns + 1, dtype=np.uint64))


@lru_cache(maxsize=8)
def _name_keys(names: tuple[str, ...]) -> np.ndarray:
    return np.array([_digest(name) for name in names], np.uint64)


def _terms(codes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return scrambled(codes ^ keys) * (codes != 0)


def _codes(cells: np.ndarray) -> np.ndarray:
    """Return a uint64 for each cell: the bits of a number, or a digest of anything else."""
    if cells.dtype.kind in "mM":
        cells = times_in_seconds(cells)[1]
    if cells.dtype.kind in "iu" and (abs(cells) >= _EXACT_FLOATS).any():
        cells = cells.astype(object)
    if cells.dtype.kind in "biuf":
        numbers = np.add(cells, 0.0, dtype=np.float64)  # Adding turns -0.0 into 0.0.
        numbers[np.isnan(numbers)] = np.nan  # NaN has many patterns of bits.
        return numbers.view(np.uint64)
    values = cells.ravel().tolist()
    texts = {text: _digest(text) for text in {v for v in values if type(v) is str}}
    codes = [texts[v] if type(v) is str else _code(v) for v in values]
    return np.array(codes, np.uint64).reshape(cells.shape)


def _code(cell: object) -> int:
    if isinstance(cell, str):
        return _digest(text_of(cell))
    kind, number = (TEXT, np.nan) if isinstance(cell, Sized) else parse(cell)
    if kind == TEXT:  # The text of a list or of any other object may leave out much.
        return _digest(joblib.hash(cell))
    if isinstance(cell, Integral | Decimal) and abs(number) >= _EXACT_FLOATS:
        return _digest(str(cell))
    return int(np.float64(np.nan if kind == MISSING else number + 0.0).view(np.uint64))


def _digest(text: str) -> int:
    data = text.encode("utf-8", "surrogatepass")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little")
