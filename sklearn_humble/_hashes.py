"""How a row is known again: in a retry, among a model's training rows, or as a copy.

`hash_rows` is the one hash of a row as the user holds it. It is a sum over the cells, which
is quick, but could be solved for them. So it stays in memory, and whatever is stored goes
through `sealed` first.

Saved models and queues rest on every function here, so none may ever change its result.
"""

from collections import defaultdict
from collections.abc import Sized
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from numbers import Integral
from pickle import PicklingError
from typing import Any

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ._inputs.cells import (
    EXACT_INTEGERS,
    MISSING,
    NUMBER,
    TEXT,
    parse,
    text_of,
    times_in_seconds,
)
from ._inputs.containers import (
    as_array,
    chunks,
    column_names,
    is_ragged,
    stored_cells,
)
from ._inputs.frames import OpenFrame, open_frame
from ._inputs.types import Features, Matrix

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.
SEALED_BITS = 32
_CELLS_AT_ONCE = 2**16
_LONG_VECTOR = 64  # More numbers than this in one cell are too slow to read one by one.
_SEQUENCES = (list, tuple, np.ndarray)


def fingerprints(X: Features, columns: list[str] | None) -> np.ndarray:
    """Return the (n_rows,) int64 numbers that a queue stores, to know a retry by."""
    return sealed(hash_rows(X, columns)).astype(np.int64)


def pickled_fingerprints(X: Features, columns: list[str] | None) -> np.ndarray | None:
    """Return the fingerprints that records from schema 1 hold, where those differ.

    They know a list, an array or a dict in a cell by the hash of its pickle, as a text.
    The result is None if X has no such cell.
    """
    if sparse.issparse(X) or is_ragged(X):
        return None
    if (frame := open_frame(X)) is not None:
        values = [column.values for column in frame.columns]
        for position, series in enumerate(nw.from_native(X).iter_columns()):
            if series.dtype == nw.List:  # Its cells were read as arrays.
                values[position] = series.to_numpy()
        names = column_names(X) if columns else None
    else:
        cells = as_array(X)
        values, names = list(cells.reshape(len(cells), -1).T), columns

    codes, has_container = [], False
    for column in values:
        if column.dtype == object:
            column = column.copy()
            for row, cell in enumerate(column):
                if isinstance(cell, Sized) and not isinstance(cell, str):
                    column[row], has_container = joblib.hash(cell), True
        codes.append(_codes(column, exact=True))
    if not has_container:
        return None
    sums = _terms(np.stack(codes, axis=1), _column_keys(names, len(codes))).sum(axis=1)
    return sealed(sums).astype(np.int64)


def sealed(hashes: np.ndarray) -> np.ndarray:
    """Return what may be stored of (n,) uint64 hashes: 32 bits of BLAKE2, as uint64.

    The digest is one-way, so rows can only be guessed and tried one at a time. And it is
    short, so that one in four billion of the wrong guesses fits as well.
    """
    data, size = hashes.astype("<u8").tobytes(), SEALED_BITS // 8
    digests = [
        blake2b(data[start : start + 8], digest_size=size).digest()
        for start in range(0, len(data), 8)
    ]
    return np.frombuffer(b"".join(digests), "<u4").astype(np.uint64)


def hash_rows(
    X: Features, columns: list[str] | None = None, *, exact: bool = True
) -> np.ndarray:
    """Return (n_rows,) uint64 hashes, the same in any container, time zone and batch.

    hash(row) = sum over its cells of scrambled(code of the cell ^ key of the column)

    A zero adds nothing, so a sparse row equals its dense twin. A column's key comes from
    its name if the model knows its `columns`, and else from its position.

    With ``exact=False`` a row also keeps its hash through float32 or a CSV file: numbers
    are rounded, and a text such as "1.5" or "2024-01-31" counts as the value it spells.
    """
    if sparse.issparse(X):
        return _hash_sparse(X.tocsr(copy=True), columns, exact)
    if is_ragged(X):
        return np.concatenate([_hash_array(_one_row(row), columns, exact) for row in X])
    if hasattr(X, "iloc") and X.ndim == 2 and not X.columns.is_unique:
        X = X.set_axis(range(X.shape[1]), axis=1)  # Such names tell no column from another.
    if (frame := open_frame(X, reuse=True)) is not None:
        return _hash_frame(frame, column_names(X) if columns else None, exact)
    return _hash_array(as_array(X), columns, exact)


