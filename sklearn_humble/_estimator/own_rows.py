"""A sample of a model's training rows, as sealed hashes, by which it knows them again.

`_hashes.sealed` is a short one-way digest, so no row can be read from a saved model.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc
from sklearn.utils import indexable

from .._folds.copies import find_copies, first_of_each
from .._hashes import SEALED_BITS, hash_rows, sealed
from .._inputs.containers import column_names, count_rows, take_columns, take_rows
from .._inputs.plain import saved
from .._inputs.types import Features, Labels
from .own_rows_format_4 import format_4_hashes

_ROWS_HASHED, _HASHES_KEPT = 20_000, 2_000
# Rows pass for new while up to this share of them are training rows, besides repeats.
_TOLERATED = 0.05
_SIGNIFICANCE = 1e-4


@saved
@dataclass(frozen=True)
class OwnRows:
    """Sealed hashes of some training rows, and how often new rows match one."""

    hashes: np.ndarray
    chance: float  # At most this share of ordinary new rows have one of the hashes.
    n_rows: int  # All the training rows.
    names: list[str] | None  # The columns that were hashed.
    is_format_4: bool = False  # Whether the hashes are those of `format_4_hashes`.

    def are_among(self, X: Features) -> bool:
        """Tell whether X has far more of the hashed rows than new rows would."""
        X = self._training_columns(indexable(X)[0])
        n_found = np.isin(self.hashes, sealed(np.unique(self._hashes_of(X)))).sum()
        if n_found == 0:
            return False
        # Two rows may also share a sealed hash by accident.
        chance = self.chance + len(self.hashes) / 2**SEALED_BITS
        p_value = pdtrc(n_found - 1, chance * count_rows(X))  # P(Poisson >= n_found)
        return bool(p_value < _SIGNIFICANCE)

    def _hashes_of(self, X: Features) -> np.ndarray:
        if self.is_format_4:
            return format_4_hashes(X)
        return hash_rows(X, exact=False)

    def _training_columns(self, X: Features) -> Features:
        """Return the columns that were hashed, in their order, if X has them all."""
        names = column_names(X)
        if names and self.names and names != self.names and set(self.names) <= set(names):
            return take_columns(X, [names.index(name) for name in self.names])
        return X


def sketch_rows(X: Features, y: Labels = None) -> OwnRows:
    """Remember a sample of the rows that a model is trained on.

    A row that occurs only once is seldom met again, so those are the ones to keep. Give
    `y`, or a table that was copied as a whole has no such rows.
    """
    X = indexable(X)[0]
    n_rows = count_rows(X)
    rows, sample = np.arange(n_rows), X
    if n_rows > _ROWS_HASHED:
        rows = np.sort(np.random.default_rng(0).choice(n_rows, _ROWS_HASHED, replace=False))
        sample = take_rows(X, rows)
    every = hash_rows(sample, exact=False)
    hashes, counts = np.unique(every, return_counts=True)
    # Where most rows occur once, the few copies show how often new rows will be copies too.
    if y is not None and np.median(counts) > 1:
        copies = find_copies(sample, np.asarray(y)[rows])
        if copies is not None:
            hashes, counts = np.unique(every[first_of_each(copies)], return_counts=True)
    n_hashed = counts.sum()
    single = hashes[counts == 1]
    kept = single[:_HASHES_KEPT]

    # Good and Turing: a new row equals some row that was seen once with a chance of about
    # 2 * (rows seen twice) / rows. That is rough, so it is doubled.
    repeats = 2 * (2 * np.count_nonzero(counts == 2) + 1) / n_hashed
    tolerated = _TOLERATED * len(rows) / n_rows
    chance = (repeats + tolerated) * len(kept) / max(len(single), 1)
    # Sorted anew, since the order of the open hashes would tell something of them.
    return OwnRows(np.sort(sealed(kept)), float(chance), n_rows, column_names(X))
