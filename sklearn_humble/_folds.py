"""The one splitter: which rows are held out together, for the models and the wrappers.

A way to fold is a function from a `Deck` to each row's fold, or to None if it does not
apply. The first of `_WAYS` that applies is taken.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ._inputs.matrices import chunks, stored_cells
from ._inputs.types import Matrix

# A model remembers the folds of so many distinct rows. More are dealt by their hashes.
REMEMBERED_ROWS = 2048
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


class Deck(NamedTuple):
    """The rows to deal, as (n_rows,) columns."""

    y: np.ndarray  # Class numbers.
    groups: np.ndarray | None = None  # Numbers from 0. A group's rows share a fold.
    hashes: np.ndarray | None = None  # From `row_hashes`, if a stream may go on later.


def deal(deck: Deck, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold."""
    tries = (way(deck, n_folds, rng) for way in _WAYS)
    return next(folds for folds in tries if folds is not None)


def _by_group(deck: Deck, n_folds: int, rng: np.random.Generator) -> np.ndarray | None:
    """A group counts as its rarest class, and the largest groups are dealt first."""
    if deck.groups is None:
        return None
    rarity = np.argsort(np.argsort(np.bincount(deck.y)))[deck.y]
    kind = np.full(deck.groups.max() + 1, len(deck.y))
    np.minimum.at(kind, deck.groups, rarity)
    keys = [rng.random(len(kind)), -np.bincount(deck.groups), kind]
    return _in_turn(keys, n_folds)[deck.groups]


def _by_hash(deck: Deck, n_folds: int, rng: np.random.Generator) -> np.ndarray | None:
    """A large table's rows get the folds that a stream would give them."""
    if deck.hashes is None:
        return None
    distinct, pattern = np.unique(deck.hashes, return_inverse=True)
    if len(distinct) <= REMEMBERED_ROWS:
        return None
    start = (deck.hashes % np.uint64(n_folds)).astype(np.intp)
    return (start + copy_numbers(pattern)) % n_folds


def _by_class(deck: Deck, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each class's rows take the folds in turn, and so do the copies of a row.

    Otherwise, in a table of few distinct rows, each would be unknown to its judge.
    """
    draws = rng.random(len(deck.y))
    if deck.hashes is not None:
        _, first, pattern = np.unique(deck.hashes, True, True)
        draws = draws[first[pattern]]
    return _in_turn([draws, deck.y], n_folds)


_WAYS = _by_group, _by_hash, _by_class


def _in_turn(sort_keys: list[np.ndarray], n_folds: int) -> np.ndarray:
    """Deal items to the folds in the order of the last key, and then of the others."""
    return np.argsort(np.lexsort(sort_keys)) % n_folds


def class_lies_in_one_fold(y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Mark the rows whose class has no row in any other fold."""
    present = np.zeros((y.max() + 1, folds.max() + 1), dtype=bool)
    present[y, folds] = True
    return (present.sum(axis=1) == 1)[y]


def row_hashes(X: Matrix, seed: int, dtype: type = np.float64) -> np.ndarray:
    """Return a 64-bit hash of each row, the same if it is stored sparsely."""
    factors = np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64)
    parts = []
    for rows in chunks(X):
        part = X[rows]
        cells = stored_cells(part).astype(dtype) + dtype(0)  # -0.0 + 0 is 0.0.
        cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        bits = _folded(cells.view(f"u{cells.itemsize}").astype(np.uint64))
        if sparse.issparse(part):
            bits = sparse.csr_array((bits, part.indices, part.indptr), shape=part.shape)
        parts.append(bits @ factors)
    return _folded(_folded(np.concatenate(parts)) * _GOLDEN)


def copy_numbers(pattern: np.ndarray) -> np.ndarray:
    """Count from 0 along the rows that have the same number in `pattern`."""
    counts, copy = np.bincount(pattern), np.empty(len(pattern), np.intp)
    firsts = np.repeat(np.cumsum(counts) - counts, counts)
    copy[np.argsort(pattern, kind="stable")] = np.arange(len(copy)) - firsts
    return copy


def row_keys(hashes: np.ndarray, copy: np.ndarray) -> np.ndarray:
    """Return random numbers that tell rows apart, even the copies of one."""
    return hashes + copy.astype(np.uint64) * _GOLDEN


def _folded(bits: np.ndarray) -> np.ndarray:
    """Round numbers end in zero bits, so stir the high bits into the low ones."""
    return bits ^ (bits >> np.uint64(32))
