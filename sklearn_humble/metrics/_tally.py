"""Counts along an endless stream of rows, in a bounded number of equal blocks."""

import numpy as np

from .._inputs.types import State

_FIRST_BLOCK_SIZE = 100
_MAX_BLOCKS = 512


def new_tally(n_counts: int) -> State:
    """Return a tally of no rows."""
    return {"block_size": _FIRST_BLOCK_SIZE, "counts": np.zeros((0, n_counts), np.int64)}


def add_to_tally(tally: State, rows: np.ndarray, marks: list[np.ndarray]) -> State:
    """Count each (n,) mask in the blocks of the (n,) rising row numbers, from 0."""
    size, old = tally["block_size"], tally["counts"]
    while rows[-1] >= size * _MAX_BLOCKS:
        size, old = 2 * size, np.add.reduceat(old, np.arange(0, len(old), 2))
    blocks = rows // size
    counts = np.column_stack(
        [np.bincount(blocks[mask], minlength=blocks[-1] + 1) for mask in marks]
    ).astype(np.int64)
    counts[: len(old)] += old
    return {"block_size": size, "counts": counts}
