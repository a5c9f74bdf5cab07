"""Sums along an endless stream of rows, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from ._inputs.plain import saved

_FIRST_BLOCK_SIZE = 100


@saved
@dataclass(frozen=True)
class BlockSums:
    """Sums over blocks of consecutive rows. When the blocks run out, neighbours merge."""

    block_size: int
    sums: np.ndarray  # (n_kinds, n_blocks), with zeros for the blocks that are yet to come

    @classmethod
    def empty(cls, n_kinds: int, n_blocks: int) -> "BlockSums":
        """Return the sums of no rows. `n_blocks` must be even."""
        return cls(_FIRST_BLOCK_SIZE, np.zeros((n_kinds, n_blocks)))

    def plus(self, rows: np.ndarray, terms: np.ndarray) -> "BlockSums":
        """Add (n_kinds, n) terms to the blocks of the (n,) row numbers, in any order."""
        size, sums = self.block_size, self.sums
        n_blocks = sums.shape[1]
        while rows.max(initial=0) >= size * n_blocks:
            merged = sums[:, ::2] + sums[:, 1::2]
            size, sums = 2 * size, np.hstack([merged, np.zeros_like(merged)])
        blocks = rows // size
        added = [np.bincount(blocks, term, n_blocks) for term in terms]
        return BlockSums(size, sums + added)