def _one_row(row: object) -> np.ndarray:
    if isinstance(row, np.ndarray):
        return row[None]
    return as_array([row])


def _hash_array(X: np.ndarray, names: list[str] | None, exact: bool) -> np.ndarray:
    cells = X.reshape(len(X), X.size // max(len(X), 1))
    keys = _column_keys(names, cells.shape[1])
    sums = np.zeros(len(X), np.uint64)
    for rows in _slices(len(X), cells_each=len(keys)):
        sums[rows] = _terms(_codes(cells[rows], exact), keys).sum(axis=1)
    return sums


def _hash_frame(frame: OpenFrame, names: list[str] | None, exact: bool) -> np.ndarray:
    """Hash the columns of one dtype together: for a few rows, each call is what costs."""
    values = [column.values for column in frame.columns]
    by_dtype = defaultdict(list)
    for position, column in enumerate(values):
        by_dtype[column.dtype].append(position)
    keys = _column_keys(names, len(values))
    sums = np.zeros(frame.n_rows, np.uint64)
    for positions in by_dtype.values():
        for some in _slices(len(positions), cells_each=frame.n_rows):
            cells = np.stack([values[position] for position in positions[some]])
            sums += _terms(_codes(cells, exact), keys[positions[some], None]).sum(axis=0)
    return sums


def _hash_sparse(X: Matrix, names: list[str] | None, exact: bool) -> np.ndarray:
    X.sum_duplicates()
    terms = _terms(_codes(X.data, exact), _column_keys(names, X.shape[1])[X.indices])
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


def _codes(cells: np.ndarray, exact: bool) -> np.ndarray:
    """Return a uint64 for each cell: the bits of a number, or a digest of anything else."""
    if cells.dtype.kind in "mM":
        cells = times_in_seconds(cells)[1]
    if exact and cells.dtype.kind in "iu" and (abs(cells) >= EXACT_INTEGERS).any():
        cells = cells.astype(object)
    if cells.dtype.kind in "biuf":
        return _bits(cells, exact)

    values = cells.ravel().tolist()
    texts = {value for value in values if type(value) is str}
    of_text = {text: _read(text, exact) for text in texts}
    read = [of_text[v] if type(v) is str else _read(v, exact) for v in values]
    # Each cell is a number or a digest, and has 0 for the other, whose bits are 0 too.
    numbers = np.array([number for number, _ in read], np.float64)
    digests = np.array([digest for _, digest in read], np.uint64)
    return (_bits(numbers, exact) | digests).reshape(cells.shape)


def _bits(numbers: np.ndarray, exact: bool) -> np.ndarray:
    if not exact:
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32)
    numbers = np.add(numbers, 0.0, dtype=np.float64)  # Adding turns -0.0 into 0.0.
    numbers[np.isnan(numbers)] = np.nan  # NaN has many patterns of bits.
    return numbers.view(np.uint64)


def _read(cell: object, exact: bool) -> tuple[float, int]:
    """Return (the cell as a number, 0), or else (0, its digest). Missing is NaN."""
    if isinstance(cell, int | float) and not abs(cell) >= EXACT_INTEGERS:
        return cell, 0
    if exact and isinstance(cell, str):
        return 0, _digest(text_of(cell))
    if isinstance(cell, Sized) and (exact or not isinstance(cell, str | bytes)):
        return 0, _object_digest(_plain(cell, exact))
    kind, number = parse(cell)
    if kind == TEXT:
        return 0, _object_digest(cell) if exact else _digest(text_of(cell))
    if exact and isinstance(cell, Integral | Decimal) and abs(number) >= EXACT_INTEGERS:
        return 0, _digest(str(cell))
    return number, 0


