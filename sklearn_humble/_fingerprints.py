"""The open sums that schema 1 stores. Schema 2 stores `_hashes.fingerprints` instead."""

import numpy as np

from ._hashes import hash_rows
from ._inputs.types import Features


def fingerprints(X: Features, columns: list[str] | None) -> np.ndarray:
    """Return an int64 hash of each row."""
    return hash_rows(X, columns).view(np.int64)