def _plain(cell: Any, exact: bool) -> object:
    """Return a list or a dict in Python's own types, whichever library made the cell.

    One library gives a list where another gives an array, 1.0 for 1, or NaN for None.
    """
    if isinstance(cell, np.ndarray) and cell.ndim == 0:
        cell = cell[()]
    if isinstance(cell, dict):
        return {key: _plain(value, exact) for key, value in cell.items()}
    if isinstance(cell, _SEQUENCES):
        if (vector := _long_vector(cell)) is not None:
            return vector.shape, blake2b(_bits(vector, exact).tobytes()).hexdigest()
        return [_plain(item, exact) for item in cell]
    if isinstance(cell, str):
        return text_of(cell)
    if isinstance(cell, Sized):
        return cell
    kind, number = parse(cell)
    if kind == TEXT:
        return cell
    if kind == MISSING:
        return None
    if kind == NUMBER and isinstance(cell, Integral):
        return int(cell)
    return int(number) if number.is_integer() else number


def _long_vector(cell: Any) -> np.ndarray | None:
    """Return an embedding or an image as an array of floats, and None for anything else."""
    try:
        vector = np.asarray(cell)
        if vector.size > _LONG_VECTOR and vector.dtype.kind in "biufO":
            return vector.astype(np.float64)
    except (TypeError, ValueError):  # It is ragged, or holds more than numbers.
        pass
    return None


def _object_digest(cell: object) -> int:
    """Go by an object's pickle if it has one, since its text may leave out much of it."""
    try:
        return _digest(joblib.hash(cell))
    except (PicklingError, TypeError):
        return _digest(repr(cell))


def _digest(text: str) -> int:
    data = text.encode("utf-8", "surrogatepass")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little")


def scrambled(bits: np.ndarray) -> np.ndarray:
    """Mix 64 bits one to one, as SplitMix64 does."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


# The network's draws. They follow from its seed and from a row as it is encoded, so that a
# stream gives a row the same fold on every pass.


def row_hashes(X: Matrix, seed: int, dtype: type = np.float64) -> np.ndarray:
    """Return a random uint64 for each row of numbers, the same if it is stored sparsely.

    It is linear in the bits of the cells, so store it only when it is `sealed`.
    """
    factors = np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64)
    parts = []
    for rows in chunks(X):
        part = X[rows]
        cells = stored_cells(part).astype(dtype) + dtype(0)  # -0.0 + 0 is 0.0.
        cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        bits = _xor_shifted(cells.view(f"u{cells.itemsize}").astype(np.uint64))
        if sparse.issparse(part):
            bits = sparse.csr_array((bits, part.indices, part.indptr), shape=part.shape)
        parts.append(bits @ factors)
    return _xor_shifted(_xor_shifted(np.concatenate(parts)) * GOLDEN)


def copy_numbers(pattern: np.ndarray) -> np.ndarray:
    """Count from 0 along the rows that share an id: [4, 7, 4] gives [0, 0, 1]."""
    counts = np.bincount(pattern)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    copy = np.empty(len(pattern), np.intp)
    copy[np.argsort(pattern, kind="stable")] = np.arange(len(copy)) - starts
    return copy


def row_keys(hashes: np.ndarray, copy: np.ndarray) -> np.ndarray:
    """Return random numbers that tell rows apart, even the copies of one."""
    return hashes + copy.astype(np.uint64) * GOLDEN


def _xor_shifted(bits: np.ndarray) -> np.ndarray:
    """Round numbers end in zero bits, so stir the high bits into the low ones."""
    return bits ^ (bits >> np.uint64(32))
